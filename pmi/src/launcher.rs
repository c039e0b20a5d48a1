//! The library's one interface to every launcher.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ferrule_base::{JobId, log};

use crate::client::socket::PmiSocket;
use crate::client::{self, Client, RankInfo};
use crate::extension::{
    ABORTING, CONNECTION, Channel, IS_CONNECTED, OTHER, OWN, PEER_LOST, TOLERANT,
};
use crate::wire::Command;
use crate::{Error, Result, environment, mapping};

/// No name service says when a name appears, so it is asked again after pauses that grow to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// This process's connection to whatever started it.
pub struct Launcher {
    info: RankInfo,
    client: Box<dyn Client>,
    has_fenced: AtomicBool,
    is_finalized: AtomicBool,
    node_leaders: OnceLock<Vec<u32>>,
}

/// A barrier of all ranks in the launcher, which this rank has entered.
pub struct Barrier<'a>(&'a PmiSocket);

impl<'a> Barrier<'a> {
    /// How it has ended, if it has.
    pub fn test(&self) -> Option<Result<()>> {
        self.0.test_fence()
    }

    /// It becomes readable when the barrier ends.
    pub fn descriptor(&self) -> BorrowedFd<'a> {
        self.0.as_fd()
    }
}

impl Launcher {
    /// Finds the launcher and connects to it. Call it once in a process.
    ///
    /// With no launcher the process is a world of one. One of several tasks never is: it gets an
    /// error that names the fix.
    pub fn detect() -> Result<Self> {
        let (info, client) = client::connect()?;
        let (has_fenced, is_finalized, node_leaders) = Default::default();
        Ok(Self { info, client, has_fenced, is_finalized, node_leaders })
    }

    pub fn job(&self) -> JobId {
        self.info.job
    }

    pub fn rank(&self) -> u32 {
        self.info.rank
    }

    pub fn size(&self) -> u32 {
        self.info.size
    }

    /// Which of the job's programs this process runs.
    pub fn app_num(&self) -> u32 {
        self.info.app_num
    }

    /// How many processes the job could usefully have, its own included.
    pub fn universe_size(&self) -> u32 {
        let chosen = || environment::read("MPIEXEC_UNIVERSE_SIZE");
        let size = self.info.universe_size.or_else(chosen).unwrap_or_else(|| {
            std::thread::available_parallelism().map_or(1, |count| count.get() as u32)
        });
        size.max(self.size())
    }

    /// Gives this rank's card to all ranks, and waits for theirs. A card has under 256 characters,
    /// and no white space. Only the first call does anything. See [`Self::needs_barrier`].
    pub fn fence(&self, card: &str) -> Result<()> {
        if !self.has_fenced() {
            if self.client.can_fence() {
                self.client.fence(card)?;
            }
            self.has_fenced.store(true, SeqCst);
        }
        Ok(())
    }

    /// Whether [`Self::fence`] has returned, so that [`Self::card`] never waits for a rank.
    pub fn has_fenced(&self) -> bool {
        self.has_fenced.load(SeqCst)
    }

    /// Whether all ranks must [publish](Self::publish) their cards, and wait for each other by
    /// their own means, before they call [`Self::fence`]. That is so where the launcher's fence
    /// times out, or cannot be used.
    pub fn needs_barrier(&self) -> bool {
        self.client.fence_expires() || !self.client.can_fence()
    }

    /// Lets others find this rank's card without a fence. Call it once. It waits for no rank,
    /// unless the launcher has no name service, and so only the fence.
    pub fn publish(&self, card: &str) -> Result<()> {
        match self.client.publish(card) {
            Err(Error::Refused { .. }) => self.fence(card),
            result => result,
        }
    }

