//! Finds what is wrong in a survey, and what stands out. It does no I/O.

use std::collections::HashSet;
use std::hash::Hash;

use ferrule_transports::diagnostics::UsablePort;

use super::survey::{Delivery, Link, Node, Survey, group, rate};

/// A link stands out below this share of the usual bandwidth, or above this many times the usual
/// latency. A few more switches on the way do not double the latency.
const LOW_BANDWIDTH: f64 = 0.7;
const HIGH_LATENCY: u32 = 2;

/// Other traffic does not explain so small a share of the usual bandwidth.
const BROKEN_BANDWIDTH: f64 = 0.125;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Node(usize),
    Pair([usize; 2]),
}

/// A subject, with whatever is particular to it.
type Instance = (Subject, Option<String>);

/// One thing that is said of any number of nodes, or of pairs.
#[derive(Debug)]
pub struct Finding {
    /// Otherwise it only stands out.
    pub is_problem: bool,
    pub text: String,
    pub subjects: Vec<Instance>,
}

/// Findings of one subject each.
#[derive(Default)]
struct Notes(Vec<((bool, String), Instance)>);

impl Notes {
    fn add(&mut self, is_problem: bool, subject: Subject, text: String, detail: Option<String>) {
        self.0.push(((is_problem, text), (subject, detail)));
    }

    fn problem(&mut self, subject: Subject, text: impl ToString) {
        self.add(true, subject, text.to_string(), None);
    }
}

/// Problems come first, and among them the rare ones. With `strict`, everything is a problem.
pub fn judge(survey: &Survey, strict: bool) -> Vec<Finding> {
    let mut notes = Notes::default();
    judge_nodes(survey, &mut notes);
    compare_ports(survey, &mut notes);
    let quoted = judge_links(survey, &mut notes);
    for (place, node) in survey.known_nodes().filter(|(place, _)| !quoted.contains(place)) {
        // It would repeat the node's own problem.
        if let Some(warning) = node.warnings.first().filter(|_| node.facts.problems.is_empty()) {
            notes.add(
                true,
                Subject::Node(place),
                "the library warns".into(),
                Some(warning.clone()),
            );
        }
    }
    compare_speeds(survey, &mut notes);
    let findings = group(notes.0).into_iter().map(|((is_problem, text), subjects)| Finding {
        is_problem: is_problem || strict,
        text,
        subjects,
    });
    let mut findings = Vec::from_iter(findings);
    findings.sort_by_key(|finding| (!finding.is_problem, finding.subjects.len()));
    findings
}

fn judge_nodes(survey: &Survey, notes: &mut Notes) {
    let has_rdma = survey.known_nodes().any(|(_, node)| node.facts.has_device);
    for (place, delivery) in survey.deliveries.iter().enumerate() {
        let text = match delivery {
            Delivery::Usual => continue,
            Delivery::Detour if !survey.links.iter().all(|(_, link)| link.is_ok()) => continue,
            Delivery::Detour => "its report came late, or could not pass through a nearby node",
            Delivery::Missing => "no report came. It hangs, or has no working network to rank 0",
        };
        notes.problem(Subject::Node(place), text);
    }
    for (place, Node { facts, .. }) in survey.known_nodes() {
        facts.problems.iter().for_each(|problem| notes.problem(Subject::Node(place), problem));
        if has_rdma && !facts.has_device {
            let text = "it has no RDMA device, unlike other nodes, so it is reached by TCP. See \
                        that the adapter's driver is loaded";
            notes.problem(Subject::Node(place), text);
        }
    }
}

/// The commonest value. Of equally common ones, the greatest.
fn usual<T: Clone + Hash + Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let counts = group(values.map(|value| (value, ()))).into_iter();
    counts.map(|(value, all)| (all.len(), value)).max().map(|(_, value)| value)
}

/// Holds each node's ports against the ports of the same names on the other nodes.
fn compare_ports(survey: &Survey, notes: &mut Notes) {
    // A node with no usable port has a problem of its own.
    let nodes = Vec::from_iter(survey.known_nodes().filter(|(_, it)| !it.facts.ports.is_empty()));
    let Some(count) = usual(nodes.iter().map(|(_, node)| node.facts.ports.len())) else { return };
    let ports =
        nodes.iter().flat_map(|(place, node)| node.facts.ports.iter().map(|it| (*place, it)));
    let by_name = group(ports.map(|(place, port)| (&port.name, (place, port))));

    for (place, node) in nodes.iter().filter(|(_, node)| node.facts.ports.len() < count) {
        let common = by_name.iter().take(count).map(|(name, _)| *name);
        for name in common.filter(|name| node.facts.ports.iter().all(|port| port.name != **name)) {
            let state = match node.facts.idle_ports.iter().find(|(idle, _)| idle == name) {
                Some((_, state)) => state,
                None => "missing",
            };
            let text = format!(
                "{name} is {state}, but other nodes use theirs. See to its cable, its switch port \
                 and its driver"
            );
            notes.problem(Subject::Node(*place), text);
        }
    }
    for (name, ports) in &by_name {
        let usual =
            |of: fn(&UsablePort) -> u32| usual(ports.iter().map(|(_, it)| of(it))).unwrap_or(0);
        let (gigabits, mtu) = (usual(|it| it.gigabits), usual(|it| it.mtu));
        let partition = usual(|it| it.partitions.first().copied().unwrap_or(0));
        for &(place, port) in ports {
            let mut tell =
                |text| notes.problem(Subject::Node(place), format_args!("{name} {text}"));
            if port.gigabits < gigabits {
                let ours = port.gigabits;
                tell(format!(
                    "runs at {ours} Gb/s, not the usual {gigabits}. See to its cable and its switch port"
                ));
            }
            if port.mtu < mtu {
                let ours = port.mtu;
                tell(format!(
                    "has an MTU of {ours}, not the usual {mtu}. Raise that of its interface or partition"
                ));
            }
            if !port.partitions.contains(&partition) {
                tell(format!(
                    "is not in the usual partition {partition:#06x}. See the subnet manager's partitions"
                ));
            }
        }
    }
}

