//! The options that say which variables the ranks get.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};

use super::{Options, assignment};
use crate::mpiexec::protocol::NamePatterns;

/// Which of our own variables are passed on.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Only these go to other hosts.
    pub only: Option<NamePatterns>,
    /// No rank gets these, on any host.
    pub excluded: NamePatterns,
}

impl Filter {
    pub(super) fn pass(&mut self, list: &str) -> Result<()> {
        self.only.get_or_insert_default().0.extend(list.split(',').map(|it| it.trim().to_owned()));
        Ok(())
    }

    pub(super) fn exclude(&mut self, list: &str) -> Result<()> {
        self.excluded.0.extend(list.split(',').map(|it| it.trim().to_owned()));
        Ok(())
    }
}

/// `-x NAME=VALUE`, `-x NAME` or `-x PREFIX*`.
pub fn export(options: &mut Options, item: &OsStr) -> Result<()> {
    match assignment(item) {
        Some(variable) => options.env.push(variable),
        None => {
            let pattern = NamePatterns(vec![item.to_string_lossy().into_owned()]);
            options.env.extend(std::env::vars_os().filter(|(name, _)| pattern.matches(name)));
        }
    }
    Ok(())
}

/// `--prepend-env` and `--append-env`, whose first value is `NAME[SEPARATOR]`.
pub fn extend(options: &mut Options, values: &[OsString], goes_first: bool) -> Result<()> {
    let target = values[0].to_string_lossy();
    let parts = target.strip_suffix(']').and_then(|target| target.split_once('['));
    let (name, separator) = parts.context("expected a name and its separator, as in PATH[:]")?;
    let given = options.env.iter().rfind(|(other, _)| other == name).map(|(_, it)| it.clone());
    let mut pieces = Vec::from_iter(given.or(std::env::var_os(name)).filter(|it| !it.is_empty()));
    pieces.insert(if goes_first { 0 } else { pieces.len() }, values[1].clone());
    options.set_for_all(name, pieces.join(OsStr::from_bytes(separator.as_bytes())))
}
