//! Frames arrive whole and in order, whatever the device and whoever sleeps or fails.

use std::time::{Duration, Instant};

use crate::Armed;
use crate::verbs::device::{Access, Depths, Event};
use crate::verbs::{MAX_PAYLOAD, Options};

use ferrule_base::counters::Counter;

use super::cluster::{Cluster, OPTIONS, link};
use super::fabric::{Model, RETRIES_EXCEEDED};

const SHALLOW: Depths =
    Depths { receives: 16, own_receives: 0, sends: 8, send_completions: 64, parts: 1 };

fn warm_ring(cluster: &mut Cluster, from: usize, to: usize) {
    let count = |cluster: &Cluster| cluster.processes[from].counter(Counter::VerbsRingMessages);
    let before = count(cluster);
    cluster.run_until(|cluster| cluster.processes[from].try_send(to, 8) && count(cluster) > before);
    cluster.settle();
}

#[test]
fn random_traffic_survives_every_kind_of_device() {
    for seed in 0..72_u64 {
        let pick = |place: u64, choices: u64| (seed / place % choices) as usize;
        let model = Model {
            depths: [Depths::WANTED, SHALLOW][pick(1, 2)],
            in_order: pick(2, 2) == 1,
            max_inline: [220, 60, 0][pick(4, 3)],
            lands_late: seed.is_multiple_of(5),
            ..Model::default()
        };
        let options = Options { rings: [16, 1, 0][pick(12, 3)], ..OPTIONS };
        let mut cluster = Cluster::star(seed, 2, 1 + pick(36, 2) as u16, model, options);
        cluster.connect(1, 2);
        for round in 0..1500 {
            if round % 500 == 250 {
                cluster.settle();
            }
            let Cluster { processes, rng, .. } = &mut cluster;
            let me = rng.usize(..3);
            let (process, to) = (&mut processes[me], (me + rng.usize(1..3)) % 3);
            match rng.u8(..100) {
                0 => drop(process.arm()),
                1..5 => _ = process.try_send(to, rng.usize(..=MAX_PAYLOAD)),
                5..40 => {
                    (0..rng.usize(..8)).for_each(|_| _ = process.try_send(to, rng.usize(..200)))
                }
                _ => _ = process.poll(),
            }
            let steps = cluster.rng.usize(..12);
            cluster.step(steps);
        }
        cluster.settle();
        let by_ring: u64 =
            cluster.processes.iter().map(|it| it.counter(Counter::VerbsRingMessages)).sum();
        assert_eq!(by_ring > 0, options.rings > 0, "seed {seed}");
        assert!(cluster.processes.iter().all(|it| it.inbox.failures.is_empty()), "seed {seed}");
        cluster.run_until(|it| it.processes[0].verbs.is_flushed(link(1)));
    }
}

#[test]
fn a_peer_finds_every_frame_of_a_link_that_is_flushed() {
    for seed in 0..20_u64 {
        let model = Model { lands_late: true, ..Model::default() };
        let mut cluster = Cluster::star(seed, 1, 1, model, OPTIONS);
        if seed.is_multiple_of(2) {
            warm_ring(&mut cluster, 1, 0);
        }
        let before = cluster.processes[0].received(1);
        (0..10).for_each(|_| cluster.send(1, 0, 8));
        cluster.run_until(|it| it.processes[1].verbs.is_flushed(link(0)));
        let receiver = &mut cluster.processes[0];
        receiver.verbs.drain(link(1), &mut receiver.inbox);
        assert_eq!(receiver.received(1), before + 10, "seed {seed}");
    }
}

#[test]
fn sequence_numbers_and_credits_wrap_around() {
    let mut cluster = Cluster::star(1, 1, 1, Model::default(), OPTIONS);
    (0..70_000).for_each(|index| cluster.send(1, 0, if index % 1000 == 0 { 300 } else { 8 }));
    cluster.settle();
    assert!(cluster.processes[1].counter(Counter::VerbsRingMessages) > 20_000);
}

#[test]
fn a_hundred_peers_flood_one_that_is_out_of_buffers() {
    let options = Options { rings: 4, memlock: || Some(1 << 20), ..OPTIONS };
    let mut cluster = Cluster::star(2, 100, 1, Model::default(), options);
    for round in 0..150 {
        (1..=100).for_each(|peer| _ = cluster.processes[peer].try_send(0, round % 7 * 100));
    }
    cluster.step(5000);
    assert!(cluster.fabric.with(|fabric| fabric.not_ready) > 0);
    (0..4000).for_each(|index| cluster.send(1 + index % 100, 0, 8));
    cluster.settle();
    let regions = cluster.processes[0].ports[0].with_nic(|nic| nic.regions.clone());
    // The memory for proofs, the credits, and the rings.
    assert_eq!(regions.values().filter(|it| it.1 == Access::Shared).count(), 2 + 4);
    assert!(regions.values().map(|it| it.0.len()).sum::<usize>() <= (1 << 20) / 2);
}

