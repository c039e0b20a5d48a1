//! Where ranks are to run, as Hydra's and Open MPI's options say it.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::{Launcher, Options, set};
use crate::mpiexec::binding::{BindTo, Binding, Level, Mapping, Numbers, RankOrder};
use crate::mpiexec::binding::{Selection, Term};
use crate::mpiexec::hosts::{MAX_RANKS, parse_count};

#[derive(Clone, Debug, PartialEq)]
pub enum MapBy {
    Slot,
    Node,
    /// Round the groups of so many parts.
    Parts(Level, u32),
    /// So many ranks on one part, then on the next.
    PerPart(u32, Level),
    /// One rank for each line of a file of hosts.
    Sequence,
    RankFile,
    /// The index of each rank's host.
    Indices(Vec<u32>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RankBy {
    Slot,
    Node,
    /// Without a level, it is the mapping's.
    Fill(Option<Level>),
    Alternate(Level),
    /// Like `Alternate`, but over the parts of all nodes.
    Span(Option<Level>),
}

#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub map_by: Option<MapBy>,
    /// A node takes so many ranks for each of its parts of that level.
    pub per_node: Option<(u32, Level)>,
    pub rank_by: Option<RankBy>,
    pub bind_to: Option<BindTo>,
    /// How many CPUs each rank takes.
    pub width: Option<u32>,
    /// A CPU is a hardware thread, and not a core.
    pub counts_threads: bool,
    /// The mapping goes round the parts of all nodes.
    pub spans: bool,
    /// Of `MapBy::Sequence` or `MapBy::RankFile`.
    pub file: Option<PathBuf>,
    pub is_physical: bool,
    pub skips_local: bool,
    pub keeps_to_slots: bool,
    pub max_hosts: Option<u32>,
    /// Hosts are sorted by their slots: the most first if this is true.
    pub descends: Option<bool>,
    cpu_list: Option<Numbers>,
    /// Each rank gets one CPU of the list, and not all.
    is_ordered: bool,
    /// A word that only Open MPI 5 has was used, so its order of ranks holds.
    is_version_5: bool,
}

impl Placement {
    /// Takes from `defaults` what the command line leaves open.
    pub(super) fn fall_back_on(&mut self, defaults: Self) {
        if self.map_by.is_none() {
            (self.map_by, self.file) = (defaults.map_by, self.file.take().or(defaults.file));
            self.per_node = self.per_node.or(defaults.per_node);
            self.width = self.width.or(defaults.width);
            self.spans |= defaults.spans;
            self.is_version_5 |= defaults.is_version_5;
        }
        if self.cpu_list.is_none() && self.bind_to.is_none() {
            self.cpu_list = defaults.cpu_list;
            self.is_ordered |= defaults.is_ordered;
        }
        self.rank_by = self.rank_by.or(defaults.rank_by);
        self.bind_to = self.bind_to.take().or(defaults.bind_to);
        self.counts_threads |= defaults.counts_threads;
        self.is_physical |= defaults.is_physical;
        self.skips_local |= defaults.skips_local;
        self.keeps_to_slots |= defaults.keeps_to_slots;
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(!self.is_ordered || self.cpu_list.is_some(), "`ordered` needs --cpu-list LIST");
        let has_own_order = matches!(self.map_by, Some(MapBy::RankFile | MapBy::Sequence));
        ensure!(
            !has_own_order || matches!(self.rank_by, None | Some(RankBy::Slot)),
            "a rank file or a sequence gives the order of ranks; leave --rank-by out"
        );
        Ok(())
    }

    /// What Open MPI calls a CPU.
    pub fn cpu(&self) -> Level {
        if self.counts_threads { Level::Thread } else { Level::Core }
    }

    /// The level of the parts that ranks are mapped to.
    pub fn level(&self) -> Option<Level> {
        match self.map_by {
            Some(MapBy::Parts(level, _) | MapBy::PerPart(_, level)) => Some(level),
            _ => None,
        }
    }

    /// How many ranks a node has room for, if each takes one CPU of a list.
    pub fn listed_cpus(&self) -> Option<u32> {
        self.cpu_list.as_ref().filter(|_| self.is_ordered).map(|list| list.iter().count() as u32)
    }

