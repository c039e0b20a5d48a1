//! A link that is cut at any packet can be taken up where it stopped, and a silent one is probed.

use std::time::Instant;

use ferrule_base::counters::Counter;
use ferrule_datatype::Buffer;

use super::cluster::{Cluster, OPTIONS, link};
use super::fabric::{Cut, Model};
use crate::transport::Rma;
use crate::verbs::device::{Depths, Event};
use crate::verbs::events::{PROBES_PER_SCAN, SCAN_PERIOD};
use crate::verbs::{MAX_PAYLOAD, Options};
use crate::{Sink, TransferKind, Unfinished};

fn suspend(cluster: &mut Cluster, me: usize) -> Unfinished {
    let process = &mut cluster.processes[me];
    process.verbs.suspend(link(1 - me), &mut process.inbox)
}

/// Gives an end what it lacks of the other's frames. Its inbox checks their order and their bytes.
fn resume(cluster: &mut Cluster, me: usize, [ours, theirs]: [&Unfinished; 2]) {
    let process = &mut cluster.processes[me];
    assert_eq!(ours.received, process.received(1 - me));
    let missing = (theirs.sent - ours.received) as usize;
    let first = theirs.frames.len().checked_sub(missing).expect("a frame was not kept");
    for (header, payload) in theirs.frames.range(first..) {
        let _ = process.inbox.frame(link(1 - me), *header, payload);
    }
}

/// Both ends send until the cut stops them. Returns whether it came before the last packet.
fn cut_and_resume(seed: u64, model: Model, rings: usize, cut: Cut) -> bool {
    const LENS: [usize; 9] = [8, 0, 184, 8, 185, 232, 233, 8, MAX_PAYLOAD];
    const FRAMES: u32 = 27;
    let mut cluster = Cluster::star(seed, 1, 1, model, Options { rings, ..OPTIONS });
    for _ in 0..20 {
        [0, 1].into_iter().for_each(|me| cluster.send(me, 1 - me, 8));
        cluster.settle();
    }
    let sender = cut.from.map(|node| vec![cluster.processes[node].ports[0].nic]);
    cluster.fabric.with(|fabric| fabric.cut(cut, sender));
    let mut sent = [20; 2];
    for _ in 0..250 {
        let me = cluster.rng.usize(..2);
        let process = &mut cluster.processes[me];
        if sent[me] < 20 + FRAMES {
            sent[me] += u32::from(process.try_send(1 - me, LENS[sent[me] as usize % LENS.len()]));
        }
        // In some runs an end computes, so that its adapter has acknowledged what it has not seen.
        if seed % 4 != me as u64 {
            process.poll();
        }
        let steps = cluster.rng.usize(..8);
        cluster.step(steps);
    }
    let by_ring = cluster.processes[0].counter(Counter::VerbsRingMessages);
    assert_eq!(by_ring > 0, rings > 0);
    let first = suspend(&mut cluster, 0);
    cluster.step(seed as usize % 3 * 20);
    let second = suspend(&mut cluster, 1);
    assert_eq!([first.sent, second.sent], sent);
    resume(&mut cluster, 0, [&first, &second]);
    resume(&mut cluster, 1, [&second, &first]);
    assert_eq!([cluster.processes[1].received(0), cluster.processes[0].received(1)], sent);
    cluster.fabric.with(|fabric| fabric.nics.iter().any(|nic| nic.is_cut))
}

#[test]
fn a_cut_at_any_packet_loses_doubles_and_reorders_no_frame() {
    // With so few send buffers, long frames move to the heap.
    let shallow = Model { depths: Depths { receives: 16, ..Depths::WANTED }, ..Model::default() };
    for model in Model::adapters().into_iter().chain([shallow]) {
        for (rings, from, answers_last) in
            [(0, None, false), (16, None, true), (0, Some(0), true), (16, Some(1), false)]
        {
            let cut = |after| Cut { from, after, answers_last, ..Cut::rails(0..1) };
            // Some runs end early, since an end that computes returns no credit.
            let cuts = (0..80).filter(|&after| cut_and_resume(after, model, rings, cut(after)));
            assert!((20..80).contains(&cuts.count()), "{model:?}");
        }
    }
}

