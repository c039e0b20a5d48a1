//! What the user asks for about a node's processors. The node's agent works out what that means.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use ferrule_base::settings::nearest;
use serde::{Deserialize, Serialize};

/// Linux numbers no processor this high.
const MAX_PROCESSORS: usize = 8192;

/// Which processors each rank of a node may use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Binding {
    #[default]
    EqualShares,
    Unbound,
    /// One hardware thread each, in the kernel's order.
    RoundRobin,
    Mapped(Mapping),
    Pinned(Pinning),
    /// The node's ranks take the items in turn. Further ranks start again, or else are not bound.
    Listed {
        items: Vec<Selection>,
        repeats: bool,
    },
}

/// A value of `--bind-to`.
#[derive(Clone, Debug, PartialEq)]
pub enum BindTo {
    /// So many parts of that level. The mapping says which.
    Parts(Level, u32),
    /// A binding that needs no mapping.
    Fixed(Binding),
}

/// A kind of part of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level {
    Thread,
    Core,
    L2Cache,
    L3Cache,
    Numa,
    Package,
    Node,
}

/// Hydra's and Open MPI's way: ranks go round the domains, and each takes the next units of its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mapping {
    /// A domain is so many parts of that level.
    pub domain: (Level, u32),
    /// How many ranks in a row go to one domain.
    pub run: u32,
    pub unit: Level,
    /// How many units a rank takes.
    pub width: u32,
    pub order: RankOrder,
    /// Binding was only implied, so it is left out if the ranks outnumber the parts of this level.
    pub limit: Option<Level>,
}

/// In which order the node's ranks get the shares of a [`Mapping`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RankOrder {
    AsMapped,
    /// All shares in one part, then those in the next.
    Fill(Level),
    /// One share from each part in turn.
    Alternate(Level),
}

/// Intel MPI's way: the node is cut into domains, and each rank gets one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pinning {
    pub domain: Domain,
    pub order: DomainOrder,
    /// Only the first hardware thread of each core is used.
    pub one_thread_a_core: bool,
    pub excluded: Numbers,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Domain {
    /// As many domains as ranks.
    Auto,
    Part(Level),
    Threads(u32),
    /// One hardware thread, on a core of its own as long as there are enough.
    Processor,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DomainOrder {
    /// One after the other.
    Compact,
    /// As many ranks on each NUMA node, side by side.
    Bunch,
    /// The same, but as far apart as they can be.
    Spread,
    /// The same, and neighbouring ranks are on different NUMA nodes.
    Scatter,
}

/// Processors that the user has named for one rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    /// The option, variable or line that named them.
    pub source: String,
    pub terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Term {
    /// Hardware threads by the kernel's numbers.
    Kernel(Numbers),
    /// A path down the node, such as cores 0 and 1 of socket 1. Parts count from 0 within the last.
    Path(Vec<(Level, Numbers)>),
}

/// A list such as `0,4-7`, in the order in which it was written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Numbers(Vec<RangeInclusive<usize>>);

impl Numbers {
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_below(text, MAX_PROCESSORS)
    }

    pub fn parse_below(text: &str, limit: usize) -> Result<Self> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
            (!range.is_empty()).then_some(range)
        };
        let ranges: Option<Vec<RangeInclusive<usize>>> = text.split(',').map(range).collect();
        let ranges =
            ranges.with_context(|| format!("expected a list like 0,4-7, not {text:.80?}"))?;
        ensure!(
            ranges.iter().all(|range| *range.end() < limit)
                && ranges.iter().map(|range| range.clone().count()).sum::<usize>() <= limit,
            "{text:.80?} goes past the limit of {limit}"
        );
        Ok(Self(ranges))
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().cloned().flatten()
    }

    pub fn contains(&self, number: usize) -> bool {
        self.0.iter().any(|range| range.contains(&number))
    }
}

impl FromIterator<usize> for Numbers {
    fn from_iter<I: IntoIterator<Item = usize>>(numbers: I) -> Self {
        Self(numbers.into_iter().map(|number| number..=number).collect())
    }
}

impl Selection {
    pub fn of_threads(source: &str, numbers: Numbers) -> Self {
        Self { source: source.to_owned(), terms: vec![Term::Kernel(numbers)] }
    }
}

impl BindTo {
    /// Parses `none`, `rr`, `user:0+2,1`, `core` or `core:2`.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let binding = match text.split_once(':').unwrap_or((&text, "1")) {
            ("none", _) => Binding::Unbound,
            ("rr", _) => Binding::RoundRobin,
            ("user", list) => {
                let item = |item: &str| {
                    let numbers = Numbers::parse(&item.replace('+', ","))?;
                    Ok(Selection::of_threads("-bind-to user", numbers))
                };
                let items = list.split(',').map(item).collect::<Result<_>>()?;
                Binding::Listed { items, repeats: false }
            }
            (name, count) => {
                let level = Level::parse(name)?;
                let number = count.parse().ok().filter(|&count| count > 0);
                let error = || format!("expected a number after {name}:, not {count:.80?}");
                return Ok(Self::Parts(level, number.with_context(error)?));
            }
        };
        Ok(Self::Fixed(binding))
    }
}

impl Level {
    const NAMES: [(&str, Self); 11] = [
        ("hwthread", Self::Thread),
        ("core", Self::Core),
        ("l1cache", Self::Core),
        ("l2cache", Self::L2Cache),
        ("l3cache", Self::L3Cache),
        ("numa", Self::Numa),
        ("socket", Self::Package),
        ("package", Self::Package),
        ("node", Self::Node),
        ("board", Self::Node),
        ("machine", Self::Node),
    ];

    /// Takes a name in lower case.
    pub fn parse(name: &str) -> Result<Self> {
        const DEVICES: [&str; 8] = ["pci", "gpu", "ib", "en", "eth", "hfi", "hsn", "dist"];
        if DEVICES.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit())) {
            bail!(
                "ranks cannot be placed by {name}; name the processors, as in -bind-to user:0-3,8"
            );
        }
        // Hydra tells data, instruction and unified caches apart, and Open MPI takes `l2`.
        let name = match name.as_bytes() {
            [b'l', depth] | [b'l', depth, b'd' | b'i' | b'u', b'c', ..] => {
                format!("l{}cache", *depth as char)
            }
            b"hwt" => "hwthread".to_owned(),
            b"skt" => "socket".to_owned(),
            _ => name.to_owned(),
        };
        let found = Self::NAMES.iter().find(|(known, _)| *known == name).map(|&(_, level)| level);
        found.with_context(|| {
            let nearest = nearest(&name, Self::NAMES.map(|(name, _)| name)).unwrap_or_default();
            format!("{name:.80?} is no part of a node; did you mean {nearest}?")
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Thread => "hardware thread",
            Self::Core => "core",
            Self::L2Cache => "L2 cache",
            Self::L3Cache => "L3 cache",
            Self::Numa => "NUMA node",
            Self::Package => "socket",
            Self::Node => "node",
        }
    }
}
