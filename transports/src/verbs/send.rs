//! Sending a frame: by the peer's ring if it is small and that has room, and else by the queue.

use std::mem::MaybeUninit;

use super::device::{Device, RemoteOp, Side, Verb};
use super::kept::SLOT;
use super::packet::{self, OVERHEAD, Prefix};
use super::pool::BATCH;
use super::queue_pair::{NO_FRAGMENT, PROBE, QueuePair};
use super::rail::Rail;
use super::ring::{self, USUAL_WORDS};
use super::{Link, Verbs};
use crate::{Header, LinkId, Retry};

/// How a packet reaches the peer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Ring,
    Queue,
}

impl Way {
    #[inline(always)]
    fn packet_len(self, payload: usize) -> usize {
        match self {
            Self::Ring => ring::packet_len(ring::words_for(payload)),
            Self::Queue => OVERHEAD + payload,
        }
    }
}

impl<D: Device> Link<D> {
    #[inline(always)]
    fn may_use_ring(&self, len: usize) -> bool {
        self.writer.is_some() && len <= ring::MAX_PAYLOAD && self.account.credit().ring_is_open()
    }

    /// There must be room for the frame, whose packet has so many `words`.
    #[inline(always)]
    fn post_by_ring(
        &mut self,
        rail: &mut Rail<D>,
        (header, len): (Header, usize),
        words: u8,
        fill: impl FnOnce(&mut [u8]),
    ) {
        let (Some(writer), qp) = (&mut self.writer, &mut self.qps[0]) else { unreachable!() };
        let prefix = Prefix { words, ..self.outbound.next_prefix(self.inbound.report()) };
        let packet = &mut self.kept.push_short()[..ring::packet_len(words)];
        writer.seal(
            packet,
            #[inline(always)]
            |body| fill(&mut packet::begin(body, prefix, header)[..len]),
        );
        qp.post_bytes(
            rail,
            Verb::Remote(RemoteOp::Write, writer.claim_slot()),
            packet,
            NO_FRAGMENT,
        );
    }

    /// There must be room for the frame, and its packet must fit in a slot.
    #[inline(always)]
    fn post_by_queue(
        &mut self,
        rail: &mut Rail<D>,
        (header, len): (Header, usize),
        fill: impl FnOnce(&mut [u8]),
    ) {
        let (qp, prefix) = (&mut self.qps[0], self.outbound.next_prefix(self.inbound.report()));
        let packet = &mut self.kept.push_short()[..OVERHEAD + len];
        fill(packet::begin(packet, prefix, header));
        qp.post_bytes(rail, Verb::Send, packet, NO_FRAGMENT);
    }

    /// There must be room for the frame, and a send buffer.
    fn post_long(&mut self, rail: &mut Rail<D>, header: Header, fill: impl FnOnce(&mut [u8])) {
        let len = OVERHEAD + header.payload_len();
        let prefix = self.outbound.next_prefix(self.inbound.report());
        let buffer = self.qps[0].post_buffer(rail, Verb::Send, len, NO_FRAGMENT, |packet| {
            fill(packet::begin(packet, prefix, header));
        });
        self.kept.push_long(buffer, rail);
    }
}

