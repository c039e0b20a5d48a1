//! Proof that a binary built for another MPI ran on ours, and loaded no other.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use ferrule_tests::{Job, Outcome};

/// The dynamic loader of each process writes to this file in the working folder, with its pid added.
const LOG: &str = "loader";

pub fn traced(job: Job) -> Job {
    job.env("LD_DEBUG", "files").env("LD_DEBUG_OUTPUT", LOG)
}

/// Checks that every MPI library that a [`traced`] job initialised is in `install`.
pub fn only_from(install: &Path, outcome: &Outcome) -> Result<()> {
    let mut found = false;
    for entry in fs::read_dir(outcome.folder())? {
        let path = entry?.path();
        if path.file_stem().is_none_or(|stem| stem != LOG) {
            continue;
        }
        let log = fs::read_to_string(path)?;
        let libraries = log.lines().filter_map(|line| Some(line.split_once("calling init: ")?.1));
        for library in libraries.filter(|library| library.contains("/libmpi")) {
            ensure!(Path::new(library).starts_with(install), "it loaded {library}");
            found = true;
        }
    }
    ensure!(found, "it loaded no MPI library");
    Ok(())
}
