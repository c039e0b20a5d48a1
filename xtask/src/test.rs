//! `make test`: runs every kind of test against one install, and adds up the results.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};

use crate::build::{Build, Profile};
use crate::library::Abi;
use crate::{install, shell};

/// A test that cannot run here prints a line that starts with this, and returns.
const SKIP_MARK: &str = "skipped: ";

/// The part of the outside suites that is quick enough for every run.
const OUTSIDE: &[&str] =
    &["--ranks=2", "mpi4py", "mpich/attr", "mpich/ft", "mpich/group", "mpich/topo"];

pub fn run_all() -> Result<ExitCode> {
    let build = Build::new(Profile::Dev);
    let prefix = build.root.join("target/tests/all-abis");
    // Building the tests in the same call gives the library the same features, so it is built once.
    shell::run(everywhere(&build, "build").args(["--lib", "--bins", "--tests"]))?;
    install::lay_out(&build, &Abi::ALL, &prefix)?;

    let mut tally = Tally::default();
    tally.nextest(&build, &prefix)?;
    tally.summarised("doc tests", everywhere(&build, "test").args(["--doc", "--quiet"]))?;
    let mut conformance = Command::new(build.artifacts().join("ferrule-conformance"));
    conformance.args(OUTSIDE).env("MPI_PREFIX", build.root.join("target/stage"));
    tally.summarised("outside suites", &mut conformance)?;
    Ok(tally.report())
}

fn everywhere(build: &Build, verb: &str) -> Command {
    let mut cargo = build.cargo(verb);
    cargo.args(["--workspace", "--all-features"]);
    cargo
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    /// The lines that explain the failures and skips.
    notes: Vec<String>,
}

impl Tally {
    fn nextest(&mut self, build: &Build, prefix: &Path) -> Result<()> {
        let report = build.root.join("target/nextest/all/junit.xml");
        fs::remove_file(&report).ok();
        let mut nextest = everywhere(build, "nextest run");
        nextest.args(["--profile", "all"]).env("MPI_PREFIX", prefix);
        let succeeded = nextest.status().context("cannot run cargo nextest")?.success();
        let before = self.failed;
        if let Ok(junit) = fs::read_to_string(&report) {
            self.add_junit(&junit)?;
        }
        if !succeeded && self.failed == before {
            self.fail("cargo nextest", 1);
        }
        Ok(())
    }

    fn add_junit(&mut self, junit: &str) -> Result<()> {
        let document = roxmltree::Document::parse(junit)?;
        for case in document.descendants().filter(|node| node.has_tag_name("testcase")) {
            let name = ["classname", "name"].map(|key| case.attribute(key).unwrap_or("")).join(" ");
            let mut output = case.children().filter_map(|node| node.text()).flat_map(str::lines);
            if case.children().any(|node| matches!(node.tag_name().name(), "failure" | "error")) {
                self.fail(&name, 1);
            } else if let Some(reason) = output.find_map(|line| line.strip_prefix(SKIP_MARK)) {
                self.notes.push(format!("SKIPPED {name}: {reason}"));
            } else {
                self.passed += 1;
            }
        }
        Ok(())
    }

    /// Runs a command that sums itself up in lines with "N passed" and "N failed".
    fn summarised(&mut self, name: &str, command: &mut Command) -> Result<()> {
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let mut failed = 0;
        for line in BufReader::new(child.stdout.take().expect("piped")).lines() {
            let line = line?;
            match (count(&line, "passed"), count(&line, "failed")) {
                (Some(passes), Some(failures)) => {
                    self.passed += passes;
                    failed += failures;
                }
                _ if line.is_empty() => {}
                _ => println!("{line}"),
            }
        }
        if !child.wait()?.success() {
            self.fail(name, failed.max(1));
        }
        Ok(())
    }

    fn fail(&mut self, name: &str, count: usize) {
        self.failed += count;
        self.notes.push(format!("FAILED {name}"));
    }

    fn report(self) -> ExitCode {
        self.notes.iter().for_each(|note| println!("{note}"));
        println!("{} passed, {} failed", self.passed, self.failed);
        ExitCode::from(u8::from(self.failed > 0))
    }
}

/// The number before `word`.
fn count(line: &str, word: &str) -> Option<usize> {
    line.split_once(word)?.0.split_whitespace().next_back()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skipped_test_is_explained_and_not_counted() {
        let junit = r#"<testsuites><testsuite>
            <testcase classname="a" name="good"><system-out>fine</system-out></testcase>
            <testcase classname="a" name="bad"><failure/></testcase>
            <testcase classname="a" name="idle"><system-err>skipped: needs root</system-err></testcase>
        </testsuite></testsuites>"#;
        let mut tally = Tally::default();
        tally.add_junit(junit).unwrap();
        assert_eq!((tally.passed, tally.failed), (1, 1));
        assert_eq!(tally.notes, ["FAILED a bad", "SKIPPED a idle: needs root"]);
    }
}
