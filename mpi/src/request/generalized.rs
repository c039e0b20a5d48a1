//! Requests for operations that the program carries out itself.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use super::Completion;
use crate::error::Result;
use crate::runtime::engine;

const COMPLETE: u8 = 1;
const ABANDONED: u8 = 2;

/// The callbacks of a generalized request. They run with no lock held.
pub trait Callbacks: Send + Sync {
    /// The status of the completed operation. It may be asked for more than once.
    fn query(&self) -> Completion;

    /// Runs once, when the operation is complete and the request is given up.
    fn free(&self) -> Result<()>;

    /// The program has cancelled the request.
    fn cancel(&self, complete: bool) -> Result<()>;
}

/// The state of a generalized request.
pub struct Generalized {
    callbacks: Box<dyn Callbacks>,
    /// One word, since whoever sets the second flag frees the request.
    flags: AtomicU8,
}

impl Generalized {
    pub(super) fn new(callbacks: Box<dyn Callbacks>) -> Self {
        Self { callbacks, flags: 0.into() }
    }

    /// Declares the operation complete. True if the request was abandoned, and is now to be freed.
    pub fn complete(&self) -> bool {
        let before = self.flags.fetch_or(COMPLETE, SeqCst);
        engine().notify();
        before == ABANDONED
    }

    /// Declares that nobody will wait. True if the request is complete, and is now to be freed.
    pub fn abandon(&self) -> bool {
        self.flags.fetch_or(ABANDONED, SeqCst) == COMPLETE
    }

    pub(super) fn is_done(&self) -> bool {
        self.flags.load(SeqCst) & COMPLETE != 0
    }

    pub(super) fn peek(&self) -> Completion {
        self.callbacks.query()
    }

    pub(super) fn finish(&self) -> Completion {
        let Completion { status, error } = self.callbacks.query();
        Completion { status, error: self.free().err().or(error) }
    }

    pub(super) fn free(&self) -> Result<()> {
        self.callbacks.free()
    }

    pub(super) fn cancel(&self) -> Result<()> {
        self.callbacks.cancel(self.is_done())
    }
}
