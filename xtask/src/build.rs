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
}

impl Build {
    pub fn new(profile: Profile) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a member");
        Self { root: root.to_owned(), profile }
    }

    /// `cargo VERB`, in the workspace and with this profile.
    pub fn cargo(&self, verb: &str) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&self.root).args(verb.split(' '));
        if self.profile == Profile::Release {
            cargo.arg("--release");
        }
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
        let mut cc = Command::new(env::var_os("CC").unwrap_or("cc".into()));
        cc.args(["-shared", "-fPIC", "-O2", "-Wall", "-o"]).arg(output);
        cc
    }

    pub fn target(&self) -> PathBuf {
        self.root.join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
    }

    pub fn artifacts(&self) -> PathBuf {
        self.target().join(match self.profile {
            Profile::Dev => "debug",
            Profile::Release => "release",
        })
    }
}