#[test]
fn a_failed_link_loses_no_frame_lets_its_process_sleep_and_lists_its_transfers() {
    let mut cluster = Cluster::star(1, 1, 2, Model::default(), OPTIONS);
    let (mut window, mut local) = (vec![0_u8; 1 << 20], vec![1_u8; 1 << 20]);
    let start = window.as_mut_ptr().expose_provenance();
    // SAFETY: both outlive the link, and only the device touches them.
    let (registration, buffer) = unsafe {
        let registration = cluster.processes[1].verbs.register(start..start + window.len());
        (registration.unwrap(), Buffer::contiguous(local.as_mut_ptr(), local.len()))
    };
    let key = registration.key();
    (0..100).for_each(|_| cluster.send(1, 0, 8));
    let _ = cluster.processes[0].verbs.put(link(1), key, (buffer.clone(), 0..8), 1);
    cluster.settle();
    cluster.fabric.with(|fabric| fabric.cut(Cut::rails(0..2), None));
    let _ = cluster.processes[0].verbs.get(link(1), key.at(5), (buffer.clone(), 7..900_000), 2);
    cluster.run_until(|it| !it.processes[0].inbox.failures.is_empty());
    let verbs = &mut cluster.processes[0].verbs;
    let _ = verbs.put(link(1), key.at(9), (buffer, 1..3), 3);
    let _ = verbs.flush(link(1), key, 4);
    cluster.step(1000);

    let process = &mut cluster.processes[0];
    // Either rail may have failed first, and only the one that carries frames refuses them.
    let taken = usize::from(process.try_send(1, 8));
    assert!(!process.verbs.is_flushed(link(1)));
    assert!(process.arm().deadline.is_none() && !process.poll());
    let Unfinished { frames, transfers, may_have_lost_writes, .. } = suspend(&mut cluster, 0);
    assert_eq!(frames.len(), taken);
    let listed =
        Vec::from_iter(transfers.into_iter().map(|it| (it.token, it.kind, it.key, it.range)));
    let expected = [
        (2, TransferKind::Get, key.at(5), 7..900_000),
        (3, TransferKind::Put, key.at(9), 1..3),
        (4, TransferKind::Flush, key, 0..0),
    ];
    assert!(listed == expected && !may_have_lost_writes, "{listed:?}");
    assert_eq!(cluster.processes[0].inbox.transfers, [1]);
    assert_eq!(cluster.processes[0].inbox.failures.len(), 1);

    let located = |offset, len| registration.locate(key.at(offset), len).map(|it| it.addr());
    assert_eq!(located(9, window.len() - 9), Some(start + 9));
    for (offset, len) in [(9, window.len() - 8), (usize::MAX, 1), (1, usize::MAX)] {
        assert_eq!(located(offset, len), None);
    }
}

#[test]
fn an_adapter_with_a_fatal_error_may_have_lost_writes() {
    let mut cluster = Cluster::star(2, 1, 2, Model::default(), OPTIONS);
    cluster.processes[0].ports[1].with_nic(|nic| nic.raise(Event::Fatal("reset".to_owned())));
    assert!(suspend(&mut cluster, 0).may_have_lost_writes);
}

#[test]
fn a_key_that_lacks_one_of_the_links_ports_is_refused() {
    let mut cluster = Cluster::star(3, 1, 2, Model::default(), OPTIONS);
    let bytes = vec![0; 100_000];
    let exposure = cluster.processes[0].expose(&bytes).unwrap();
    let mut key = exposure.key();
    assert!(cluster.processes[1].verbs.accepts(link(0), &key));
    key.remote_keys.as_mut().unwrap()[1] = 0;
    assert!(!cluster.processes[1].verbs.accepts(link(0), &key));
    cluster.processes[0].verbs.retire(exposure, 0);
}

#[test]
fn a_process_that_only_waits_finds_a_cut_by_probing_its_silent_links() {
    let mut cluster = Cluster::star(4, 2, 1, Model::default(), OPTIONS);
    let mut now = Instant::now();
    let mut scan = |cluster: &mut Cluster| {
        let process = &mut cluster.processes[0];
        let before = process.counter(Counter::VerbsWorkRequests);
        now += SCAN_PERIOD;
        (0..3).for_each(|_| _ = process.verbs.probe_silent_links(now));
        process.counter(Counter::VerbsWorkRequests) - before
    };
    assert_eq!(scan(&mut cluster), 0, "both links are new");
    cluster.send(1, 0, 8);
    cluster.settle();
    assert_eq!(scan(&mut cluster), 1, "one is silent");
    assert_eq!(scan(&mut cluster), 1, "both are, and one's probe is under way");
    cluster.processes[1].arm();
    cluster.step(100);
    assert!(!cluster.processes[0].poll(), "an answer is no progress");
    assert!(!cluster.processes[1].is_woken());

    cluster.fabric.with(|fabric| fabric.cut(Cut::rails(0..1), None));
    assert!(cluster.processes[0].arm().deadline.is_none());
    assert_eq!(scan(&mut cluster), 2);
    cluster.step(1000);
    assert!(cluster.processes[0].is_woken() && cluster.processes[0].poll());
    assert_eq!(cluster.processes[0].inbox.failures.len(), 2);
}

#[test]
fn many_silent_links_are_probed_in_turns() {
    const PEERS: usize = PROBES_PER_SCAN + 10;
    let mut cluster = Cluster::star(5, PEERS, 1, Model::default(), OPTIONS);
    let start = Instant::now();
    let probes = [1, 2, 3, 4].map(|scan| {
        cluster.processes[0].verbs.probe_silent_links(start + scan * SCAN_PERIOD);
        cluster.settle();
        cluster.processes[0].arm();
        cluster.processes[0].counter(Counter::VerbsWorkRequests) as usize
    });
    assert_eq!(probes, [0, PROBES_PER_SCAN, PEERS, PEERS + PROBES_PER_SCAN]);
}
