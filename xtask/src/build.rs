//! How cargo is called, and where it leaves what it built.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Profile {
    Dev,
    Release,
}

pub struct Build {
    pub root: PathBuf,
    pub profile: Profile,
    /// The target triple, if it is not the compiler's own.
    pub triple: Option<String>,
}

impl Build {
    pub fn new(profile: Profile) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a member");
        Self { root: root.to_owned(), profile, triple: None }
    }

    /// `cargo VERB`, in the workspace and with this profile.
    pub fn cargo(&self, verb: &str) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&self.root).args(verb.split(' '));
        if self.profile == Profile::Release {
            cargo.arg("--release");
        }
        cargo.args(self.triple.iter().flat_map(|triple| ["--target", triple]));
        // Some build scripts watch the variables that `cargo run` set for us, and would run again.
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
                cargo.env_remove(name);
            }
        }
        cargo
    }

    /// The C compiler, set to make the shared library `output`.
    pub fn cc_shared(&self, output: &Path) -> Command {
        shared("CC", "cc", output)
    }

    pub fn cxx_shared(&self, output: &Path) -> Command {
        shared("CXX", "c++", output)
    }

    /// A program that was built here, behind cargo's runner for the target if there is one.
    pub fn program(&self, path: &Path) -> Command {
        let triple = self.triple.as_deref().unwrap_or_default().to_uppercase().replace('-', "_");
        let Some(runner) = env::var_os(format!("CARGO_TARGET_{triple}_RUNNER")) else {
            return Command::new(path);
        };
        let mut command = Command::new(runner);
        command.arg(path);
        command
    }

    pub fn target(&self) -> PathBuf {
        self.root.join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
    }

    pub fn artifacts(&self) -> PathBuf {
        self.target().join(self.triple.as_deref().unwrap_or_default()).join(match self.profile {
            Profile::Dev => "debug",
            Profile::Release => "release",
        })
    }
}

fn shared(variable: &str, usual: &str, output: &Path) -> Command {
    let mut compiler = Command::new(env::var_os(variable).unwrap_or(usual.into()));
    compiler.args(["-shared", "-fPIC", "-O2", "-Wall", "-o"]).arg(output);
    compiler
}
