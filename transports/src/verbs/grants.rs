//! Which peers get a ring, and when their gates open and close.
//!
//! A write wakes nobody, so we close every gate before we sleep. The writer reads its gate for
//! each packet, so this takes effect even while it computes outside MPI. A write that crosses the
//! closing is found by the engine's next look, which comes after a millisecond.

use super::device::{Device, Queue, RemoteOp, Target, Verb};
use super::lane::NO_PIECE;
use super::packet::Signal;
use super::ring::{CLOSED, Reader, Writer};
use super::station::GATES;
use super::{Link, Verbs};
use crate::LinkId;

/// A peer is busy after this many small packets by the queue, with no sleep of ours between.
const BUSY: u8 = 16;

/// Idle rings are taken back each time that this many busy peers have gone without.
const REFUSALS_PER_SWEEP: u32 = 256;

/// A ring of ours, and its peer's gate.
pub struct Grant<D: Device> {
    pub link: LinkId,
    pub reader: Reader<D>,
    gate: Target,
    /// What we last wrote to the gate.
    gate_value: u8,
    state: State,
    read_at_sweep: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    Closed,
    Revoking,
}

impl<D: Device> Grant<D> {
    #[inline]
    fn wanted_gate(&self) -> u8 {
        if self.state == State::Open { self.reader.open_gate() } else { CLOSED }
    }

    #[inline]
    pub fn gate_is_stale(&self) -> bool {
        self.gate_value != self.wanted_gate()
    }
}

/// Counts small packets since our last sleep.
#[derive(Clone, Copy, Default)]
pub struct Streak {
    packets: u8,
    sleeps: u32,
}

impl Streak {
    /// Whether this packet makes the peer busy.
    #[inline]
    pub fn extend(&mut self, sleeps: u32) -> bool {
        let before = if self.sleeps == sleeps { self.packets } else { 0 };
        *self = Self { packets: (before + 1) % BUSY, sleeps };
        self.packets == 0
    }
}

impl<D: Device> Verbs<D> {
    pub(super) fn grant_of(&self, link: LinkId) -> Option<usize> {
        self.grants.iter().position(|grant| grant.link == link)
    }

    /// Gives a busy peer a ring, or opens the one that it has.
    #[inline(never)]
    pub(super) fn invite(&mut self, id: LinkId, gate: u16) {
        match self.grant_of(id) {
            Some(index) if self.grants[index].state == State::Closed => {
                self.grants[index].state = State::Open;
            }
            Some(_) => {}
            None if usize::from(gate) >= GATES => {}
            None if self.grants.len() < self.connector.options().rings => self.grant(id, gate),
            None => {
                self.refusals = (self.refusals + 1) % REFUSALS_PER_SWEEP;
                if self.refusals == 0 {
                    self.revoke_idle_rings();
                }
            }
        }
    }

    /// Without memory or room for it, the peer goes on by the queue and we try again later.
    fn grant(&mut self, id: LinkId, gate: u16) {
        let Link { lanes, peer_gates, .. } = &self.links[id];
        let (in_order, gate) = (lanes[0].queue.writes_in_order(), peer_gates.at(gate.into()));
        if let Ok(reader) = Reader::new(&self.rails[lanes[0].rail].station.device, in_order)
            && self.signal(id, Signal::Grant { ring: reader.target(), in_order })
        {
            let (gate_value, state, read_at_sweep) = (CLOSED, State::Open, u32::MAX);
            self.grants.push(Grant { link: id, reader, gate, gate_value, state, read_at_sweep });
        }
    }

    fn revoke_idle_rings(&mut self) {
        for index in 0..self.grants.len() {
            let grant = &mut self.grants[index];
            let read = grant.reader.read;
            if std::mem::replace(&mut grant.read_at_sweep, read) == read
                && grant.state != State::Revoking
            {
                grant.state = State::Closed;
                // The gate must not be left open for the link's next ring.
                if self.update_gate(index) && self.signal(self.grants[index].link, Signal::Revoke) {
                    self.grants[index].state = State::Revoking;
                }
            }
        }
    }

    pub(super) fn close_gates(&mut self) {
        self.sleeps = self.sleeps.wrapping_add(1);
        for index in 0..self.grants.len() {
            if self.grants[index].state == State::Open {
                self.grants[index].state = State::Closed;
                self.update_gate(index);
            }
        }
    }

    /// Whether it is up to date now. If not, each poll tries again.
    #[inline(never)]
    pub(super) fn update_gate(&mut self, index: usize) -> bool {
        let grant = &mut self.grants[index];
        let lane = &mut self.links[grant.link].lanes[0];
        let rail = &mut self.rails[lane.rail];
        if grant.gate_is_stale() && lane.can_copy(rail, 1) {
            grant.gate_value = grant.wanted_gate();
            let verb = Verb::Remote(RemoteOp::Write, grant.gate);
            lane.post_copy((rail, &mut self.scratch), verb, 1, NO_PIECE, |byte| {
                byte[0] = grant.gate_value
            });
        }
        !grant.gate_is_stale()
    }

    #[cold]
    pub(super) fn hear(&mut self, id: LinkId, signal: Signal) {
        match signal {
            Signal::Grant { ring, in_order } => {
                self.links[id].writer = Some(Writer::new(ring, in_order))
            }
            Signal::Revoke => {
                self.links[id].writer = None;
                self.unconfirmed.push(id);
            }
            Signal::Revoked => self.grants.retain(|grant| grant.link != id),
        }
    }

    pub(super) fn confirm_revocations(&mut self) {
        let mut unconfirmed = std::mem::take(&mut self.unconfirmed);
        unconfirmed.retain(|&id| !self.signal(id, Signal::Revoked));
        self.unconfirmed = unconfirmed;
    }
}
