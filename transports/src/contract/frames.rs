//! Frames arrive whole and in order, and no wake-up is lost.

use std::sync::Arc;

use fastrand::Rng;
use ferrule_datatype::{Buffer, Layout, Plan};

use super::pair::{End, Pair, buffer, transports};
use crate::{DIRECT, Header, SHORT, Segment};

type Frames = Vec<(Header, Vec<u8>)>;

pub fn random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

/// The first three bytes of every five.
pub fn scattered(memory: &mut [u8]) -> Buffer {
    let plan =
        Arc::new(Plan::new(&Layout::bytes(1).unwrap().vector(memory.len() / 5, 3, 5).unwrap()));
    // SAFETY: as for `buffer`, and the plan stays within the memory.
    unsafe { Buffer::typed(memory.as_mut_ptr(), 1, &plan) }
}

/// Queues frames of these lengths, cut to the link's limit, and adds them to `expected`.
fn queue(
    end: &mut End,
    message: &Buffer,
    lens: impl IntoIterator<Item = usize>,
    expected: &mut Frames,
) {
    let most = end.transports.limits(end.link(), message).frame.min(message.len());
    assert!(most >= 256);
    for len in lens.into_iter().map(|len| len.min(most)) {
        let number = expected.len();
        let header = Header::new(number as u8, [number as u32, u32::MAX, len as u32], len);
        let offset = number * 7 % (message.len() - len + 1);
        end.outbox.push_back((header, message.clone(), offset));
        expected.push((header, message.part(offset, len).to_vec()));
    }
}

/// Runs until each end has what the other has sent.
fn deliver(pair: &mut Pair, sent: &[Frames; 2]) {
    pair.run(&[0, 1], |me, end| end.inbox.frames.len() >= sent[1 - me].len());
    for (end, sent) in pair.ends.iter().zip(sent.iter().rev()) {
        assert!(end.inbox.frames == *sent && end.inbox.failure.is_none());
    }
}

#[test]
fn frames_of_every_size_and_layout_arrive_whole_and_in_order() {
    let (mut plain, mut gappy) = (random_bytes(300_000), random_bytes(500_000));
    for transport in transports() {
        let (mut pair, mut sent) = (Pair::new(transport), [Vec::new(), Vec::new()]);
        for message in [buffer(&mut plain), scattered(&mut gappy)] {
            let around_powers = (9..=18).flat_map(|power| (1 << power) - 1..=(1 << power) + 1);
            let lens = (0..=300).chain(around_powers).chain([usize::MAX, 0, SHORT, DIRECT]);
            for (end, sent) in pair.ends.iter_mut().zip(&mut sent) {
                queue(end, &message, lens.clone(), sent);
            }
        }
        deliver(&mut pair, &sent);
    }
}

#[test]
fn a_full_link_answers_retry_and_room_wakes_the_sender() {
    let mut bytes = random_bytes(50_000);
    let message = buffer(&mut bytes);
    for transport in transports() {
        let (mut pair, mut sent) = (Pair::new(transport), [Vec::new(), Vec::new()]);
        // The link is full once it refuses this often in a row, while the receiver computes.
        let mut refusals = 0;
        while refusals < 50 {
            let sender = &mut pair.ends[0];
            if sender.outbox.is_empty() {
                assert!(sent[0].len() < 200_000, "it buffers without bound");
                queue(sender, &message, [usize::MAX], &mut sent[0]);
            }
            refusals = if sender.send() { 0 } else { refusals + 1 };
            pair.step();
        }
        queue(&mut pair.ends[0], &message, [8, 1000].repeat(200), &mut sent[0]);
        deliver(&mut pair, &sent);
        assert!(pair.ends[0].retries >= 50);
    }
}

#[test]
fn an_idle_end_sleeps_without_a_deadline_and_a_frame_wakes_it() {
    let mut bytes = random_bytes(1000);
    let message = buffer(&mut bytes);
    for transport in transports() {
        let (mut pair, mut sent) = (Pair::new(transport), [Vec::new(), Vec::new()]);
        for burst in [0, 1, 300, 1, 300] {
            // A burst makes a transport switch to its ways for busy peers.
            queue(&mut pair.ends[0], &message, [8].repeat(burst), &mut sent[0]);
            deliver(&mut pair, &sent);
            pair.fall_asleep();
            queue(&mut pair.ends[0], &message, [8], &mut sent[0]);
            while !pair.ends[0].send() {}
            pair.await_wake_up(1);
        }
        deliver(&mut pair, &sent);
    }
}

#[test]
fn a_ping_pong_between_sleepers_loses_no_wake_up() {
    const ROUNDS: usize = 500;
    let mut bytes = random_bytes(1000);
    let message = buffer(&mut bytes);
    for transport in transports() {
        let (mut pair, mut sent) = (Pair::new(transport), [Vec::new(), Vec::new()]);
        pair.run(&[0, 1], |me, end| {
            let due = (end.inbox.frames.len() + 1 - me).min(ROUNDS) - sent[me].len();
            queue(end, &message, [8].repeat(due), &mut sent[me]);
            end.send();
            end.inbox.frames.len() == ROUNDS
        });
        deliver(&mut pair, &sent);
    }
}

