//! What happens when the first user of the process comes, and when the last one goes.

use ferrule_base::log;
use ferrule_base::settings::engine::STATS;
use parking_lot::{Mutex, MutexGuard};

use super::barrier::Cards;
use super::process::Process;
use super::{background, hang, profile};
use crate::bail;
use crate::error::Result;

/// Nobody waits for another process while holding this, since opening a session must not.
static USERS: Mutex<Users> = Mutex::new(Users {
    count: 0,
    pid: None,
    has_published: false,
    has_named_world: false,
    world_has_ended: false,
    cards: None,
    has_shown_stats: false,
    is_exiting: false,
});

struct Users {
    /// Open sessions, and the world model.
    count: usize,
    /// The process that started the library. Its forked children must not act in its name.
    pid: Option<u32>,
    has_published: bool,
    /// A session has asked for the group of all ranks.
    has_named_world: bool,
    world_has_ended: bool,
    /// What the end of the world model left us, until a session needs it.
    cards: Option<Cards>,
    has_shown_stats: bool,
    is_exiting: bool,
}

impl Users {
    fn add(&mut self) -> Result<&'static Process> {
        if self.pid.is_some_and(|pid| pid != std::process::id()) {
            bail!(Other, "a forked child cannot use the MPI that its parent has started");
        }
        if self.is_exiting && self.count == 0 {
            bail!(Other, "MPI has ended for good, since the process is exiting");
        }
        let process = Process::start()?;
        if self.pid.replace(std::process::id()).is_none() {
            // SAFETY: the library is never unloaded, so the function outlives the process.
            unsafe { libc::atexit(at_exit) };
        }
        process.launcher.resume()?;
        process.engine.resume();
        self.learn_cards(process)?;
        background::start_if_wanted()?;
        self.count += 1;
        Ok(process)
    }

    fn learn_cards(&mut self, process: &Process) -> Result<()> {
        self.cards.take().map_or(Ok(()), |cards| cards.learn(process))
    }

    fn show_stats(&mut self, process: &Process) {
        if *STATS.get() && !std::mem::replace(&mut self.has_shown_stats, true) {
            log::tell(process.engine.counters());
        }
    }

    fn end_for_good(&mut self, process: &Process) {
        self.show_stats(process);
        process.launcher.before_exit(self.has_named_world);
        process.engine.stop();
    }
}

pub fn open_world_model() -> Result<&'static Process> {
    let mut users = USERS.lock();
    let process = users.add()?;
    // The ranks then call each other ahead of the fence.
    if process.launcher.needs_barrier() && !std::mem::replace(&mut users.has_published, true) {
        process.launcher.publish(&process.card)?;
    }
    Ok(process)
}

pub fn open_session() -> Result<()> {
    // Sessions are independent, so different threads may use them at once at any level.
    ferrule_engine::allow_threads();
    let mut users = USERS.lock();
    let process = users.add()?;
    let launcher = process.launcher;
    hang::listen(launcher);
    if launcher.size() > 1 && !launcher.has_fenced() && !users.has_published {
        launcher.publish(&process.card).inspect_err(|_| users.count -= 1)?;
        users.has_published = true;
    }
    profile::start(&process.engine, launcher);
    Ok(())
}

pub fn note_world_group() {
    USERS.lock().has_named_world = true;
}

/// Whether the world model, which is open, is not the only user.
pub fn has_session() -> bool {
    USERS.lock().count > 1
}

pub fn close_world_model(cards: Option<Cards>) -> Result<()> {
    let (mut users, process) = (USERS.lock(), Process::get());
    (users.world_has_ended, users.cards) = (true, cards);
    if users.count > 1 {
        users.learn_cards(process)?;
    }
    remove(users, true);
    Ok(())
}

pub fn close_session() {
    remove(USERS.lock(), false);
}

/// Only `MPI_Finalize` ends the objects that are left: those of a session may be freed after it.
fn remove(mut users: MutexGuard<Users>, ends_objects: bool) {
    users.count -= 1;
    if users.count > 0 {
        return;
    }
    let process @ Process { engine, launcher, .. } = Process::get();
    background::stop();
    if ends_objects {
        crate::ulfm::table::clear();
    }
    let connected = engine.start_leaving(ends_objects);
    MutexGuard::unlocked(&mut users, || engine.finish_leaving(&connected));
    if users.count > 0 {
        return;
    }
    ferrule_cuda::stop();
    if users.is_exiting {
        return users.end_for_good(process);
    }
    if users.world_has_ended {
        users.show_stats(process);
    }
    // Otherwise it must wait until exit, since `MPI_Init` may still come.
    if users.world_has_ended || launcher.can_fence_after_resume() {
        launcher.finalize();
    }
}

/// The program's own exit handlers may run later, and end its last use of MPI.
extern "C" fn at_exit() {
    if let Some(mut users) = USERS.try_lock().filter(|it| it.pid == Some(std::process::id())) {
        users.is_exiting = true;
        profile::save_at_end(users.count == 0);
        if users.count == 0 {
            users.end_for_good(Process::get());
        }
    }
}
