//! The libraries that the system's loader would load for a program. Only it knows all its rules.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// What `ldd` says in one environment.
#[derive(Default)]
pub struct Tree {
    /// Each file, by the name that was asked for. That is its path if the auditor redirected it.
    /// A second name for the same file is not listed.
    pub found: BTreeMap<String, PathBuf>,
    pub not_found: BTreeSet<String>,
}

impl Tree {
    pub fn of(program: &Path, env: &BTreeMap<OsString, OsString>) -> Result<Self> {
        // A program's `$ORIGIN` is the folder of its real file.
        let mut ldd = Command::new("ldd");
        ldd.arg(program.canonicalize()?).env_clear().envs(env);
        let listing = ldd.output().context("cannot run ldd")?.stdout;
        let mut tree = Self::default();
        for line in String::from_utf8_lossy(&listing).lines().map(str::trim) {
            if let Some(name) = line.strip_suffix(" => not found") {
                tree.not_found.insert(name.to_owned());
            } else if let Some((entry, _)) = line.rsplit_once(" (0x") {
                let (name, path) = entry.split_once(" => ").unwrap_or((entry, entry));
                // The kernel's vDSO has no file.
                if Path::new(path).is_file() {
                    tree.found.insert(name.to_owned(), path.into());
                }
            }
        }
        Ok(tree)
    }
}
