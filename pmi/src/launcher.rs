//! The one face that all launchers have for the library.

use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use ferrule_base::log;
use parking_lot::Mutex;

use crate::client::{self, Client, Place};
use crate::extension::{Channel, PEER_LOST};
use crate::wire::Command;
use crate::{Result, environment, mapping};

/// This process's connection to whatever started it.
pub struct Launcher {
    place: Place,
    client: Mutex<Box<dyn Client>>,
    node_leaders: OnceLock<Vec<u32>>,
}

impl Launcher {
    /// Finds the launcher and greets it. Call it once in a process.
    ///
    /// With no launcher the process is a world of one. One of several tasks never is: it gets an
    /// error that names the fix.
    pub fn detect() -> Result<Self> {
        let (place, client) = client::detect()?;
        Ok(Self { place, client: Mutex::new(client), node_leaders: OnceLock::new() })
    }

    pub fn rank(&self) -> u32 {
        self.place.rank
    }

    pub fn size(&self) -> u32 {
        self.place.size
    }

    /// Which of the job's programs this process runs.
    pub fn app_num(&self) -> u32 {
        self.place.app_num
    }

    /// How many processes the job could usefully have, its own included.
    pub fn universe_size(&self) -> u32 {
        let chosen = || environment::read("MPIEXEC_UNIVERSE_SIZE");
        let size = self.place.universe_size.or_else(chosen).unwrap_or_else(|| {
            std::thread::available_parallelism().map_or(1, |count| count.get() as u32)
        });
        size.max(self.size())
    }

    /// Publishes a value of this rank: under 1,024 characters, with no white space.
    pub fn put(&self, key: &str, value: &str) -> Result<()> {
        self.client.lock().put(self.rank(), key, value)
    }

    /// Waits for all ranks. Afterwards each can `get` what the others `put` before.
    pub fn fence(&self) -> Result<()> {
        self.client.lock().fence()
    }

    /// What `rank` published under `key`.
    pub fn get(&self, rank: u32, key: &str) -> Result<String> {
        self.client.lock().get(rank, key)
    }

    /// The lowest rank on the node of `rank`, or `rank` itself if the launcher does not say.
    pub fn node_leader(&self, rank: u32) -> u32 {
        let leaders = self.node_leaders.get_or_init(|| {
            mapping::leaders(&self.client.lock().nodes(self.size()).unwrap_or_default())
        });
        leaders.get(rank as usize).copied().unwrap_or(rank)
    }

    /// This node's ranks for each processor, rounded up, if the launcher says.
    pub fn ranks_per_core(&self) -> Option<u32> {
        environment::read(environment::RANKS_PER_CORE)
    }

    /// A new socket to the launcher, if that is Ferrule's `mpiexec`.
    pub fn open_channel(&self, channel: Channel) -> Result<Option<UnixStream>> {
        let command = Command::new(channel.command());
        let mut client = self.client.lock();
        Ok(client.extended().map(|socket| socket.send_with_socket(&command)).transpose()?)
    }

    /// Tells Ferrule's `mpiexec` that a peer has died, so that it blames the peer, not this rank.
    pub fn note_lost_peer(&self) {
        // A client that is busy waits in the last fence, where nothing follows from the loss.
        if let Some(mut client) = self.client.try_lock()
            && let Some(socket) = client.extended()
        {
            // If the launcher is gone, there is nobody to blame anyone.
            let _ = socket.send(&Command::new(PEER_LOST));
        }
    }

    /// Ends the whole job with `code`, and sees to it that the user reads `message`.
    ///
    /// The caller prints nothing: Ferrule's `mpiexec` shows only the job's first failure.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        // SAFETY: a null stream asks for all of the C library's streams to be flushed.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        // Another thread may hold the client in a fence that will never end.
        match self.client.try_lock_for(std::time::Duration::from_secs(1)) {
            Some(mut client) => client.abort(code, message),
            None => log::tell(message),
        }
        // SAFETY: `_exit` has no precondition. It skips exit handlers, which might call MPI.
        unsafe { libc::_exit(exit_status(code).into()) }
    }

    /// Tells the launcher that this process may now exit.
    pub fn finalize(&self) {
        if let Err(error) = self.client.lock().finalize() {
            log::tell(error);
        }
    }
}

/// The exit status for an abort code. A failure never wraps round to success.
pub fn exit_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}
