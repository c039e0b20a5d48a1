//! Writes the table for many nodes, from the cost model.
//!
//! It first finds the fastest algorithms for one rank on each node, and then the sizes at which
//! two levels beat them on full nodes.

use std::fmt::Write;

use anyhow::Result;
use ferrule_collectives::Collective::{self, *};
use ferrule_collectives::{Algorithm, Family, Placement, Table, Tuning};

use crate::{Machine, Scenario, estimate};

/// Each class of sizes of communicators, and the one that is simulated for it.
const CLASSES: [(&str, u32); 4] = [("-6", 4), ("7-32", 14), ("33-256", 96), ("257-", 512)];

/// The machine on which two levels are tried, with ranks placed in blocks and in turns.
const NODES: u32 = 16;
const RANKS_PER_NODE: u32 = 16;

/// Each is simulated for the calls of up to twice its size, and the last for all beyond.
const SIZES: [usize; 8] = [8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 2 << 20, 16 << 20];

const RADICES: [u32; 5] = [1, 2, 4, 8, 16];

const MOST_SCRATCH: usize = 4 << 20;

/// An algorithm keeps its place from one size to the next unless another is this much faster.
const CLEAR_WIN: f64 = 1.05;

const HEADING: &str = "
# Many nodes. These rows are the output of `ferrule-simulator table`: modelled, not measured.
#
# collective    ranks   nodes  bytes     algorithm
";

pub fn table(machine: &Machine, segment: usize) -> Result<String> {
    let mut text = HEADING.to_owned();
    let has_known_size =
        |collective: &Collective| !matches!(collective, Gatherv | Scatterv | Alltoallv);
    for collective in Collective::SELECTABLE.into_iter().filter(has_known_size) {
        let tuner = Tuner { machine, segment, collective };
        let flat = tuner.flat_rows()?;
        text += &tuner.two_level_rows(&flat, &text)?;
        text += &flat;
    }
    Ok(text)
}

struct Tuner<'a> {
    machine: &'a Machine,
    segment: usize,
    collective: Collective,
}

impl Tuner<'_> {
    fn sizes(&self) -> &'static [usize] {
        if self.collective == Barrier { &SIZES[..1] } else { &SIZES }
    }

    /// Infinite if it needs too much memory.
    fn time(&self, table: Table, group: &Placement, bytes: usize) -> Result<f64> {
        let blocks = if self.collective == ReduceScatter { group.ranks() as usize } else { 1 };
        let scenario = Scenario::new(self.collective, group.clone(), bytes.div_ceil(blocks));
        let tuning = Tuning { table, segment: self.segment };
        // The middle rank has the largest subtree.
        let too_large = |rank| scenario.schedule(rank, &tuning).scratch > MOST_SCRATCH;
        if too_large(0) || too_large(group.ranks() / 2) {
            return Ok(f64::INFINITY);
        }
        estimate(&scenario, &tuning, self.machine)
    }

    /// Whether its steps grow with the ranks although the data does not.
    fn is_linear(&self, algorithm: Algorithm) -> bool {
        match algorithm.family {
            Family::Ring => self.collective == Allreduce,
            Family::Pipeline => algorithm.radix == 1,
            family => matches!(family, Family::ScatterAllgather | Family::Chain),
        }
    }

    fn flat_rows(&self) -> Result<String> {
        let mut rows = String::new();
        for (class, ranks) in CLASSES {
            let mut candidates = Algorithm::variants(self.collective, &RADICES);
            let is_open = class.ends_with('-');
            candidates
                .retain(|&it| it.family != Family::TwoLevel && !(is_open && self.is_linear(it)));
            // Any window does as well in the model, which has no congestion.
            candidates.retain(|it| it.family != Family::Pairwise || matches!(it.radix, 0 | 8));
            let (group, mut winners) =
                (Placement::in_blocks(ranks, 1), Vec::<Vec<Algorithm>>::new());
            for &bytes in self.sizes() {
                let mut timed = Vec::new();
                for &algorithm in &candidates {
                    let time =
                        self.time(Table::forcing(self.collective, algorithm), &group, bytes)?;
                    let holds = winners.last().is_some_and(|last| last.contains(&algorithm));
                    timed.push((if holds { time / CLEAR_WIN } else { time }, algorithm));
                }
                timed.sort_by(|a, b| a.0.total_cmp(&b.0));
                // A runner-up serves the operations that the winner cannot.
                let general =
                    timed.iter().position(|(_, it)| !it.needs_commutative(self.collective, true));
                winners.push(timed[..=general.unwrap_or(0)].iter().map(|&(_, it)| it).collect());
            }
            self.write_rows(&mut rows, class, &winners)?;
        }
        Ok(rows)
    }

    fn two_level_rows(&self, flat: &str, earlier: &str) -> Result<String> {
        let mut rows = String::new();
        if !Family::all_for(self.collective).contains(&Family::TwoLevel) {
            return Ok(rows);
        }
        let text = [Table::FOR_ONE_NODE, earlier, flat].concat();
        let one_level = Table::parse(&text).map_err(anyhow::Error::msg)?;
        let algorithm = Algorithm::new(self.collective, Family::TwoLevel);
        let two_levels = Table::forcing(self.collective, algorithm).or(one_level.clone());
        let ranks = NODES * RANKS_PER_NODE;
        let blocked = Placement::in_blocks(ranks, RANKS_PER_NODE);
        let cyclic = Placement::new((0..ranks).map(|rank| rank % NODES));
        let mut winners = Vec::new();
        for &bytes in self.sizes() {
            let time = |table: &Table| -> Result<f64> {
                Ok(self.time(table.clone(), &blocked, bytes)?
                    + self.time(table.clone(), &cyclic, bytes)?)
            };
            let wins = time(&two_levels)? < time(&one_level)?;
            winners.push(Vec::from_iter(wins.then_some(algorithm)));
        }
        self.write_rows(&mut rows, "*", &winners)?;
        Ok(rows)
    }

    /// `winners` has an entry for each size. Equal neighbours make one row.
    fn write_rows(&self, rows: &mut String, ranks: &str, winners: &[Vec<Algorithm>]) -> Result<()> {
        let mut first = 0;
        for run in winners.chunk_by(|a, b| a == b) {
            let end = first + run.len();
            let bound = |index: usize| match index {
                0 => String::new(),
                _ if index == winners.len() => String::new(),
                _ => size_text(2 * SIZES[index - 1]),
            };
            let bytes = Some(format!("{}-{}", bound(first), bound(end))).filter(|it| it != "-");
            for algorithm in &run[0] {
                let bytes = bytes.as_deref().unwrap_or("*");
                writeln!(rows, "{:<15} {ranks:<7} 2-     {bytes:<9} {algorithm}", self.collective)?;
            }
            first = end;
        }
        Ok(())
    }
}

fn size_text(bytes: usize) -> String {
    match bytes.ilog2() / 10 {
        0 => bytes.to_string(),
        1 => format!("{}K", bytes >> 10),
        _ => format!("{}M", bytes >> 20),
    }
}
