//! Runs many shell commands in one boot of the RDMA lab, and keeps their outputs apart.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::PathBuf;

use ferrule_tests::{Job, optimised_prefix};

const MARK: &str = "@@@ ";

/// Variables that every command can use.
const PRELUDE: &str = r#"
pair="mpiexec -hosts node0,node1 -ppn 1 -n 2"
# It may still read the install, wherever that is.
nobody="setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps +dac_read_search --ambient-caps +dac_read_search"
export pair nobody FERRULE_STATS=1
# Gives node0 and node1 a home each, with one key for ports. The machine's own home is read-only
# here, and a file in the working folder belongs to whoever runs the lab, who need not be root.
share_key() {
    export HOME=/tmp/home
    local make="umask 077; mkdir -p $HOME/.ferrule; echo the key of this lab >$HOME/.ferrule/key"
    sh -c "$make" && ssh node1 "$make"
}
export -f share_key
"#;

/// Runs each case in turn. A program is in the variable that is named beside it.
pub fn boot(
    nodes: u32,
    options: &'static [&'static str],
    programs: &[(&str, PathBuf)],
    cases: &[(&str, &str)],
) -> HashMap<String, Case> {
    let mut script = PRELUDE.to_owned();
    for (name, _) in cases {
        writeln!(script, "echo '{MARK}{name}'; status=0 SECONDS=0").unwrap();
        writeln!(script, "timeout 300 bash -euo pipefail {name}.sh 2>&1 || status=$?").unwrap();
        writeln!(script, "echo \"status=$status seconds=$SECONDS\"").unwrap();
    }
    // Under emulation, a development build takes seconds just to start.
    let job = Job::shell(&script).using(optimised_prefix());
    let mut job = job.in_rdma_lab(nodes).lab_options(options).timeout(1200);
    for (name, path) in programs {
        job = job.env(name, path);
    }
    for (name, command) in cases {
        job = job.file(&format!("{name}.sh"), command);
    }
    let outcome = job.succeeds();
    println!("{}", outcome.stdout);
    let parts =
        outcome.stdout.split(MARK).filter_map(|part| Some((part.split_once('\n')?.0, part)));
    parts.map(|(name, text)| (name.to_owned(), Case(text.to_owned()))).collect()
}

/// A case's name, and all that it printed.
pub struct Case(String);

impl Case {
    /// Every number that follows `name=`, such as a counter of each rank.
    pub fn numbers(&self, name: &str) -> Vec<u64> {
        let values =
            self.0.split_whitespace().filter_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        values.map(|value| value.parse().unwrap()).collect()
    }

    #[track_caller]
    pub fn holds(&self, condition: bool, what: &str) -> &Self {
        assert!(condition, "not so: {what}, in case {}", self.0);
        self
    }

    /// There is at least one such number, and all are in `range`.
    #[track_caller]
    pub fn counts(
        &self,
        name: &str,
        range: impl std::ops::RangeBounds<u64> + std::fmt::Debug,
    ) -> &Self {
        let numbers = self.numbers(name);
        let within = !numbers.is_empty() && numbers.iter().all(|number| range.contains(number));
        self.holds(within, &format!("{name} is in {range:?}"))
    }

    #[track_caller]
    pub fn succeeds(&self) -> &Self {
        self.counts("status", ..=0)
    }

    #[track_caller]
    pub fn succeeds_on_verbs(&self) -> &Self {
        self.succeeds().counts("verbs_received", 1..).counts("tcp_sent", ..=0).lacks("using TCP")
    }

    /// By itself, and not at the time limit.
    #[track_caller]
    pub fn fails(&self) -> &Self {
        self.counts("status", 1..).holds(self.numbers("status") != [124], "it ends in time")
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        self.holds(self.0.contains(text), &format!("it says {text:?}"))
    }

    #[track_caller]
    pub fn says_once(&self, text: &str) -> &Self {
        self.says_times(text, 1)
    }

    #[track_caller]
    pub fn says_times(&self, text: &str, times: usize) -> &Self {
        self.holds(
            self.0.matches(text).count() == times,
            &format!("it says {text:?} {times} times"),
        )
    }

    #[track_caller]
    pub fn lacks(&self, text: &str) -> &Self {
        self.holds(!self.0.contains(text), &format!("it does not say {text:?}"))
    }
}
