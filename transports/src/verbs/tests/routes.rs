//! Proofs, routes that fail, and ports that cannot be used, through whole handshakes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_base::JobId;

use super::cluster::{Cluster, OPTIONS, link};
use super::{Model, Shared, Simulated};
use crate::list::Kind;
use crate::simulation::Cut;
use crate::verbs::simulation::fabric::Nic;
use crate::{Connection, Connector, Failure, Options, Proof, TransportId, Verdict, verbs};

/// The ports of several nodes. The fabric moves only while a proof is awaited.
struct Nodes {
    fabric: Shared,
    ports: Vec<Vec<Simulated>>,
}

fn options(transports: &[Kind], retry_period: Duration) -> Options {
    let transports = transports.iter().copied().map(TransportId).collect();
    Options { transports, retry_period, ..Options::default() }
}

impl Nodes {
    fn new(nodes: usize, rails: u16) -> Self {
        let fabric = Shared::new(0);
        let port = |rail| Simulated::new(&fabric, rail, Model::default());
        Self { ports: (0..nodes).map(|_| (0..rails).map(port).collect()).collect(), fabric }
    }

    fn process(&self, node: usize) -> Connector {
        let options = options(&[Kind::simulated, Kind::tcp], Duration::MAX);
        let mut connector = Connector::new().unwrap().with_options(options);
        let ports = Vec::from_iter(self.ports[node].iter().map(Simulated::reopen));
        let options = verbs::Options { rails: 2, ..OPTIONS };
        Arc::get_mut(&mut connector.all).unwrap().simulated =
            verbs::Connector::new(options, move || Ok(ports.clone()));
        connector
    }

    fn change(&self, node: usize, rail: usize, change: impl FnOnce(&mut Nic)) {
        self.ports[node][rail].with_nic(change);
    }

    /// Gives the verdict, and the time that the proof was told had passed.
    fn judge(&self, mut proof: Proof) -> (Verdict, Duration) {
        self.fabric.with(|fabric| (0..1000).for_each(|_| fabric.step()));
        let start = Instant::now();
        let mut now = start;
        loop {
            match proof.poll(now) {
                Verdict::Pending(next) => now = next,
                verdict => return (verdict, now.saturating_duration_since(start)),
            }
        }
    }

    /// Makes handshakes until one's proof passes. Gives its ends, and the causes of the others.
    fn connect(&self, caller: &Connector, callee: &Connector) -> ([Connection; 2], Vec<String>) {
        let mut causes = Vec::new();
        loop {
            let mut ends = handshake(caller, callee);
            match ends[1].take_proof().map(|proof| self.judge(proof).0) {
                Some(Verdict::Failed(cause)) => causes.push(cause),
                _ => return (ends, causes),
            }
            assert!(causes.len() < 5, "{causes:?}");
        }
    }

    /// The rails, whether they are degraded, and the number of proofs that failed first.
    fn outcome(&self, caller: &Connector, callee: &Connector) -> (usize, bool, usize) {
        let ([here, there], causes) = self.connect(caller, callee);
        assert_eq!((here.rails(), here.is_degraded()), (there.rails(), there.is_degraded()));
        assert_eq!(here.rails() == 0, here.transport() == TransportId::FALLBACK);
        (here.rails(), here.is_degraded(), causes.len())
    }
}

fn handshake(caller: &Connector, callee: &Connector) -> [Connection; 2] {
    for _ in 0..8 {
        let (offer, _) = caller.offer(false, &[]).unwrap();
        let (pending, answer, _) = callee.answer(offer, Vec::new()).unwrap();
        match caller.confirm(answer, Vec::new()) {
            Ok((end, confirmation)) => return [end, callee.finish(pending, confirmation).unwrap()],
            Err(failure) => assert_eq!(failure, Failure::Again),
        }
    }
    panic!("the caller dials for ever");
}

fn a_minute_later(processes: &[&Connector]) {
    let later = Instant::now() + Duration::from_secs(61);
    processes
        .iter()
        .for_each(|it| it.all.simulated.expire_failures(later, Duration::from_secs(60)));
}

#[test]
fn a_route_is_proven_once_for_all_ranks_of_a_node() {
    let nodes = Nodes::new(2, 2);
    let callee = nodes.process(1);
    let [mut here, mut there] = handshake(&nodes.process(0), &callee);
    assert!(here.take_proof().is_none());
    assert_eq!(nodes.judge(there.take_proof().unwrap()), (Verdict::Proven, Duration::ZERO));
    assert!(handshake(&nodes.process(0), &callee)[1].take_proof().is_none());
}

