//! What a process learns from its launcher, and the protocols between the two.
//!
//! A launcher is only a source of rank, size and contact cards. [`Launcher::detect`] picks
//! the way to reach it from the environment, so one build runs under every launcher.

pub mod allocation;
mod client;
mod detect;
pub mod environment;
mod error;
pub mod extension;
pub mod framed;
mod launcher;
pub mod mapping;
pub mod reclaim;
pub mod spawn;
pub mod wire;

pub use error::{Error, Result};
pub use launcher::{Launcher, exit_status};
