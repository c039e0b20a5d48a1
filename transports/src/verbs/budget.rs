//! How many queue pairs a process may spend on reliable connections.
//!
//! An adapter has a fixed number for all ranks of its node, and slows down long before they run out.
//! Half of a rank's budget goes to the first peers that it meets. The other half is for successors:
//! the links that have become busy on datagrams, or have failed.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// For all ranks of a node, and at most for one of them.
const PER_NODE: usize = 24 << 10;
const PER_RANK: usize = 512;

#[derive(Default)]
pub struct Budget {
    limit: OnceLock<usize>,
    held: Arc<AtomicUsize>,
}

/// Queue pairs that count against the budget.
pub struct Hold(Arc<AtomicUsize>, usize);

impl Budget {
    /// `chosen` is the user's limit.
    pub fn new(chosen: Option<usize>) -> Self {
        Self { limit: chosen.map_or_else(OnceLock::new, OnceLock::from), ..Self::default() }
    }

    /// Only the first call counts. Without `ranks`, the node is taken to have one on each CPU.
    pub fn share_among(&self, ranks: Option<u32>) {
        self.limit.get_or_init(|| {
            // SAFETY: it only reads a number.
            let cpus = || unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as u32;
            PER_RANK.min(PER_NODE / ranks.unwrap_or_else(cpus).max(1) as usize)
        });
    }

    /// How many queue pairs a new link may have.
    pub fn room(&self, is_successor: bool) -> usize {
        let limit = self.limit.get().copied().unwrap_or(PER_RANK);
        (if is_successor { limit } else { limit / 2 }).saturating_sub(self.held.load(Relaxed))
    }

    pub fn hold(&self, queue_pairs: usize) -> Hold {
        self.held.fetch_add(queue_pairs, Relaxed);
        Hold(self.held.clone(), queue_pairs)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}