#[test]
fn a_proof_gives_up_after_three_seconds_for_which_the_process_ran() {
    let nodes = Nodes::new(2, 1);
    nodes.fabric.with(|fabric| fabric.cut(Cut::rails(0..1), None));
    let mut ends = handshake(&nodes.process(0), &nodes.process(1));
    let mut proof = ends[1].take_proof().unwrap();
    let after_a_stop = Instant::now() + Duration::from_secs(3600);
    let Verdict::Pending(mut now) = proof.poll(after_a_stop) else { panic!("it gave up") };
    while let Verdict::Pending(next) = proof.poll(now) {
        now = next;
    }
    assert!((2000..=3000).contains(&(now - after_a_stop).as_millis()));
    let Verdict::Failed(cause) = proof.poll(now) else { panic!("it passed") };
    assert!(cause.starts_with(&format!("RDMA failed on sim0:1 of {}", ferrule_base::host_name())));
}

#[test]
fn a_dead_rail_is_left_out_until_it_works_again() {
    for (rails, left) in [(1, 0), (2, 1)] {
        let nodes = Nodes::new(2, rails);
        let [caller, callee] = [0, 1].map(|node| nodes.process(node));
        nodes.fabric.with(|fabric| fabric.cut(Cut::rails(0..1), None));
        assert_eq!(nodes.outcome(&caller, &callee), (left, true, 1));
        // Either end tells the other node's ranks.
        assert_eq!(nodes.outcome(&caller, &nodes.process(1)), (left, true, 0));
        assert_eq!(nodes.outcome(&nodes.process(0), &callee), (left, true, 0));
        assert_eq!(nodes.outcome(&callee, &caller), (left, true, 0));

        a_minute_later(&[&caller, &callee]);
        assert_eq!(nodes.outcome(&caller, &callee), (left, true, 1));
        nodes.fabric.with(|fabric| fabric.restore(0));
        assert_eq!(nodes.outcome(&caller, &callee), (left, true, 0));
        a_minute_later(&[&caller, &callee]);
        assert_eq!(nodes.outcome(&caller, &callee), (rails.into(), false, 0));
    }
}

#[test]
fn ranks_that_have_never_met_learn_from_their_neighbours() {
    let nodes = Nodes::new(3, 2);
    nodes.change(0, 0, |nic| nic.is_cut = true);
    let rank = |node, job| {
        let options = options(&[Kind::simulated, Kind::tcp], Duration::from_secs(3600));
        nodes.process(node).with_options(Options { job: Some(job), ..options })
    };
    let (job, other_job) = (JobId::random(), JobId::random());
    let first = [rank(0, job), rank(1, job)];
    assert_eq!(nodes.outcome(&first[0], &first[1]), (1, true, 1));
    assert_eq!(nodes.outcome(&rank(0, job), &rank(1, job)), (1, true, 0));
    assert_eq!(nodes.outcome(&rank(1, job), &rank(0, job)), (1, true, 0));
    assert_eq!(nodes.outcome(&rank(2, job), &rank(1, job)), (2, false, 0));
    assert_eq!(nodes.outcome(&rank(0, other_job), &rank(1, other_job)), (1, true, 1));
}

#[test]
fn a_spare_replaces_a_rail_and_dead_spares_cost_one_more_delay() {
    let nodes = Nodes::new(2, 6);
    nodes.fabric.with(|fabric| fabric.cut(Cut::rails(0..1), None));
    for _ in 0..10 {
        let (rails, is_degraded, delays) = nodes.outcome(&nodes.process(0), &nodes.process(1));
        assert!((rails, is_degraded) == (2, false) && delays <= 1);
    }
    nodes.fabric.with(|fabric| fabric.cut(Cut::rails(0..6), None));
    assert_eq!(nodes.outcome(&nodes.process(0), &nodes.process(1)), (0, true, 2));
}

#[test]
fn a_peer_that_has_died_bans_no_route() {
    let nodes = Nodes::new(2, 1);
    let callee = nodes.process(1);
    let [here, mut there] = handshake(&nodes.process(0), &callee);
    drop(here);
    assert!(matches!(nodes.judge(there.take_proof().unwrap()).0, Verdict::Failed(_)));
    assert_eq!(nodes.outcome(&nodes.process(0), &callee), (1, false, 0));
}

