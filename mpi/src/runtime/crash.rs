//! Who reports this rank's stack: the `mpiexec` that started it, or one that it starts itself.

use ferrule_base::log;
use ferrule_base::settings::launch::CRASH_STACK;
use ferrule_pmi::extension::{Channel, STACK_FLAG};
use ferrule_pmi::{Launcher, spawn};
use ferrule_stack::sender::Reporter;

use super::profile;

/// From now on a crash is reported with its stack.
pub fn watch(launcher: &'static Launcher) {
    if *CRASH_STACK.get() {
        let reporter = through_launcher(launcher).unwrap_or_else(|| on_standard_error(launcher));
        let prefix = format!("ferrule: {}: ", log::whoami());
        ferrule_stack::signals::watch(reporter, prefix, profile::save_from_signal);
    }
}

/// `None` unless the launcher is Ferrule's.
pub fn through_launcher(launcher: &'static Launcher) -> Option<Reporter> {
    let (socket, command) = launcher.channel_request(Channel::Stack)?;
    Some(Reporter::behind(socket, command))
}

pub fn on_standard_error(launcher: &Launcher) -> Reporter {
    let program = spawn::mpiexec().into_os_string().into_encoded_bytes();
    let (job, rank) = (hex::encode(launcher.job().0), launcher.rank().to_string());
    Reporter::program([program, STACK_FLAG.into(), job.into(), rank.into()])
}
