//! What a process has moved, and how.

use std::fmt;

use ferrule_transports::Traffic;

use crate::Engine;

/// Named counters. Bytes count payload, the protocols' own few included.
#[derive(Clone, Debug)]
pub struct Stats(Vec<(&'static str, u64)>);

impl Stats {
    pub fn counters(&self) -> &[(&'static str, u64)] {
        &self.0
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
        let Traffic { sent, received, .. } = core.kernel_copied;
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