#[test]
fn one_feeds_a_hundred_peers_from_few_buffers_and_completions() {
    let model = Model { depths: SHALLOW, ..Model::default() };
    let mut cluster = Cluster::star(3, 100, 1, model, OPTIONS);
    (0..3000).for_each(|index| cluster.send(0, 1 + index % 100, index % 3 * 2000));
    cluster.settle();
}

#[test]
fn a_peer_that_takes_nothing_does_not_hold_up_the_others() {
    let mut cluster = Cluster::star(4, 2, 1, Model::default(), OPTIONS);
    for _ in 0..5000 {
        cluster.processes[0].try_send(1, MAX_PAYLOAD);
        cluster.step(4);
    }
    assert!(!cluster.processes[0].try_send(1, MAX_PAYLOAD));
    assert!(cluster.processes[0].try_send(2, MAX_PAYLOAD));
}

#[test]
fn an_idle_ring_passes_to_a_busy_peer_and_back() {
    let mut cluster = Cluster::star(5, 2, 1, Model::default(), Options { rings: 1, ..OPTIONS });
    [1, 2, 1].into_iter().for_each(|peer| warm_ring(&mut cluster, peer, 0));
}

#[test]
fn a_sleeper_is_woken_by_a_ring_writer_that_never_polls() {
    let mut cluster = Cluster::star(6, 1, 1, Model::default(), OPTIONS);
    for _ in 0..20 {
        warm_ring(&mut cluster, 1, 0);
        drop(cluster.processes[0].arm());
        cluster.step(100);
        cluster.processes[0].verbs.disarm();
        drop(cluster.processes[0].arm());
        assert!(!cluster.processes[0].is_woken());
        assert!(cluster.processes[1].try_send(0, 8));
        cluster.step(100);
        assert!(cluster.processes[0].is_woken());
        cluster.processes[0].verbs.disarm();
    }
}

#[test]
fn a_ring_write_that_crosses_the_loss_of_its_credit_is_never_slept_through() {
    let mut found_by_deadline = 0;
    for seed in 0..60_u64 {
        let depths = if seed.is_multiple_of(3) { SHALLOW } else { Depths::WANTED };
        let model = Model { depths, lands_late: seed.is_multiple_of(2), ..Model::default() };
        let mut cluster = Cluster::star(seed, 1, 1, model, OPTIONS);
        warm_ring(&mut cluster, 1, 0);
        let expected = cluster.processes[0].received(1) + 1;
        let mut armed = cluster.processes[0].arm();
        cluster.step(seed as usize % 4);
        assert!(cluster.processes[1].try_send(0, 8));
        // The writer computes from now on, and the reader polls only if it has a reason.
        while cluster.processes[0].received(1) < expected {
            cluster.step(500);
            let reader = &mut cluster.processes[0];
            assert!(reader.is_woken() || armed.deadline.is_some(), "seed {seed}");
            found_by_deadline += u32::from(!reader.is_woken());
            reader.verbs.disarm();
            armed = reader.arm();
        }
        // Once the writer has answered, nothing is in flight.
        cluster.run_until(|it| it.processes[0].arm().deadline.is_none());
    }
    assert!(found_by_deadline > 0, "no write crossed");
}

#[test]
fn a_sleeper_whose_writer_does_not_answer_wakes_ever_more_rarely() {
    const WAITED: Duration = Duration::from_millis(20);
    let mut cluster = Cluster::star(13, 1, 1, Model::default(), OPTIONS);
    warm_ring(&mut cluster, 1, 0);
    cluster.processes[0].arm();
    std::thread::sleep(WAITED);
    let before = Instant::now();
    assert!(cluster.processes[0].arm().deadline.unwrap() >= before + WAITED);
}

#[test]
fn frames_that_come_before_their_link_is_attached_are_kept() {
    let mut cluster = Cluster::new(7, 3, 1, Model::default(), OPTIONS);
    cluster.connect(1, 0);
    let [callers, callees] = cluster.handshake(2, 0);
    cluster.processes[2].verbs.attach(link(0), callers);
    (0..40).for_each(|_| cluster.send(2, 0, 8));
    cluster.run_until(|it| it.processes[2].verbs.is_flushed(link(0)));
    cluster.processes[0].verbs.attach(link(2), callees);
    cluster.send(2, 0, 8);
    cluster.settle();
    assert_eq!(cluster.processes[0].received(2), 41);
}

