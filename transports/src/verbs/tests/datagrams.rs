//! Links on datagrams: their stream under a simulated clock, and the transport around it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ferrule_base::counters::Counter;

use super::cluster::{Cluster, OPTIONS, link};
use super::fabric::{Cut, Model};
use super::heap;
use crate::transport::Transport;
use crate::verbs::datagram::stream::{Prefix, Stream};
use crate::verbs::end::Service;
use crate::verbs::simulation::Impairment;
use crate::verbs::{MAX_PAYLOAD, Options};
use crate::{Concern, Header};

const NO_CONNECTIONS: Options = Options { rc_budget: Some(0), ..OPTIONS };

fn payload(number: u32) -> Vec<u8> {
    let mut random = Rng::with_seed(number.into());
    let len = [0, 8, 1000, MAX_PAYLOAD][random.usize(..4)].saturating_sub(random.usize(..3));
    (0..len).map(|at| (number as usize + at) as u8).collect()
}

struct End {
    stream: Stream,
    incoming: Vec<Vec<u8>>,
    /// Frames that the last link left unfinished.
    again: VecDeque<(Header, Box<[u8]>)>,
    sent: u32,
    received: u32,
}

/// The packets' numbers start just short of the wrap.
fn streams(random: &mut Rng) -> [Stream; 2] {
    let [a, b] = [(); 2].map(|()| u32::MAX - random.u32(..100));
    let body = [231, 999, 4071][random.usize(..3)];
    [Stream::new([a, b], body), Stream::new([b, a], body)]
}

#[test]
fn frames_arrive_once_and_in_order_through_loss_duplicates_reordering_wrap_and_moves() {
    const FRAMES: u32 = 60;
    for seed in 0..400 {
        let (mut random, mut now) = (Rng::with_seed(seed), Instant::now());
        let [lost, doubled, reordered] = [(); 3].map(|()| [0, 2, 30][random.usize(..3)]);
        let mut ends = streams(&mut random).map(|stream| {
            let (incoming, again, sent, received) = Default::default();
            End { stream, incoming, again, sent, received }
        });
        let mut moves = seed % 4;
        for step in 0.. {
            assert!(step < 2_000_000, "seed {seed} hangs");
            if ends.iter().all(|it| it.received == FRAMES && it.stream.is_flushed()) {
                break;
            }
            let is_quiet = |it: &End| it.incoming.is_empty() && !it.stream.has_transmission(now);
            let next = ends.iter().filter_map(|it| it.stream.deadline()).min();
            let leap = next.filter(|_| ends.iter().all(is_quiet) && random.u8(..8) == 0);
            now = leap.unwrap_or(now).max(now + Duration::from_micros(5));
            if moves > 0 && random.u32(..400) == 0 {
                moves -= 1;
                let received = [ends[1].received, ends[0].received];
                for ((end, stream), peer_has) in
                    ends.iter_mut().zip(streams(&mut random)).zip(received)
                {
                    let old = std::mem::replace(&mut end.stream, stream);
                    let frames = old.unfinished().chain(std::mem::take(&mut end.again));
                    end.again = frames.filter(|(header, _)| header.words[0] >= peer_has).collect();
                    end.incoming.clear();
                }
            }
            let [me, other] = &mut ends;
            let (me, other) = if random.bool() { (me, other) } else { (other, me) };
            match random.u8(..8) {
                0 if me.stream.has_room() && (me.sent < FRAMES || !me.again.is_empty()) => {
                    let (header, bytes) = me.again.pop_front().unwrap_or_else(|| {
                        let bytes = payload(me.sent);
                        me.sent += 1;
                        (Header::new(0, [me.sent - 1, 0, 0], bytes.len()), bytes.into())
                    });
                    me.stream.push(header, |room| room.copy_from_slice(&bytes));
                }
                1 if random.u8(..16) == 0 => _ = me.stream.probe(),
                1 => _ = me.stream.expire(now),
                2..5 if me.stream.has_transmission(now) => {
                    let (packet, mut bytes) = (me.stream.transmit(now), vec![0; Prefix::SIZE]);
                    packet.prefix.write(&mut bytes);
                    bytes.extend(packet.body);
                    let copies = usize::from(random.u8(..100) >= lost)
                        + usize::from(random.u8(..100) < doubled);
                    other.incoming.extend(vec![bytes; copies]);
                }
                5.. if !me.incoming.is_empty() => {
                    let last = if random.u8(..100) < reordered { me.incoming.len() } else { 1 };
                    let packet = me.incoming.remove(random.usize(..last));
                    let deliver = |header: Header, bytes: &[u8]| {
                        assert!(
                            header.words[0] == me.received && bytes == payload(me.received),
                            "seed {seed}"
                        );
                        me.received += 1;
                    };
                    let may_hold = random.u8(..16) != 0;
                    me.stream
                        .receive(Prefix::read(&packet).unwrap(), may_hold, now, deliver)
                        .unwrap();
                }
                _ => {}
            }
        }
    }
}

