//! The chores behind the Makefile. Run them with `cargo xtask`.

mod build;
mod install;
mod shell;
mod test;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::build::{Build, Profile};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Builds everything and writes the installed tree
    Install {
        #[arg(long)]
        prefix: PathBuf,
        #[arg(long, default_value = "release")]
        profile: Profile,
    },
    /// Runs every test and counts the results
    Test,
}

fn main() -> Result<ExitCode> {
    match Chore::parse() {
        Chore::Install { prefix, profile } => {
            install::install(&Build::new(profile), &std::path::absolute(prefix)?)?;
        }
        Chore::Test => return test::run_all(),
    }
    Ok(ExitCode::SUCCESS)
}
