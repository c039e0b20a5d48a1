//! A thread that runs a file's long nonblocking transfers while the program computes.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};
use std::thread;

use nix::sys::signal::{SigSet, SigmaskHow};

use super::transfer::Transfer;
use crate::error::Result;
use crate::runtime::engine;

/// A shorter transfer takes less time than handing it over.
const WORTHWHILE_BYTES: usize = 256 << 10;

/// Set to the bytes moved when a transfer is over.
pub(super) type Outcome = Arc<OnceLock<Result<usize>>>;

/// The thread starts on first use, and ends with this value.
#[derive(Default)]
pub(super) struct Background(OnceLock<Option<Sender<(Transfer, Outcome)>>>);

impl Background {
    /// Where no thread can be had, the transfer is over when this returns.
    pub fn start(&self, transfer: Transfer) -> Outcome {
        let worthwhile = transfer.region.len() >= WORTHWHILE_BYTES;
        match worthwhile.then(|| self.0.get_or_init(spawn).as_ref()).flatten() {
            Some(queue) => {
                let outcome = Outcome::default();
                queue.send((transfer, outcome.clone())).expect("the thread outlives its queue");
                outcome
            }
            None => Arc::new(transfer.run().into()),
        }
    }
}

fn spawn() -> Option<Sender<(Transfer, Outcome)>> {
    let (queue, jobs) = mpsc::channel::<(Transfer, Outcome)>();
    let work = move || {
        for (transfer, outcome) in jobs {
            outcome.get_or_init(move || transfer.run());
            engine().wake_sleepers();
        }
    };
    // The thread inherits the mask, and so takes none of the program's signals.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).ok()?;
    let thread = thread::Builder::new().name("ferrule-io".into()).spawn(work);
    mask.thread_set_mask().ok()?;
    thread.ok().map(|_| queue)
}
