//! A thread that runs a file's long nonblocking transfers while the program computes.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::transfer::Transfer;
use crate::error::Result;
use crate::runtime::engine;

/// A shorter transfer takes less time than handing it over.
const WORTHWHILE_BYTES: usize = 256 << 10;

/// Set to the bytes moved when a transfer is over.
pub(super) type Outcome = Arc<OnceLock<Result<usize>>>;

/// The thread starts on first use, and ends with this value at the latest.
#[derive(Default)]
pub(super) struct Background(Mutex<Option<Worker>>);

struct Worker {
    queue: Sender<(Transfer, Outcome)>,
    thread: JoinHandle<()>,
}

impl Background {
    /// Where no thread can be had, the transfer is over when this returns.
    pub fn start(&self, transfer: Transfer) -> Outcome {
        if transfer.region.len() >= WORTHWHILE_BYTES {
            let mut worker = self.0.lock();
            *worker = worker.take().or_else(Worker::spawn);
            if let Some(Worker { queue, .. }) = &*worker {
                let outcome = Outcome::default();
                queue.send((transfer, outcome.clone())).expect("the thread outlives its queue");
                return outcome;
            }
        }
        Arc::new(transfer.run().into())
    }

    /// Returns once the thread has ended.
    pub fn stop(&self) {
        if let Some(Worker { queue, thread }) = self.0.lock().take() {
            drop(queue);
            thread.join().expect("a transfer does not panic");
        }
    }
}

impl Worker {
    fn spawn() -> Option<Self> {
        let (queue, jobs) = mpsc::channel::<(Transfer, Outcome)>();
        let work = move || {
            for (transfer, outcome) in jobs {
                outcome.get_or_init(move || transfer.run());
                engine().wake_sleepers();
            }
        };
        Some(Self { queue, thread: ferrule_base::spawn_thread("ferrule-io", work).ok()? })
    }
}
