//! A thread that makes progress while the program computes, if the user asks for one.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;

use ferrule_base::settings::one_sided::BACKGROUND_PROGRESS;
use parking_lot::Mutex;

use super::engine;
use crate::error;
use crate::error::Result;

const NAME: &str = "ferrule-progress";

static THREAD: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);
static STOPPING: AtomicBool = AtomicBool::new(false);

pub(super) fn start_if_wanted() -> Result<()> {
    let mut thread = THREAD.lock();
    if *BACKGROUND_PROGRESS.get() && thread.is_none() {
        ferrule_engine::allow_threads();
        STOPPING.store(false, SeqCst);
        let run = || engine().wait_until(|| STOPPING.load(SeqCst).then_some(()));
        let started = ferrule_base::spawn_thread(NAME, run);
        *thread = Some(started.map_err(|cause| error!(Other, "{cause}"))?);
    }
    Ok(())
}

pub(super) fn is_this_thread() -> bool {
    std::thread::current().name() == Some(NAME)
}

pub(super) fn stop() {
    if let Some(thread) = THREAD.lock().take() {
        STOPPING.store(true, SeqCst);
        engine().notify();
        thread.join().expect("the progress thread does not panic");
    }
}
