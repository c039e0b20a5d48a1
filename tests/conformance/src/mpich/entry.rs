//! A line of a `testlist`: how to run one test, and how to judge it.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use ferrule_tests::{Job, Outcome};

use crate::case::ended_well;

const DEFAULT_LIMIT: u64 = 180;

/// `PROGRAM [RANKS] [KEY=VALUE]...`
pub struct Entry {
    pub program: String,
    pub ranks: u32,
    options: HashMap<String, Vec<String>>,
}

impl Entry {
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let program = words.next()?;
        let mut entry = Self { program: program.into(), ranks: 2, options: HashMap::new() };
        for word in words {
            match word.split_once('=') {
                Some((key, value)) => {
                    entry.options.entry(key.into()).or_default().push(value.into())
                }
                // Like `runtests`, this passes over stray words, which some lists have.
                None => entry.ranks = word.parse().unwrap_or(entry.ranks),
            }
        }
        Some(entry)
    }

    pub fn all(&self, key: &str) -> &[String] {
        self.options.get(key).map_or(&[], Vec::as_slice)
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.all(key).first().map(String::as_str)
    }

    /// It tests an extension that we lack. Those marked `xfail` do run: they show MPICH's own bugs.
    pub fn is_off(&self) -> bool {
        let is_ulfm = self.get("mpiexecarg") == Some("-disable-auto-cleanup")
            || self.all("env").iter().any(|it| it.starts_with("MPIR_CVAR_ENABLE_FT"));
        self.get("strict").is_some_and(|strict| strict.eq_ignore_ascii_case("false")) && !is_ulfm
    }

    pub fn variant(&self) -> String {
        format!("(-n {}) {}", self.ranks, self.all("arg").join(" "))
    }

    pub fn job(&self, folder: &Path, tcp: bool) -> Result<Job> {
        let built = folder.join(&self.program).exists();
        ensure!(built, "it does not compile: see {}", folder.join("make.log").display());
        let limit = self.get("timeLimit").map_or(Ok(DEFAULT_LIMIT), str::parse)?;
        let job =
            Job::new("mpiexec").args(self.all("mpiexecarg")).args(["-n", &self.ranks.to_string()]);
        let job = job.arg(format!("./{}", self.program)).args(self.all("arg"));
        let variables = self.all("env").iter().filter_map(|pair| pair.split_once('='));
        let variables = variables.chain(tcp.then_some(("FERRULE_TRANSPORTS", "tcp")));
        let job = variables.fold(job, |job, (name, value)| job.env(our_name(name), value));
        // The spawn tests pass without spawning unless the universe is larger than the world.
        let job = job.env("MPIEXEC_UNIVERSE_SIZE", "100");
        // As in `runtests`, it is `mpiexec` that ends a job at its limit.
        Ok(job.env("MPIEXEC_TIMEOUT", limit.to_string()).in_folder(folder).timeout(limit + 10))
    }

    /// The rules of the suite's `runtests`.
    pub fn judge(&self, outcome: &Outcome) -> Result<()> {
        let rule = self.get("resultTest");
        if rule.is_none() {
            ended_well(outcome)?;
        } else {
            ensure!(!outcome.timed_out, "timed out");
            ensure!(!outcome.status.success(), "it should have exited with an error");
        }
        if matches!(rule, None | Some("TestStatusNoErrors")) {
            let is_fine = |line: &str| line.eq_ignore_ascii_case("No Errors");
            let mut lines = outcome.stdout.lines().chain(outcome.stderr.lines()).map(str::trim);
            ensure!(lines.clone().any(is_fine), "it did not print \"No Errors\"");
            if let Some(line) = lines.find(|&line| !is_fine(line) && line != "Test Passed") {
                bail!("unexpected output: {line}");
            }
        }
        Ok(())
    }
}

/// Ferrule's name for a setting of MPICH's.
fn our_name(setting: &str) -> &str {
    match setting {
        "MPIR_CVAR_CH4_COMM_CONNECT_TIMEOUT" => "FERRULE_CONNECT_TIMEOUT",
        other => other,
    }
}
