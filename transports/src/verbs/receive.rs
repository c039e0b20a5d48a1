//! Polling: arrivals by the queue and by the rings, merged back into the order they were sent in.

use std::mem::MaybeUninit;
use std::ops::ControlFlow;

use super::credits::Control;
use super::device::{Completion, Device, Side};
use super::packet::{self, BUFFER, Signal};
use super::pool::BATCH;
use super::{Verbs, ring};
use crate::{Header, LinkId, Sink};

impl<D: Device> Verbs<D> {
    /// Whether anything moved.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut moved = self.poll_sends(sink);
        if self.datagrams.is_active() {
            moved |= self.datagrams.poll(sink);
        }
        for rail in 0..self.rails.len() {
            moved |= self.poll_queue(rail, sink);
        }
        for index in 0..self.grants.len() {
            if !self.grants[index].reader.is_empty() {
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
        let index = self.grant_of(id)?;
        let mut looks = 0..looks;
        while self.grants[index].reader.is_empty() {
            let rail = &mut self.rails[self.links[id].qps[0].rail];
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
        let (prefix, header, payload) = packet::parse(packet)?;
        // The frame after which credit is due is left to a poll, which returns it.
        if !link.inbound.is_next(prefix) || link.inbound.is_nearly_due() {
            return None;
        }
        let taken = take(header, payload)?;
        link.inbound.count(true);
        link.kept.heard = prefix.delivered;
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
                moved |= self.reap(index) == Some(true);
            }
            let rail = &mut self.rails[index];
            if rail.has_batch_to_repost() {
                rail.repost_receives();
            }
            if !rail.held.is_empty() | !rail.faults.is_empty() {
                moved |= self.deliver_held(index, sink) | self.report_faults(index, sink);
            }
        }
        if !self.unposted.is_empty() {
            self.post_waiting();
        }
        moved | (self.transfers.need_attention() && self.advance_transfers(sink))
    }

    /// Delivers all that a peer sent before it left.
    pub fn drain(&mut self, id: LinkId, sink: &mut impl Sink) {
        let Some(link) = self.links.get(id) else {
            self.datagrams.drain(sink);
            return;
        };
        let rail = link.qps[0].rail;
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
        for arrival in &held {
            self.arrive(rail, arrival, sink);
            // The credit for these frames is on its way back already.
            if self.rails[rail].has_batch_to_repost() {
                self.rails[rail].repost_receives();
            }
        }
        self.rails[rail].held.len() < held.len()
    }

    #[inline(never)]
    fn arrive(&mut self, index: usize, arrival: &Completion, sink: &mut impl Sink) {
        let rail = &mut self.rails[index];
        let buffer = arrival.id() as u16;
        match (rail.owners.get(arrival.queue()), arrival.failure()) {
            (Some((id, _)), None) => {
                let start = rail.interface.pool.buffer(buffer);
                let len = arrival.received().min(BUFFER);
                // SAFETY: the device is done with the buffer until we post it again, below.
                let packet = unsafe { std::slice::from_raw_parts(start, len) };
                if self.accept(id, packet, sink).is_none() {
                    self.rails[index].fail(id, "a packet is garbled or out of sequence");
                }
                if !self.rails[index].shares_receives {
                    return self.links[id].qps[0].repost(&mut self.rails[index], buffer);
                }
            }
            (Some((id, _)), Some(failure)) => rail.fail_with_status(id, failure),
            (None, _) if rail.interface.is_unattached(arrival.queue()) => {
                return rail.held.push_back(*arrival);
            }
            (None, _) => {}
        }
        self.rails[index].recycle(buffer);
    }

    /// Takes a packet from the queue. `None` if the peer has broken the protocol.
    #[inline(always)]
    fn accept(&mut self, id: LinkId, packet: &[u8], sink: &mut impl Sink) -> Option<()> {
        let (prefix, header, payload) = packet::parse(packet)?;
        while !self.links[id].inbound.is_next(prefix) {
            std::hint::cold_path();
            // What is missing went by the ring. Verbs places writes before a later send completes.
            self.poll_ring(self.grant_of(id)?, sink).then_some(())?;
        }
        let (link, is_short) = (&mut self.links[id], payload.len() <= ring::MAX_PAYLOAD);
        link.kept.heard = prefix.delivered;
        if prefix.is_signal {
            std::hint::cold_path();
            link.inbound.skip();
            return Signal::of(header).map(|signal| self.on_signal(id, signal));
        }
        link.inbound.count(is_short);
        let is_busy = is_short && link.streak.extend(self.sleeps);
        if link.inbound.is_due() {
            self.post_soon(id, Control::Credit);
        }
        if is_busy {
            self.offer_ring(id);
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
        let first = link.inbound.delivered();
        // The credit stays put meanwhile, so this ends within one turn of the ring.
        while let Some(packet) = reader.peek()
            && let Some((prefix, header, payload)) = packet::parse(packet)
            && link.inbound.is_next(prefix)
        {
            link.inbound.count(true);
            link.kept.heard = prefix.delivered;
            self.counts.frames.received += payload.len() as u64;
            let flow = sink.frame(id, header, payload);
            reader.pop(packet.len());
            if flow == ControlFlow::Break(()) {
                break;
            }
        }
        let moved = link.inbound.delivered() != first;
        if link.inbound.is_due() {
            self.post_soon(id, Control::Credit);
        }
        moved
    }
}
