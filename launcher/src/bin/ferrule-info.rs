//! Says what this install has, and whether a program can run on it.

use std::process::ExitCode;

use clap::Parser;
use ferrule_launcher::info;

fn main() -> ExitCode {
    info::run(&info::Options::parse()).unwrap_or_else(|error| {
        eprintln!("ferrule-info: {error:#}");
        ExitCode::from(2)
    })
}
