//! A thread that runs a file's long nonblocking transfers while the program computes.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::transfer::Transfer;
use crate::error::Result;
use crate::request::{Cause, Operation, Waker};
use crate::runtime::engine;

/// A shorter transfer takes less time than handing it over.
const WORTHWHILE_BYTES: usize = 256 << 10;

/// A transfer that has been handed over. It ends in the bytes moved.
#[derive(Clone)]
pub(super) struct Offloaded(Arc<Mutex<Stage>>);

#[derive(Default)]
struct Stage {
    /// Until the thread begins it.
    queued: Option<Transfer>,
    result: Option<Result<usize>>,
    waker: Option<Waker>,
}

impl Offloaded {
    fn new(stage: Stage) -> Self {
        Self(Arc::new(Mutex::new(stage)))
    }

    fn run(self) {
        let Some(transfer) = self.0.lock().queued.take() else { return };
        let result = transfer.run();
        // A close that follows the result must find the descriptor unused.
        drop(transfer);
        let mut stage = self.0.lock();
        stage.result = Some(result);
        if let Some(waker) = stage.waker {
            engine().wake_from_any_thread(waker);
        }
    }
}

/// It must be spawned, since the thread wakes nobody who has given no waker.
impl Operation for Offloaded {
    type Output = Result<usize>;

    fn poll(&mut self, waker: Option<Waker>) -> Option<Result<usize>> {
        let mut stage = self.0.lock();
        stage.waker = waker;
        stage.result.take()
    }

    /// A transfer that has begun runs to its end.
    fn abort(&mut self, cause: Cause) {
        let mut stage = self.0.lock();
        if stage.queued.take().is_some() {
            stage.result = Some(Err(cause.into()));
        }
    }
}

/// The thread starts on first use, and ends with this value at the latest.
#[derive(Default)]
pub(super) struct Background(Mutex<Option<Worker>>);

struct Worker {
    queue: Sender<Offloaded>,
    thread: JoinHandle<()>,
}

impl Background {
    /// Where no thread can be had, the transfer is over when this returns.
    pub fn start(&self, transfer: Transfer) -> Offloaded {
        if transfer.region.len() >= WORTHWHILE_BYTES {
            let mut worker = self.0.lock();
            *worker = worker.take().or_else(Worker::spawn);
            if let Some(Worker { queue, .. }) = &*worker {
                let offloaded =
                    Offloaded::new(Stage { queued: Some(transfer), ..Stage::default() });
                queue.send(offloaded.clone()).expect("the thread outlives its queue");
                return offloaded;
            }
        }
        Offloaded::new(Stage { result: Some(transfer.run()), ..Stage::default() })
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
        let (queue, transfers) = mpsc::channel();
        let work = move || transfers.into_iter().for_each(Offloaded::run);
        Some(Self { queue, thread: ferrule_base::spawn_thread("ferrule-io", work).ok()? })
    }
}
