//! Two ranks of one job that start on datagrams, over a simulated fabric that loses, doubles and
//! reorders them.

use std::sync::Barrier;

use ferrule_base::counters::Counter;
use ferrule_engine::{Error, SendMode};
use ferrule_transports::simulation::{Cut, Impairment, Model, Network};

use crate::failover::{connectors, every_protocol};
use crate::rank::{Rank, options, run_as_job};

fn network(seed: u64, budget: usize) -> Network {
    let mut network = Network::new(seed, 2, 1, Model::adapters()[seed as usize % 3]);
    network.limit_queue_pairs(budget);
    network.impair_datagrams(Impairment { lost: 5, doubled: 5, delayed: 10 });
    network
}

fn run(network: &Network, body: impl Fn(&Rank) + Sync) {
    run_as_job(connectors(network, |_| {}), &options(), |me| body(&me));
}

#[test]
fn every_protocol_works_without_a_queue_pair_or_a_socket() {
    for seed in 0..6 {
        run(&network(seed, 0), |me| {
            every_protocol(me);
            me.meet();
            me.engine.finalize();
            let counters = me.engine.counters();
            assert!(counters[Counter::VerbsRetransmissions] > 0);
            let unused = [Counter::VerbsQueuePairs, Counter::VerbsSockets, Counter::TcpSent];
            assert_eq!(unused.map(|it| counters[it]), [0; 3]);
        });
    }
}

/// A budget of one is all held back for busy links.
#[test]
fn a_busy_link_moves_to_a_reliable_connection_in_the_middle_of_a_message() {
    for seed in 0..12 {
        run(&network(seed, 1), |me| {
            let has_moved = || me.engine.counters()[Counter::VerbsPromotions] == 1;
            loop {
                me.exchange([1 << 20, 3].into_iter(), SendMode::Standard);
                every_protocol(me);
                let ours = [u8::from(has_moved())];
                me.send(1 - me.rank, 7, &ours);
                if me.receive(1 - me.rank, 7, 1).0 == [1] && ours == [1] {
                    break;
                }
            }
            me.engine.finalize();
            let counters = me.engine.counters();
            assert!(
                counters[Counter::VerbsDatagrams] > 0 && counters[Counter::VerbsQueuePairs] == 1
            );
            assert_eq!(counters[Counter::Failovers], 0);
        });
    }
}

#[test]
fn a_lost_message_arrives_although_its_sender_then_computes() {
    let (network, has_arrived) = (network(1, 0), Barrier::new(2));
    run(&network, |me| {
        me.meet();
        if me.rank == 0 {
            network.cut(Cut::rails(0..1));
            me.send(1, 0, &[]);
            while network.has_packets_in_flight() {
                std::thread::yield_now();
            }
            network.restore(0);
        } else {
            me.expect(0, 0, 0);
        }
        has_arrived.wait();
    });
}

#[test]
fn a_rank_that_waits_learns_of_a_death_without_a_socket() {
    for budget in [0, 2] {
        let network = network(2, budget);
        let has_met = Barrier::new(2);
        run(&network, |me| {
            me.meet();
            has_met.wait();
            if me.rank == 0 {
                assert!(matches!(me.receive(1, 0, 1).1.error, Some(Error::PeerLost(_))));
            }
        });
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_link_whose_datagrams_never_arrive_fails_over() {
        let network = network(3, 0);
        network.cut(Cut::rails(0..1));
        run(&network, |me| {
            every_protocol(me);
            me.meet();
            me.engine.finalize();
            assert_eq!(me.engine.counters()[Counter::Failovers], 1);
        });
    }
}