/// Returns the nodes whose warnings need no finding of their own.
fn judge_links(survey: &Survey, notes: &mut Notes) -> HashSet<usize> {
    let mut quoted = HashSet::new();
    for (ends, link) in &survey.links {
        let subject = Subject::Pair(*ends);
        let link = match link {
            Ok(link) => link,
            Err(cause) => {
                let text =
                    "the link is dead or hangs. See to the nodes, and to any firewall between them";
                notes.add(true, subject, text.into(), Some(cause.clone()));
                continue;
            }
        };
        if !link.is_intact {
            notes.problem(subject, "wrong bytes arrived; try FERRULE_VERBS_CACHE=off");
        }
        let [Some(first), Some(second)] = ends.map(|place| survey.nodes[place].as_ref()) else {
            continue;
        };
        if let Some(text) = shortfall(link, [first, second]) {
            let warning = [first, second].into_iter().find_map(|node| {
                node.warnings.first().map(|warning| format!("{} says: {warning}", node.host))
            });
            notes.add(true, subject, text, warning);
            quoted.extend(ends);
        }
    }
    quoted
}

/// Why a link is not the best that two nodes with RDMA can have.
fn shortfall(link: &Link, nodes: [&Node; 2]) -> Option<String> {
    if nodes[0].host == nodes[1].host || nodes.iter().all(|node| !node.facts.has_device) {
        return None;
    }
    let (title, used) = (link.title(), link.rails.len());
    let instead = |cause: &str| Some(format!("{title} is used and not RDMA, since {cause}"));
    match &link.possible_rails {
        Ok(possible) if used >= *possible => None,
        _ if nodes.iter().any(|node| !node.facts.allows_rdma) => {
            instead("FERRULE_TRANSPORTS says so")
        }
        Err(cause) if used == 0 => instead(cause),
        Err(_) => None,
        Ok(_) if used == 0 => instead(
            "RDMA failed between ports that should reach each other. See to the switches between \
             them, and on RoCE to any firewall on UDP port 4791",
        ),
        Ok(possible) => Some(format!(
            "it uses {used} of {possible} rails, since RDMA failed on the rest. See to their \
             cables and switches"
        )),
    }
}

/// Holds each link against those of its kind. One bad node spoils two links, which in a small
/// ring is most of them, so the usual speed is that of the best quarter.
fn compare_speeds(survey: &Survey, notes: &mut Notes) {
    for (_, mut links) in survey.kinds() {
        let best_quarter = links.len() - 1 - (links.len() - 1) / 4;
        // The worst comes first, and so serves as the example.
        links.sort_by(|(_, one), (_, other)| one.bandwidth().total_cmp(&other.bandwidth()));
        let usual = links[best_quarter].1.bandwidth();
        for (ends, link) in links.iter().filter(|(_, it)| it.bandwidth() < LOW_BANDWIDTH * usual) {
            let is_broken = link.bandwidth() < BROKEN_BANDWIDTH * usual;
            let text = format!(
                "the bandwidth is {} the usual {}. Look for port errors, a narrow PCIe link or other traffic",
                if is_broken { "far below" } else { "below" },
                rate(usual)
            );
            let from = usize::from(link.speeds[1].bandwidth < link.speeds[0].bandwidth);
            let detail = format!("{} from {}", rate(link.bandwidth()), survey.names[ends[from]]);
            notes.add(is_broken, Subject::Pair(*ends), text, Some(detail));
        }
        links.sort_by_key(|(_, link)| std::cmp::Reverse(link.latency()));
        let usual = links[best_quarter].1.latency();
        for (ends, link) in links.iter().filter(|(_, it)| it.latency() > HIGH_LATENCY * usual) {
            let text = format!(
                "the latency is above the usual {usual:.1?}. Look for busy or sleeping processors"
            );
            notes.add(false, Subject::Pair(*ends), text, Some(format!("{:.1?}", link.latency())));
        }
    }
}
