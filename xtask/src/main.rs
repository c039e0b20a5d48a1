//! The chores behind the Makefile. Run them with `cargo xtask`.

mod build;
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
    },
    /// Runs every test and counts the results
    Test,
}

fn main() -> Result<ExitCode> {
    match Chore::parse() {
        Chore::Install { prefix, profile, abis } => {
            let abis = if abis.is_empty() { &Abi::ALL[..] } else { &abis };
            install::install(&Build::new(profile), abis, &std::path::absolute(prefix)?)?;
        }
        Chore::Test => return test::run_all(),
    }
    Ok(ExitCode::SUCCESS)
}