impl<D: Device> Verbs<D> {
    /// `fill` writes the payload, which is at most [`MAX_PAYLOAD`](super::MAX_PAYLOAD) long.
    #[inline(always)]
    pub fn send_with(
        &mut self,
        id: LinkId,
        header: Header,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Retry> {
        let Some(link) = self.links.get_mut(id) else { return self.send_any(id, header, fill) };
        let len = header.payload_len();
        let (qp, kept) = (&link.qps[0], link.kept.count());
        let rail = &mut self.rails[qp.rail];
        let is_ready = |way: Way| qp.has_room(rail) && qp.takes_inline(way.packet_len(len));
        if link.may_use_ring(len) {
            if kept < link.outbound.ring_room && is_ready(Way::Ring) {
                self.counts.frames.sent += len as u64;
                self.counts.ring_packets += 1;
                match ring::words_for(len) {
                    USUAL_WORDS => link.post_by_ring(rail, (header, len), USUAL_WORDS, fill),
                    words => link.post_by_ring(rail, (header, len), words, fill),
                }
                return Ok(());
            }
        } else if kept < link.outbound.queue_room && is_ready(Way::Queue) {
            self.counts.frames.sent += len as u64;
            link.post_by_queue(rail, (header, len), fill);
            return Ok(());
        }
        self.send_any(id, header, fill)
    }

    /// For a frame that is not inline, goes by datagrams, or for which no room is known of.
    #[inline(never)]
    fn send_any(
        &mut self,
        id: LinkId,
        header: Header,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Retry> {
        if self.datagrams.has(id) {
            return self.datagrams.send(id, header, fill);
        }
        let len = header.payload_len();
        let way = self.make_room(id, len)?;
        let link = &mut self.links[id];
        let rail = &mut self.rails[link.qps[0].rail];
        match way {
            Way::Ring => link.post_by_ring(rail, (header, len), ring::words_for(len), fill),
            Way::Queue if way.packet_len(len) <= SLOT => {
                link.post_by_queue(rail, (header, len), fill)
            }
            Way::Queue => link.post_long(rail, header, fill),
        }
        self.counts.frames.sent += len as u64;
        self.counts.ring_packets += u64::from(way == Way::Ring);
        Ok(())
    }

    /// A sender that never polls must not be held up by work that is long complete, or by frames
    /// that are long delivered.
    fn make_room(&mut self, id: LinkId, len: usize) -> Result<Way, Retry> {
        let link = &mut self.links[id];
        let rail = link.qps[0].rail;
        link.take_credit(&mut self.rails[rail]);
        let way = if link.may_use_ring(len) && link.kept.count() < ring::SLOTS {
            Way::Ring
        } else if link.kept.count() < link.outbound.window() {
            Way::Queue
        } else {
            self.ask_for_credit(id);
            return Err(Retry);
        };
        let can_post =
            |it: &Self| it.links[id].qps[0].can_copy(&it.rails[rail], way.packet_len(len));
        if !can_post(self) {
            self.reap(rail);
            can_post(self).then_some(()).ok_or(Retry)?;
        }
        let link = &mut self.links[id];
        link.kept.reserve();
        link.outbound.measure_room(&link.kept);
        Ok(way)
    }

    /// Takes a batch of a rail's send completions. `None` if there were none, and else whether any
    /// was more than the answer to a probe.
    #[inline(never)]
    pub(super) fn reap(&mut self, index: usize) -> Option<bool> {
        let mut room = [MaybeUninit::uninit(); BATCH];
        let completions = self.rails[index].poll(Side::Send, &mut room);
        let mut moved = false;
        for completion in completions {
            let rail = &mut self.rails[index];
            let (position, fragment) = (completion.id() as u32, (completion.id() >> 32) as u32);
            moved |= fragment != PROBE;
            let Some((id, qp)) = rail.owners.get(completion.queue()) else { continue };
            let qp = &mut self.links[id].qps[usize::from(qp)];
            if let Some(failure) = completion.failure() {
                qp.release_buffers(rail, position);
                rail.fail_with_status(id, failure);
                continue;
            }
            qp.complete(rail, position);
            if fragment < PROBE {
                qp.load -= self.transfers.complete(fragment, &rail.interface, &mut self.cache);
            }
        }
        if self.rails[index].sends.are_nearly_out() {
            self.reclaim_buffers(index);
        }
        (!completions.is_empty()).then_some(moved)
    }

    /// Frees the send buffers that wait for a peer's software, and asks for the completions that
    /// free those of idle queue pairs.
    #[cold]
    fn reclaim_buffers(&mut self, index: usize) {
        let rail = &mut self.rails[index];
        let mut borrowers = std::mem::take(&mut rail.sends.borrowers);
        borrowers.retain(|&(id, qp)| {
            let link = &mut self.links[id];
            if qp == 0 {
                link.take_credit(rail);
                link.kept.move_to_heap(rail);
            }
            let keeps_buffers = qp == 0 && link.kept.has_buffers();
            link.qps[usize::from(qp)].ask_for_buffers(rail, keeps_buffers)
        });
        rail.sends.borrowers = borrowers;
    }

    /// Whether the peer will find every frame that we sent, however it learns that we have left.
    pub fn is_flushed(&mut self, id: LinkId) -> bool {
        let Some(link) = self.links.get_mut(id) else { return self.datagrams.is_flushed(id) };
        let (home, others) = link.qps.split_first_mut().expect("a link has a qp");
        !link.failed
            && home.flush_all(&mut self.rails[home.rail], link.peer_credit)
            && others.iter().all(QueuePair::is_idle)
    }
}
