//! Chooses a link's rails, from what both ends and the node's other ranks know of failures.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_base::{JobId, host_name};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::connection::{decode, random};
use super::device::Device;
use super::history::{History, Identity, Reports, RouteId};
use super::neighbours::Neighbours;
use super::pairing::{Pairing, Standing};
use super::ports::OpenPorts;
use super::route::{Partition, Port, Route};
use super::{Error, adapter};
use crate::path::MAX_RAILS;

/// An error that lists both ends' ports must fit a message of the handshake.
const LONGEST_LIST: usize = 1500;

/// The caller's ports, and what it knows against them.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub identity: Identity,
    pub ports: Vec<Port>,
    /// Why there is none, if the node has one that is not active.
    inactive: Option<String>,
    unusable: Unusable,
    pub reports: Reports,
    pub is_successor: bool,
    /// How many queue pairs the caller's budget has for the link.
    pub room: usize,
}

/// A process's ports that are open, but left out for all peers.
#[derive(Default, Serialize, Deserialize)]
pub struct Unusable {
    /// A bit for each.
    pub ports: u8,
    /// That of the first.
    cause: Option<String>,
}

impl Offer {
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        Some(decode::<Self>(bytes)?).filter(|it| it.ports.len() <= MAX_RAILS).ok_or(Error::Garbled)
    }

    /// Why one of the ends has no active port, if it has an inactive one.
    pub fn why_inactive(&self, ours: &[Port]) -> Option<Error> {
        let ours = ours.is_empty().then(adapter::why_none_is_active).flatten();
        ours.or_else(|| self.inactive.clone().map(Error::InactiveAtPeer))
    }
}

#[derive(Default)]
pub struct Router {
    history: Arc<Mutex<History>>,
    /// `None` for a process that shares nothing with them.
    neighbours: Mutex<Option<Neighbours>>,
}

impl Router {
    pub fn history(&self) -> &Arc<Mutex<History>> {
        &self.history
    }

    pub fn offer<D: Device>(&self, open: &OpenPorts<D>, is_successor: bool, room: usize) -> Offer {
        let (ports, unusable) = (open.descriptions.clone(), self.unusable(open));
        let reports = self.history.lock().reports(Instant::now());
        let inactive = ports.is_empty().then(adapter::why_none_is_active).flatten();
        let inactive = inactive.map(|error| error.to_string());
        Offer { identity: open.identity, ports, inactive, unusable, reports, is_successor, room }
    }

    /// From now on, failures are shared with the other ranks of `job` on this node.
    pub fn join_neighbours(&self, job: JobId, retry_period: Duration) {
        self.neighbours.lock().get_or_insert_with(|| Neighbours::new(job, retry_period));
    }

    /// Takes in what `peer` has told us in a handshake, and passes it on to the node's other ranks.
    pub fn hear(&self, [us, peer]: [Identity; 2], reports: &Reports) {
        let now = Instant::now();
        self.history.lock().learn([us, peer], reports, now);
        let left_out = self.history.lock().left_out(peer.node);
        if let (Some(neighbours), Some((ports, at))) = (&mut *self.neighbours.lock(), left_out) {
            neighbours.publish([us.node, peer.node], ports, now.saturating_duration_since(at));
        }
    }

    /// Takes in what the node's other ranks have found of these routes.
    pub fn ask_neighbours(&self, [us, peer]: [Identity; 2], pairing: &Pairing) {
        let Some(neighbours) = &*self.neighbours.lock() else { return };
        for (route, age) in neighbours.failures([us.node, peer.node], &pairing.pairs()) {
            let (port, host) = (&pairing.ends(route)[0].name, host_name());
            let cause = format!("RDMA failed on {port} of {host} for another of its ranks");
            let Some(at) = Instant::now().checked_sub(age) else { continue };
            self.history.lock().inherit(RouteId::new(peer, route), &cause, at);
        }
    }

    pub fn unusable<D: Device>(&self, open: &OpenPorts<D>) -> Unusable {
        let mut unusable = Unusable::default();
        for (index, interface) in open.interfaces.iter().enumerate() {
            let cause = if interface.device.is_up() {
                self.history.lock().failure_of_port(index, Instant::now()).map(str::to_owned)
            } else {
                let (port, state) = (interface.device.port().name.clone(), "down".to_owned());
                let fix = "Check its cable and its switch port";
                Some(Error::Inactive { port, host: host_name(), state, fix }.to_string())
            };
            unusable.ports |= u8::from(cause.is_some()) << index;
            unusable.cause = unusable.cause.or(cause);
        }
        unusable
    }

    /// The `most` best rails that have not failed, and have none of our `unusable` ports.
    pub fn rails(&self, pairing: &Pairing, most: usize, offer: &Offer, unusable: u8) -> Vec<Route> {
        let history = self.history.lock();
        pairing.rails(most, random() as usize, |route @ [ours, theirs]| {
            match (unusable >> ours.port | offer.unusable.ports >> theirs.port) & 1 {
                0 => history.standing(offer.identity.node, route),
                _ => Standing::Failed,
            }
        })
    }

    /// Why routes to the caller are left out, if any are.
    pub fn cause(&self, offer: &Offer, ours: &Unusable) -> Option<String> {
        let failed = self.history.lock().cause(offer.identity.node).map(str::to_owned);
        failed.or_else(|| ours.cause.clone()).or_else(|| offer.unusable.cause.clone())
    }
}

fn list(ports: &[Port]) -> String {
    let mut list = Vec::from_iter(ports.iter().map(Port::to_string)).join("; ");
    list.truncate(list.floor_char_boundary(LONGEST_LIST));
    if ports.is_empty() { "none is active".to_owned() } else { list }
}

/// For ports of which none can be paired.
pub fn why_no_route(ports: [&[Port]; 2]) -> Error {
    let in_one_partition = |it: &Port| Port { partitions: vec![Partition::DEFAULT], ..it.clone() };
    let [here, there] = ports.map(|ports| Vec::from_iter(ports.iter().map(in_one_partition)));
    let [ours, theirs] = ports.map(list);
    if Pairing::new([&here, &there]).is_empty() {
        Error::NoRoute { ours, theirs }
    } else {
        Error::NoPartition { ours, theirs }
    }
}
