//! The stacks of ranks that crash or wait, and the names and lines of addresses.
//!
//! A process that has crashed can trust neither its heap nor its locks, so it does not walk its own
//! stack. It sends its registers and a descriptor of its memory to another process ([`sender`]),
//! which unwinds it and finds the names ([`Request`]). A rank that computes is stopped for a moment
//! instead ([`sample`]).

mod maps;
mod memory;
mod registers;
mod request;
mod sample;
pub mod sender;
pub mod signals;
mod stack;
mod symbols;
mod unwind;

pub use request::{Crash, Request};
pub use sample::sample;
pub use stack::{Namer, Stack, Trace, mpi_call};
pub use symbols::{Frame, Site, resolve};
