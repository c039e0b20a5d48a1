//! Ports: where the roots of two groups swap *introductions*, which are opaque here.
//!
//! A call to a port is a handshake like any other, with the port's token as the secret. The groups
//! then connect as any processes do.

mod address;
mod client;
mod server;

pub use self::address::{PortAddress, PortError, Swapped, UserKey};
pub use self::client::{Client, Query};
pub use self::server::{Accept, Server};
