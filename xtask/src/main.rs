//! The chores behind the Makefile. Run them with `cargo xtask`.

mod build;
mod cxx;
mod fortran;
mod install;
mod library;
mod manual;
mod shell;
mod test;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::build::{Build, Profile};
use crate::library::Abi;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Builds everything and writes the installed tree
    Install {
        #[arg(long)]
        prefix: PathBuf,
        #[arg(long, default_value = "release")]
        profile: Profile,
        /// Only these of mpich, standard and openmpi
        #[arg(long = "abi", value_delimiter = ',')]
        abis: Vec<Abi>,
        /// Build for this target, with its compilers in CC, CXX and FC, and a static hwloc
        #[arg(long = "target")]
        triple: Option<String>,
    },
    /// Runs every test and counts the results
    Test,
}

fn main() -> Result<ExitCode> {
    match Chore::parse() {
        Chore::Install { prefix, profile, abis, triple } => {
            let abis = if abis.is_empty() { &Abi::ALL[..] } else { &abis };
            let build = Build { triple, ..Build::new(profile) };
            install::install(&build, abis, &std::path::absolute(prefix)?)?;
        }
        Chore::Test => return test::run_all(),
    }
    Ok(ExitCode::SUCCESS)
}
