//! Engines of one process, joined by real rings and sockets or by simulated adapters.

mod datagrams;
mod failover;
mod rank;

use std::sync::Barrier;
use std::time::Duration;

use ferrule_base::counters::Counter;
use ferrule_datatype::Buffer;
use ferrule_engine::{
    Binding, Connector, Error, Options, Pattern, Segment, SendMode, Slots, TransportOptions,
};

use self::rank::{Rank, data, options, run_on};

fn transports(names: &[&str], kernel_copy: bool) -> TransportOptions {
    let transports = names.iter().map(|name| name.parse().unwrap()).collect();
    TransportOptions { transports, kernel_copy, ..TransportOptions::default() }
}

fn run_with(
    size: u32,
    transports: &TransportOptions,
    options: &Options,
    body: impl Fn(Rank) + Sync,
) {
    let connector = |_| Connector::new().unwrap().with_options(transports.clone());
    run_on((0..size).map(connector), options, body);
}

/// Runs `body` on each rank, once for every way of moving bytes on one machine.
fn run(size: u32, body: impl Fn(Rank) + Sync) {
    for (name, kernel_copy) in [("shm", true), ("shm", false), ("tcp", false)] {
        run_with(size, &transports(&[name], kernel_copy), &options(), &body);
    }
}

fn sizes() -> impl Iterator<Item = usize> {
    (0..64).chain((6..23).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]))
}

#[test]
fn messages_of_every_size_cross_whether_or_not_they_are_expected() {
    run(2, |me| {
        for other in [1 - me.rank, me.rank] {
            for (len, mode) in
                sizes().zip([SendMode::Standard, SendMode::Synchronous].into_iter().cycle())
            {
                let bytes = data(len);
                let sends = [0, 1].map(|tag| me.start_send(other, tag, &bytes, mode));
                me.expect(other, 1, len);
                me.expect(other, 0, len);
                assert_eq!(sends.map(|send| me.engine.wait(send).error), [None, None]);
            }
        }
        me.engine.finalize();
    });
}

#[test]
fn a_truncated_receive_keeps_the_start_and_frees_the_sender() {
    run(2, |me| {
        for sent in [10, 20_000, 100_000, 3 << 20] {
            for room in [0, sent / 2] {
                if me.rank == 0 {
                    me.send(1, 0, &data(sent));
                } else {
                    let (bytes, outcome) = me.receive(0, 0, room);
                    assert_eq!(outcome.error, Some(Error::Truncated { sent, room }));
                    assert!(bytes == data(sent)[..room]);
                }
            }
        }
        me.engine.finalize();
    });
}

#[test]
fn a_rendezvous_can_be_cancelled_until_it_is_matched() {
    run(2, |me| {
        let other = 1 - me.rank;
        me.engine.connect(me.context, other).unwrap();
        for to in [other, me.rank] {
            let send = me.start_send(to, 5, b"never", SendMode::Synchronous);
            me.engine.cancel(&send);
            assert!(me.engine.wait(send).cancelled);
        }
        me.send(other, 0, &[]);
        me.expect(other, 0, 0);
        assert_eq!(me.engine.probe(me.context, Pattern { source: None, tag: None }), Ok(None));
        me.engine.finalize();
    });
}

#[test]
fn a_flood_is_slowed_once_the_receiver_is_out_of_room() {
    const LEN: usize = 4000;
    const COUNT: u64 = 10_000;
    let options = Options { unexpected_limit: 64 << 10, ..options() };
    run_with(2, &TransportOptions::default(), &options, |me| {
        if me.rank == 0 {
            (0..COUNT).for_each(|_| me.send(1, 0, &data(LEN)));
        } else {
            // Polls without receiving, until the flood has begun and then stopped.
            let mut last = 0;
            while last < 20 || last != me.engine.counters()[Counter::UnexpectedMessages] {
                last = me.engine.counters()[Counter::UnexpectedMessages];
                me.engine.run_blocking(|| std::thread::sleep(Duration::from_millis(30)));
            }
            assert!(last < COUNT / 10, "{last} messages were kept");
            (0..COUNT).for_each(|_| me.expect(0, 0, LEN));
        }
        me.engine.finalize();
    });
}

#[test]
fn everyone_dials_everyone_at_once_and_idle_links_still_deliver() {
    run(9, |me| {
        for round in 0..3 {
            let bytes = data(100);
            let sends = Vec::from_iter(
                (0..9).map(|to| me.start_send(to, round, &bytes, SendMode::Standard)),
            );
            (0..9).for_each(|source| me.expect(source, round, 100));
            sends.into_iter().for_each(|send| assert_eq!(me.engine.wait(send).error, None));
            // Enough passes for two sweeps, which park every link.
            (0..40_000).for_each(|_| me.engine.progress());
        }
        me.engine.finalize();
    });
}

