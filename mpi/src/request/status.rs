//! What a finished operation reports.

use ferrule_engine::Envelope;

use crate::error::{Error, Result};

/// The other end of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Peer {
    /// In an intercommunicator, a rank of the remote group.
    Rank(u32),
    /// `MPI_ANY_SOURCE`.
    #[default]
    Any,
    /// `MPI_PROC_NULL`: the operation succeeds at once, and moves nothing.
    Null,
}

impl std::fmt::Display for Peer {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            // A negative rank from C arrives as a large one.
            Self::Rank(rank) => rank.cast_signed().fmt(out),
            Self::Any => out.write_str("MPI_ANY_SOURCE"),
            Self::Null => out.write_str("MPI_PROC_NULL"),
        }
    }
}

impl From<u32> for Peer {
    #[inline(always)]
    fn from(rank: u32) -> Self {
        Self::Rank(rank)
    }
}

/// Describes a message. The default is MPI's empty status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// Who sent it.
    pub source: Peer,
    /// `None` is `MPI_ANY_TAG`.
    pub tag: Option<i32>,
    /// Packed bytes.
    pub len: usize,
    /// Whether the operation was cancelled in time.
    pub cancelled: bool,
}

impl Status {
    /// What a receive from [`Peer::Null`] reports.
    pub const FROM_NOBODY: Self = Self { source: Peer::Null, tag: None, len: 0, cancelled: false };

    /// An empty status but for its length.
    pub fn of_len(len: usize) -> Self {
        Self { len, ..Self::default() }
    }
}

impl From<Envelope> for Status {
    #[inline(always)]
    fn from(Envelope { source, tag, len }: Envelope) -> Self {
        Self { source: Peer::Rank(source), tag: Some(tag), len, cancelled: false }
    }
}

/// How an operation ended. It is no `Result`, since a truncated receive has a status too.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Completion {
    /// Empty if the operation failed before it had a message.
    pub status: Status,
    /// Why it failed.
    pub error: Option<Error>,
}

impl Completion {
    /// Drops the status of a failure.
    #[inline(always)]
    pub fn into_result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }

    #[inline(always)]
    pub(crate) fn of_send(outcome: ferrule_engine::Outcome) -> Self {
        let status = Status { cancelled: outcome.cancelled, ..Status::default() };
        Self { status, error: outcome.error.map(Error::from) }
    }

    #[inline(always)]
    pub(crate) fn of_receive(outcome: ferrule_engine::Outcome) -> Self {
        if outcome.cancelled {
            std::hint::cold_path();
            return Self::of_send(outcome);
        }
        Self { status: outcome.envelope.into(), error: outcome.error.map(Error::from) }
    }
}

impl From<Status> for Completion {
    #[inline(always)]
    fn from(status: Status) -> Self {
        Self { status, error: None }
    }
}

impl From<Result<Status>> for Completion {
    #[inline(always)]
    fn from(result: Result<Status>) -> Self {
        result
            .map_or_else(|error| Self { status: Status::default(), error: Some(error) }, Self::from)
    }
}
