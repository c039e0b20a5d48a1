//! Starting a job of children, and the children's way back to their parents.

use std::ffi::OsString;
use std::sync::Once;

use ferrule_base::log;
use ferrule_pmi::spawn::{self, App, Request};
use parking_lot::Mutex;

use super::port::{self, Port};
use super::soft::largest_allowed;
use crate::comm::Comm;
use crate::error::Result;
use crate::info::Info;
use crate::runtime::{self, is_finalized, launcher, world};
use crate::{bail, error, ulfm};

/// More than this many processes in one call are refused.
const MOST_CHILDREN: u64 = 1 << 20;

static PARENT: Mutex<Option<Comm>> = Mutex::new(None);

/// One program of a spawned job.
#[derive(Clone, Default)]
pub struct Command {
    pub program: OsString,
    pub args: Vec<OsString>,
    /// How many processes run it, unless the info key `soft` settles for fewer.
    pub count: u32,
    /// The keys `host`, `hostfile`, `wdir`, `path`, `soft` and `env`.
    pub info: Info,
}

impl Command {
    fn app(&self) -> Result<App> {
        let get = |key| self.info.get(key);
        // As in Open MPI: one NAME=VALUE on each line.
        let variables = get("env").unwrap_or_default();
        let variables = variables.lines().filter_map(|line| line.split_once('='));
        Ok(App {
            program: self.program.clone(),
            args: self.args.clone(),
            count: get("soft").map_or(Ok(self.count), |soft| largest_allowed(&soft, self.count))?,
            hosts: ["host", "hosts", "add-host"].into_iter().find_map(get),
            hostfile: ["hostfile", "add-hostfile"].into_iter().find_map(get).map(Into::into),
            wdir: get("wdir").map(Into::into),
            path: get("path").map(Into::into),
            env: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        })
    }
}

impl Comm {
    /// Starts a job, and returns the intercommunicator to it. `commands` matter only at `root`.
    pub fn spawn(&self, root: u32, commands: &[Command]) -> Result<Self> {
        self.spawn_reporting(root, || Ok(commands.to_vec()), |_| {})
    }

    /// Like [`Self::spawn`], and tells `started` of each process that was asked for.
    pub fn spawn_reporting(
        &self,
        root: u32,
        commands: impl FnOnce() -> Result<Vec<Command>>,
        mut started: impl FnMut(bool),
    ) -> Result<Self> {
        self.check_root(root)?;
        let mut apps = Vec::new();
        let plan = || -> Result<Vec<(u32, u32)>> {
            let commands = commands()?;
            let total: u64 = commands.iter().map(|command| u64::from(command.count)).sum();
            if total > MOST_CHILDREN {
                bail!(Spawn, "{total} processes are asked for, but {MOST_CHILDREN} is the limit");
            }
            apps = commands.iter().map(Command::app).collect::<Result<_>>()?;
            Ok(commands
                .iter()
                .zip(&apps)
                .map(|(command, app)| (command.count, app.count))
                .collect())
        };
        let counts = self.broadcast_value(root, (self.rank() == root).then(plan))??;
        let children = self.bridge(root, |ours| launch(apps, ours));
        for (asked, granted) in counts {
            (0..asked).for_each(|index| started(children.is_ok() && index < granted));
        }
        children
    }
}

/// Returns the children's introduction.
fn launch(apps: Vec<App>, ours: Vec<u8>) -> Result<Vec<u8>> {
    static WAIT_AT_EXIT: Once = Once::new();
    // SAFETY: the library is never unloaded, so the function outlives the process.
    WAIT_AT_EXIT.call_once(|| _ = unsafe { libc::atexit(wait_for_children) });

    if apps.iter().all(|app| app.count == 0) {
        bail!(Spawn, "no process is asked for");
    }
    // Only the children learn its name, from their environment, so they need no key.
    let port = Port::open_for_any_user().map_err(|cause| error!(Spawn, "{cause}"))?;
    let request = Request { apps, parent_port: port.name().to_string() };
    let children = spawn::start(launcher(), &request).map_err(|cause| error!(Spawn, "{cause}"))?;
    let failure = || children.failure().map(|cause| error!(Spawn, "{cause}"));
    let theirs = port.accept_unless(ours, &children, failure)?;
    children.joined();
    Ok(theirs)
}

/// A foreign launcher ends our descendants with us, so a parent that ends well stays for them.
extern "C" fn wait_for_children() {
    if is_finalized() && !spawn::wait_for_launchers() {
        // Our exit status is the only one that the user sees.
        // SAFETY: when an exit handler calls `exit`, glibc runs the other handlers and takes the
        // later status.
        unsafe { libc::exit(1) };
    }
}

/// Connects a spawned job to the processes that wait for it.
pub(crate) fn join_parent() -> Result<()> {
    if let Some(port) = spawn::parent_port() {
        // The parent is accepting, so it can only be late by being stopped.
        let parent = world().bridge(0, |ours| port::connect(world(), &port.parse()?, ours, None));
        let parent = parent.inspect_err(|error| {
            if ulfm::is_on() {
                // The parents get an error too, and go on.
                log::tell(format_args!("cannot join the processes that spawned this one: {error}"));
                runtime::exit_alone(1);
            }
        })?;
        parent.set_name("MPI_COMM_PARENT");
        *PARENT.lock() = Some(parent);
    }
    Ok(())
}

pub(crate) fn is_spawned() -> bool {
    spawn::parent_port().is_some()
}

/// The intercommunicator to those who spawned this job, until it is disconnected or freed.
pub fn parent() -> Option<Comm> {
    PARENT.lock().clone()
}

/// If `comm` is the parent communicator, there is none from now on.
pub(crate) fn forget_parent(comm: &Comm) {
    PARENT.lock().take_if(|parent| parent == comm);
}