#[test]
fn a_port_that_fails_with_two_nodes_is_left_out_for_all_unless_it_works_with_one() {
    for works_with_one in [false, true] {
        let nodes = Nodes::new(5, 1);
        let caller = nodes.process(0);
        if works_with_one {
            assert_eq!(nodes.outcome(&caller, &nodes.process(4)), (1, false, 0));
        }
        for dead in [1, 2] {
            nodes.change(dead, 0, |nic| nic.is_cut = true);
            assert_eq!(nodes.outcome(&caller, &nodes.process(dead)), (0, true, 1));
        }
        let expected = if works_with_one { (1, false, 0) } else { (0, true, 0) };
        assert_eq!(nodes.outcome(&caller, &nodes.process(3)), expected);
    }
}

#[test]
fn a_fall_to_tcp_is_fatal_where_tcp_is_not_allowed() {
    let nodes = Nodes::new(2, 1);
    let only_rdma =
        |node| nodes.process(node).with_options(options(&[Kind::simulated], Duration::MAX));
    let [caller, callee] = [0, 1].map(only_rdma);
    nodes.fabric.with(|fabric| fabric.cut(Cut::rails(0..1), None));
    let mut ends = handshake(&caller, &callee);
    let (Verdict::Failed(cause), _) = nodes.judge(ends[1].take_proof().unwrap()) else { panic!() };
    let error = callee.answer(caller.offer(false, &[]).unwrap().0, Vec::new()).err().unwrap();
    assert!(error.contains("FERRULE_TRANSPORTS has no tcp") && error.contains(&cause), "{error}");
}

#[test]
fn a_bad_port_at_either_end_gets_the_other_rail() {
    type Fault = fn(&mut Nic);
    let faults: [(Fault, usize); 4] = [
        (|nic| nic.is_down = true, 0),
        (|nic| nic.refuses_to_pin = true, 0),
        (|nic| nic.refuses_queues = true, 0),
        (|nic| nic.refuses_to_connect = true, 1),
    ];
    for (index, (fault, delays)) in faults.into_iter().enumerate() {
        for (node, rail) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let nodes = Nodes::new(2, 2);
            nodes.change(node, rail, fault);
            let (rails, _, failed) = nodes.outcome(&nodes.process(0), &nodes.process(1));
            assert_eq!((rails, failed), (1, delays), "fault {index} on node {node}, rail {rail}");
        }
    }
}

#[test]
fn an_exhausted_adapter_is_named_with_the_fix() {
    for node in 0..2 {
        let nodes = Nodes::new(2, 2);
        (0..2).for_each(|rail| nodes.change(node, rail, |nic| nic.refuses_queues = true));
        let only_rdma =
            |node| nodes.process(node).with_options(options(&[Kind::simulated], Duration::MAX));
        let [caller, callee] = [0, 1].map(only_rdma);
        let attempt = || match callee.answer(caller.offer(false, &[]).unwrap().0, Vec::new()) {
            Ok((_, answer, _)) => caller.confirm(answer, Vec::new()).err().unwrap(),
            Err(cause) => Failure::GiveUp(cause),
        };
        let last = (0..2).map(|_| attempt()).find(|failure| *failure != Failure::Again);
        let Some(Failure::GiveUp(error)) = last else { panic!("{last:?}") };
        for part in [ferrule_base::host_name(), "cannot make a queue pair on sim", "fewer ranks"] {
            assert!(error.contains(part), "{error}");
        }
    }
}

#[test]
fn frames_follow_a_proof_in_the_shortest_send_queue() {
    let mut model = Model::default();
    model.depths.sends = 4;
    let mut cluster = Cluster::new(1, 2, 2, model, OPTIONS);
    let [here, mut there] = cluster.handshake(0, 1);
    let mut proof = there.prove().unwrap();
    cluster.processes[0].verbs.attach(link(1), here);
    cluster.processes[1].verbs.attach(link(0), there);
    (0..50).for_each(|len| cluster.send(1, 0, len));
    cluster.settle();
    assert_eq!(proof.poll(Instant::now()), Verdict::Proven);
    cluster.run_until(|it| it.processes[1].verbs.is_flushed(link(0)));
}

#[test]
fn the_offer_of_a_node_with_many_failures_fits_a_message() {
    let nodes = Nodes::new(8, 8);
    let caller = nodes.process(0);
    for rail in 0..8 {
        (2..8).for_each(|dead| nodes.change(dead, rail, |nic| nic.is_cut = true));
    }
    nodes.connect(&caller, &nodes.process(1));
    let size = || postcard::to_stdvec(&caller.offer(false, &[]).unwrap().0).unwrap().len();
    let before = size();
    (2..8).for_each(|dead| _ = nodes.connect(&caller, &nodes.process(dead)));
    // A message holds 4 KiB, and eight ports with all their GIDs and partitions take 2 KiB.
    assert!((before + 300..before + 1700).contains(&size()), "{before} and then {}", size());
}
