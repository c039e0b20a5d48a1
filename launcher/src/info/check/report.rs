//! The text of the report: what is wrong, then the links, then the nodes.

use std::collections::BTreeSet;

use ferrule_base::VERSION;

use super::hosts;
use super::judge::{Finding, Subject};
use super::survey::{Link, Placed, Survey, group, rate};

/// A job of up to so many nodes is listed node by node too.
const FEW_NODES: usize = 4;

/// How much the report shows of each list.
#[derive(Clone, Copy)]
struct Limits {
    findings: usize,
    details: usize,
    kinds: usize,
    ranges: usize,
}

/// These keep it to one screen.
const BRIEF: Limits = Limits { findings: 10, details: 1, kinds: 4, ranges: 8 };
const ALL: Limits =
    Limits { findings: usize::MAX, details: usize::MAX, kinds: usize::MAX, ranges: usize::MAX };

pub fn write(survey: &Survey, findings: &[Finding], all: bool) -> String {
    let is_full = all || survey.nodes.len() <= FEW_NODES;
    let mut report =
        Report { survey, limits: if is_full { ALL } else { BRIEF }, lines: Vec::new() };
    let (nodes, pairs) = (count(survey.nodes.len(), "node"), count(survey.links.len(), "pair"));
    report.lines.push(format!("Ferrule {VERSION} has checked {nodes} and {pairs} of neighbours."));
    report.findings(findings);
    report.links();
    report.nodes();
    if is_full {
        report.each_node();
    }
    let mut text = report.lines.join("\n") + "\n\n";
    if survey.nodes.len() == 1 {
        text += "To check between nodes too: mpiexec -hosts A,B -ppn 1 ferrule-info --check\n";
    }
    text + &format!("problems found: {}\n", findings.iter().filter(|it| it.is_problem).count())
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

struct Report<'a> {
    survey: &'a Survey,
    limits: Limits,
    lines: Vec<String>,
}

impl Report<'_> {
    fn findings(&mut self, findings: &[Finding]) {
        self.lines.extend(findings.first().map(|_| String::new()));
        for Finding { is_problem, text, subjects } in findings.iter().take(self.limits.findings) {
            let label = if *is_problem { "PROBLEM" } else { "SLOW" };
            let names = self.name(subjects.iter().map(|(subject, _)| *subject));
            self.lines.push(format!("{label}: {names}: {text}"));
            let details = subjects.iter().filter_map(|(it, detail)| Some((*it, detail.as_ref()?)));
            for (subject, detail) in details.take(self.limits.details) {
                self.lines.push(format!("  {}: {detail}", self.name([subject])));
            }
        }
        self.omit(findings.len(), self.limits.findings, "finding");
    }

    fn omit(&mut self, total: usize, shown: usize, noun: &str) {
        if total > shown {
            self.lines.push(format!(
                "... and {}; --all shows all",
                count(total - shown, &format!("more {noun}"))
            ));
        }
    }

    fn hosts(&self, places: impl IntoIterator<Item = usize>) -> String {
        let names = places.into_iter().map(|place| self.survey.names[place].as_str());
        hosts::fold(names, self.limits.ranges)
    }

    /// The subjects are all nodes or all pairs. Pairs go by the nodes that they have in common.
    fn name(&self, subjects: impl IntoIterator<Item = Subject>) -> String {
        let (mut places, mut pairs) = (Vec::new(), Vec::new());
        for subject in subjects {
            match subject {
                Subject::Node(place) => places.push(place),
                Subject::Pair(ends) => pairs.push(ends),
            }
        }
        let ends = |end: usize| BTreeSet::from_iter(pairs.iter().map(|ends| ends[end]));
        let common = &ends(0) & &ends(1);
        match pairs[..] {
            [] => self.hosts(places),
            [only] => self.survey.pair_name(only),
            _ if pairs.len() == self.survey.links.len() => format!("all {} pairs", pairs.len()),
            _ if pairs.iter().all(|ends| ends.iter().any(|end| common.contains(end))) => {
                format!("both links of {}", self.hosts(common))
            }
            _ => format!("{} pairs among {}", pairs.len(), self.hosts(&ends(0) | &ends(1))),
        }
    }

    fn links(&mut self) {
        let kinds = self.survey.kinds();
        self.lines.extend(kinds.first().map(|_| "\nLinks".to_owned()));
        for (kind, links) in kinds.iter().take(self.limits.kinds) {
            let names = match 2 * links.len() > self.survey.links.len() && links.len() > 1 {
                true => count(links.len(), "pair"),
                false => self.name(links.iter().map(|(ends, _)| Subject::Pair(*ends))),
            };
            let latency = spread(
                links,
                |link| link.latency().as_secs_f64(),
                |it| format!("{:.1} µs", it * 1e6),
            );
            let bandwidth = spread(links, Link::bandwidth, rate);
            self.lines
                .push(format!("  {names}: {kind}\n    latency {latency}, bandwidth {bandwidth}"));
        }
        self.omit(kinds.len(), self.limits.kinds, "kind");
    }

    /// Each line is written once, below the nodes of which it is true.
    fn nodes(&mut self) {
        let nodes = self.survey.known_nodes();
        let lines =
            nodes.flat_map(|(place, node)| node.facts.lines.iter().map(move |it| (it, place)));
        let mut sets = group(group(lines).into_iter().map(|(line, places)| (places, line)));
        sets.sort_by_key(|(places, _)| std::cmp::Reverse(places.len()));
        self.lines.push("\nNodes".to_owned());
        for (places, lines) in sets.iter().take(self.limits.kinds) {
            self.lines.push(format!("  {}", self.hosts(places.iter().copied())));
            self.lines.extend(lines.iter().map(|line| format!("    {line}")));
        }
        self.omit(sets.len(), self.limits.kinds, "kind");
    }

    /// With its addresses, and what arrives from each neighbour.
    fn each_node(&mut self) {
        let survey = self.survey;
        for (place, node) in survey.known_nodes() {
            let ports = node.facts.ports.iter();
            let mut lines =
                Vec::from_iter(ports.map(|port| format!("  using {}", port.description)));
            for (ends, link) in survey.working_links().filter(|(ends, _)| ends.contains(&place)) {
                let from = usize::from(ends[0] == place);
                let (host, way, speed) =
                    (&survey.names[ends[from]], link.title(), link.speeds[from]);
                lines.push(format!(
                    "  from {host}: 1 MiB arrived by {way} in {:.1?}; then latency {:.1?}, bandwidth {}",
                    speed.first,
                    speed.latency,
                    rate(speed.bandwidth)
                ));
                let rails = link.rails.iter().map(|rail| &rail.addresses);
                lines.extend(rails.map(|ends| format!("    {} <- {}", ends[1 - from], ends[from])));
            }
            if !lines.is_empty() {
                self.lines.push(format!("\n{}", node.host));
                self.lines.extend(lines);
            }
        }
    }
}

/// The median, and the range.
fn spread(links: &[Placed], value: impl Fn(&Link) -> f64, show: impl Fn(f64) -> String) -> String {
    let mut values = Vec::from_iter(links.iter().map(|(_, link)| value(link)));
    values.sort_by(f64::total_cmp);
    let median = show(values[values.len() / 2]);
    match values[..] {
        [least, .., most] => format!("{median} ({} to {})", show(least), show(most)),
        _ => median,
    }
}
