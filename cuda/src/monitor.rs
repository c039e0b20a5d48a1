//! A thread that finds out when the program frees memory that others still have mapped.
//!
//! The driver tells nobody, and a mapping keeps the memory from being used again. So the thread asks
//! at intervals. It runs only in a process that has shared GPU memory.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use ferrule_base::spawn_thread;
use parking_lot::Mutex;

use crate::{Allocation, ipc};

const PERIOD: Duration = Duration::from_millis(5);

struct Watch {
    allocation: Allocation,
    address: usize,
    release: Box<dyn FnOnce() + Send>,
}

static WATCHES: Mutex<Vec<Watch>> = Mutex::new(Vec::new());

/// Dropping the sender ends the thread.
static THREAD: Mutex<Option<(Sender<()>, JoinHandle<()>)>> = Mutex::new(None);

/// Whether it runs.
pub fn start() -> bool {
    let mut thread = THREAD.lock();
    if thread.is_none() {
        let (sender, receiver) = mpsc::channel();
        let run = move || {
            while receiver.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                release_where(|watch| !watch.allocation.is_at(watch.address));
                ipc::look_for_freed_memory();
            }
        };
        *thread = spawn_thread("ferrule-cuda", run).ok().map(|handle| (sender, handle));
    }
    thread.is_some()
}

pub fn watch(allocation: Allocation, address: usize, release: Box<dyn FnOnce() + Send>) -> bool {
    start().then(|| WATCHES.lock().push(Watch { allocation, address, release })).is_some()
}

fn release_where(is_due: impl FnMut(&mut Watch) -> bool) {
    let due = Vec::from_iter(WATCHES.lock().extract_if(.., is_due));
    due.into_iter().for_each(|watch| (watch.release)());
}

/// Ends all sharing, so that nothing calls the driver while the process exits. Sharing starts
/// again with the next message.
pub fn stop() {
    let Some((sender, thread)) = THREAD.lock().take() else { return };
    drop(sender);
    _ = thread.join();
    release_where(|_| true);
    ipc::end_sharing();
}
