//! Polling: arrivals by the queue and by the rings, merged back into the order they were sent in.

use std::mem::MaybeUninit;
use std::ops::ControlFlow;

use super::device::{Completion, Device, Side};
use super::interface::BUFFER;
use super::packet::{self, Signal};
use super::rail::BATCH;
use super::{Verbs, ring};
use crate::{Header, LinkId, Sink};

impl<D: Device> Verbs<D> {
    /// Whether anything moved.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut moved = self.poll_sends(sink);
        for rail in 0..self.rails.len() {
            moved |= self.poll_queue(rail, sink);
        }
        for index in 0..self.grants.len() {
            let grant = &self.grants[index];
            let is_empty = grant.reader.is_empty();
            if grant.credit_is_stale() {
                self.update_credit(index);
            }
            if !is_empty {
                moved |= self.poll_ring(index, sink);
            }
        }
        moved
    }

    /// Shows `take` a peer's next frame, if that comes by its ring within so many further looks and
    /// nothing else needs a poll. The frame stays unless `take` returns `Some`.
    #[inline(always)]
    pub fn receive_next<T>(
        &mut self,
        id: LinkId,
        looks: u32,
        take: impl FnOnce(Header, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let index = self.grant_of(id).filter(|&index| !self.grants[index].credit_is_stale())?;
        let (mut looks, rail) = (0..looks, &mut self.rails[self.links[id].qps[0].rail]);
        while self.grants[index].reader.is_empty() {
            rail.hold_arrivals();
            looks.next().filter(|_| rail.held.is_empty())?;
        }
        self.take_from_ring(index, take)
    }

    #[inline(never)]
    fn take_from_ring<T>(
        &mut self,
        index: usize,
        take: impl FnOnce(Header, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let grant = &mut self.grants[index];
        let (link, packet) = (&mut self.links[grant.link], grant.reader.peek()?);
        let (_, header, payload) =
            packet::parse(packet).filter(|(prefix, ..)| prefix.sequence == link.received)?;
        let taken = take(header, payload)?;
        link.received = link.received.wrapping_add(1);
        self.counts.frames.received += payload.len() as u64;
        grant.reader.pop(packet.len());
        Some(taken)
    }

    /// All but arrivals. It comes first, so that none of it delays a receive that has completed.
    #[inline(always)]
    fn poll_sends(&mut self, sink: &mut impl Sink) -> bool {
        self.polls_to_events -= 1;
        if self.polls_to_events == 0 {
            self.handle_events();
        }
        let mut moved = false;
        for index in 0..self.rails.len() {
            if self.rails[index].awaited != 0 {
                moved |= self.reap(index);
            }
            let rail = &mut self.rails[index];
            if rail.has_batch_to_repost() {
                rail.repost_receives();
            }
            if !rail.held.is_empty() | !rail.faults.is_empty() {
                moved |= self.deliver_held(index, sink) | self.report_faults(index, sink);
            }
        }
        if !self.answers.is_empty() {
            self.send_answers();
        }
        moved | (self.transfers.need_attention() && self.advance_transfers(sink))
    }

    /// Delivers all that a peer sent before it left.
    pub fn drain(&mut self, id: LinkId, sink: &mut impl Sink) {
        let rail = self.links[id].qps[0].rail;
        self.rails[rail].hold_arrivals();
        self.deliver_held(rail, sink);
        while self.grant_of(id).is_some_and(|index| self.poll_ring(index, sink)) {}
        self.reap_all();
        self.advance_transfers(sink);
    }

    #[inline(always)]
    fn poll_queue(&mut self, rail: usize, sink: &mut impl Sink) -> bool {
        let mut room = [MaybeUninit::uninit(); BATCH];
        let arrivals = self.rails[rail].poll(Side::Receive, &mut room);
        for arrival in arrivals {
            self.arrive(rail, arrival, sink);
        }
        !arrivals.is_empty()
    }

    #[cold]
    fn deliver_held(&mut self, rail: usize, sink: &mut impl Sink) -> bool {
        let held = std::mem::take(&mut self.rails[rail].held);
        held.iter().for_each(|arrival| self.arrive(rail, arrival, sink));
        self.rails[rail].held.len() < held.len()
    }

    #[inline(never)]
    fn arrive(&mut self, index: usize, arrival: &Completion, sink: &mut impl Sink) {
        let rail = &mut self.rails[index];
        let buffer = arrival.id() as u16;
        match (rail.owners.get(arrival.queue()), arrival.failure()) {
            (Some((id, _)), None) => {
                let (start, len) = (rail.interface.buffer(buffer), arrival.received().min(BUFFER));
                // SAFETY: the device is done with the buffer until we post it again, below.
                let packet = unsafe { std::slice::from_raw_parts(start, len) };
                if self.accept(id, packet, sink).is_none() {
                    self.rails[index].fail(id, "a packet is garbled or out of sequence");
                }
            }
            (Some((id, _)), Some(failure)) => rail.fail_with_status(id, failure),
            (None, _) if rail.interface.is_unattached(arrival.queue()) => {
                return rail.held.push_back(*arrival);
            }
            (None, _) => {}
        }
        self.rails[index].spent_receives.push(buffer);
    }

    /// Takes a packet from the queue. `None` if the peer has broken the protocol.
    #[inline(always)]
    fn accept(&mut self, id: LinkId, packet: &[u8], sink: &mut impl Sink) -> Option<()> {
        let (prefix, header, payload) = packet::parse(packet)?;
        while prefix.sequence != self.links[id].received {
            std::hint::cold_path();
            // What is missing went by the ring. Verbs places writes before a later send completes.
            self.poll_ring(self.grant_of(id)?, sink).then_some(())?;
        }
        let link = &mut self.links[id];
        link.received = link.received.wrapping_add(1);
        if prefix.is_signal {
            return Signal::of(header).map(|signal| self.on_signal(id, signal));
        }
        if payload.len() <= ring::MAX_PAYLOAD && link.streak.extend(self.sleeps) {
            self.offer_ring(id, prefix.credit_index);
        }
        self.counts.frames.received += payload.len() as u64;
        // The rest of the batch has left the completion queue, so there is no stopping early.
        let _ = sink.frame(id, header, payload);
        Some(())
    }

    /// Delivers packets while they are next in sequence. Whether there were any.
    #[inline(never)]
    fn poll_ring(&mut self, index: usize, sink: &mut impl Sink) -> bool {
        let grant = &mut self.grants[index];
        let (id, reader) = (grant.link, &mut grant.reader);
        let link = &mut self.links[id];
        let first = link.received;
        // The credit stays put meanwhile, so this ends within one turn of the ring.
        while let Some(packet) = reader.peek()
            && let Some((prefix, header, payload)) = packet::parse(packet)
            && prefix.sequence == link.received
        {
            link.received = link.received.wrapping_add(1);
            self.counts.frames.received += payload.len() as u64;
            let flow = sink.frame(id, header, payload);
            reader.pop(packet.len());
            if flow == ControlFlow::Break(()) {
                break;
            }
        }
        link.received != first
    }
}
