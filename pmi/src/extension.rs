//! What Ferrule's library and its `mpiexec` add to PMI-1.

/// A field in the answer to `init`, by which the library knows that it may use the rest. That
/// answer also has the fields `kvsname`, `appnum` and the universe's `size`, which saves three requests.
pub const VERSION_FIELD: &str = "ferrule";
/// A field of `abort`: the message for the user, in hexadecimal.
pub const REASON: &str = "reason";
/// A command without an answer: a peer has died, so this rank's own failure is no first cause.
pub const PEER_LOST: &str = "ferrule_peer_lost";
/// A command without an answer: the job is to go on if this rank fails.
pub const TOLERANT: &str = "ferrule_tolerant";
/// A command without an answer: this rank is about to end, since one of its communicators is aborted.
pub const ABORTING: &str = "ferrule_aborting";
/// A command without an answer: this rank, of the job in [`OWN`], has become connected to the job in
/// [`OTHER`], or has ceased to be, as [`IS_CONNECTED`] says.
pub const CONNECTION: &str = "ferrule_connection";
pub const OWN: &str = "own";
pub const OTHER: &str = "other";
pub const IS_CONNECTED: &str = "is_connected";
/// A command that takes `finalize` back, for a session that opens afterwards.
pub const RESUME: &str = "ferrule_resume";
/// A field of `lookup_name`: the rank that is to publish the name.
pub const OWNER: &str = "owner";
/// The `msg` in the answer to `lookup_name` if that rank has ended without publishing it.
pub const ENDED: &str = "owner_has_ended";

/// Makes `mpiexec` print the stack of a rank of another launcher. The job, the rank and a socket's
/// number follow.
pub const STACK_FLAG: &str = "--internal-stack";

/// A command without an answer that hands `mpiexec` one end of a new socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// For one request of [`spawn`](crate::spawn).
    Spawn,
    /// `mpiexec` writes a byte to ask what the rank waits for, and reads one frame.
    Inspection,
    /// For one request to report the rank's stack.
    Stack,
}

impl Channel {
    pub fn command(self) -> &'static str {
        match self {
            Self::Spawn => "ferrule_spawn",
            Self::Inspection => "ferrule_inspection",
            Self::Stack => "ferrule_stack",
        }
    }

    pub fn from_command(name: &str) -> Option<Self> {
        [Self::Spawn, Self::Inspection, Self::Stack]
            .into_iter()
            .find(|channel| channel.command() == name)
    }
}