#[test]
fn the_direct_receive_takes_only_a_frame_that_fits_and_is_wanted() {
    let mut bytes = random_bytes(1000);
    let message = buffer(&mut bytes);
    for transport in transports() {
        let (mut pair, mut sent) = (Pair::new(transport), [Vec::new(), Vec::new()]);
        queue(&mut pair.ends[0], &message, [8, 24].repeat(300), &mut sent[0]);
        pair.run(&[0, 1], |me, end| {
            let (link, mut room) = (end.link(), [0; 16]);
            assert_eq!(end.transports.receive_direct(link, 8, &mut room, |_| false), None);
            if let Some(header) = end.transports.receive_direct(link, 8, &mut room, |_| true) {
                end.inbox.frames.push((header, room[..header.payload_len()].to_vec()));
            }
            end.inbox.frames.len() >= sent[1 - me].len()
        });
        deliver(&mut pair, &sent);
    }
}

#[test]
fn a_flushed_link_can_be_closed_drained_and_replaced_by_one_of_any_transport() {
    let mut bytes = random_bytes(1000);
    let message = buffer(&mut bytes);
    for first in transports() {
        let (mut pair, mut sent) = (Pair::new(first), [Vec::new(), Vec::new()]);
        for next in transports().flat_map(|other| [other, first]) {
            queue(&mut pair.ends[1], &message, [8, 600].repeat(30), &mut sent[1]);
            deliver(&mut pair, &sent);
            // The receiver computes until the sender has gone.
            queue(&mut pair.ends[0], &message, [8, 600].repeat(5), &mut sent[0]);
            pair.run(&[0], |_, end| end.is_flushed());
            let [sender, receiver] = &mut pair.ends;
            sender.detach();
            receiver.transports.drain(receiver.link(), &mut receiver.inbox);
            receiver.detach();
            assert!(receiver.inbox.frames == sent[0]);
            pair.connect(next);
        }
    }
}

#[test]
fn a_resumable_link_can_be_suspended_in_full_flow_and_taken_up_by_one_of_any_transport() {
    let mut bytes = random_bytes(1000);
    let message = buffer(&mut bytes);
    for first in transports().filter(|id| id.properties().capabilities.is_resumable) {
        let mut resent = 0;
        for (stop, next) in
            [1, 40, 150].into_iter().flat_map(|it| transports().map(move |id| (it, id)))
        {
            let (mut pair, mut sent) = (Pair::new(first), [Vec::new(), Vec::new()]);
            for (end, sent) in pair.ends.iter_mut().zip(&mut sent) {
                queue(end, &message, [8, 8, 8, 100, 256].repeat(60), sent);
            }
            pair.run(&[0, 1], |_, end| end.inbox.frames.len() >= stop);
            // The first end has stopped when these are sent.
            let early = pair.ends[0].suspend();
            queue(&mut pair.ends[1], &message, [8, 256], &mut sent[1]);
            pair.ends[1].send();
            let mut unfinished = [early, pair.ends[1].suspend()];
            let received = unfinished.each_ref().map(|it| it.received);
            for (me, (end, ours)) in pair.ends.iter_mut().zip(&mut unfinished).enumerate() {
                assert_eq!(ours.received as usize, end.inbox.frames.len());
                let missing = (ours.sent - received[1 - me]) as usize;
                assert!(ours.frames.len() >= missing);
                for (header, payload) in ours.frames.iter_mut().rev().take(missing) {
                    end.outbox.push_front((*header, buffer(payload), 0));
                }
                resent += missing;
                end.inbox.failure = None;
            }
            pair.connect(next);
            deliver(&mut pair, &sent);
        }
        assert!(resent > 0);
    }
}

#[test]
fn a_sender_whose_peer_has_gone_hears_of_it() {
    let mut bytes = random_bytes(1000);
    let message = buffer(&mut bytes);
    // Shared memory cannot break, and a real port goes on trying for many seconds.
    for transport in transports().filter(|id| !["shm", "verbs"].contains(&id.name())) {
        let mut pair = Pair::new(transport);
        pair.ends[1].detach();
        queue(&mut pair.ends[0], &message, [8, 1000].repeat(300), &mut Vec::new());
        pair.run(&[0], |_, end| end.inbox.failure.is_some());
    }
}

#[test]
fn descriptors_pass_where_memory_is_shared() {
    let segment = Segment::create(100).unwrap();
    for transport in transports() {
        let Pair { ends: [sender, receiver], .. } = &mut Pair::new(transport);
        let link = sender.link();
        let number = sender.transports.send_descriptor(link, segment.descriptor().unwrap());
        assert_eq!(number.is_ok(), sender.transports.capabilities(link).shares_memory);
        let taken = receiver.transports.take_descriptor(link, *number.as_ref().unwrap_or(&1));
        assert_eq!(taken.map(|it| Segment::map(it).unwrap().len()), number.ok().map(|_| 100));
    }
}
