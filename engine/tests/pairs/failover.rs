//! Links that are cut, on a simulated fabric beside real TCP.
//!
//! A *protocol* is a short exchange that checks all that it moves. Each runs once for every packet
//! of it, with the cut falling after that packet. The seed picks the rest: the adapter, the rails,
//! the direction of the cut, where a second one falls on the successor, and whether links keep sockets.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, mpsc};
use std::time::{Duration, Instant};

use ferrule_base::counters::Counter;
use ferrule_engine::{Connector, Error, Key, Pattern, Registration, SendMode, TransportOptions};
use ferrule_transports::simulation::{Cut, Model, Network};

use crate::rank::{Rank, data, options, room, run_as_job, run_on, view};

/// Longer than any test, so that a rail stays out once it has failed.
const NEVER: Duration = Duration::from_secs(3600);

const SHORT_PROOF: Duration = Duration::from_millis(10);

fn run(network: &Network, change: impl Fn(&mut TransportOptions), body: impl Fn(Rank) + Sync) {
    run_on(connectors(network, change), &options(), body);
}

pub fn connectors(
    network: &Network,
    change: impl Fn(&mut TransportOptions),
) -> impl Iterator<Item = Connector> {
    (0..2).map(move |node| {
        let connector = network.connector(node);
        let mut transports =
            TransportOptions { retry_period: NEVER, ..connector.options().clone() };
        change(&mut transports);
        connector.with_options(transports)
    })
}

impl Rank {
    fn other(&self) -> u32 {
        1 - self.rank
    }

    pub fn meet(&self) {
        self.send(self.other(), 99, &[]);
        self.expect(self.other(), 99, 0);
    }

    /// Both ends send messages of these lengths at once, with one tag, so they must keep their order.
    pub fn exchange(&self, lengths: impl Iterator<Item = usize>, mode: SendMode) {
        let messages = Vec::from_iter(lengths.map(data));
        let sends = messages.iter().map(|it| self.start_send(self.other(), 0, it, mode));
        let sends = Vec::from_iter(sends);
        messages.iter().for_each(|it| self.expect(self.other(), 0, it.len()));
        sends.into_iter().for_each(|send| assert_eq!(self.engine.wait(send).error, None));
    }

    /// Registers `memory`, and returns the key of the other rank's.
    fn swap_keys(&self, memory: &mut [u8]) -> (Registration, Key) {
        // SAFETY: each test drops the registration before the memory.
        let ours = unsafe { Registration::new(self.engine, memory.as_mut_ptr(), memory.len()) };
        let ours = ours.unwrap();
        self.send(self.other(), 1, &postcard::to_stdvec(&ours.key()).unwrap());
        (ours, postcard::from_bytes(&self.receive(self.other(), 1, 100).0).unwrap())
    }

    fn put_and_flush(&self, key: Key, bytes: &[u8]) {
        let put = self.engine.start_put(self.context, self.other(), key, view(bytes));
        let flush = self.engine.start_flush(self.context, self.other(), key);
        assert_eq!([flush, put].map(|it| self.engine.wait(it).error), [None, None]);
    }

    fn get(&self, key: Key, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let get = self.engine.start_get(self.context, self.other(), key, room(&mut bytes));
        assert_eq!(self.engine.wait(get).error, None);
        bytes
    }
}

/// Enough for the receiver to grant a ring.
fn short_messages(me: &Rank) {
    (0..4).for_each(|round| me.exchange((0..10).map(|it| 10 * round + it), SendMode::Standard));
}

fn eager_fragments(me: &Rank) {
    me.exchange([5000, 12_000, 3, 16_000].into_iter(), SendMode::Standard);
}

fn rendezvous_by_read(me: &Rank) {
    me.exchange([200_000, 7, 70_000].into_iter(), SendMode::Standard);
}

/// Too short for a path, so each takes a CTS.
fn rendezvous_by_frames(me: &Rank) {
    me.exchange([0, 1, 8000].into_iter(), SendMode::Synchronous);
}

/// Its second segment needs a further key.
fn rendezvous_in_segments(me: &Rank) {
    const LEN: usize = (8 << 20) + 100_000;
    static MESSAGE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| data(LEN));
    match me.rank {
        0 => me.send(1, 0, &MESSAGE),
        _ => assert!(me.receive(0, 0, LEN).0 == *MESSAGE),
    }
}

fn cancelled_and_truncated(me: &Rank) {
    let long = data(50_000);
    let send = me.start_send(me.other(), 5, &long, SendMode::Synchronous);
    me.engine.cancel(&send);
    assert!(me.engine.wait(send).cancelled);
    let send = me.start_send(me.other(), 0, &long, SendMode::Standard);
    let (bytes, outcome) = me.receive(me.other(), 0, 20_000);
    assert_eq!(outcome.error, Some(Error::Truncated { sent: 50_000, room: 20_000 }));
    assert!(bytes == long[..20_000] && me.engine.wait(send).error.is_none());
}

