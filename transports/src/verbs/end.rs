//! One end of a link during its handshake, on a reliable connection or on datagrams.

use serde::{Deserialize, Serialize};

use super::adapter::Adapter;
use super::connection::{self, decode};
use super::device::Device;
use super::proof::Proof;
use super::{Error, datagram};

/// The two services of verbs that carry frames.
#[derive(Serialize, Deserialize)]
pub enum Service<R, U> {
    Reliable(R),
    Datagrams(U),
}

pub(super) type Terms = Service<connection::Terms, datagram::Terms>;

/// The callee's end, which waits for the caller's terms.
pub type Pending<D = Adapter> = Service<connection::Pending<D>, datagram::Pending<D>>;

/// An end that is ready to be attached.
pub type Connection<D = Adapter> = Service<connection::Connection<D>, datagram::Connection<D>>;

impl<D: Device> Pending<D> {
    pub(super) fn terms(&self) -> Terms {
        match self {
            Self::Reliable(it) => Service::Reliable(it.terms()),
            Self::Datagrams(it) => Service::Datagrams(it.terms()),
        }
    }

    pub fn finish(self, confirmation: &[u8]) -> Result<Connection<D>, Error> {
        match self {
            Self::Reliable(it) => it.finish(confirmation).map(Service::Reliable),
            Self::Datagrams(it) => it.connect(decode(confirmation)?).map(Service::Datagrams),
        }
    }
}

impl<D: Device> Connection<D> {
    /// The name of our port on each rail.
    pub fn ports(&self) -> Vec<String> {
        match self {
            Self::Reliable(it) => it.ports(),
            Self::Datagrams(it) => vec![it.ours.port_name().to_owned()],
        }
    }

    /// Datagrams cannot read the peer's memory. Their route is proved by its first acknowledgement.
    pub fn prove(&mut self) -> Option<Proof<D>> {
        if let Self::Reliable(it) = self { it.prove() } else { None }
    }
}
