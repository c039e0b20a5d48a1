//! What a process has moved, and how.

use std::fmt;

use ferrule_transports::Traffic;

use crate::Engine;

/// What one of the [`Stats`] means, for tools, which ask before there is an engine.
pub struct Counter {
    pub name: &'static str,
    pub meaning: &'static str,
    /// It sums sizes. The others count occurrences.
    pub is_bytes: bool,
}

const fn bytes(name: &'static str, meaning: &'static str) -> Counter {
    Counter { name, meaning, is_bytes: true }
}

const fn times(name: &'static str, meaning: &'static str) -> Counter {
    Counter { name, meaning, is_bytes: false }
}

pub const COUNTERS: &[Counter] = &[
    bytes("shm_sent", "Bytes sent through shared memory."),
    bytes("shm_received", "Bytes received through shared memory."),
    bytes("shm_copied", "Bytes copied into or out of shared-memory rings."),
    bytes("verbs_sent", "Bytes sent over RDMA."),
    bytes("verbs_received", "Bytes received over RDMA."),
    bytes("verbs_copied", "Bytes copied into or out of Ferrule's RDMA buffers."),
    bytes("tcp_sent", "Bytes sent over TCP."),
    bytes("tcp_received", "Bytes received over TCP."),
    bytes("tcp_copied", "Bytes copied through Ferrule's buffers for TCP."),
    times("unexpected_messages", "Messages that arrived before their receive."),
    times("verbs_work_requests", "Work requests posted to send queues."),
    times("verbs_send_completions", "Completions of those work requests."),
    times("verbs_ring_messages", "Packets sent by RDMA write into a peer's ring."),
    times("cache_registrations", "Registrations of the program's memory."),
    times("cache_hits", "Transfers whose memory was registered already."),
    times("cache_invalidations", "Registrations that ended because their memory was unmapped."),
];

/// Named counters. Bytes count payload, the protocols' own few included.
#[derive(Clone, Debug)]
pub struct Stats(Vec<(&'static str, u64)>);

impl Stats {
    pub fn counters(&self) -> &[(&'static str, u64)] {
        &self.0
    }

    pub fn get(&self, counter: &Counter) -> u64 {
        self.0.iter().find(|(name, _)| *name == counter.name).map_or(0, |&(_, value)| value)
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stats:")?;
        self.0.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

impl Engine {
    pub fn stats(&self) -> Stats {
        let core = self.core.lock();
        let (shm, verbs, tcp) =
            (core.wire.shm.traffic(), core.wire.verbs.traffic(), core.wire.tcp.traffic());
        let Traffic { sent, received, .. } = core.protocol.kernel_copied;
        let mut counters = vec![
            ("shm_sent", shm.sent + sent),
            ("shm_received", shm.received + received),
            ("shm_copied", shm.copied),
            ("verbs_sent", verbs.sent),
            ("verbs_received", verbs.received),
            ("verbs_copied", verbs.copied),
            ("tcp_sent", tcp.sent),
            ("tcp_received", tcp.received),
            ("tcp_copied", tcp.copied + core.wire.staged_bytes),
            ("unexpected_messages", core.protocol.unexpected.count),
        ];
        counters.extend(core.wire.verbs.counters());
        Stats(counters)
    }
}
