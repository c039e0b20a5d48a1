//! The values of `--map-by`, `--bind-to` and `I_MPI_PERHOST`.

use anyhow::{Context, Result};
use ferrule_base::settings::nearest;

use super::Options;
use crate::mpiexec::hosts::parse_count;
use crate::mpiexec::protocol::Level;

const LEVELS: [(&str, Level); 8] = [
    ("hwthread", Level::Thread),
    ("core", Level::Core),
    ("l1cache", Level::Core),
    ("l2cache", Level::L2Cache),
    ("l3cache", Level::L3Cache),
    ("numa", Level::Numa),
    ("socket", Level::Package),
    ("package", Level::Package),
];

fn level(name: &str) -> Result<Level> {
    let found = LEVELS.iter().find(|(known, _)| *known == name).map(|&(_, level)| level);
    found.with_context(|| {
        let nearest = nearest(name, LEVELS.map(|(name, _)| name)).unwrap_or_default();
        format!("{name:?} is no part of a node; did you mean {nearest}?")
    })
}

pub fn map_by(options: &mut Options, value: &str) -> Result<()> {
    let value = value.to_ascii_lowercase();
    let mut words = value.split([':', ',']);
    match words.next().unwrap_or_default() {
        "" | "slot" => {}
        "node" => options.distribution.by_node = true,
        "ppr" => {
            let count = parse_count(words.next().unwrap_or_default())?;
            match words.next().unwrap_or_default() {
                "node" => options.distribution.per_node = Some(count),
                part => {
                    options.per_part = Some((count, level(part)?));
                    options.binding.map_by = Some(level(part)?);
                }
            }
        }
        part => options.binding.map_by = Some(level(part)?),
    }
    modify(options, "--map-by", words)
}

pub fn bind_to(options: &mut Options, value: &str) -> Result<()> {
    let value = value.to_ascii_lowercase();
    let mut words = value.split([':', ',']);
    match words.next().unwrap_or_default() {
        "none" | "board" | "machine" => options.binding.unbound = true,
        part => options.binding.bind_to = Some(level(part)?),
    }
    modify(options, "--bind-to", words)
}

/// Intel MPI's default for `-ppn`.
pub fn per_host(options: &mut Options, value: &str) -> Result<()> {
    if options.has_machinefile
        || options.distribution.per_node.is_some()
        || options.per_part.is_some()
    {
        return Ok(());
    }
    match value.trim().to_ascii_lowercase().as_str() {
        "all" => options.per_part = Some((1, Level::Thread)),
        "allcores" => options.per_part = Some((1, Level::Core)),
        count => options.distribution.per_node = Some(parse_count(count)?),
    }
    Ok(())
}

fn modify<'a>(
    options: &mut Options,
    flag: &str,
    words: impl Iterator<Item = &'a str>,
) -> Result<()> {
    for word in words {
        match word.strip_prefix("pe=") {
            Some(width) => options.binding.width = Some(parse_count(width)?),
            // Hydra's `core:4`.
            None if word.starts_with(|c: char| c.is_ascii_digit()) => {
                options.binding.width = Some(parse_count(word)?);
            }
            None if ["oversubscribe", "overload-allowed", "if-supported"].contains(&word) => {}
            None => options.ignored.push(format!("{flag} :{word}")),
        }
    }
    Ok(())
}
