//! Handshakes, with peers and at ports, made by the service thread.
//!
//! That thread answers while the program computes, so a first send never waits for the peer to
//! enter MPI. Other threads reach it only through [`Service`].
//!
//! Every handshake starts alike: `dialer` and `acceptor` prove the callee's secret to each other.
//! Then `peers` settles on a transport, or `port` swaps introductions. `message` shows the whole.
//! `open` watches the links that came of it, `sockets` bounds their descriptors, and `checks` asks
//! after the peers that have none.

mod acceptor;
mod addresses;
mod checks;
mod dial;
mod dialer;
mod event;
mod event_loop;
mod join;
mod listener;
pub mod message;
mod network;
mod open;
mod peers;
mod poller;
mod port;
mod proof;
mod service;
mod sockets;
mod state;
mod stream;
#[cfg(test)]
mod tests;

pub use self::event::{Established, Event, Reply};
pub use self::listener::Listener;
pub use self::message::{Denial, Reason};
pub use self::open::LinkSerial;
pub use self::port::{PortAddress, PortError, UserKey};
pub use self::service::Service;
pub use self::sockets::SocketRules;