/// Each put overwrites the last, so one that lands late or twice shows.
fn put_get_and_flush(me: &Rank) {
    let mut memory = vec![0; 70_000];
    let (registration, key) = me.swap_keys(&mut memory);
    for len in [70_000, 20, 9000] {
        me.put_and_flush(key, &data(len));
        me.meet();
        assert!(memory[..len] == data(len), "a put of {len} has not landed");
        assert!(me.get(key, len) == data(len), "a get of {len}");
        me.meet();
    }
    drop(registration);
}

/// Every protocol ends by closing the link, and this one does nothing else.
fn closing(_: &Rank) {}

pub fn every_protocol(me: &Rank) {
    short_messages(me);
    eager_fragments(me);
    rendezvous_by_read(me);
    rendezvous_by_frames(me);
    cancelled_and_truncated(me);
    put_get_and_flush(me);
}

/// Returns how many packets have crossed, and whether a link has failed over.
fn run_cut(protocol: fn(&Rank), after: u64, seed: u64) -> (u64, bool) {
    let mut random = fastrand::Rng::with_seed(seed);
    let rails = random.u16(1..=3);
    let mut network = Network::new(seed, 2, rails, Model::adapters()[random.usize(..3)]);
    network.shorten_proofs(SHORT_PROOF);
    let mut cut = |rails, after| {
        let from = random.bool().then(|| random.usize(..2));
        network.cut(Cut { rails, from, after, answers_last: random.bool() });
    };
    // A link has two rails at most. So a successor may get one that is cut already, or soon will be.
    cut(0..rails.min(2), after);
    if rails == 3 {
        cut(2..3, after / 2 + seed % 8);
    }
    let has_failed_over = AtomicBool::new(false);
    let body = |me: Rank| {
        me.meet();
        protocol(&me);
        me.meet();
        let any = Pattern { source: None, tag: None };
        assert_eq!(me.engine.probe(me.context, any), Ok(None), "a message has come twice");
        me.engine.finalize();
        has_failed_over.fetch_or(me.engine.counters()[Counter::Failovers] > 0, Relaxed);
    };
    match random.bool() {
        true => run_as_job(connectors(&network, |_| {}), &options(), body),
        false => run(&network, |_| {}, body),
    }
    (network.packets(), has_failed_over.into_inner())
}

/// `FAILOVER_SEEDS` asks for more than one seed at each step.
fn cut_at_every_step(protocol: fn(&Rank)) {
    let seeds = std::env::var("FAILOVER_SEEDS").map_or(1, |text| text.parse().unwrap());
    let steps = (0..3).map(|seed| run_cut(protocol, u64::MAX, seed).0).max().unwrap();
    let mut failovers = 0;
    for (after, seed) in (0..steps).cycle().zip(0..steps * seeds) {
        println!("cut after {after} packets, seed {seed}");
        failovers += u64::from(run_cut(protocol, after, seed).1);
    }
    assert!(failovers >= steps * seeds / 4, "{failovers} failovers in {steps} steps");
}

macro_rules! cut_at_every_step {
    ($($protocol:ident),*) => {
        mod at_every_step {
            $(#[test]
            fn $protocol() {
                super::cut_at_every_step(super::$protocol);
            })*
        }
    };
}

cut_at_every_step!(
    short_messages,
    eager_fragments,
    rendezvous_by_read,
    rendezvous_by_frames,
    rendezvous_in_segments,
    cancelled_and_truncated,
    put_get_and_flush,
    closing
);

#[test]
fn the_loss_of_either_rail_leaves_the_other() {
    for (rail, after) in (0..2).flat_map(|rail| (0..12).map(move |after| (rail, after))) {
        let network = Network::new(after, 2, 2, Model::default());
        network.cut(Cut { after, ..Cut::rails(rail..rail + 1) });
        run(
            &network,
            |_| {},
            |me| {
                (0..4).for_each(|_| rendezvous_by_read(&me));
                put_get_and_flush(&me);
                assert_eq!(me.engine.counters()[Counter::TcpSent], 0);
                me.engine.finalize();
            },
        );
    }
}

#[test]
fn a_rail_that_comes_back_is_used_again_in_mid_stream() {
    let mut network = Network::new(1, 2, 1, Model::default());
    network.shorten_proofs(SHORT_PROOF);
    run(
        &network,
        |it| it.retry_period = Duration::from_millis(20),
        |me| {
            // Both ends go on until both have the transport.
            let run_until = |wanted| loop {
                eager_fragments(&me);
                put_get_and_flush(&me);
                let has_it = me.transport_to(me.other()) == wanted;
                me.send(me.other(), 2, &[has_it.into()]);
                if me.receive(me.other(), 2, 1).0 == [1] && has_it {
                    break;
                }
            };
            for after in 0..10 {
                run_until("simulated");
                if me.rank == 0 {
                    network.cut(Cut { after, ..Cut::rails(0..1) });
                }
                run_until("tcp");
                if me.rank == 0 {
                    network.restore(0);
                }
            }
            me.engine.finalize();
        },
    );
}

