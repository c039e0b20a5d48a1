//! Tagged messages and RMA between the processes of any number of jobs.
//!
//! [`Engine`] is the whole interface. Each module owns one part of its state, and imports only from
//! those in earlier rows:
//!
//! | Modules | Their job |
//! |---|---|
//! | `ids`, `packet`, `error`, `card`, `members`, `lock` | names, formats and values |
//! | `matching`, `operation`, `progress`, `connect` | queues, the scheduler, waiting, the handshake |
//! | `request` | transfers that are under way |
//! | `endpoint`, `notice` | one peer: its queue, link and paths; news for fault tolerance |
//! | `tag`, `rma`, `rendezvous` | the protocols |
//! | `fault`, `send`, `stall`, `observer` | losses, the choice of protocol, hang reports, profiles |
//! | `engine` | the lock, a pass, and the interface |
//! | `node` | memory that a node's ranks share |

mod card;
mod connect;
mod endpoint;
mod engine;
mod error;
mod fault;
mod ids;
mod lock;
mod matching;
mod members;
pub mod node;
mod notice;
mod observer;
mod operation;
mod packet;
mod progress;
mod rendezvous;
mod request;
mod rma;
mod send;
mod stall;
mod tag;

/// The private formats that `fuzz/` tests.
#[cfg(fuzzing)]
pub mod fuzzing {
    pub use crate::connect::message::Message as Handshake;
    pub use crate::packet::Control;
}

pub use ferrule_base::spawn_thread;
pub use ferrule_transports::{
    Connector, Doorbell, Key, Options as TransportOptions, Segment, Stores, TransportId,
};

pub use self::card::Card;
pub use self::connect::{Denial, Listener, PortAddress, PortError, Reply, Service, UserKey};
pub use self::endpoint::{Leaving, SendMode};
pub use self::engine::{Engine, Options, Registration};
pub use self::error::{Error, Loss};
pub use self::ids::ContextId;
pub use self::lock::{Guard, Lock, allow_threads, is_threaded, serialize_threads};
pub use self::matching::Pattern;
pub use self::members::{Directory, Job, Members};
pub use self::notice::Notice;
pub use self::observer::{Awaited, Observer};
pub use self::operation::{Batch, Operation, Runs, Scheduler, Waker};
pub use self::packet::Envelope;
pub use self::progress::Idle;
pub use self::request::{Outcome, Request};
pub use self::stall::StallHook;
pub use self::tag::{Binding, Claimed, Message, Slots};