#[test]
fn links_that_are_torn_down_in_full_flow_leak_no_buffer() {
    let own = Depths { receives: 64, own_receives: 16, ..SHALLOW };
    [SHALLOW, own].into_iter().for_each(tear_down_links);
}

fn tear_down_links(depths: Depths) {
    let mut cluster = Cluster::star(8, 2, 2, Model { depths, ..Model::default() }, OPTIONS);
    for round in 0..200 {
        for (from, to) in [(0, 1), (1, 0), (2, 0)].into_iter().cycle().take(round) {
            cluster.send(from, to, round % 2 * 1000);
        }
        cluster.step(round % 20);
        cluster.processes[0].detach(1);
        cluster.step(round % 7);
        cluster.processes[1].detach(0);
        cluster.connect(round % 2, 1 - round % 2);
    }
    cluster.settle();
    for port in cluster.processes[0].ports.iter().filter(|_| depths.own_receives == 0) {
        assert!(port.with_nic(|nic| nic.receives.len()) > SHALLOW.receives / 2);
    }
}

#[test]
fn a_port_that_goes_down_is_named_once_even_by_a_process_that_only_receives() {
    let mut cluster = Cluster::star(9, 2, 1, Model::default(), OPTIONS);
    cluster.processes[1].ports[0].with_nic(|nic| {
        nic.is_down = true;
        nic.events.push_back(Event::PortDown);
    });
    cluster.processes[1].verbs.disarm();
    (0..10).for_each(|_| cluster.send(0, 1, 8));
    cluster.run_until(|it| it.processes[..2].iter().all(|it| !it.inbox.failures.is_empty()));
    (0..500).for_each(|_| cluster.send(0, 2, 1000));
    let [(peer, cause)] = &cluster.processes[1].inbox.failures[..] else { panic!("not once") };
    assert_eq!((*peer, cluster.processes[0].inbox.failures.len()), (link(0), 1));
    for part in ["sim0:1", "is down", &format!("status {RETRIES_EXCEEDED}")] {
        assert!(cause.contains(part), "{cause}");
    }
}

#[test]
fn a_port_that_stays_down_fails_its_links_even_if_the_device_says_nothing() {
    const OUTAGE: Duration = Duration::from_millis(1);
    let options = Options { longest_outage: Some(OUTAGE), ..OPTIONS };
    for (events, failures) in
        [(vec![Event::PortDown], 2), (vec![Event::PortDown, Event::PortUp], 0)]
    {
        let mut cluster = Cluster::star(12, 2, 1, Model::default(), options);
        let process = &mut cluster.processes[0];
        process.ports[0].with_nic(|nic| nic.events.extend(events));
        process.verbs.disarm();
        let mut armed = Armed::default();
        process.verbs.arm(&mut armed);
        assert_eq!(armed.deadline.is_some(), failures > 0);
        // The fabric takes no step, so no work completes.
        std::thread::sleep(OUTAGE);
        process.poll();
        assert_eq!(process.inbox.failures.len(), failures);
        assert!(process.inbox.failures.iter().all(|it| it.1.contains("which is down")));
    }
}

#[test]
fn a_fatal_event_fails_every_link() {
    let mut cluster = Cluster::star(10, 3, 1, Model::default(), OPTIONS);
    let fatal = Event::Fatal("catastrophe".to_owned());
    cluster.processes[0].ports[0].with_nic(|nic| nic.events.push_back(fatal));
    cluster.run_until(|it| it.processes[0].inbox.failures.len() == 3);
    assert!(cluster.processes[0].inbox.failures.iter().all(|it| it.1.ends_with("catastrophe")));
}

#[test]
fn a_garbled_handshake_is_refused() {
    let cluster = Cluster::new(11, 2, 2, Model::default(), OPTIONS);
    let [caller, callee] = [0, 1].map(|end| cluster.processes[end].verbs.connector());
    let (_, answer) = callee.answer(&caller.offer(false).unwrap()).unwrap().unwrap();
    for index in 0..answer.len() {
        assert!(caller.confirm(&answer[..index]).is_err());
        let mut changed = answer.clone();
        changed[index] ^= 0x15;
        drop(caller.confirm(&changed));
    }
}
