//! Downloads and builds, kept in `~/.cache/ferrule` for every checkout to share.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ferrule_tests::{Job, Outcome};

/// The cache's folder `name`. `fill` makes it, unless an earlier run got to the end of that.
pub fn folder(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or(env::home_dir().map(|home| home.join(".cache"))).context("no HOME")?;
    let folder = cache.join("ferrule").join(name);
    let complete = folder.join(".complete");
    if !complete.exists() {
        fs::create_dir_all(cache.join("ferrule"))?;
        let _lock = lock(&folder)?;
        if !complete.exists() {
            eprintln!("Setting up {}", folder.display());
            fs::remove_dir_all(&folder).ok();
            fs::create_dir(&folder)?;
            fill(&folder)?;
            File::create(complete)?;
        }
    }
    Ok(folder)
}

pub const NO_MICROMAMBA: &str = "it comes from conda-forge: install micromamba";

pub fn has_micromamba() -> bool {
    Command::new("micromamba").arg("--version").output().is_ok()
}

/// Keeps other runs from changing `folder` while the result lives.
pub fn lock(folder: &Path) -> Result<File> {
    let lock = File::create(folder.with_added_extension("lock"))?;
    lock.lock()?;
    Ok(lock)
}

/// Runs a download or a build.
pub fn step(job: Job) -> Result<Outcome> {
    let outcome = job.timeout(1800).start().wait();
    ensure!(outcome.status.success(), "cannot set up\n{outcome}");
    Ok(outcome)
}
