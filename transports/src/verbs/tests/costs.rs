//! What a message and a peer cost, in counts that do not depend on the device.

use std::time::Instant;

use crate::verbs::Options;
use crate::verbs::events::SCAN_PERIOD;

use ferrule_base::counters::Counter;

use super::cluster::{Cluster, OPTIONS};
use super::fabric::Model;
use super::heap;

#[test]
fn a_small_message_costs_one_work_request_few_completions_and_no_allocation() {
    const MESSAGES: u64 = 6400;
    for (rings, max_inline) in [(16, 220), (0, 220), (0, 0)] {
        let model = Model { max_inline, ..Model::default() };
        let mut cluster = Cluster::star(1, 1, 1, model, Options { rings, ..OPTIONS });
        let mut ping_pong = |rounds| {
            for from in [0, 1].into_iter().cycle().take(2 * rounds as usize) {
                cluster.send(from, 1 - from, 8);
                cluster.settle();
            }
            let counter = |name| cluster.processes[0].counter(name);
            (counter(Counter::VerbsWorkRequests), counter(Counter::VerbsSendCompletions))
        };
        let (before, mut after) = (ping_pong(256), (0, 0));
        assert_eq!(heap::measure(|| after = ping_pong(MESSAGES)).allocations, 0);
        // Each message carries the credit for the one before.
        assert_eq!(after.0 - before.0, MESSAGES);
        assert!(after.1 - before.1 <= MESSAGES / 32);
    }
}

#[test]
fn a_further_peer_costs_little_memory() {
    let [few, more, many] = [10, 100, 1000].map(|peers| {
        let mut cluster = Cluster::star(2, peers, 1, Model::default(), OPTIONS);
        for len in [8, 1000, 8, 1000] {
            (1..=peers).for_each(|peer| cluster.send(0, peer, len));
            (1..=peers).for_each(|peer| cluster.send(peer, 0, len));
        }
        cluster.settle();
        // Idle ends report the last frames to each other, and then drop them.
        for scan in 1..=6 {
            let now = Instant::now() + 2 * scan * SCAN_PERIOD;
            cluster.processes.iter_mut().for_each(|it| _ = it.verbs.probe_silent_links(now));
            cluster.settle();
        }
        let hub = cluster.processes.swap_remove(0);
        let pinned: usize =
            hub.ports[0].with_nic(|nic| nic.regions.values().map(|it| it.0.len()).sum());
        let heap = heap::measure(|| drop(hub.verbs)).bytes_freed;
        println!("{peers} peers: {heap} bytes of heap, {pinned} bytes pinned");
        // The receive buffers grow with the links, up to the depth of their queue.
        assert!(pinned <= (35 << 20).min((16 << 20) + peers * (84 << 10)));
        heap
    });
    // Half of what a peer may cost in all, which leaves the rest to the engine.
    assert!(more - few <= 90 * 2048 && many - more <= 900 * 2048);
}
