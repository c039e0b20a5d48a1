//! The options for the ranks' input and output.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, bail, ensure};

use super::{Options, set};
use crate::mpiexec::binding::Numbers;
use crate::mpiexec::hosts::MAX_RANKS;
use crate::mpiexec::pattern::{Field, Pattern};
use crate::mpiexec::protocol::Stream;

/// The ranks that get standard input.
#[derive(Clone, Debug)]
pub enum Readers {
    All,
    Listed(Numbers),
}

impl Default for Readers {
    fn default() -> Self {
        Self::Listed(Numbers::from_iter([0]))
    }
}

impl Readers {
    pub fn none() -> Self {
        Self::Listed(Numbers::default())
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "all" => Ok(Self::All),
            "none" => Ok(Self::none()),
            list => Numbers::parse_below(list, MAX_RANKS as usize)
                .map(Self::Listed)
                .context("expected ranks, `all` or `none`"),
        }
    }

    pub fn contains(&self, rank: u32) -> bool {
        match self {
            Self::All => true,
            Self::Listed(ranks) => ranks.contains(rank as usize),
        }
    }
}

/// `[3] `
pub fn prepend_rank(options: &mut Options) -> Result<()> {
    let fields = vec![Field::text("["), Field::SpawnedJob, Field::Rank, Field::text("] ")];
    set(&mut options.output.label, Pattern(fields))
}

/// `[1,3]<stdout>:`
pub fn tag(options: &mut Options) -> Result<()> {
    set(&mut options.output.label, Pattern([rank_tag(), stream_tag(">:")].concat()))
}

fn rank_tag() -> Vec<Field> {
    vec![Field::text("["), Field::Job(1), Field::text(","), Field::Rank, Field::text("]")]
}

fn stream_tag(end: &str) -> Vec<Field> {
    vec![Field::text("<std"), Field::Stream, Field::text(end)]
}

/// Open MPI's form.
pub fn timestamp(options: &mut Options) -> Result<()> {
    set(&mut options.output.timestamp, Pattern(vec![Field::Time(c"%a %b %e %T %Y")]))
}

/// Intel MPI's form.
pub fn prepend_timestamp(options: &mut Options) -> Result<()> {
    set(&mut options.output.timestamp, Pattern(vec![Field::Time(c"%F %T : ")]))
}

pub fn file_pattern(options: &mut Options, stream: Stream, pattern: &OsStr) -> Result<()> {
    set(&mut options.output.files[stream as usize], Some(Pattern::parse(pattern)?))
}

/// Open MPI 4's `DIR:nojobid,nocopy`, for `DIR/1/rank.3/stdout`.
pub fn folder(options: &mut Options, value: &OsStr) -> Result<()> {
    let (folder, qualifiers) = split_qualifiers(value);
    let mut fields = vec![Field::text(folder), Field::text("/")];
    if !qualifiers.iter().any(|word| word == "nojobid") {
        fields.extend([Field::Job(1), Field::text("/")]);
    }
    fields.extend([Field::text("rank."), Field::PaddedRank, Field::text("/std"), Field::Stream]);
    to_files(options, folder, fields, &qualifiers)
}

/// Open MPI 5's `NAME:nocopy`, for `NAME.1.3.out`.
fn files(options: &mut Options, value: &OsStr) -> Result<()> {
    let (name, qualifiers) = split_qualifiers(value);
    let parts = [Field::Job(1), Field::PaddedRank, Field::Stream];
    let fields = parts.into_iter().flat_map(|part| [Field::text("."), part]);
    to_files(options, name, [Field::text(name)].into_iter().chain(fields).collect(), &qualifiers)
}

fn to_files(
    options: &mut Options,
    name: &OsStr,
    fields: Vec<Field>,
    qualifiers: &[String],
) -> Result<()> {
    ensure!(!name.is_empty(), "expected the name of a file or folder");
    let output = &mut options.output;
    output.files = [Some(Pattern(fields.clone())), Some(Pattern(fields))];
    output.makes_folders = true;
    output.copies = !qualifiers.iter().any(|word| word == "nocopy");
    output.is_raw |= qualifiers.iter().any(|word| word == "raw");
    Ok(())
}

/// Takes the known words off the end, so that a name may hold a colon.
fn split_qualifiers(value: &OsStr) -> (&OsStr, Vec<String>) {
    let (mut name, mut qualifiers) = (value.as_bytes(), Vec::new());
    while let Some(mark) = name.iter().rposition(|byte| b":,".contains(byte)) {
        let word = String::from_utf8_lossy(&name[mark + 1..]).to_ascii_lowercase();
        if !["nojobid", "nocopy", "copy", "raw"].contains(&word.as_str()) {
            break;
        }
        qualifiers.push(word);
        name = &name[..mark];
    }
    (OsStr::from_bytes(name), qualifiers)
}

/// Open MPI 5's `--output tag,dir=logs:nocopy`.
pub fn directives(options: &mut Options, list: &OsStr) -> Result<()> {
    for item in list.as_bytes().split(|&byte| byte == b',') {
        let mut halves = item.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let (key, qualifiers) = split_qualifiers(halves.next().unwrap_or_default());
        options.output.is_raw |= qualifiers.iter().any(|word| word == "raw");
        let host = || vec![Field::text("["), Field::Host, Field::text("]")];
        let label = &mut options.output.label;
        match (key.to_string_lossy().to_ascii_lowercase().as_str(), halves.next()) {
            ("dir" | "directory", Some(value)) => folder(options, value)?,
            ("file", Some(value)) => files(options, value)?,
            ("tag" | "tag-fullname", None) => label.0 = [rank_tag(), stream_tag(">: ")].concat(),
            ("tag-detailed", None) => label.0 = [rank_tag(), host(), stream_tag(">: ")].concat(),
            ("timestamp", None) => timestamp(options)?,
            ("merge" | "merge-stderr-to-stdout", None) => options.merges_errors = true,
            ("raw", None) => options.output.is_raw = true,
            ("nocopy", None) => options.output.copies = false,
            ("", None) => {}
            (other, _) => bail!(
                "{other:.80?} is not supported; expected tag, tag-detailed, tag-fullname, \
                 timestamp, merge-stderr-to-stdout, raw, dir=DIR or file=NAME"
            ),
        }
    }
    Ok(())
}
