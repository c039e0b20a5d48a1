//! Sending a frame: by the peer's ring if it is small and the credit allows, and else by the queue.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Acquire;

use super::Verbs;
use super::device::{Device, RemoteOp, Side, Verb};
use super::interface::CREDITS;
use super::packet::{self, OVERHEAD, Prefix, Signal};
use super::queue_pair::{NO_FRAGMENT, QueuePair};
use super::rail::BATCH;
use super::ring::{self, Writer};
use crate::{Header, LinkId, Retry};

impl<D: Device> Verbs<D> {
    /// `fill` writes the payload, which is at most [`MAX_PAYLOAD`](super::MAX_PAYLOAD) long.
    #[inline(never)]
    pub fn send_with(
        &mut self,
        id: LinkId,
        header: Header,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Retry> {
        let len = header.payload_len();
        let link = &mut self.links[id];
        let qp = &mut link.qps[0];
        let rail = &mut self.rails[qp.rail];
        let (words, packet_len) = Writer::measure(len);
        if let Some(writer) = &mut link.writer
            && len <= ring::MAX_PAYLOAD
            && rail.interface.credit(id).is_some_and(|credit| writer.has_room(credit.load(Acquire)))
            && qp.can_copy(rail, packet_len)
        {
            let prefix = Prefix { sequence: link.sent, words, ..Prefix::default() };
            let verb = Verb::Remote(RemoteOp::Write, writer.claim_slot());
            qp.post_copy((rail, &mut self.scratch), verb, packet_len, NO_FRAGMENT, |packet| {
                writer.seal(packet, |body| fill(&mut packet::begin(body, prefix, header)[..len]));
            });
            link.sent = link.sent.wrapping_add(1);
            self.counts.ring_packets += 1;
        } else {
            self.send_by_queue(id, false, header, fill)?;
        }
        self.counts.frames.sent += len as u64;
        Ok(())
    }

    /// Whether there was room.
    pub(super) fn signal(&mut self, id: LinkId, signal: Signal) -> bool {
        self.send_by_queue(id, true, signal.to_header(), |_| {}).is_ok()
    }

    #[inline(always)]
    fn send_by_queue(
        &mut self,
        id: LinkId,
        is_signal: bool,
        header: Header,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Retry> {
        let len = OVERHEAD + header.payload_len();
        let home = &self.links[id].qps[0];
        if !home.can_copy(&self.rails[home.rail], len) {
            self.make_room(id, len)?;
        }
        let link = &mut self.links[id];
        let qp = &mut link.qps[0];
        let credit_index = id.index().min(CREDITS) as u16;
        let prefix = Prefix { sequence: link.sent, credit_index, is_signal, words: 0 };
        let on = (&mut self.rails[qp.rail], &mut self.scratch);
        qp.post_copy(on, Verb::Send, len, NO_FRAGMENT, |it| {
            fill(packet::begin(it, prefix, header))
        });
        link.sent = link.sent.wrapping_add(1);
        Ok(())
    }

    /// A sender that never polls must not be held up by work that is long complete.
    #[cold]
    fn make_room(&mut self, id: LinkId, len: usize) -> Result<(), Retry> {
        let rail = self.links[id].qps[0].rail;
        self.reap(rail);
        self.links[id].qps[0].can_copy(&self.rails[rail], len).then_some(()).ok_or(Retry)
    }

    /// Takes a batch of a rail's send completions. Whether there were any.
    #[inline(never)]
    pub(super) fn reap(&mut self, index: usize) -> bool {
        let mut room = [MaybeUninit::uninit(); BATCH];
        let completions = self.rails[index].poll(Side::Send, &mut room);
        for completion in completions {
            let rail = &mut self.rails[index];
            let Some((id, qp)) = rail.owners.get(completion.queue()) else { continue };
            if let Some(failure) = completion.failure() {
                rail.fail_with_status(id, failure);
                continue;
            }
            let qp = &mut self.links[id].qps[usize::from(qp)];
            qp.complete(rail, completion.id() as u32);
            let fragment = (completion.id() >> 32) as u32;
            if fragment != NO_FRAGMENT {
                qp.load -= self.transfers.complete(fragment, &rail.interface, &mut self.cache);
            }
        }
        !completions.is_empty()
    }

    /// Whether the peer will find every frame that we sent, however it learns that we have left.
    pub fn is_flushed(&mut self, id: LinkId) -> bool {
        let link = &mut self.links[id];
        let (home, others) = link.qps.split_first_mut().expect("a link has a qp");
        home.flush_all(&mut self.rails[home.rail], link.peer_credits)
            && others.iter().all(QueuePair::is_idle)
    }
}
