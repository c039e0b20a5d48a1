//! Why a collective failed.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] ferrule_engine::Error),
    #[error(
        "another rank sent {sent} bytes where this one expects {expected}; the counts and \
         datatypes must agree (FERRULE_CHECK=1 names the ranks)"
    )]
    Size { sent: usize, expected: usize },
    /// What `FERRULE_CHECK` found.
    #[error("{0}")]
    Disagreement(Box<str>),
    #[error("another thread is in a collective call on this communicator; give each its own")]
    Concurrent,
    #[error("cannot allocate {0} bytes of temporary memory")]
    OutOfMemory(usize),
    #[error(transparent)]
    Gpu(#[from] ferrule_cuda::Error),
    #[error("{0}")]
    Tuning(&'static str),
}

/// A block may be shorter than the room for it, which other MPIs tolerate and programs rely on.
#[inline]
pub fn check_fits(sent: usize, room: usize) -> Result<()> {
    if sent <= room { Ok(()) } else { Err(Error::Size { sent, expected: room }) }
}
