//! Moves bytes to one peer by shared memory, verbs or TCP.
//!
//! Every transport carries *frames*, a [`Header`] and a payload, reliably and in order. None
//! blocks or buffers without bound: one that is full answers [`Retry`]. They share a shape rather
//! than a trait, because the engine picks among them with a `match`, never a `dyn` call.

mod frame;
mod link_map;
pub mod race;
pub mod shm;
pub mod tcp;
pub mod verbs;

pub use frame::{Header, LinkId, Retry, Sink, Traffic};