#[test]
fn a_failed_rail_is_left_alone_for_the_retry_period() {
    let network = Network::new(1, 2, 1, Model::default());
    network.cut(Cut { after: 5, ..Cut::rails(0..1) });
    run(
        &network,
        |_| {},
        |me| {
            short_messages(&me);
            me.meet();
            network.restore(0);
            let (packets, start) = (network.packets(), Instant::now());
            me.engine.run_blocking(|| std::thread::sleep(Duration::from_millis(200)));
            short_messages(&me);
            assert_eq!(network.packets(), packets, "after {:?}", start.elapsed());
            assert_eq!(me.transport_to(me.other()), "tcp");
            me.engine.finalize();
        },
    );
}

/// Rank 1 makes no call from the cut until rank 0 has finished.
fn while_rank_1_computes<T>(
    before: impl Fn(&Rank, &Network) -> T + Sync,
    finish: impl Fn(&Rank, T) + Sync,
) {
    let (network, finished) = (Network::new(1, 2, 1, Model::default()), Barrier::new(2));
    run(
        &network,
        |_| {},
        |me| {
            short_messages(&me);
            let state = before(&me, &network);
            if me.rank == 1 {
                finished.wait();
            }
            finish(&me, state);
            if me.rank == 0 {
                finished.wait();
            }
            me.meet();
            assert_eq!(me.engine.counters()[Counter::Failovers], 1);
            me.engine.finalize();
        },
    );
}

#[test]
fn messages_that_were_lost_arrive_although_their_sender_computes() {
    let (long, is_quiet) = (data(300_000), Barrier::new(2));
    let send = |me: &Rank, network: &Network| {
        is_quiet.wait();
        (me.rank == 1).then(|| {
            network.cut(Cut::rails(0..1));
            me.send(0, 0, &data(8));
            me.start_send(0, 0, &long, SendMode::Standard)
        })
    };
    while_rank_1_computes(send, |me, send| match send {
        Some(send) => assert_eq!(me.engine.wait(send).error, None),
        None => [8, long.len()].into_iter().for_each(|len| me.expect(1, 0, len)),
    });
}

#[test]
fn a_link_is_replaced_although_the_receiver_computes() {
    let is_quiet = Barrier::new(2);
    let cut = |_: &Rank, network: &Network| {
        is_quiet.wait();
        network.cut(Cut::rails(0..1));
    };
    // More than a link takes on credit, so the sender needs the successor to finish.
    let lengths = || (0..2000).map(|it| it % 100);
    while_rank_1_computes(cut, |me, ()| match me.rank {
        0 => lengths().for_each(|len| me.send(1, 0, &data(len))),
        _ => lengths().for_each(|len| me.expect(0, 0, len)),
    });
}

#[test]
fn a_dead_peer_is_told_from_a_dead_link() {
    for after in 0..20 {
        let network = Network::new(after, 2, 1, Model::default());
        let has_met = Barrier::new(2);
        run(
            &network,
            |_| {},
            |me| {
                me.meet();
                has_met.wait();
                network.cut(Cut::rails(0..1));
                let send = me.start_send(me.other(), 0, b"lost", SendMode::Synchronous);
                if me.rank == 1 {
                    // It dies at any point of the failover.
                    return (0..after * 50).for_each(|_| me.engine.progress());
                }
                assert!(matches!(me.engine.wait(send).error, Some(Error::PeerLost(_))));
                me.engine.finalize();
            },
        );
    }
}

#[test]
fn without_tcp_a_cut_is_an_error_that_names_the_port_and_the_setting() {
    let (network, (errors, heard)) = (Network::new(1, 2, 1, Model::default()), mpsc::channel());
    let has_met = Barrier::new(2);
    run(
        &network,
        |it| it.transports.truncate(1),
        |me| {
            me.meet();
            has_met.wait();
            network.cut(Cut::rails(0..1));
            let send = me.start_send(me.other(), 0, b"lost", SendMode::Synchronous);
            errors.send(me.engine.wait(send).error.unwrap().to_string()).unwrap();
            me.engine.finalize();
        },
    );
    let errors = Vec::from_iter(heard.try_iter());
    let is_clear = |it: &String| it.contains("RDMA failed on") && it.contains("FERRULE_TRANSPORTS");
    assert!(errors.len() == 2 && errors.iter().all(is_clear), "{errors:?}");
}
