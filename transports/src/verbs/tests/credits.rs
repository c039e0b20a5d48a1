//! Credits keep senders within the posted receives, and never leave one waiting in vain.

use ferrule_base::counters::Counter;
use ferrule_datatype::Buffer;

use super::cluster::{Cluster, OPTIONS, Process, link};
use super::fabric::{Cut, Model};
use crate::Sink;
use crate::transport::Rma;
use crate::verbs::device::Depths;
use crate::verbs::{MAX_PAYLOAD, Options};

const NO_RINGS: Options = Options { rings: 0, ..OPTIONS };

/// With a shared receive queue and without.
fn models() -> [Model; 2] {
    let own = Depths { own_receives: 255, ..Depths::WANTED };
    [Model::default(), Model { depths: own, ..Model::default() }]
}

/// Sends, and polls nobody, until the link stays full. Returns how many frames went.
fn fill(cluster: &mut Cluster, from: usize, to: usize, len: usize) -> usize {
    let (mut sent, mut refusals) = (0, 0);
    while refusals < 5 {
        let had_room = cluster.processes[from].try_send(to, len);
        (sent, refusals) = (sent + usize::from(had_room), if had_room { 0 } else { refusals + 1 });
        cluster.step(if had_room { 4 } else { 200 });
        assert!(sent < 1000, "it buffers without bound");
    }
    sent
}

/// Sends a frame and has it delivered, while only these two are in the library.
fn pass(cluster: &mut Cluster, from: usize, to: usize, len: usize) {
    let (before, mut is_sent) = (cluster.processes[to].received(from), false);
    for _ in 0..1000 {
        is_sent = is_sent || cluster.processes[from].try_send(to, len);
        cluster.step(20);
        [from, to].into_iter().for_each(|end| _ = cluster.processes[end].poll());
        if cluster.processes[to].received(from) > before {
            return;
        }
    }
    panic!("the frame from {from} to {to} is held up");
}

fn not_ready(cluster: &Cluster) -> usize {
    cluster.fabric.with(|fabric| fabric.not_ready)
}

#[test]
fn a_stalled_receiver_that_127_senders_flood_holds_up_nothing_else() {
    const LATE: usize = 128;
    for model in Model::adapters().into_iter().chain(models()) {
        let mut cluster =
            Cluster::new(1, LATE + 1, 1, Model { lands_late: false, ..model }, OPTIONS);
        let mut window = vec![7_u8; 100_000];
        let start = window.as_mut_ptr().expose_provenance();
        // SAFETY: the window outlives this, and is only read.
        let registration = unsafe { cluster.processes[0].verbs.register(start..start + 100_000) };
        let key = registration.as_ref().unwrap().key();
        for sender in 1..LATE {
            cluster.connect(sender, 0);
            assert!(fill(&mut cluster, sender, 0, [8, MAX_PAYLOAD, 1000][sender % 3]) >= 8);
        }
        for sender in (1..LATE).step_by(7) {
            cluster.connect(sender, LATE);
            (0..3).for_each(|_| pass(&mut cluster, sender, LATE, MAX_PAYLOAD));
            let mut copy = vec![0; window.len()];
            // SAFETY: it is left alone until the transfer is over.
            let into = unsafe { Buffer::contiguous(copy.as_mut_ptr(), copy.len()) };
            let _ = cluster.processes[sender].verbs.get(link(0), key, (into, 0..copy.len()), 0);
            assert!(cluster.processes[0].try_send(sender, 8));
            cluster.step(1000);
            let sender = &mut cluster.processes[sender];
            sender.poll();
            assert!(sender.inbox.transfers == [0] && copy == window && sender.received(0) == 1);
        }
        cluster.connect(LATE, 0);
        assert!(cluster.processes[LATE].try_send(0, 8));
        cluster.step(1000);
        assert!(cluster.fabric.with(|fabric| fabric.is_idle()), "every packet found a receive");
        (0..2000).for_each(|index| cluster.send(1 + index % LATE, 0, index % 3 * 300));
        cluster.settle();
        assert_eq!(not_ready(&cluster), 0, "{model:?}");
    }
}

#[test]
fn hundreds_of_frames_go_to_a_process_that_has_not_attached_the_link() {
    for model in models() {
        let mut cluster = Cluster::new(2, 2, 1, model, OPTIONS);
        let [callers, callees] = cluster.handshake(1, 0);
        cluster.processes[1].verbs.attach(link(0), callers);
        assert!(fill(&mut cluster, 1, 0, 8) >= 250);
        cluster.processes[0].verbs.attach(link(1), callees);
        cluster.settle();
        assert_eq!(not_ready(&cluster), 0);
    }
}

#[test]
fn a_sender_that_never_polls_goes_on_while_its_receiver_takes_frames() {
    for (model, options) in models().into_iter().flat_map(|it| [(it, OPTIONS), (it, NO_RINGS)]) {
        // The last link has the smallest window.
        let mut cluster = Cluster::star(3, 20, 1, model, options);
        (0..20).for_each(|_| pass(&mut cluster, 20, 0, 8));
        for index in 0..3000 {
            assert!(cluster.processes[20].try_send(0, if index < 2000 { 8 } else { 5000 }));
            cluster.step(30);
            cluster.processes[0].poll();
        }
        assert_eq!(not_ready(&cluster), 0);
    }
}

