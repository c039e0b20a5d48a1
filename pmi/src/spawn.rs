//! Having new processes started, under any launcher.
//!
//! A request always goes to Ferrule's `mpiexec`, over a socket of its own: to the one that runs
//! this job, or else to one started for the purpose. On that socket the parent sends the
//! [`SpawnMessage`] and, once the children have connected, one byte. `mpiexec` sends only the cause
//! of a failure. Closing the socket before that byte ends the children.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};

use ferrule_base::settings::launch::MPIEXEC;
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::client::IS_ALONE;
use crate::extension::Channel;
use crate::{Error, Launcher, Result, environment, framed};

/// Makes `mpiexec` serve the one request on its standard input.
pub const SERVE_FLAG: &str = "--internal-spawn";

/// The exit status of such an `mpiexec` if it could not write the children's output.
pub const OUTPUT_LOST: u8 = 74;

/// One program of a spawned job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct App {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub count: u32,
    /// As for `mpiexec -host`.
    pub hosts: Option<String>,
    pub hostfile: Option<PathBuf>,
    pub wdir: Option<PathBuf>,
    /// Folders, between colons, in which to look for the program before `PATH`.
    pub path: Option<OsString>,
    /// Added to the parent's environment.
    pub env: Vec<(OsString, OsString)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub apps: Vec<App>,
    /// What [`parent_port`] returns in the children.
    pub parent_port: String,
}

/// A request, and what the children inherit from the process that made it.
#[derive(Debug, Serialize, Deserialize)]
pub struct SpawnMessage {
    pub request: Request,
    pub folder: PathBuf,
    pub env: Vec<(OsString, OsString)>,
}

/// Processes that were asked for and have yet to connect. Dropping this ends them.
pub struct Children {
    socket: UnixStream,
    own_launcher: Option<Child>,
}

/// Each `mpiexec` that this process started. It ends its job when the socket closes.
static LAUNCHERS: Mutex<Vec<(Child, UnixStream)>> = Mutex::new(Vec::new());
/// Whether one of those has ended with [`OUTPUT_LOST`].
static HAS_LOST_OUTPUT: AtomicBool = AtomicBool::new(false);

/// Asks for the processes, and does not wait for them.
pub fn start(launcher: &Launcher, request: &Request) -> Result<Children> {
    let message = SpawnMessage {
        request: request.clone(),
        folder: std::env::current_dir().map_err(Error::NoFolder)?,
        env: environment::inheritable().collect(),
    };
    let children = match launcher.open_channel(Channel::Spawn)? {
        Some(socket) => Children { socket, own_launcher: None },
        None => start_launcher()?,
    };
    framed::send(&children.socket, &message)?;
    Ok(children)
}

fn start_launcher() -> Result<Children> {
    LAUNCHERS.lock().retain_mut(|(launcher, _)| {
        launcher.try_wait().is_ok_and(|status| status.map(note_end).is_none())
    });
    let path = mpiexec();
    let start = || {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(&path);
        command.arg(SERVE_FLAG).stdin(OwnedFd::from(theirs));
        let launcher = command.env_clear().envs(environment::inheritable()).spawn()?;
        io::Result::Ok(Children { socket, own_launcher: Some(launcher) })
    };
    start().map_err(|cause| Error::NoMpiexec { path: path.clone(), cause })
}

/// The `mpiexec` that serves this process under another launcher.
pub fn mpiexec() -> PathBuf {
    MPIEXEC.get().clone().or_else(installed_mpiexec).unwrap_or("mpiexec".into())
}

/// The `mpiexec` of the tree from which this code was loaded.
fn installed_mpiexec() -> Option<PathBuf> {
    let here = installed_mpiexec as fn() -> _ as usize;
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let holds_this_code = |line: &&str| {
        let mut bounds = line.split(['-', ' ']).map(|bound| usize::from_str_radix(bound, 16));
        matches!((bounds.next(), bounds.next()), (Some(Ok(from)), Some(Ok(to))) if (from..to).contains(&here))
    };
    let line = maps.lines().find(holds_this_code)?;
    let library = PathBuf::from(&line[line.find('/')?..]);
    Some(library.parent()?.parent()?.join("bin/mpiexec")).filter(|path| path.exists())
}

impl Children {
    /// Why the children will never connect, once that is known. It does not wait.
    pub fn failure(&self) -> Option<String> {
        match recv(self.socket.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT) {
            Err(Errno::EAGAIN | Errno::EINTR) => None,
            _ => Some(
                framed::receive(&self.socket)
                    .unwrap_or_else(|error| format!("lost the mpiexec that starts them: {error}")),
            ),
        }
    }

    /// The children have connected. From now on, the death of one is a failure of the job.
    pub fn joined(mut self) {
        // If `mpiexec` is gone so are the children, and the next message to them says so.
        let _ = framed::send_all(&self.socket, &[0]);
        if let Some(launcher) = self.own_launcher.take() {
            LAUNCHERS.lock().extend(self.socket.try_clone().map(|socket| (launcher, socket)));
        }
    }
}

impl AsFd for Children {
    /// It is readable once there is a [`Self::failure`].
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        if let Some(mut launcher) = self.own_launcher.take() {
            let _ = self.socket.shutdown(std::net::Shutdown::Both);
            let _ = launcher.wait();
        }
    }
}

/// Waits for the jobs that run under an `mpiexec` of this process's own, as they end with it.
/// Returns whether all their output was written.
pub fn wait_for_launchers() -> bool {
    for (mut launcher, _socket) in std::mem::take(&mut *LAUNCHERS.lock()) {
        // It fails only if the program has collected the child itself.
        let _ = launcher.wait().map(note_end);
    }
    !HAS_LOST_OUTPUT.load(Ordering::Relaxed)
}

fn note_end(status: ExitStatus) {
    HAS_LOST_OUTPUT.fetch_or(status.code() == Some(OUTPUT_LOST.into()), Ordering::Relaxed);
}

/// The port on which this job's parents wait, if it was spawned.
pub fn parent_port() -> Option<String> {
    environment::read(environment::PARENT_PORT).filter(|_| !IS_ALONE.load(Ordering::Relaxed))
}