#[test]
fn many_peers_share_one_queue_pair_over_a_network_that_loses_packets() {
    const PEERS: usize = 20;
    for (seed, model) in (0..).zip(Model::adapters()) {
        let mut cluster = Cluster::star(seed, PEERS, 2, model, NO_CONNECTIONS);
        let impairment = Impairment { lost: 5, doubled: 5, delayed: 5 };
        cluster.fabric.with(|fabric| fabric.wire.impairment = impairment);
        for _ in 0..1000 {
            let (peer, len) = (cluster.rng.usize(1..=PEERS), cluster.rng.usize(..=MAX_PAYLOAD));
            let (from, to) = if cluster.rng.bool() { (0, peer) } else { (peer, 0) };
            cluster.send(from, to, len);
        }
        cluster.settle();
        let hub = &cluster.processes[0];
        assert!(hub.counter(Counter::VerbsRetransmissions) > 0 && hub.inbox.failures.is_empty());
        assert!(
            hub.ports.iter().all(|port| cluster.fabric.with(|it| it.queue_pairs_of(port.nic)) <= 1)
        );
    }
}

#[test]
fn half_of_the_budget_goes_to_first_links_and_the_rest_to_busy_ones() {
    let mut cluster =
        Cluster::star(1, 5, 1, Model::default(), Options { rc_budget: Some(4), ..OPTIONS });
    assert_eq!(cluster.processes[0].counter(Counter::VerbsQueuePairs), 2);
    cluster.send(0, 4, 8);
    (0..100).for_each(|_| cluster.send(0, 5, MAX_PAYLOAD));
    cluster.settle();
    assert_eq!(cluster.processes[0].inbox.concerns, [(link(5), Concern::Busy)]);

    let hub = cluster.processes[0].verbs.connector();
    let answer = |peer: usize| {
        let offer = cluster.processes[peer].verbs.connector().offer(true).unwrap();
        hub.answer(&offer).unwrap().unwrap().0
    };
    let successors = [3, 4, 5].map(answer);
    assert!(matches!(
        successors,
        [Service::Reliable(_), Service::Reliable(_), Service::Datagrams(_)]
    ));
    drop(successors);
    assert!(matches!(answer(5), Service::Reliable(_)));
}

#[test]
fn a_caller_whose_room_was_taken_meanwhile_calls_again() {
    let cluster =
        Cluster::new(1, 3, 1, Model::default(), Options { rc_budget: Some(2), ..OPTIONS });
    let connector = |index: usize| cluster.processes[index].verbs.connector();
    let offer = connector(0).offer(false).unwrap();
    let [first, second] = [1, 2].map(|peer| connector(peer).answer(&offer).unwrap().unwrap());
    let _connection = connector(0).confirm(&first.1).unwrap();
    assert!(connector(0).confirm(&second.1).is_err() && connector(0).has_other_terms());
    drop(second);
    assert!(matches!(cluster.handshake(0, 2), [Service::Datagrams(_), Service::Datagrams(_)]));
}

#[test]
fn a_silent_link_fails_only_once_its_peer_is_seen_to_run() {
    let mut cluster = Cluster::star(1, 1, 1, Model::default(), NO_CONNECTIONS);
    cluster.fabric.with(|fabric| fabric.cut(Cut::rails(0..1), None));
    cluster.send(0, 1, 8);
    let (process, start) = (&mut cluster.processes[0], Instant::now());
    for second in 1..=100 {
        process.verbs.datagrams.advance(start + Duration::from_secs(second));
        process.poll();
    }
    assert!(process.inbox.failures.is_empty());
    assert_eq!(
        process.inbox.concerns,
        [(link(1), Concern::Silent); 100][..process.inbox.concerns.len()]
    );
    assert!(process.inbox.concerns.len() >= 99);
    (0..3).for_each(|_| Transport::note_alive(&mut process.verbs, link(1)));
    assert!(process.poll() && process.inbox.failures.len() == 1);
}

#[test]
fn packets_that_come_before_their_link_is_attached_are_kept() {
    let mut cluster = Cluster::new(1, 3, 1, Model::default(), NO_CONNECTIONS);
    cluster.connect(2, 0);
    let [callers, callees] = cluster.handshake(1, 0);
    cluster.processes[1].verbs.attach(link(0), callers);
    assert!(cluster.processes[1].try_send(0, 8));
    cluster.step(10);
    assert!(!cluster.processes[0].poll());
    cluster.processes[0].verbs.attach(link(1), callees);
    assert!(cluster.processes[0].poll() && cluster.processes[0].received(1) == 1);
}

#[test]
fn an_idle_peer_on_datagrams_costs_little_memory() {
    let [few, many] = [10, 210].map(|peers| {
        let options = Options { memlock: || Some(1 << 20), ..NO_CONNECTIONS };
        let mut cluster = Cluster::star(2, peers, 1, Model::default(), options);
        (1..=peers).for_each(|peer| cluster.send(0, peer, 5000));
        (1..=peers).for_each(|peer| cluster.send(peer, 0, 5000));
        cluster
            .run_until(|it| (1..=peers).all(|peer| it.processes[0].verbs.is_flushed(link(peer))));
        cluster.settle();
        let mut hub = cluster.processes.swap_remove(0);
        hub.verbs.probe_silent_links(Instant::now());
        heap::measure(|| drop(hub.verbs)).bytes_freed
    });
    assert!(many - few <= 200 * 600, "{} bytes", (many - few) / 200);
}