#[test]
fn ends_that_are_both_out_of_credit_wake_each_other() {
    for (seed, model) in (0..8).zip(models().into_iter().cycle()) {
        let depths = Depths { sends: [128, 4][seed as usize / 2 % 2], ..model.depths };
        let mut cluster = Cluster::star(seed, 1, 1, Model { depths, ..model }, OPTIONS);
        let mut left = [0, 1].map(|me| 2000 - fill(&mut cluster, me, 1 - me, 8));
        let mut is_due = [true; 2];
        while left != [0, 0] {
            assert!(is_due != [false; 2], "both sleep");
            for (me, process) in cluster.processes.iter_mut().enumerate().filter(|it| is_due[it.0])
            {
                let mut is_idle = false;
                while !is_idle {
                    process.verbs.disarm();
                    process.arm();
                    let sent = (0..left[me]).take_while(|_| process.try_send(1 - me, 8)).count();
                    (left[me], is_idle) = (left[me] - sent, sent == 0);
                }
            }
            cluster.step(5000);
            is_due = [0, 1].map(|me| cluster.processes[me].is_woken());
        }
        cluster.settle();
        assert_eq!(not_ready(&cluster), 0);
    }
}

#[test]
fn busy_links_take_over_the_windows_of_idle_ones() {
    let mut cluster = Cluster::star(4, 30, 1, Model::default(), NO_RINGS);
    let mut windows = |busy: std::ops::RangeInclusive<usize>| {
        let windows = Vec::from_iter(busy.map(|peer| fill(&mut cluster, peer, 0, 8)));
        cluster.settle();
        (0..100).for_each(|_| cluster.run_until(|it| !it.processes[0].poll()));
        windows
    };
    assert!(windows(27..=30).iter().all(|&window| window == 8));
    let last = (0..25).map(|_| windows(27..=30)).last().unwrap();
    assert!(last.iter().all(|&window| window > 64), "{last:?}");
    assert!(windows(1..=30).iter().sum::<usize>() <= 30 * 8 + Depths::WANTED.receives * 3 / 8);
    assert_eq!(not_ready(&cluster), 0);
}

#[test]
fn peers_that_compute_idle_or_are_cut_off_leave_send_buffers_for_the_others() {
    for model in models() {
        let mut cluster = Cluster::star(5, 40, 1, model, OPTIONS);
        for peer in 1..40 {
            assert!(fill(&mut cluster, 0, peer, MAX_PAYLOAD) >= 250);
        }
        (0..300).for_each(|_| pass(&mut cluster, 0, 40, MAX_PAYLOAD));
        cluster.settle();

        // These links stay attached, with as many buffers as each could take.
        cluster.fabric.with(|fabric| fabric.cut(Cut::rails(0..1), None));
        (1..10).for_each(|peer| while cluster.processes[0].try_send(peer, MAX_PAYLOAD) {});
        cluster.run_until(|it| it.fabric.with(|fabric| fabric.is_idle()));
        cluster.fabric.with(|fabric| fabric.restore(0));
        let healthy = (10..=40).find(|&peer| {
            cluster.processes[0].inbox.failures.iter().all(|failure| failure.0 != link(peer))
        });
        (0..300).for_each(|_| pass(&mut cluster, 0, healthy.unwrap(), MAX_PAYLOAD));
    }
}

#[test]
fn a_direct_receive_does_not_keep_credit_from_its_sender() {
    let mut cluster = Cluster::star(6, 1, 1, Model::default(), OPTIONS);
    // Process 1 takes the frames of process 0 directly whenever it can.
    (0..5000).for_each(|_| pass(&mut cluster, 0, 1, 8));
    assert!(cluster.processes[0].counter(Counter::VerbsRingMessages) > 4900);
    assert!(cluster.processes[1].counter(Counter::VerbsWorkRequests) <= 5000 / 64 + 3);
}

#[test]
fn a_process_that_polls_only_when_its_ring_fails_it_still_gets_signals() {
    let mut cluster = Cluster::star(8, 1, 1, Model::default(), OPTIONS);
    for from in [0, 1].repeat(100) {
        assert!(cluster.processes[from].try_send(1 - from, 8));
        cluster.step(100);
        let Process { verbs, inbox, .. } = &mut cluster.processes[1 - from];
        let take = |header, payload: &[u8]| Some(inbox.frame(link(from), header, payload));
        assert!(verbs.receive_next(link(from), 0, take).is_some() || verbs.poll(inbox));
    }
    assert!(cluster.processes.iter().all(|it| it.counter(Counter::VerbsRingMessages) > 75));
}

#[test]
fn a_port_with_no_shared_queue_refuses_links_while_it_is_out_of_receives() {
    let depths = Depths { receives: 64, own_receives: 255, ..Depths::WANTED };
    let cluster = Cluster::new(7, 2, 1, Model { depths, ..Model::default() }, OPTIONS);
    let [caller, callee] = [0, 1].map(|end| cluster.processes[end].verbs.connector());
    let answer = || callee.answer(&caller.offer(false).unwrap());
    let pending = Vec::from_iter((0..64).map_while(|_| answer().ok()));
    let refusal = answer().err().unwrap().to_string();
    assert!(pending.len() >= 8 && refusal.contains("no receive buffers are left"), "{refusal}");
    drop(pending);
    assert!(answer().is_ok());
}
