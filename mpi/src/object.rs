//! What communicators, datatypes, windows and files have in common.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The number by which a language binding knows an object, so that a callback can be given the
/// handle that the user holds. This crate gives it no meaning.
#[derive(Debug, Default)]
pub struct Alias(AtomicUsize);

impl Alias {
    /// One that is not set.
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// `None` until it is set.
    pub fn get(&self) -> Option<usize> {
        Some(self.0.load(Relaxed)).filter(|&alias| alias != 0)
    }

    /// Zero unsets it.
    pub fn set(&self, alias: usize) {
        self.0.store(alias, Relaxed);
    }
}

/// How alike two groups or communicators are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// The same communicator, or groups of the same processes in the same order.
    Identical,
    /// Different communicators over identical groups.
    Congruent,
    /// The same processes in another order.
    Similar,
    /// Other processes.
    Unequal,
}
