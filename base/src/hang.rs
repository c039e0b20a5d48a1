//! What a rank waits for, as it tells `mpiexec` or the user.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{JobId, ProcessId};

/// A rank lists no more of its operations than this.
pub const MOST_PENDING: usize = 256;

/// The byte by which `mpiexec` asks a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    Wait,
    WaitAndStack,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    pub process: ProcessId,
    /// The MPI function, if the stack shows one.
    pub call: Option<String>,
    /// How long nothing has moved. `None` if the program tests in a loop of its own.
    pub idle: Option<Duration>,
    pub pending: Vec<Pending>,
    pub evidence: Evidence,
}

/// What decides whether a wait can be part of a deadlock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    /// Nothing has moved since the rank's previous answer.
    pub is_unchanged: bool,
    /// Something that it has sent may have yet to arrive.
    pub has_undelivered: bool,
    /// Another thread may send a message, or complete a request.
    pub has_other_threads: bool,
    /// The jobs that have members in its communicators.
    pub jobs: Vec<JobId>,
}

/// A send or receive that has not finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pending {
    pub action: Action,
    pub message: Label,
    /// A message that has arrived, and would match but for one part of its label.
    pub near_miss: Option<Label>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Receive,
    /// The receiver has yet to match it.
    Send,
    /// Bytes are on their way, and the peer has to take or give the rest.
    Transfer,
}

/// What matching looks at. `None` is a wildcard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub peer: Option<ProcessId>,
    pub tag: Option<i32>,
    pub communicator: String,
}

impl Wait {
    /// No more operations than this are put into words.
    const SHOWN: usize = 4;

    /// Its world rank, and its job too if that is another.
    pub fn name(&self, peer: ProcessId) -> String {
        match peer.job == self.process.job {
            true => format!("rank {}", peer.rank),
            false => peer.to_string(),
        }
    }

    /// "in MPI_Recv, receiving tag 8 from rank 0 on MPI_COMM_WORLD", with `name` for each peer.
    pub fn describe(&self, name: &dyn Fn(ProcessId) -> String) -> String {
        let verb = if self.idle.is_some() { "in" } else { "polling with" };
        let call = format!("{verb} {}", self.call.as_deref().unwrap_or("MPI"));
        let shown = self.pending.iter().take(Self::SHOWN).map(
            |Pending { action, message, .. }| match action {
                Action::Receive => format!("receiving {}", message.describe("from", name)),
                Action::Send => format!("sending {}", message.describe("to", name)),
                Action::Transfer => format!("exchanging data with {}", message.peer(name)),
            },
        );
        let more = self.pending.len().checked_sub(Self::SHOWN).filter(|&more| more > 0);
        let parts =
            [call].into_iter().chain(shown).chain(more.map(|more| format!("and {more} more")));
        Vec::from_iter(parts).join(", ")
    }

    /// "holds tag 7 from rank 0 but waits for tag 8"
    pub fn near_miss(&self, name: &dyn Fn(ProcessId) -> String) -> Option<String> {
        let (wanted, held) =
            self.pending.iter().find_map(|it| Some((&it.message, it.near_miss.as_ref()?)))?;
        let message = format!("{} from {}", held.tag(), held.peer(name));
        Some(if wanted.tag.is_some() && wanted.tag != held.tag {
            format!("holds {message} but waits for {}", wanted.tag())
        } else if wanted.peer.is_some() && wanted.peer != held.peer {
            format!("holds {message} but waits for {}", wanted.peer(name))
        } else {
            format!("holds {message} on {} but waits on {}", held.communicator, wanted.communicator)
        })
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |peer| self.name(peer);
        f.write_str(&self.describe(&name))?;
        self.idle.iter().try_for_each(|idle| write!(f, ", for {:.1} s", idle.as_secs_f64()))?;
        self.near_miss(&name).iter().try_for_each(|miss| write!(f, "; it {miss}"))
    }
}

impl Label {
    fn peer(&self, name: &dyn Fn(ProcessId) -> String) -> String {
        self.peer.map_or("any rank".to_owned(), name)
    }

    fn tag(&self) -> String {
        match self.tag {
            None => "any tag".to_owned(),
            Some(..0) => "the library's own message".to_owned(),
            Some(tag) => format!("tag {tag}"),
        }
    }

    fn describe(&self, preposition: &str, name: &dyn Fn(ProcessId) -> String) -> String {
        format!("{} {preposition} {} on {}", self.tag(), self.peer(name), self.communicator)
    }
}
