//! Process ids, secrets, settings and logging: what every other crate shares.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
pub mod checkers;
mod countdown;
pub mod counters;
mod explain;
pub mod hang;
mod id;
pub mod log;
mod panic;
mod ranges;
mod secret;
pub mod settings;
pub mod text_file;
mod thread;

pub use countdown::Countdown;
pub use explain::explain;
pub use id::{JobId, NodeId, ProcessId, host_name};
pub use panic::abort_on_panic;
pub use ranges::fold_ranges;
pub use secret::{Nonce, Proof, Secret};
pub use thread::spawn_thread;

/// The release, as users see it.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
