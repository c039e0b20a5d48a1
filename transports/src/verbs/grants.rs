//! Which peers get a ring, and when they have credit for it.
//!
//! A write wakes nobody, so we withdraw all credit before we sleep. The writer reads its credit for
//! each packet, so this takes effect even while it computes outside MPI, and it goes back to sends.
//!
//! A write that was posted before that may still be in flight. So we also send `Pause`, which the
//! writer answers with `Paused`, behind all its writes. Invariant: until that answer has come, a
//! sleeper has a deadline.

use std::time::{Duration, Instant};

use super::device::{Device, Queue, RemoteAddress, RemoteOp, Verb};
use super::interface::CREDITS;
use super::packet::Signal;
use super::queue_pair::NO_FRAGMENT;
use super::ring::{NO_CREDIT, Reader, Writer};
use super::{Link, Verbs};
use crate::{Armed, LinkId};

/// A peer is busy after this many small packets by the queue, with no sleep of ours between.
const BUSY: u8 = 16;

/// Idle rings are taken back each time that this many busy peers have gone without.
const REFUSALS_PER_SWEEP: u32 = 256;

/// While a stopped or busy peer owes an answer, a sleeper looks at its ring at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// A ring of ours, and its peer's credit.
pub struct Grant<D: Device> {
    pub link: LinkId,
    pub reader: Reader<D>,
    credit: RemoteAddress,
    /// What we last wrote to the credit.
    credit_value: u8,
    state: State,
    /// When the ring was last open.
    closed_at: Instant,
    read_at_sweep: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// The credit is to be withdrawn, and there has been no room yet to say so.
    Closing,
    /// We wait for `Paused`.
    Pausing,
    /// No write is in flight, and none will come.
    Paused,
    /// We wait for `Revoked`.
    Revoking,
}

impl<D: Device> Grant<D> {
    fn close(&mut self) {
        if self.state == State::Open {
            (self.state, self.closed_at) = (State::Closing, Instant::now());
        }
    }

    #[inline]
    fn wanted_credit(&self) -> u8 {
        if self.state == State::Open { self.reader.open_credit() } else { NO_CREDIT }
    }

    #[inline]
    pub fn credit_is_stale(&self) -> bool {
        self.credit_value != self.wanted_credit()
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
    pub(super) fn offer_ring(&mut self, id: LinkId, credit_index: u16) {
        match self.grant_of(id) {
            Some(index) if matches!(self.grants[index].state, State::Closing | State::Paused) => {
                self.grants[index].state = State::Open;
            }
            Some(_) => {}
            None if usize::from(credit_index) >= CREDITS => {}
            None if self.grants.len() < self.connector.options().rings => {
                self.grant(id, credit_index)
            }
            None => {
                self.refusals = (self.refusals + 1) % REFUSALS_PER_SWEEP;
                if self.refusals == 0 {
                    self.revoke_idle_rings();
                }
            }
        }
    }

    /// Without memory or room for it, the peer goes on by the queue and we try again later.
    fn grant(&mut self, id: LinkId, credit_index: u16) {
        let Link { qps, peer_credits, .. } = &self.links[id];
        let (in_order, credit) =
            (qps[0].queue.writes_in_order(), peer_credits.at(credit_index.into()));
        if let Ok(reader) = Reader::new(&self.rails[qps[0].rail].interface.device, in_order)
            && self.signal(id, Signal::Grant { ring: reader.remote_address(), in_order })
        {
            self.grants.push(Grant {
                link: id,
                reader,
                credit,
                credit_value: NO_CREDIT,
                state: State::Open,
                closed_at: Instant::now(),
                read_at_sweep: u32::MAX,
            });
        }
    }

    fn revoke_idle_rings(&mut self) {
        for index in 0..self.grants.len() {
            let grant = &mut self.grants[index];
            let read = grant.reader.read;
            if std::mem::replace(&mut grant.read_at_sweep, read) == read
                && !matches!(grant.state, State::Pausing | State::Revoking)
            {
                grant.close();
                self.ask(index, Signal::Revoke, State::Revoking);
            }
        }
    }

    /// Withdraws the credit and then sends `signal`, if there is room for both.
    fn ask(&mut self, index: usize, signal: Signal, next: State) {
        if self.update_credit(index) && self.signal(self.grants[index].link, signal) {
            self.grants[index].state = next;
        }
    }

    /// Prepares to sleep.
    pub(super) fn pause_rings(&mut self, armed: &mut Armed) {
        self.sleeps = self.sleeps.wrapping_add(1);
        for index in 0..self.grants.len() {
            self.grants[index].close();
            if self.grants[index].state == State::Closing {
                self.ask(index, Signal::Pause, State::Pausing);
            }
            if self.grants[index].state != State::Paused {
                armed.back_off(self.grants[index].closed_at, LONGEST_SLEEP);
            }
        }
    }

    /// Whether it is up to date now. If not, each poll tries again.
    #[inline(never)]
    pub(super) fn update_credit(&mut self, index: usize) -> bool {
        let grant = &mut self.grants[index];
        let qp = &mut self.links[grant.link].qps[0];
        let rail = &mut self.rails[qp.rail];
        if grant.credit_is_stale() && qp.can_copy(rail, 1) {
            grant.credit_value = grant.wanted_credit();
            let verb = Verb::Remote(RemoteOp::Write, grant.credit);
            qp.post_copy((rail, &mut self.scratch), verb, 1, NO_FRAGMENT, |byte| {
                byte[0] = grant.credit_value
            });
        }
        !grant.credit_is_stale()
    }

    #[cold]
    pub(super) fn on_signal(&mut self, id: LinkId, signal: Signal) {
        match signal {
            Signal::Grant { ring, in_order } => {
                self.links[id].writer = Some(Writer::new(ring, in_order))
            }
            // The write that withdrew our credit has landed before this send.
            Signal::Pause => self.answers.push((id, Signal::Paused)),
            Signal::Paused => {
                let is_asking = |it: &&mut Grant<D>| it.link == id && it.state == State::Pausing;
                self.grants.iter_mut().filter(is_asking).for_each(|it| it.state = State::Paused);
            }
            Signal::Revoke => {
                self.links[id].writer = None;
                self.answers.push((id, Signal::Revoked));
            }
            Signal::Revoked => self.grants.retain(|grant| grant.link != id),
        }
        self.send_answers();
    }

    #[cold]
    pub(super) fn send_answers(&mut self) {
        let mut answers = std::mem::take(&mut self.answers);
        answers.retain(|&(id, answer)| !self.signal(id, answer));
        self.answers = answers;
    }
}
