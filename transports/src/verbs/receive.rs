//! Polling: arrivals by the queue and by the rings, merged back into the order they were sent in.

use std::mem::MaybeUninit;
use std::ops::ControlFlow;

use super::Verbs;
use super::credits::Control;
use super::device::{Completion, Device, Side};
use super::packet::{self, Prefix, Signal};
use super::pool::BATCH;
use super::ring::{self, USUAL_WORDS};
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

    /// Shows `take` a peer's next frame, if that comes within so many further looks and nothing
    /// else needs a poll. The frame stays unless `take` returns `Some`.
    #[inline(always)]
    pub fn receive_next<T>(
        &mut self,
        id: LinkId,
        looks: u32,
        take: impl FnOnce(Header, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let (index, grant) = (self.links.get(id)?.qps[0].rail, self.grant_of(id));
        let mut room = [MaybeUninit::uninit()];
        for _ in 0..=looks {
            if let Some(grant) = grant.filter(|&grant| !self.grants[grant].reader.is_empty()) {
                return self.take_from_ring(grant, take);
            }
            let rail = &mut self.rails[index];
            if !rail.held.is_empty() {
                break;
            }
            if rail.has_batch_to_repost() {
                rail.repost_receives();
            }
            if let [arrival] = rail.poll(Side::Receive, &mut room) {
                let taken = self.take_from_queue(id, index, arrival, take);
                if taken.is_none() {
                    self.rails[index].held.push_back(*arrival);
                }
                return taken;
            }
        }
        None
    }

    /// On `None`, nothing has happened.
    #[inline(never)]
    fn take_from_queue<T>(
        &mut self,
        id: LinkId,
        index: usize,
        arrival: &Completion,
        take: impl FnOnce(Header, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let (link, rail) = (&self.links[id], &self.rails[index]);
        if arrival.failure().is_some() || rail.owners.get(arrival.queue())?.0 != id {
            return None;
        }
        // SAFETY: the buffer is posted again only below.
        let (prefix, header, payload) = packet::parse(unsafe { rail.packet_of(arrival) })?;
        if !link.inbound.is_next(prefix) || prefix.is_signal {
            return None;
        }
        let taken = take(header, payload)?;
        self.count_queued(id, prefix, payload.len());
        self.give_back(id, index, arrival.id() as u16);
        Some(taken)
    }

    #[inline(never)]
    fn take_from_ring<T>(
        &mut self,
        index: usize,
        take: impl FnOnce(Header, &[u8]) -> Option<T>,
    ) -> Option<T> {
        match self.grants[index].reader.words() {
            USUAL_WORDS => self.take_words(index, USUAL_WORDS, take),
            words => self.take_words(index, words, take),
        }
    }

    #[inline(always)]
    fn take_words<T>(
        &mut self,
        index: usize,
        words: u8,
        take: impl FnOnce(Header, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let grant = &mut self.grants[index];
        let (link, packet) = (&mut self.links[grant.link], grant.reader.peek(words)?);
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

    #[inline(never)]
    fn deliver_held(&mut self, rail: usize, sink: &mut impl Sink) -> bool {
        let count = self.rails[rail].held.len();
        for _ in 0..count {
            let arrival = self.rails[rail].held.pop_front().expect("it was counted");
            self.arrive(rail, &arrival, sink);
            // The credit for these frames is on its way back already.
            if self.rails[rail].has_batch_to_repost() {
                self.rails[rail].repost_receives();
            }
        }
        self.rails[rail].held.len() < count
    }

    #[inline(never)]
    fn arrive(&mut self, index: usize, arrival: &Completion, sink: &mut impl Sink) {
        let rail = &mut self.rails[index];
        let buffer = arrival.id() as u16;
        match (rail.owners.get(arrival.queue()), arrival.failure()) {
            (Some((id, _)), None) => {
                // SAFETY: the buffer is posted again only below.
                let packet = unsafe { rail.packet_of(arrival) };
                if self.accept(id, packet, sink).is_none() {
                    self.rails[index].fail(id, "a packet is garbled or out of sequence");
                }
                return self.give_back(id, index, buffer);
            }
            (Some((id, _)), Some(failure)) => rail.fail_with_status(id, failure),
            (None, _) if rail.interface.is_unattached(arrival.queue()) => {
                return rail.held.push_back(*arrival);
            }
            (None, _) => {}
        }
        self.rails[index].recycle(buffer);
    }

    /// For the receive buffer of a packet that has been delivered.
    #[inline(always)]
    fn give_back(&mut self, id: LinkId, index: usize, buffer: u16) {
        match &mut self.rails[index] {
            rail if rail.shares_receives => rail.recycle(buffer),
            rail => self.links[id].qps[0].repost(rail, buffer),
        }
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
        if prefix.is_signal {
            std::hint::cold_path();
            let link = &mut self.links[id];
            link.kept.heard = prefix.delivered;
            link.inbound.skip();
            return Signal::of(header).map(|signal| self.on_signal(id, signal));
        }
        self.count_queued(id, prefix, payload.len());
        // The rest of the batch has left the completion queue, so there is no stopping early.
        let _ = sink.frame(id, header, payload);
        Some(())
    }

    /// Counts a frame that has come by the queue, and sends the credit or the ring that it earns.
    #[inline(always)]
    fn count_queued(&mut self, id: LinkId, prefix: Prefix, len: usize) {
        let (link, is_short) = (&mut self.links[id], len <= ring::MAX_PAYLOAD);
        link.kept.heard = prefix.delivered;
        link.inbound.count(is_short);
        let is_busy = is_short && link.streak.extend(self.sleeps);
        if link.inbound.is_due() {
            self.post_soon(id, Control::Credit);
        }
        if is_busy {
            self.offer_ring(id);
        }
        self.counts.frames.received += len as u64;
    }

    /// Delivers packets while they are next in sequence. Whether there were any.
    #[inline(never)]
    fn poll_ring(&mut self, index: usize, sink: &mut impl Sink) -> bool {
        let grant = &mut self.grants[index];
        let (id, reader) = (grant.link, &mut grant.reader);
        let link = &mut self.links[id];
        let first = link.inbound.delivered();
        // The credit stays put meanwhile, so this ends within one turn of the ring.
        while let Some(packet) = reader.peek(reader.words())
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