#[test]
fn a_link_that_is_closing_can_be_wanted_again() {
    run(2, |mut me| {
        let other = 1 - me.rank;
        let spares = Vec::from_iter((0..200).map(|_| me.engine.open_context()));
        for (round, context) in spares.into_iter().enumerate() {
            me.send(other, 0, &data(round));
            me.expect(other, 0, round);
            me.engine.close_context(std::mem::replace(&mut me.context, context));
            (0..round % 7 * 20 * (me.rank as usize + 1)).for_each(|_| me.engine.progress());
            let binding = Binding {
                my_rank: me.rank,
                peers: me.members.clone(),
                slots: Slots::Same(context),
            };
            me.engine.bind_context(context, binding);
        }
        me.engine.finalize();
    });
}

/// Both ranks stream messages of every protocol, and the link is replaced again and again: by one
/// end or by both, with frames, fragments and rendezvous in flight.
#[test]
fn a_link_is_replaced_in_mid_stream_and_nothing_is_lost_or_reordered() {
    const ROUNDS: usize = 12;
    let lengths = [0, 8, 3000, 70_000, 200_000, 1, 3 << 20, 40, 600_000, 5000];
    let messages = Vec::from_iter((0..4).flat_map(|lap| lengths.map(|len| data(len + lap))));
    for kernel_copy in [true, false] {
        run_with(2, &transports(&["shm", "tcp"], kernel_copy), &options(), |me| {
            let other = 1 - me.rank;
            let mut seen = Vec::new();
            for round in 0..ROUNDS {
                let mode = [SendMode::Standard, SendMode::Synchronous][round / 6];
                let sends =
                    Vec::from_iter(messages.iter().map(|it| me.start_send(other, 0, it, mode)));
                for (index, message) in messages.iter().enumerate() {
                    if index == round * 3 && round % 3 != me.rank as usize {
                        me.engine.replace_link(me.context, other);
                    }
                    me.expect(other, 0, message.len());
                }
                sends.into_iter().for_each(|send| assert_eq!(me.engine.wait(send).error, None));
                seen.push(me.transport_to(other));
            }
            seen.dedup();
            assert!(seen.len() > 2, "{seen:?}");
            let counters = me.engine.counters();
            for counter in [Counter::ShmReceived, Counter::TcpReceived] {
                assert!(counters[counter] > 10 << 20, "{counters}");
            }
            me.engine.finalize();
        });
    }
}

#[test]
fn the_death_of_a_job_fails_what_waits_for_it() {
    let watched = Barrier::new(2);
    run(2, |me| {
        me.engine.watch(me.context).unwrap();
        if me.rank == 1 {
            me.send(0, 1, &data(5));
            watched.wait();
            return;
        }
        let long = data(1 << 20);
        let send = me.start_send(1, 0, &long, SendMode::Standard);
        let any = me.engine.start_receive(
            me.context,
            Pattern { source: None, tag: Some(0) },
            Buffer::EMPTY,
        );
        watched.wait();
        for request in [send, any] {
            assert!(matches!(me.engine.wait(request).error, Some(Error::PeerLost(_))));
        }
        me.expect(1, 1, 5);
        assert!(me.receive(1, 1, 5).1.error.is_some());
        me.engine.finalize();
    });
}

#[test]
fn threads_that_sleep_are_woken_for_their_own_messages() {
    run(2, |me| {
        std::thread::scope(|scope| {
            for tag in 0..4 {
                let (me, other) = (&me, 1 - me.rank);
                scope.spawn(move || {
                    for round in 0..30 {
                        std::thread::sleep(Duration::from_micros(
                            round % 4 * 700 * u64::from(me.rank),
                        ));
                        me.send(other, tag, &data(100));
                        me.expect(other, tag, 100);
                    }
                });
            }
        });
        me.engine.finalize();
    });
}

#[test]
fn a_segment_reaches_a_neighbour_and_nobody_else() {
    run(2, |me| {
        let on_shm = me.transport_to(1 - me.rank) == "shm";
        if me.rank == 0 {
            let segment = Segment::create(5000).unwrap();
            assert_eq!(me.engine.send_segment(me.context, 1, 0, Some(&segment)), Ok(on_shm));
        } else {
            let segment = me.engine.receive_segment(me.context, 0, 0).unwrap();
            assert_eq!(segment.map(|segment| segment.len()), on_shm.then_some(5000));
        }
        me.engine.finalize();
    });
}