    /// `None` if nothing says how to bind. `bind_to` is the command line's, or a host's own.
    pub fn binding(&self, bind_to: Option<&BindTo>) -> Option<Binding> {
        if let Some(list) = &self.cpu_list {
            let item = |numbers| {
                let terms = vec![Term::Path(vec![(self.cpu(), numbers)])];
                Selection { source: "the list of CPUs".to_owned(), terms }
            };
            let items = match self.is_ordered {
                true => list.iter().map(|cpu| item(Numbers::from_iter([cpu]))).collect(),
                false => vec![item(list.clone())],
            };
            return Some(Binding::Listed { items, repeats: true });
        }
        let (unit, width) = match (bind_to, self.width) {
            (Some(BindTo::Fixed(binding)), _) => return Some(binding.clone()),
            (Some(BindTo::Parts(Level::Thread, _)), Some(width)) => (Level::Thread, width),
            (_, Some(width)) => (self.cpu(), width),
            (Some(&BindTo::Parts(level, count)), None) => (level, count),
            (None, None) => (self.level().or(self.counts_threads.then_some(Level::Thread))?, 1),
        };
        let (domain, run) = match self.map_by {
            Some(MapBy::Parts(level, count)) => ((level, count), 1),
            Some(MapBy::PerPart(run, level)) => ((level, 1), run),
            // Open MPI 5 fills one socket's slots before the next one's.
            Some(_) if self.is_version_5 && self.width.is_none() && unit != Level::Thread => {
                ((self.cpu(), 1), 1)
            }
            _ => ((Level::Node, 1), 1),
        };
        let level = self.level().unwrap_or(unit);
        let order = match self.rank_by {
            None if self.is_version_5 && !self.spans => RankOrder::Fill(level),
            None | Some(RankBy::Slot | RankBy::Node) => RankOrder::AsMapped,
            Some(RankBy::Fill(own)) => RankOrder::Fill(own.unwrap_or(level)),
            Some(RankBy::Alternate(own)) => RankOrder::Alternate(own),
            Some(RankBy::Span(own)) => RankOrder::Alternate(own.unwrap_or(level)),
        };
        let cpu = if unit == Level::Thread { unit } else { self.cpu() };
        let limit = (bind_to.is_none() && self.width.is_none()).then_some(cpu);
        Some(Binding::Mapped(Mapping { domain, run, unit, width, order, limit }))
    }
}

pub fn map_by(options: &mut Options, value: &str) -> Result<()> {
    let mut words = value.trim().split(':').peekable();
    let first = words.next().unwrap_or_default().to_ascii_lowercase();
    let (policy, qualifiers) = match first.split_once(',') {
        Some(pair) if !first.contains('=') || first.find(',') < first.find('=') => pair,
        _ => (first.as_str(), ""),
    };
    let mut qualifiers = vec![qualifiers.to_owned()];
    let placement = &mut options.placement;
    let mut is_open_mpis = true;
    let map_by = match policy {
        "" => None,
        "slot" => Some(MapBy::Slot),
        "node" => Some(MapBy::Node),
        "seq" => Some(MapBy::Sequence),
        "rankfile" => Some(MapBy::RankFile),
        "ppr" => {
            let count = parse_count(words.next().unwrap_or_default())?;
            let part = words.next().context("expected ppr:N:PART")?.to_ascii_lowercase();
            let (part, rest) = part.split_once(',').unwrap_or((&part, ""));
            qualifiers.push(rest.to_owned());
            let level = Level::parse(part)?;
            placement.per_node = Some((count, level));
            Some(if level == Level::Node { MapBy::Slot } else { MapBy::PerPart(count, level) })
        }
        qualifier if qualifier.contains('=') => {
            qualifiers.push(qualifier.to_owned());
            None
        }
        part => {
            let count = words.next_if(|word| word.starts_with(|c: char| c.is_ascii_digit()));
            placement.is_version_5 |= part == "package";
            is_open_mpis = part == "package" || words.peek().is_some();
            Some(MapBy::Parts(Level::parse(part)?, count.map_or(Ok(1), parse_count)?))
        }
    };
    placement.map_by = map_by.or(placement.map_by.take());
    for word in qualifiers.iter().map(String::as_str).chain(words) {
        match word.split_once('=').map(|(key, value)| (key.to_ascii_lowercase(), value)) {
            Some((key, path)) if key == "file" => placement.file = Some(path.into()),
            Some((key, list)) if key == "pe-list" => {
                placement.cpu_list = Some(Numbers::parse(list)?)
            }
            _ => word.split(',').try_for_each(|word| qualify(placement, &word.to_lowercase()))?,
        }
    }
    if is_open_mpis {
        options.note_launcher(Launcher::OpenMpi);
    }
    Ok(())
}

fn qualify(placement: &mut Placement, word: &str) -> Result<()> {
    match word {
        "span" => placement.spans = true,
        "ordered" => placement.is_ordered = true,
        "nolocal" => placement.skips_local = true,
        "hwtcpus" | "corecpus" => placement.counts_threads = word == "hwtcpus",
        "oversubscribe" | "nooversubscribe" => placement.keeps_to_slots = word != "oversubscribe",
        "" | "noinherit" => {}
        "inherit" => bail!("spawned ranks take free slots and are not bound; leave `inherit` out"),
        _ => match word.strip_prefix("pe=") {
            Some(width) => placement.width = Some(parse_count(width)?),
            None => bail!(
                "unknown qualifier {word:.80?}; expected PE=N, PE-LIST=LIST, FILE=PATH, SPAN, \
                 ORDERED, NOLOCAL, HWTCPUS, CORECPUS, OVERSUBSCRIBE or NOOVERSUBSCRIBE"
            ),
        },
    }
    Ok(())
}

pub fn rank_by(options: &mut Options, value: &str) -> Result<()> {
    let value = value.trim().to_ascii_lowercase();
    let rank_by = match value.split_once(':').unwrap_or((&value, "")) {
        ("slot", "" | "fill" | "span") => RankBy::Slot,
        ("node", "" | "fill" | "span") => RankBy::Node,
        ("fill", "") => RankBy::Fill(None),
        ("span", "") => RankBy::Span(None),
        (part, "") => RankBy::Alternate(Level::parse(part)?),
        (part, "fill") => RankBy::Fill(Some(Level::parse(part)?)),
        (part, "span") => RankBy::Span(Some(Level::parse(part)?)),
        (_, other) => bail!("unknown qualifier {other:.80?}; expected SPAN or FILL"),
    };
    set(&mut options.placement.rank_by, Some(rank_by))
}

pub fn bind_to(options: &mut Options, value: &str) -> Result<()> {
    let mut value = value.trim().to_ascii_lowercase();
    while let Some(mark) = value.rfind([':', ',']) {
        match &value[mark + 1..] {
            "report" => options.reports_bindings = true,
            "ordered" => options.placement.is_ordered = true,
            "if-supported" | "overload-allowed" | "overload" | "no-overload" => {}
            _ => break,
        }
        value.truncate(mark);
    }
    if !["", "cpu-list", "cpulist"].contains(&value.as_str()) {
        options.placement.is_version_5 |= value == "package";
        options.placement.bind_to = Some(BindTo::parse(&value)?);
    }
    Ok(())
}

pub fn per_node(options: &mut Options, count: &str) -> Result<()> {
    set(&mut options.placement.per_node, Some((parse_count(count)?, Level::Node)))
}

pub fn cpu_list(options: &mut Options, list: &str) -> Result<()> {
    set(&mut options.placement.cpu_list, Some(Numbers::parse(list)?))
}

pub fn rank_file(options: &mut Options, path: &OsStr) -> Result<()> {
    options.placement.file = Some(path.into());
    set(&mut options.placement.map_by, Some(MapBy::RankFile))
}

/// Hydra's list of hosts' indices, in which `(1,2,3)` is three ranks each on two hosts from 1 on.
pub fn rank_map(options: &mut Options, value: &str) -> Result<()> {
    let value = String::from_iter(value.split_whitespace());
    let mut rest =
        value.strip_prefix("(vector,").and_then(|it| it.strip_suffix(')')).unwrap_or(&value);
    let error = || format!("expected a list like 1,0,(2,4,8), not {value:.80?}");
    let mut indices = Vec::new();
    while !rest.is_empty() {
        let (item, after) = match rest.strip_prefix('(') {
            Some(block) => block.split_once(')').with_context(error)?,
            None => rest.split_once(',').unwrap_or((rest, "")),
        };
        let numbers: Result<Vec<u32>, _> = item.split(',').map(str::parse).collect();
        let (first, hosts, each) = match numbers.ok().with_context(error)?[..] {
            [index] => (index, 1, 1),
            [first, hosts @ 1..=MAX_RANKS, each @ 1..=MAX_RANKS] => (first, hosts, each as usize),
            _ => bail!(error()),
        };
        let total = indices.len() + hosts as usize * each;
        ensure!(total <= MAX_RANKS as usize, "a job has at most {MAX_RANKS} ranks");
        let block = (0..hosts).map(|offset| first.saturating_add(offset));
        indices.extend(block.flat_map(|index| std::iter::repeat_n(index, each)));
        rest = after.trim_start_matches(',');
    }
    ensure!(!indices.is_empty(), error());
    set(&mut options.placement.map_by, Some(MapBy::Indices(indices)))
}

/// Intel MPI's default for `-ppn`.
pub fn per_host(options: &mut Options, value: &str) -> Result<()> {
    let per_node = match value.trim().to_ascii_lowercase().as_str() {
        "all" => (1, Level::Thread),
        "allcores" => (1, Level::Core),
        count => (parse_count(count)?, Level::Node),
    };
    set(&mut options.placement.per_node, Some(per_node))
}
