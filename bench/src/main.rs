//! `ferrule-bench`: times Ferrule, alone or in turns with other MPIs.

#![forbid(unsafe_code)]

mod cases;
mod measure;
mod mpi;
mod plot;
mod report;
mod results;
mod summary;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, value_parser};

use crate::measure::Plan;
use crate::mpi::Mpi;
use crate::results::Results;

/// Times Ferrule, alone or in turns with other MPIs, and checks the data that it moves.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Suites, or cases with optional sizes: `latency:8,4K`, `allreduce:8-1M`
    #[arg(default_value = "demo")]
    cases: Vec<String>,
    /// List the cases and suites
    #[arg(long)]
    list: bool,
    /// Another MPI: its install folder, or a command that runs its arguments with that MPI on PATH
    #[arg(long, value_name = "NAME=WHERE")]
    against: Vec<String>,
    /// Ranks in each job
    #[arg(short = 'n', long, default_value_t = 2, value_parser = value_parser!(u32).range(2..))]
    ranks: u32,
    /// Turns for each MPI
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Timed batches of each case in a turn
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=1_000_000))]
    batches: u32,
    /// Seconds until a job counts as hung
    #[arg(long, default_value_t = 120)]
    timeout: u32,
    /// Flags for every mpiexec, such as "-hosts a,b -ppn 1"
    #[arg(long, default_value = "", allow_hyphen_values = true, value_name = "FLAGS")]
    mpiexec_flags: String,
    /// Report a file from --json, and run nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["cases", "against"])]
    load: Option<PathBuf>,
    /// Write every sample
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the medians
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Plot the cases that have several sizes
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

fn main() -> ExitCode {
    run(&Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("ferrule-bench: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.list {
        list();
        return Ok(ExitCode::SUCCESS);
    }
    let results = arguments.load.as_deref().map_or_else(|| measure(arguments), Results::load)?;
    let rows = summary::rows(&results);
    println!("{}", report::table(&results, &rows));
    // One file that cannot be written must not cost the others.
    let written = [
        write(&arguments.json, || results.encode()),
        write(&arguments.csv, || report::csv(&results, &rows)),
        write(&arguments.svg, || plot::svg(&results, &rows)),
    ];
    written.into_iter().collect::<Result<()>>()?;
    let failed = results.cases.iter().any(|case| case.series[0].failure.is_some());
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn list() {
    for kind in cases::KINDS {
        println!("{:16} {:12} {}", kind.name, kind.sizes, kind.help);
    }
    println!("\n{:16} every case that needs no GPU", "all");
    cases::SUITES.iter().for_each(|(name, members)| println!("{name:16} {members}"));
}

fn measure(arguments: &Arguments) -> Result<Results> {
    let cases = cases::parse_all(arguments.cases.iter().map(String::as_str))?;
    let plan = Plan {
        ranks: arguments.ranks,
        rounds: arguments.rounds,
        batches: arguments.batches,
        flags: shlex::split(&arguments.mpiexec_flags).context("--mpiexec-flags lacks a quote")?,
        timeout: Duration::from_secs(arguments.timeout.into()),
    };
    let program = std::env::current_exe()?;
    let prefix = program.ancestors().nth(2).context("this program is in no install")?;
    let mut mpis = vec![Mpi::find("Ferrule", prefix.as_os_str())?];
    for other in &arguments.against {
        let (name, source) = other.split_once('=').context("--against takes NAME=WHERE")?;
        mpis.push(Mpi::find(name, source.as_ref())?);
    }
    Ok(plan.measure(&mpis, &cases))
}

fn write<T: AsRef<[u8]>>(
    path: &Option<PathBuf>,
    content: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    std::fs::write(path, content()?).with_context(|| format!("cannot write {}", path.display()))
}
