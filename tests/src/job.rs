//! A command with a time limit, a folder of its own, and the install first on its `PATH`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::install::work_folder;
use crate::{Outcome, Running, prefix, root};

/// What a lab may take beyond its command's limit: it may have to install packages first.
const LAB_SET_UP: Duration = Duration::from_secs(300);

/// `mpiexec -n RANKS PROGRAM`
pub fn mpiexec(ranks: u32, program: impl AsRef<OsStr>) -> Job {
    Job::new("mpiexec").arg("-n").arg(ranks.to_string()).arg(program)
}

#[must_use = "a job does nothing until it is run"]
pub struct Job {
    words: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    prefix: Option<PathBuf>,
    lab: Option<(&'static str, u32)>,
    lab_options: &'static [&'static str],
    limit: Duration,
    /// Holds the job's standard streams, and its working folder.
    scratch: TempDir,
    folder: PathBuf,
}

impl Job {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let scratch = TempDir::with_prefix_in("job", work_folder("scratch")).unwrap();
        let folder = scratch.path().join("work");
        fs::create_dir(&folder).unwrap();
        Self {
            words: vec![program.as_ref().to_owned()],
            variables: Vec::new(),
            prefix: None,
            lab: None,
            lab_options: &[],
            limit: Duration::from_secs(300),
            scratch,
            folder,
        }
        .stdin("")
    }

    /// A bash script that stops at its first failure. Arguments are its `$1`, `$2` and so on.
    pub fn shell(script: &str) -> Self {
        Self::new("bash").args(["-euo", "pipefail", "-c", script, "script"])
    }

    pub fn arg(self, word: impl AsRef<OsStr>) -> Self {
        self.args([word])
    }

    pub fn args(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.words.extend(words.into_iter().map(|word| word.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    pub fn stdin(self, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.scratch.path().join("stdin"), contents).unwrap();
        self
    }

    /// Puts a file in the working folder.
    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.folder.join(name), contents).unwrap();
        self
    }

    /// Works in `folder`, not in an empty one.
    pub fn in_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), ..self }
    }

    /// A folder that lasts as long as the job, outside its working folder.
    pub(crate) fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Uses another install than [`prefix`].
    pub fn using(self, prefix: impl Into<PathBuf>) -> Self {
        Self { prefix: Some(prefix.into()), ..self }
    }

    /// Replaces the limit of five minutes.
    pub fn timeout(self, seconds: u64) -> Self {
        Self { limit: Duration::from_secs(seconds), ..self }
    }

    /// Runs on `node0` of a Slurm cluster, whose nodes also answer `ssh`. It needs root.
    pub fn in_slurm_lab(self, nodes: u32) -> Self {
        Self { lab: Some(("slurm-lab", nodes)), ..self }
    }

    /// Runs on `node0` of emulated machines joined by Soft-RoCE. Booting counts against the limit.
    pub fn in_rdma_lab(self, nodes: u32) -> Self {
        Self { lab: Some(("rdma-lab", nodes)), ..self }
    }

    /// Runs in the RDMA lab with one NFS export at `/run/nfs` on every node. `node0` serves it from
    /// `/run/export`. The head of `tests/labs/nfs-lab` lists the other mounts.
    pub fn in_nfs_lab(self, nodes: u32) -> Self {
        Self { lab: Some(("nfs-lab", nodes)), ..self }
    }

    /// More flags for the lab, such as `--rails 2`.
    pub fn lab_options(self, lab_options: &'static [&'static str]) -> Self {
        Self { lab_options, ..self }
    }

    /// Runs the job, which must exit with 0.
    #[track_caller]
    pub fn succeeds(self) -> Outcome {
        let outcome = self.run();
        assert!(outcome.status.success(), "the job failed\n{outcome}");
        outcome
    }

    /// Runs the job, which must fail by itself.
    #[track_caller]
    pub fn fails(self) -> Outcome {
        let outcome = self.run();
        assert!(!outcome.status.success(), "the job should have failed\n{outcome}");
        outcome
    }

    /// Runs the job, which must end in time.
    #[track_caller]
    pub fn run(self) -> Outcome {
        self.start().finish()
    }

    #[track_caller]
    pub fn start(self) -> Running {
        let stream = |name| self.scratch.path().join(name);
        let mut command = self.command();
        command.stdin(File::open(stream("stdin")).unwrap());
        command.stdout(File::create(stream("stdout")).unwrap());
        command.stderr(File::create(stream("stderr")).unwrap());
        command.current_dir(&self.folder).process_group(0);

        let line = self.words.join(OsStr::new(" ")).to_string_lossy().into_owned();
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {line}: {error}"));
        let grace = if self.lab.is_some() { LAB_SET_UP } else { Duration::ZERO };
        Running::new(child, line, self.limit, grace, self.scratch)
    }

    fn command(&self) -> Command {
        let prefix = self.prefix.as_deref().unwrap_or_else(|| prefix());
        let mut command;
        if let Some((lab, nodes)) = self.lab {
            command = Command::new(root().join("tests/labs").join(lab));
            command.arg("--nodes").arg(nodes.to_string()).args(self.lab_options);
            command.arg("--timeout").arg(self.limit.as_secs().to_string()).args(["--", "env"]);
            for (name, value) in &self.variables {
                command.arg([name.as_os_str(), value].join(OsStr::new("=")));
            }
            command.args(&self.words).env("PATH", path_with(prefix));
        } else {
            command = Command::new(&self.words[0]);
            command.args(&self.words[1..]).env("PATH", path_with(prefix));
            // Cargo's folders on this path would hide a library that an install fails to find.
            command.env_remove("LD_LIBRARY_PATH").envs(self.variables.iter().cloned());
        }
        command
    }
}

fn path_with(prefix: &Path) -> OsString {
    let inherited = env::var_os("PATH").unwrap_or_default();
    env::join_paths([prefix.join("bin")].into_iter().chain(env::split_paths(&inherited))).unwrap()
}
