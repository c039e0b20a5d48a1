//! The names of the algorithms, and which collectives have them.

use std::fmt;
use std::ops::RangeInclusive;

use super::{Query, lookup};
use crate::Collective;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Bruck,
    Chain,
    Dissemination,
    Doubling,
    Halving,
    Knomial,
    Linear,
    Pairwise,
    Pipeline,
    Recursive,
    Ring,
    ScatterAllgather,
    /// No schedule: see `shared`.
    Shared,
    TwoLevel,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bruck => "bruck",
            Self::Chain => "chain",
            Self::Dissemination => "dissemination",
            Self::Doubling => "doubling",
            Self::Halving => "halving",
            Self::Knomial => "knomial",
            Self::Linear => "linear",
            Self::Pairwise => "pairwise",
            Self::Pipeline => "pipeline",
            Self::Recursive => "recursive",
            Self::Ring => "ring",
            Self::ScatterAllgather => "scatter-allgather",
            Self::Shared => "shared",
            Self::TwoLevel => "two-level",
        }
    }

    /// The first of them can do any call.
    pub fn all_for(collective: Collective) -> &'static [Self] {
        use {Collective::*, Family::*};
        match collective {
            Barrier => &[Dissemination, Knomial, TwoLevel, Shared],
            Bcast => &[Knomial, Pipeline, ScatterAllgather, TwoLevel, Shared],
            Reduce => &[Knomial, Pipeline, Halving, Pairwise, TwoLevel, Shared],
            Allreduce => &[Recursive, Knomial, Halving, Ring, Pairwise, TwoLevel, Shared],
            ReduceScatter => &[Pairwise, Halving],
            Scan | Exscan => &[Doubling, Chain],
            Gather | Gatherv | Scatter | Scatterv => &[Linear, Knomial],
            Allgather => &[Ring, Bruck, Recursive, TwoLevel, Shared],
            Allgatherv => &[Ring, Bruck, Recursive],
            Alltoall => &[Pairwise, Bruck, Shared],
            Alltoallv => &[Pairwise, Bruck],
            NeighborAllgather | NeighborAlltoall => &[Linear],
        }
    }

    /// The radices that it takes, if any. A round must stay within the builder's open transfers.
    pub fn radices(self, collective: Collective) -> Option<RangeInclusive<u32>> {
        match self {
            Self::Pairwise if collective.reduces() => None,
            Self::Pairwise => Some(1..=16),
            Self::Pipeline => Some(1..=8),
            Self::Bruck => Some(2..=8),
            Self::Dissemination | Self::Knomial | Self::Recursive => Some(2..=16),
            _ => None,
        }
    }
}

/// Written as `ring` or `knomial:4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Algorithm {
    pub family: Family,
    /// Or a tree's width, or a window of exchanges. Zero if the family takes none.
    pub radix: u32,
}

impl Algorithm {
    const DEFAULT_RADIX: u32 = 2;

    pub fn new(collective: Collective, family: Family) -> Self {
        Self { family, radix: family.radices(collective).map_or(0, |_| Self::DEFAULT_RADIX) }
    }

    /// Each family of schedules, with each of `radices` that it takes.
    pub fn variants(collective: Collective, radices: &[u32]) -> Vec<Self> {
        let families = Family::all_for(collective).iter().filter(|&&it| it != Family::Shared);
        let with_radices = |&family: &Family| match family.radices(collective) {
            Some(range) => radices
                .iter()
                .filter(|radix| range.contains(radix))
                .map(|&radix| Self { family, radix })
                .collect(),
            None => vec![Self::new(collective, family)],
        };
        families.flat_map(with_radices).collect()
    }

    pub fn parse(collective: Collective, text: &str) -> Result<Self, String> {
        let (name, radix) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b.trim())));
        let what = format_args!("an algorithm for {collective}");
        let family = lookup(name, Family::all_for(collective), Family::name, what)?;
        let Some(radix) = radix else { return Ok(Self::new(collective, family)) };
        let range = family.radices(collective).ok_or_else(|| format!("{name} takes no number"))?;
        match radix.parse() {
            Ok(radix) if range.contains(&radix) => Ok(Self { family, radix }),
            _ => Err(format!("{name} takes {} to {}, not {radix:?}", range.start(), range.end())),
        }
    }

    /// Whether it combines operands out of rank order, given whether nodes hold consecutive ranks.
    pub fn needs_commutative(self, collective: Collective, consecutive: bool) -> bool {
        match self.family {
            Family::Ring => collective == Collective::Allreduce,
            Family::Halving => collective == Collective::ReduceScatter,
            Family::TwoLevel => collective.reduces() && !consecutive,
            _ => false,
        }
    }

    pub(super) fn can_do(self, query: &Query) -> bool {
        let suits_nodes = match self.family {
            Family::Shared => query.may_share && query.nodes == 1,
            Family::TwoLevel => (2..query.ranks).contains(&query.nodes),
            _ => true,
        };
        suits_nodes
            && (query.commutative || !self.needs_commutative(query.collective, query.consecutive))
    }
}

impl Collective {
    /// One that has a choice of algorithms, by its name in a table.
    pub fn parse(text: &str) -> Result<Self, String> {
        lookup(text, &Self::SELECTABLE, Self::name, "a collective with a choice of algorithms")
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.radix {
            0 => f.pad(self.family.name()),
            radix => f.pad(&format!("{}:{radix}", self.family.name())),
        }
    }
}
