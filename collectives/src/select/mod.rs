//! Which algorithm a call gets.
//!
//! Invariant: a [`Query`] holds only what all ranks agree on, so they all choose alike.
#![forbid(unsafe_code)]

mod algorithm;
mod table;

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use ferrule_base::settings::collectives::{ALGORITHMS, COLLECTIVE_SEGMENT, COLLECTIVE_TABLE};
use ferrule_base::settings::nearest;

pub use self::algorithm::{Algorithm, Family};
pub use self::table::Table;
use crate::{Collective, Error};

const LONGEST_TABLE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Query {
    pub collective: Collective,
    pub ranks: u32,
    pub nodes: u32,
    /// One block of a gather, scatter or all-to-all; otherwise all the data.
    pub bytes: usize,
    pub commutative: bool,
    /// Each node holds consecutive ranks.
    pub consecutive: bool,
    /// The call can go through shared memory.
    pub may_share: bool,
}

/// What users can change about schedules.
#[derive(Clone, Debug)]
pub struct Tuning {
    pub table: Table,
    pub segment: usize,
}

impl Tuning {
    /// As the settings have it.
    pub fn get() -> Result<&'static Self, Error> {
        static TUNING: LazyLock<Result<Tuning, String>> = LazyLock::new(Tuning::from_settings);
        TUNING.as_ref().map_err(|cause| Error::Tuning(cause))
    }

    /// Fails as [`Self::get`] would. A program that calls no collective need not parse the built-in table.
    pub fn check() -> Result<(), Error> {
        let is_default = ALGORITHMS.get().is_empty() && COLLECTIVE_TABLE.get().is_none();
        if is_default { Ok(()) } else { Self::get().map(drop) }
    }

    fn from_settings() -> Result<Self, String> {
        let forced = Table::parse_choices(ALGORITHMS.get())
            .map_err(|cause| format!("FERRULE_ALGORITHMS is not valid: {cause}"))?;
        let from_file = COLLECTIVE_TABLE.get().as_deref().map(|path| {
            read(path).map_err(|cause| format!("FERRULE_COLLECTIVE_TABLE={path:?}: {cause}"))
        });
        let table = forced.or(from_file.transpose()?.unwrap_or_default()).or(Table::built_in());
        Ok(Self { table, segment: COLLECTIVE_SEGMENT.get().0.max(1) })
    }
}

fn read(path: &Path) -> Result<Table, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LONGEST_TABLE + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read it: {error}"))?;
    if bytes.len() as u64 > LONGEST_TABLE {
        return Err("a table may not be longer than 1 MiB".to_owned());
    }
    Table::parse(&String::from_utf8_lossy(&bytes))
}

/// The choice with that name, in any letter case.
fn lookup<T: Copy>(
    typed: &str,
    choices: &[T],
    name: fn(T) -> &'static str,
    what: impl Display,
) -> Result<T, String> {
    let (typed, plain) =
        (typed.trim(), |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() });
    let found = choices
        .iter()
        .copied()
        .find(|&it| name(it).bytes().map(plain).eq(typed.bytes().map(plain)));
    found.ok_or_else(|| {
        let names = Vec::from_iter(choices.iter().copied().map(name));
        let guess = nearest(&typed.to_ascii_lowercase(), names.iter().copied()).unwrap_or_default();
        format!(
            "{typed:?} is not {what}; did you mean {guess}? The choices are {}",
            names.join(", ")
        )
    })
}
