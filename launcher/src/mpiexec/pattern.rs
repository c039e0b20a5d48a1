//! What goes before each line of output, and the names of the files that take it.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::clock;
use super::protocol::{RankId, Stream};

/// What a pattern can say of a rank.
pub struct Source {
    pub id: RankId,
    pub job_size: u32,
    pub node: u32,
    pub host: Arc<str>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Text(Vec<u8>),
    Rank,
    /// With as many digits as the job's size has.
    PaddedRank,
    /// Counted from this number.
    Job(u32),
    /// "2:" for the second spawned job, and nothing for the first job.
    SpawnedJob,
    Node,
    Host,
    /// "out" or "err"
    Stream,
    /// Since `mpiexec` started.
    Seconds,
    /// The local time, in a format of `strftime`.
    Time(&'static CStr),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pattern(pub Vec<Field>);

impl Field {
    pub fn text(text: impl AsRef<OsStr>) -> Self {
        Self::Text(text.as_ref().as_bytes().to_vec())
    }
}

impl Pattern {
    /// Parses Hydra's form, such as `out.%r`.
    pub fn parse(text: &OsStr) -> Result<Self> {
        let (mut fields, mut rest) = (Vec::new(), text.as_bytes());
        while let Some(mark) = rest.iter().position(|&byte| byte == b'%') {
            fields.push(Field::Text(rest[..mark].to_vec()));
            fields.push(match rest.get(mark + 1) {
                Some(b'r') => Field::Rank,
                Some(b'g') => Field::Job(0),
                Some(b'p') => Field::Node,
                Some(b'h') => Field::Host,
                Some(b't') => Field::Seconds,
                Some(b'%') => Field::text("%"),
                _ => bail!("in {text:?}, expected %r, %g, %p, %h, %t or %%"),
            });
            rest = &rest[mark + 2..];
        }
        fields.push(Field::Text(rest.to_vec()));
        Ok(Self(fields))
    }

    /// Whether it differs for each rank of a job.
    pub fn has_rank(&self) -> bool {
        self.0.iter().any(|field| matches!(field, Field::Rank | Field::PaddedRank))
    }

    pub fn expand(&self, source: &Source, stream: Stream) -> Vec<u8> {
        let RankId { job, rank } = source.id;
        let expand = |field: &Field| match field {
            Field::Text(text) => text.clone(),
            Field::Rank => rank.to_string().into(),
            Field::PaddedRank => {
                format!("{rank:0width$}", width = source.job_size.to_string().len()).into()
            }
            Field::Job(first) => (first + job).to_string().into(),
            Field::SpawnedJob if job == 0 => Vec::new(),
            Field::SpawnedJob => format!("{job}:").into(),
            Field::Node => source.node.to_string().into(),
            Field::Host => source.host.as_bytes().to_vec(),
            Field::Stream => ["out", "err"][stream as usize].into(),
            Field::Seconds => clock::since_start().as_secs().to_string().into(),
            Field::Time(format) => local_time(format),
        };
        self.0.iter().flat_map(expand).collect()
    }
}

fn local_time(format: &CStr) -> Vec<u8> {
    let mut text = [0u8; 64];
    // SAFETY: `tm` is plain data, each pointer is valid for its call, and `strftime` writes no more
    // than the buffer's length.
    let len = unsafe {
        let mut fields: libc::tm = std::mem::zeroed();
        libc::localtime_r(&libc::time(std::ptr::null_mut()), &mut fields);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), &fields)
    };
    text[..len].to_vec()
}

/// How and where the ranks' output is written.
#[derive(Clone, Debug, Default)]
pub struct OutputFormat {
    /// Both go before each line, the time first.
    pub timestamp: Pattern,
    pub label: Pattern,
    /// For each stream.
    pub files: [Option<Pattern>; 2],
    /// What goes to a file goes to our own stream too.
    pub copies: bool,
    /// The folders of the files are made if need be.
    pub makes_folders: bool,
    /// Unfinished lines are not held back.
    pub is_raw: bool,
    /// Only this rank's output is kept.
    pub only_rank: Option<u32>,
}

impl OutputFormat {
    pub fn keeps(&self, rank: RankId) -> bool {
        self.only_rank.is_none_or(|only| only == rank.rank)
    }
}
