//! The simulated network cuts where it is told to, which the tests of failover rely on.

use std::time::{Duration, Instant};

use super::cluster::{Cluster, Inbox, OPTIONS, link};
use crate::simulation::{Cut, Model, Network};
use crate::verbs::Options;
use crate::{Header, Transports};

#[test]
fn a_cut_lets_exactly_so_many_packets_through() {
    for after in 0..5 {
        let mut cluster = Cluster::star(after, 1, 1, Model::default(), OPTIONS);
        cluster.settle();
        cluster.fabric.with(|fabric| fabric.cut(Cut { after, ..Cut::rails(0..1) }, None));
        (0..5).for_each(|_| assert!(cluster.processes[1].try_send(0, 8)));
        cluster.step(1000);
        cluster.run_until(|it| !it.processes[1].inbox.failures.is_empty());
        assert_eq!(u64::from(cluster.processes[0].received(1)), after);
    }
}

#[test]
fn the_last_packet_before_a_cut_fails_unless_it_is_answered() {
    for answers_last in [false, true] {
        let mut cluster = Cluster::star(1, 1, 1, Model::default(), Options { rings: 0, ..OPTIONS });
        cluster.settle();
        let cut = Cut { after: 1, answers_last, ..Cut::rails(0..1) };
        cluster.fabric.with(|fabric| fabric.cut(cut, None));
        assert!(cluster.processes[1].try_send(0, 8));
        cluster.step(1000);
        let has_failed = cluster.fabric.with(|fabric| fabric.pairs.values().any(|it| it.failed));
        cluster.processes[0].poll();
        assert_eq!((cluster.processes[0].received(1), has_failed), (1, !answers_last));
    }
}

#[test]
fn work_towards_a_port_that_cannot_answer_arrives_and_fails() {
    let mut cluster = Cluster::star(2, 1, 1, Model::default(), OPTIONS);
    cluster.settle();
    let silent = vec![cluster.processes[0].ports[0].nic];
    cluster.fabric.with(|fabric| fabric.cut(Cut::rails(0..1), Some(silent)));
    (0..5).for_each(|_| assert!(cluster.processes[1].try_send(0, 8)));
    cluster.run_until(|it| !it.processes[1].inbox.failures.is_empty());
    assert_eq!(cluster.processes[0].received(1), 5);
}

#[test]
fn a_network_delivers_while_nobody_polls() {
    for model in Model::adapters() {
        let network = Network::new(3, 2, 2, model);
        let [caller, callee] = [0, 1].map(|node| network.connector(node));
        let (offer, descriptors) = caller.offer(false, &[]).unwrap();
        let (pending, answer, descriptors) = callee.answer(offer, descriptors).unwrap();
        let (callers, confirmation) = caller.confirm(answer, descriptors).unwrap();
        let callees = callee.finish(pending, confirmation).unwrap();
        assert_eq!(callers.transport().name(), "simulated");

        let [mut sender, mut receiver] = [caller, callee].map(|it| Transports::new(&it).unwrap());
        let to = sender.attach(link(1), callers, None).unwrap();
        receiver.attach(link(0), callees, None).unwrap();

        let (before, start) = (network.packets(), Instant::now());
        assert!(sender.try_send_short(to, Header::new(0, [0; 3], 0), &[]).is_ok());
        let mut inbox = Inbox::default();
        while inbox.frames.is_empty() {
            assert!(start.elapsed() < Duration::from_secs(60), "it hangs");
            if network.packets() > before {
                receiver.poll(&mut inbox);
            }
            std::thread::yield_now();
        }
        assert_eq!(network.packets(), network.packets_on(0) + network.packets_on(1));
    }
}
