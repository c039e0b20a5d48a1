//! The messages of a handshake. The callee is a process or a port, and each has its own secret.
//!
//! ```text
//! caller                  callee
//!   Hello          ->                    both identities, the wire version, a nonce
//!   Ticket         ->                    the hello, signed with the callee's secret
//!                  <-    Challenge       a nonce, and proof of the callee's secret
//!   Request        ->                    proof of the same secret, and what the caller wants
//!
//! for a link:      <-    Accept          the transport that it chose (or Decline, or Refuse)
//!   Confirm        ->                    the caller has not given up meanwhile
//!                  <-    Ready           if the transport needs it: the callee can receive (or Decline)
//!
//! for a check:     <-    Ready           it has a link to the caller (or Decline)
//!
//! at a port:       <-    Queued          the caller now waits for an accept (or Decline, or Deny)
//!                  <-    Introduction
//!   Introduction   ->
//!                  <-    Ready           the port has not turned to another caller meanwhile
//! ```

use ferrule_base::{Nonce, ProcessId, Proof};
use ferrule_transports::{Answer, Confirmation, Offer, TransportId};
use serde::{Deserialize, Serialize};

use crate::card::Card;

/// Changes with any message here, any packet, or the layout of any shared memory.
pub const WIRE_VERSION: u32 = 8;

/// A longer message is refused before it is read.
pub const MAX_LEN: usize = 4096;

/// `Hello` and `Refuse` keep their place and form in every wire version.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Hello(Hello),
    /// No call can succeed, and why.
    Refuse(String),
    /// The hello names neither this process nor one of its open ports.
    WrongCallee,
    /// It could be a replay, so it only keeps the caller from being dropped to make room.
    Ticket(Proof),
    Challenge(Nonce, Proof),
    Request(Proof, Request),
    /// Call again later. Another link between the two is open or on its way, this one has failed
    /// its proof, or the port's queue is full.
    Decline,
    Accept {
        host: String,
        answer: Answer,
    },
    Confirm(Confirmation),
    /// With the port's proof of the user's key, if the caller sent its own.
    Queued(Option<Proof>),
    Deny(Denial),
    /// The next part of an introduction. An empty part ends it.
    Introduction(Vec<u8>),
    Ready,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub wire_version: u32,
    pub release: String,
    pub from: ProcessId,
    /// A port has an id of the same form as a process's.
    pub to: ProcessId,
    pub nonce: Nonce,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Link(Box<LinkRequest>),
    /// Between nodes it has proof of the user's key, unless the port is for any user.
    Port(Option<Proof>),
    Check,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LinkRequest {
    pub offer: Offer,
    /// The caller's own, so that either end can call for a successor. Its secret is masked.
    pub card: Card,
    /// The name of the link that this one is to succeed.
    pub replaces: Option<(Nonce, Reason)>,
}

/// Why a link is to have a successor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// With the cause, for the user.
    Failed(String),
    /// A faster one may be had: routes that had failed may work again, or it is busy on datagrams.
    Degraded,
    /// The engine wants another transport than this one.
    Avoid(TransportId),
}

impl Reason {
    pub fn into_failure(self) -> Option<String> {
        if let Self::Failed(cause) = self { Some(cause) } else { None }
    }
}

/// Why a port does not admit a caller that knows its token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Denial {
    /// The kernel says that the two ends are different users.
    OtherUser,
    WrongKey,
    /// The port's owner cannot load its own key.
    NoKey,
    /// The two ends disagree on whether the port is for any user.
    AlteredName,
}
