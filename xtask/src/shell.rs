//! Commands and files, with errors that name them.
//!
//! A file is replaced by renaming, so a job that runs from an install survives a new one.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    replace(path.as_ref(), |new| fs::write(new, contents))
}

pub fn copy(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
    replace(to.as_ref(), |new| fs::copy(&from, new).map(drop))
        .with_context(|| format!("cannot copy {}", from.as_ref().display()))
}

pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> Result<()> {
    replace(link.as_ref(), |new| std::os::unix::fs::symlink(target, new))
}

fn replace(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let new = path.with_added_extension(std::process::id().to_string());
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| create(&new))
        .and_then(|()| fs::rename(&new, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
