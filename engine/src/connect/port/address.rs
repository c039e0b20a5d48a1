//! How to reach a port, and what can go wrong there.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ferrule_base::{JobId, ProcessId, Secret};
use socket2::SockAddr;

use crate::connect::addresses::is_own_address;
use crate::connect::dial::Callee;
use crate::connect::message::Denial;

/// A port at whose addresses no kernel has answered by then is dead.
const DEAD_AFTER: Duration = Duration::from_secs(10);

/// Between two calls to a port that had no room for us.
const BACKOFF: Duration = Duration::from_millis(100);

/// What a port's name says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortAddress {
    /// The token alone admits a caller. Otherwise both ends must also be the same user.
    pub any_user: bool,
    pub token: Secret,
    /// A hash of the token. It stands for the port where anyone may see it.
    pub digest: [u8; 12],
    /// Where the port's owner listens.
    pub tcp_port: u16,
    pub addresses: Vec<IpAddr>,
}

impl PortAddress {
    /// How a hello names the port. No process has this rank.
    pub(crate) fn id(&self) -> ProcessId {
        let mut job = JobId([0; 16]);
        job.0[..self.digest.len()].copy_from_slice(&self.digest);
        ProcessId { job, rank: u32::MAX }
    }

    /// The abstract Unix socket for callers on the port's node. The kernel tells them at once
    /// whether the port is open and whose it is, even while its owner is stopped.
    pub(crate) fn local_address(&self) -> SockAddr {
        let name = format!("\0ferrule-port-{}", hex::encode(self.digest));
        SockAddr::unix(name).expect("the name is short")
    }

    pub(super) fn callee(&self) -> Callee {
        let elsewhere = self.addresses.iter().filter(|&&address| !is_own_address(address));
        let elsewhere = elsewhere.map(|&address| SocketAddr::new(address, self.tcp_port).into());
        Callee {
            id: self.id(),
            secret: self.token,
            known: None,
            addresses: [self.local_address()].into_iter().chain(elsewhere).collect(),
            is_own_user: !self.any_user,
            timeout: DEAD_AFTER,
            backoff: BACKOFF,
        }
    }
}

/// Loads the secret by which a user's jobs know each other between nodes, or says why it cannot.
/// The service thread calls it for each call between nodes, and for no other.
pub type UserKey = Box<dyn Fn() -> Result<Secret, String> + Send>;

/// How a call to a port ends: with the introduction of whoever accepted.
pub type Swapped = Result<Vec<u8>, PortError>;

#[derive(Debug)]
pub enum PortError {
    /// With what happened at each address.
    Unreachable(String),
    /// The port is open, but nobody accepted in time.
    TimedOut,
    /// We cannot load our own key, and why.
    NoKey(String),
    Denied(Denial),
    /// The port's owner cannot talk to us, and why.
    Refused(String),
}
