//! Runs other people's test suites, benchmarks and applications, and counts the results by area.
//!
//! They run on the install in `MPI_PREFIX`, or else on a fresh development build.

mod applications;
mod benchmarks;
mod cache;
mod case;
mod h5py;
mod loaded;
mod mpi4py;
mod mpich;
mod ptxas;
mod report;
mod selection;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use glob::Pattern;

use crate::case::Case;
use crate::report::Report;
use crate::selection::{Exclusions, Selection};

type Cases = fn(suite: &str, &Selection) -> Result<Vec<Case>>;

const SUITES: [(&str, Cases); 10] = [
    ("benchmarks", benchmarks::cases),
    ("applications", applications::cases),
    ("h5py", h5py::cases),
    ("ptxas", ptxas::cases),
    ("mpi4py", mpi4py::cases),
    ("mpi4py-openmpi", mpi4py::cases),
    ("mpi4py-standard", mpi4py::cases),
    ("mpich", mpich::cases),
    ("mpich-tcp", mpich::cases),
    ("mpich-nfs", mpich::cases_on_nfs),
];

#[derive(Parser)]
#[command(bin_name = "cargo conformance")]
struct Options {
    /// What to run, such as mpich/attr, mpich/pt2pt/bsend1 or 'mpi4py/test_cco*'. The suites are
    /// benchmarks, applications, h5py, ptxas, mpi4py, mpi4py-openmpi, mpi4py-standard, mpich, mpich-tcp
    /// and mpich-nfs
    names: Vec<Pattern>,
    /// Leave these out
    #[arg(long, value_name = "NAME")]
    except: Vec<Pattern>,
    /// Run mpi4py's tests only with this many ranks
    #[arg(long)]
    ranks: Option<u32>,
    /// Replace each job's own time limit
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// Print each job's result and time, and the output of those that fail
    #[arg(long, short)]
    verbose: bool,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let selection = Selection::new(options.names, options.except, options.ranks);
    let exclusions = Exclusions::load()?;
    let mut report = Report::new(options.verbose);
    for (suite, cases) in SUITES {
        if !selection.reaches(suite) {
            continue;
        }
        for case in cases(suite, &selection)?.iter().filter(|case| selection.has(&case.name)) {
            report.add(case, &case.run(options.timeout, &exclusions))?;
        }
    }
    ensure!(!report.is_empty(), "no test has such a name: see --help");
    Ok(report.finish())
}
