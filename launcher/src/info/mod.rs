//! `ferrule-info`: the install, its settings, what it lacks, and what a program needs of it.

mod check;
mod gpus;
mod object;
mod program;
mod tree;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use ferrule_base::settings;
use ferrule_profile::Files;

/// Each ABI, and the name of its C library.
const ABIS: [(&str, &str); 3] =
    [("MPICH", "libmpi.so.12"), ("standard", "libmpi_abi.so.1"), ("Open MPI", "libmpi.so.40")];

/// Says what this install of Ferrule has, and whether a program can run on it.
#[derive(clap::Parser)]
#[command(name = "ferrule-info", version)]
pub struct Options {
    /// Show every FERRULE_* setting, with its value here and its meaning
    #[arg(long, group = "action")]
    settings: bool,
    /// List the functions that are exported but not implemented
    #[arg(long, group = "action")]
    missing: bool,
    /// Check RDMA on this node, and under mpiexec between neighbouring nodes. The exit status is 1 on a problem
    #[arg(long, group = "action")]
    check: bool,
    /// Report the profile of a job that ended early, from the folder that its ranks have left
    #[arg(long, value_name = "FOLDER", group = "action")]
    profile: Option<PathBuf>,
    /// A program or shared library. Says which ABI it needs, whether Ferrule has all that it
    /// imports, and which MPI it would load. The exit status is 1 if it cannot run on Ferrule
    #[arg(group = "action")]
    program: Option<PathBuf>,
    #[command(flatten)]
    check_options: check::Options,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let executable = std::env::current_exe()?;
    let prefix = executable.ancestors().nth(2).context("this program is in no install")?;
    let (report, is_well) = match &options.program {
        Some(program) => program::examine(program, &prefix.join("lib"))?,
        None if options.settings => {
            (describe_settings(), ferrule_transports::check_settings().is_ok())
        }
        None if options.check => (String::new(), check::run(&options.check_options, print)?),
        None if let Some(folder) = &options.profile => (profile(folder)?, true),
        None if options.missing => (missing(prefix)?, true),
        None => (overview(prefix), true),
    };
    print(&report)?;
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(report: &str) -> io::Result<()> {
    match io::stdout().write_all(report.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

fn overview(prefix: &Path) -> String {
    let version = env!("CARGO_PKG_VERSION");
    let mut report = format!("Ferrule {version}, MPI 5.0, in {}\n", prefix.display());
    for (abi, library) in ABIS {
        let absence = if prefix.join("lib").join(library).exists() { "" } else { " (not built)" };
        report += &format!("{abi} ABI: lib/{library}{absence}\n");
    }
    report += &gpus::describe();
    for (_, setting) in settings::all().filter(|(_, setting)| setting.text() != setting.default()) {
        report += &format!("Set here: {}={}\n", setting.name(), setting.text());
    }
    report + &warnings() + "See also --settings, --missing, --check, and ferrule-info PROGRAM.\n"
}

fn describe_settings() -> String {
    let (mut report, mut last_area) = (String::new(), "");
    for (area, setting) in settings::all() {
        if std::mem::replace(&mut last_area, area) != area {
            report += &format!("[{area}]\n");
        }
        let (name, value, default) = (setting.name(), setting.text(), setting.default());
        let note = if value == default { String::new() } else { format!("  (default: {default})") };
        report += &format!("{name}={value}{note}\n    {}\n", setting.help());
    }
    report + &warnings()
}

fn warnings() -> String {
    let invalid = ferrule_transports::check_settings().err().map(|invalid| invalid.to_string());
    invalid
        .into_iter()
        .chain(settings::misspelt())
        .map(|text| format!("Warning: {text}\n"))
        .collect()
}

fn profile(folder: &Path) -> Result<String> {
    let text = Files::of_records(folder).and_then(|files| files.publish_saved());
    let text = text.with_context(|| format!("cannot read the profile in {folder:?}"))?;
    Ok(text.with_context(|| format!("{folder:?} has no record that this release wrote"))? + "\n")
}

fn missing(prefix: &Path) -> Result<String> {
    let list = prefix.join("share/ferrule/missing");
    fs::read_to_string(&list).with_context(|| format!("cannot read {}", list.display()))
}