    /// The card of `rank`. Before the fence, it waits until that rank has published it.
    pub fn card(&self, rank: u32) -> Result<String> {
        let mut pause = Duration::from_millis(1);
        while !(self.has_fenced() && self.client.can_fence()) {
            if let Some(card) = self.client.look_up(rank)? {
                return Ok(card);
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        self.client.get(rank)
    }

    /// Enters a barrier of all ranks, if the launcher has one that lasts as long as it takes and
    /// that needs no thread to wait in it.
    pub fn start_barrier(&self) -> Option<Result<Barrier<'_>>> {
        self.client.extended().map(|socket| socket.start_fence().map(|()| Barrier(socket)))
    }

    /// The lowest rank on the node of `rank`, or `rank` itself if the launcher does not say.
    pub fn node_leader(&self, rank: u32) -> u32 {
        // Without a fence, that rank may never start MPI.
        if !self.has_fenced() {
            return rank;
        }
        let leaders = self.node_leaders.get_or_init(|| {
            let nodes = self.is_reachable().then(|| self.client.nodes(self.size())).flatten();
            mapping::leaders(&nodes.unwrap_or_default())
        });
        leaders.get(rank as usize).copied().unwrap_or(rank)
    }

    /// This node's ranks for each processor, rounded up, if the launcher says.
    pub fn ranks_per_core(&self) -> Option<u32> {
        environment::read(environment::RANKS_PER_CORE)
    }

    /// How many of the job's ranks are on this node at most, if the launcher says.
    pub fn ranks_on_node(&self) -> Option<u32> {
        // Slurm writes the counts of all nodes, as in `128(x3),64`.
        let of_slurm = |counts: String| {
            counts.split(',').filter_map(|it| it.split('(').next()?.parse().ok()).max()
        };
        let named = ["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"].map(environment::read);
        let named = named.into_iter().flatten().next();
        named.or_else(|| environment::read("SLURM_STEP_TASKS_PER_NODE").and_then(of_slurm))
    }

    /// Whether the launcher ends the job when a rank dies. `srun` does so only if it is asked to.
    pub fn ends_job_at_failure(&self) -> bool {
        self.client.extended().is_some() || std::env::var_os("SLURM_STEP_ID").is_none()
    }

    /// A new socket to the launcher, if that is Ferrule's `mpiexec`.
    pub fn open_channel(&self, channel: Channel) -> Result<Option<UnixStream>> {
        let command = Command::new(channel.command());
        Ok(self.client.extended().map(|socket| socket.send_with_socket(&command)).transpose()?)
    }

    /// The socket and the bytes by which a signal handler can do as [`Self::open_channel`] does.
    pub fn channel_request(&self, channel: Channel) -> Option<(BorrowedFd<'_>, Vec<u8>)> {
        let socket = self.client.extended()?;
        Some((socket.as_fd(), Command::new(channel.command()).encode(socket.version).into()))
    }

    /// Tells Ferrule's `mpiexec` that a peer has died, so that it reports the peer's failure.
    pub fn note_lost_peer(&self) {
        self.tell(&Command::new(PEER_LOST));
    }

    /// Tells Ferrule's `mpiexec` that this rank ends for an abort that the job may outlive.
    pub fn note_abort(&self) {
        self.tell(&Command::new(ABORTING));
    }

    fn tell(&self, command: &Command) {
        // The send fails only if the launcher is gone.
        _ = self.client.extended().map(|socket| socket.send(command));
    }

    /// Tells Ferrule's `mpiexec` whether this rank's failure is to end `job` too.
    pub fn note_connection(&self, job: JobId, is_connected: bool) {
        let command = Command::new(CONNECTION).with(OWN, hex::encode(self.job().0));
        self.tell(&command.with(OTHER, hex::encode(job.0)).with(IS_CONNECTED, is_connected));
    }

    /// Has the job go on after the failure of a rank, or says why this launcher cannot.
    pub fn tolerate_failures(&self) -> Result<()> {
        match self.client.extended() {
            Some(socket) => socket.send(&Command::new(TOLERANT)),
            None if self.client.can_outlive_ranks() => Ok(()),
            None => Err(Error::EndsOnFailure),
        }
    }

    /// Ends the whole job with `code`, and sees to it that the user reads `message`.
    ///
    /// The caller prints nothing: Ferrule's `mpiexec` shows only the job's first failure.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        // SAFETY: a null stream asks for all of the C library's streams to be flushed.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        // If the launcher cannot be told, it learns of the failure from the exit status.
        let _ = self.resume();
        match self.is_reachable() {
            true => self.client.abort(code, message),
            false => log::tell(message),
        }
        // SAFETY: `_exit` has no precondition. It skips exit handlers, which might call MPI.
        unsafe { libc::_exit(exit_status(code).into()) }
    }

    /// Tells the launcher that this process may now exit.
    pub fn finalize(&self) {
        if !self.is_finalized.swap(true, SeqCst)
            && let Err(error) = self.client.finalize()
        {
            log::tell(error);
        }
    }

    /// Whether [`Self::card`] works again after [`Self::finalize`] and [`Self::resume`].
    pub fn can_resume(&self) -> bool {
        self.client.can_resume()
    }

    /// Whether [`Self::fence`] works again after [`Self::resume`].
    pub fn can_fence_after_resume(&self) -> bool {
        self.client.can_fence_after_resume()
    }

    /// Takes [`Self::finalize`] back, if the launcher allows that.
    pub fn resume(&self) -> Result<()> {
        if !self.is_reachable() && self.can_resume() {
            self.client.resume()?;
            self.is_finalized.store(false, SeqCst);
        }
        Ok(())
    }

    /// Finalizes, and finishes what other ranks may need of this one. `others_use_mpi` says that
    /// all of them are expected to start MPI.
    pub fn before_exit(&self, others_use_mpi: bool) {
        self.finalize();
        self.client.before_exit(others_use_mpi);
    }

    fn is_reachable(&self) -> bool {
        !self.is_finalized.load(SeqCst)
    }
}

/// The exit status for an abort code. A failure never wraps round to success.
pub fn exit_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}
