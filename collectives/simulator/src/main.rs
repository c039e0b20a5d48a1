//! `ferrule-simulator`: the checker and the cost model on the command line.
#![forbid(unsafe_code)]

use anyhow::{Error, Result};
use clap::{Parser, value_parser};
use ferrule_base::settings::{Bytes, Value};
use ferrule_collectives::{Algorithm, Collective, Placement, Table, Tuning};
use ferrule_simulator::{Machine, Scenario, estimate, shared, suite, tuner};

const MOST_RANKS: i64 = 1 << 20;

/// Checks and times collective algorithms for any number of ranks, in one process.
#[derive(Parser)]
enum Command {
    /// Prove every algorithm right for each number of ranks
    Check {
        #[arg(required = true, value_parser = value_parser!(u32).range(1..=8192))]
        ranks: Vec<u32>,
        /// Only this collective
        #[arg(long, value_parser = Collective::parse)]
        collective: Option<Collective>,
        /// The radices to try
        #[arg(long, value_delimiter = ',', default_value = "1,2,3")]
        radices: Vec<u32>,
    },
    /// Check random sequences of shared-memory collectives for each number of ranks on a node
    CheckShared {
        #[arg(required = true, value_parser = value_parser!(u32).range(2..=256))]
        ranks: Vec<u32>,
        /// How many sequences to try
        #[arg(long, default_value_t = 100)]
        seeds: u64,
    },
    /// Print the modelled time of the table's choice, in microseconds
    Estimate {
        #[arg(value_parser = Collective::parse)]
        collective: Collective,
        #[arg(value_parser = value_parser!(u32).range(1..=MOST_RANKS))]
        ranks: u32,
        #[arg(default_value = "8", value_parser = Bytes::parse)]
        bytes: Bytes,
        #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
        per_node: u32,
        /// Time every other algorithm too
        #[arg(long)]
        all: bool,
    },
    /// Print the table for many nodes that the cost model gives
    Table,
}

fn main() -> Result<()> {
    let command = Command::parse();
    let (machine, tuning) = (Machine::default(), Tuning::get().map_err(Error::new)?);
    match command {
        Command::Check { ranks, collective: only, radices } => {
            for (collective, algorithm) in suite::algorithms(&radices) {
                if only.is_none_or(|only| only == collective) {
                    for (&ranks, variation) in ranks.iter().zip((0..).step_by(3)) {
                        suite::check_algorithm(
                            collective,
                            algorithm,
                            ranks,
                            variation + algorithm.radix,
                        )?;
                    }
                    println!("{collective:<15} {algorithm:<18} holds");
                }
            }
        }
        Command::CheckShared { ranks, seeds } => {
            for ranks in ranks {
                for seed in 0..seeds {
                    shared::check(ranks, shared::small_limits(ranks, 2 << (seed % 3)), 30, seed)?;
                }
                println!("{ranks} ranks hold");
            }
        }
        Command::Estimate { collective, ranks, bytes, per_node, all } => {
            let scenario =
                Scenario::new(collective, Placement::in_blocks(ranks, per_node), bytes.0);
            println!("{:<18} {:12.1}", "table", estimate(&scenario, tuning, &machine)?);
            for algorithm in
                Algorithm::variants(collective, &[1, 2, 4, 8]).into_iter().filter(|_| all)
            {
                let table = Table::forcing(collective, algorithm).or(tuning.table.clone());
                let time = estimate(&scenario, &Tuning { table, ..*tuning }, &machine)?;
                println!("{algorithm:<18} {time:12.1}");
            }
        }
        Command::Table => print!("{}", tuner::table(&machine, tuning.segment)?),
    }
    Ok(())
}
