//! Tagged messages between the processes of any number of jobs.
//!
//! [`Engine`] is the whole interface. Behind its one lock is a `Core`: the transports, and the
//! `Protocol` state that they deliver frames to. A second thread, in `connect`, only makes
//! connections and watches them for signs of death.
//!
//! A message is *eager* if it is sent before its receive is known, and otherwise *offered* and
//! then fetched by `rendezvous`.

mod card;
mod connect;
mod context;
mod core;
mod engine;
mod error;
mod farewell;
mod lifecycle;
mod lock;
mod loopback;
mod matching;
mod members;
pub mod node;
mod operation;
mod packet;
mod patience;
mod peer;
mod progress;
mod receive;
mod remote;
mod rendezvous;
mod request;
mod send;
mod sharing;
mod shortcut;
mod spares;
mod stall;
mod stats;
mod unexpected;
mod wire;

/// The private formats that `fuzz/` tests.
#[cfg(fuzzing)]
pub mod fuzzing {
    pub use crate::connect::message::Message as Handshake;
    pub use crate::packet::Control;
}

pub use ferrule_base::spawn_thread;
pub use ferrule_transports::shm::{Doorbell, Segment, Stores};
pub use ferrule_transports::verbs::Remote as Key;

pub use self::card::Card;
pub use self::connect::{Denial, Listener, PortAddress, PortError, Reply, Service, UserKey};
pub use self::context::{AGREEMENT_TAG, Binding, ContextId, Slots};
pub use self::engine::{Engine, Options};
pub use self::error::{Error, Loss};
pub use self::lifecycle::Leaving;
pub use self::lock::{Guard, Lock, allow_threads, is_threaded, serialize_threads};
pub use self::matching::Pattern;
pub use self::members::{Directory, Job, Members};
pub use self::operation::{Batch, Operation, Runs, Scheduler, Waker};
pub use self::remote::Registration;
pub use self::request::{Envelope, Outcome, Request};
pub use self::send::SendMode;
pub use self::stall::StallHook;
pub use self::stats::{COUNTERS, Counter, Stats};
pub use self::unexpected::Message;
