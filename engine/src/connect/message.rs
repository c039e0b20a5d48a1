//! What is said in a handshake.
//!
//! ```text
//! caller                callee
//!   Hello        ->                both identities, the wire version, a nonce
//!   Ticket       ->                the hello, signed with the callee's secret
//!                <-  Challenge     a nonce, and proof of the callee's secret
//!   Offer        ->                proof of the same secret, and the caller's transports
//!                <-  Accept        the one chosen (or Decline, or Refuse)
//!   Confirm      ->                the caller has not given up meanwhile
//!                <-  Ready         verbs only: the callee's queue pair can receive
//! ```

use ferrule_base::{Nonce, ProcessId, Proof};
use serde::{Deserialize, Serialize};

/// Changes with any message here, any packet, or the layout of any shared memory.
pub const WIRE_VERSION: u32 = 2;

/// A longer message is refused before it is read.
pub const MAX_LEN: usize = 4096;

/// `Hello` and `Refuse` keep their place and form in every wire version.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Hello(Hello),
    /// No connection is possible, and why.
    Refuse(String),
    Challenge(Nonce, Proof),
    Offer(Proof, Offer),
    /// Another connection between the two is open or on its way.
    Decline,
    Accept {
        host: String,
        choice: Choice,
    },
    Confirm(Vec<u8>),
    Ready,
    /// The callee is not the process that the hello names.
    WrongProcess,
    /// It could be a replay, so it only keeps the caller from being dropped as a stranger.
    Ticket(Proof),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub wire_version: u32,
    pub release: String,
    pub from: ProcessId,
    pub to: ProcessId,
    pub nonce: Nonce,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Offer {
    pub host: String,
    /// Comes with the caller's bell.
    pub shm: Option<Barriers>,
    /// Its ports, or why it cannot use them.
    pub verbs: Option<Result<Vec<u8>, String>>,
    pub tcp: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Choice {
    /// Comes with the pair's segment and the callee's bell.
    Shm(Barriers),
    Verbs(Vec<u8>),
    Tcp,
}

/// How a shared-memory link keeps wake-ups from being lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Barriers {
    Fences,
    /// Only where both ends can.
    Membarrier,
}
