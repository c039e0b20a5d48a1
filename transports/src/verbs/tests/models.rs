//! The transport on the models of three adapters.

use std::time::{Duration, Instant};

use super::cluster::{Cluster, OPTIONS, link};
use crate::simulation::{Cut, Model};
use crate::verbs::MAX_PAYLOAD;
use crate::verbs::device::Depths;

#[test]
fn random_traffic_arrives_on_every_adapter() {
    for (model, seed) in Model::adapters().into_iter().cycle().zip(0..12) {
        let mut cluster = Cluster::star(seed, 2, 1 + seed as u16 % 2, model, OPTIONS);
        for _ in 0..1000 {
            let peer = cluster.rng.usize(1..3);
            let (from, to) = if cluster.rng.bool() { (peer, 0) } else { (0, peer) };
            // Most are near the inline limits.
            let longest = if cluster.rng.u8(..8) == 0 { MAX_PAYLOAD } else { 300 };
            let len = cluster.rng.usize(..=longest);
            cluster.send(from, to, len);
        }
        cluster.settle();
        assert!(cluster.processes.iter().all(|it| it.inbox.failures.is_empty()), "seed {seed}");
    }
}

#[test]
fn links_that_are_cut_in_full_flow_use_up_nothing_of_any_adapter() {
    for model in Model::adapters() {
        // With so few, a loss of one in each round would show.
        let depths = Depths { receives: 64, ..model.depths };
        let mut cluster = Cluster::star(1, 1, 1, Model { depths, ..model }, OPTIONS);
        for round in 0..100 {
            let cut = Cut { after: round % 9, answers_last: round % 2 == 0, ..Cut::rails(0..1) };
            cluster.fabric.with(|fabric| fabric.cut(cut, None));
            cluster.run_until(|it| {
                let [first, second] = &mut it.processes[..] else { unreachable!() };
                _ = (first.try_send(1, 1000), second.try_send(0, 1000));
                it.processes.iter().any(|it| !it.inbox.failures.is_empty())
            });
            for (me, process) in cluster.processes.iter_mut().enumerate() {
                process.detach(1 - me);
                process.inbox.failures.clear();
                process.verbs.connector().expire_failures(Instant::now(), Duration::ZERO);
            }
            cluster.fabric.with(|fabric| fabric.restore(0));
            cluster.connect(1, 0);
        }
        (0..200).for_each(|_| cluster.send(1, 0, 1000));
        cluster.settle();
        cluster.run_until(|it| it.processes[1].verbs.is_flushed(link(0)));
        assert_eq!(cluster.processes[0].ports[0].with_nic(|nic| nic.lost_places), 0);
    }
}

mod slow {
    use ferrule_tests::{ADAPTERS, Job};

    #[test]
    fn the_contract_holds_on_every_adapter() {
        for adapter in ADAPTERS {
            let job = Job::new(std::env::current_exe().unwrap()).on_adapter(adapter);
            let job = job.args(["contract::", "--skip", "::lab::", "--test-threads=1"]);
            // A peer that has gone is then missed after half a second.
            let job = job.env("FERRULE_VERBS_ACK_TIMEOUT", "14").env("FERRULE_TRANSPORTS", "verbs");
            let outcome = job.arg("--nocapture").succeeds();
            assert!(!outcome.complains("testing verbs").stderr.contains("model of"), "{outcome}");
        }
    }
}
