//! A simulated fabric for engines on real threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use super::datagram::Impairment;
use super::device::{Shared, Simulated};
use super::fabric::Cut;
use super::model::Model;
use crate::list::Kind;
use crate::verbs::device::Event;
use crate::{Connector, Options, TransportId, verbs};

/// Nodes of one process each, joined by rails. A thread delivers for as long as this lives.
pub struct Network {
    fabric: Shared,
    /// By node and rail.
    ports: Vec<Vec<Simulated>>,
    options: verbs::Options,
    thread: Option<JoinHandle<()>>,
}

impl Network {
    pub fn new(seed: u64, nodes: usize, rails: u16, model: Model) -> Self {
        let fabric = Shared::new(seed);
        let node = |_| Vec::from_iter((0..rails).map(|rail| Simulated::new(&fabric, rail, model)));
        let ports = (0..nodes).map(node).collect();
        fabric.with(|fabric| fabric.delivers_itself = true);
        let shared = fabric.clone();
        // The fabric panics at a misuse of the device. The engines would wait for it for ever.
        let thread = std::thread::spawn(move || {
            if catch_unwind(AssertUnwindSafe(|| shared.deliver())).is_err() {
                std::process::abort();
            }
        });
        Self {
            fabric,
            ports,
            options: verbs::Options { memlock: || None, ..verbs::Options::default() },
            thread: Some(thread),
        }
    }

    /// Has later connectors give up a proof this soon. On a busy machine, good routes then fail too.
    pub fn shorten_proofs(&mut self, time: Duration) {
        self.options.proof_time = time;
    }

    /// Gives later connectors so many queue pairs for reliable connections.
    pub fn limit_queue_pairs(&mut self, budget: usize) {
        self.options.rc_budget = Some(budget);
    }

    /// Has the links of later connectors outlast their peers, unless they send.
    pub fn stop_probes(&mut self) {
        self.options.scan_period = Duration::from_secs(u32::MAX.into());
    }

    pub fn impair_datagrams(&self, impairment: Impairment) {
        self.fabric.with(|fabric| fabric.wire.impairment = impairment);
    }

    pub fn has_packets_in_flight(&self) -> bool {
        self.fabric.with(|fabric| !fabric.is_idle())
    }

    /// The queue pairs that a node has now, and the bytes that it has registered.
    pub fn resources_of(&self, node: usize) -> [usize; 2] {
        self.fabric.with(|fabric| {
            let nics = self.ports[node].iter().map(|port| port.nic);
            let regions = nics.clone().flat_map(|nic| fabric.nics[nic].regions.values());
            [nics.map(|nic| fabric.queue_pairs_of(nic)).sum(), regions.map(|it| it.0.len()).sum()]
        })
    }

    /// Allows the transport `simulated`, which is verbs on this network, and `tcp`. Ask once for
    /// each node, since a port serves one process.
    pub fn connector(&self, node: usize) -> Connector {
        let transports = vec![TransportId(Kind::simulated), TransportId::FALLBACK];
        let connector = Connector::new().expect("the transports start");
        let mut connector = connector.with_options(Options { transports, ..Options::default() });
        let ports = self.ports[node].clone();
        Arc::get_mut(&mut connector.all).expect("it has no clone yet").simulated =
            verbs::Connector::new(self.options, move || Ok(ports.clone()));
        connector
    }

    /// No event announces a cut, as when a switch drops packets.
    pub fn cut(&self, cut: Cut) {
        let sender = cut.from.map(|node| self.ports[node].iter().map(|port| port.nic).collect());
        self.fabric.with(|fabric| fabric.cut(cut, sender));
    }

    /// Ends the cuts of a rail, and calls off those that are yet to come on it.
    pub fn restore(&self, rail: u16) {
        self.fabric.with(|fabric| fabric.restore(rail));
    }

    /// Takes a port down or brings it up, with the event that tells its process.
    pub fn set_port_down(&self, node: usize, rail: u16, is_down: bool) {
        self.ports[node][usize::from(rail)].with_nic(|nic| {
            nic.is_down = is_down;
            nic.raise(if is_down { Event::PortDown } else { Event::PortUp });
        });
    }

    /// Those that have arrived so far, on all rails, as [`Cut::after`] counts them.
    pub fn packets(&self) -> u64 {
        self.fabric.with(|fabric| fabric.nics.iter().map(|nic| nic.packets_sent).sum())
    }

    pub fn packets_on(&self, rail: u16) -> u64 {
        let sent = |node: &Vec<Simulated>| node[usize::from(rail)].with_nic(|nic| nic.packets_sent);
        self.ports.iter().map(sent).sum()
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.fabric.stop_delivering();
        self.thread.take().map(JoinHandle::join);
    }
}
