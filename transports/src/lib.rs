//! Moves bytes to one peer by shared memory, verbs or TCP.
//!
//! A [`Link`] carries *frames*, a [`Header`] and a payload, reliably and in order. No transport
//! blocks or buffers without bound: one that is full answers [`Retry`]. Beside its link, a peer may
//! have [`Path`]s, which move data from buffer to buffer.
//!
//! A [`Connector`] negotiates connections, and [`Transports`] drives them. Their users see
//! capabilities and opaque keys, and never a transport's types.
//!
//! To add a transport, implement the traits in `transport.rs` and add a line to `list.rs`.

mod connector;
#[cfg(test)]
mod contract;
mod frame;
mod link_map;
mod list;
mod path;
pub mod race;
mod runs;
mod settings;
mod shm;
mod stress;
mod tcp;
mod transport;
mod transports;
mod verbs;
mod warnings;

pub use connector::{
    Answer, Confirmation, Connection, Connector, Failure, Offer, Options, Pending,
};
pub use frame::{Concern, Header, LinkId, Retry, Sink};
pub use list::TransportId;
pub use path::{
    Access, Exposure, Key, PathCapabilities, Registration, Transfer, TransferKind,
    UnfinishedTransfer,
};
pub use settings::{change_setting, check_settings};
pub use shm::{Doorbell, Presence, Segment, SegmentPath, Stores, arena, barrier, passing};
pub use tcp::silence;
pub use transport::{Armed, Capabilities, DIRECT, Limits, Proof, SHORT, Unfinished, Verdict};
pub use transports::{Link, Path, Transports};
pub use verbs::diagnostics;
#[cfg(any(test, feature = "simulation"))]
pub use verbs::simulation;
