//! Which peers get a ring, and when it is open.
//!
//! A write wakes nobody, so we close all rings before we sleep. The writer reads its credit word for
//! each packet, so this takes effect even while it computes outside MPI, and it goes back to sends.
//!
//! A write that was posted before that may still be in flight. So we also send `Pause`, which the
//! writer answers with `Paused`, behind all its writes. Invariant: until that answer has come, a
//! sleeper has a deadline.

use std::time::{Duration, Instant};

use super::Verbs;
use super::credits::Control;
use super::device::{Device, Queue};
use super::packet::Signal;
use super::ring::{Reader, Writer};
use crate::{Armed, LinkId};

/// A peer is busy after this many small packets by the queue, with no sleep of ours between.
const BUSY: u8 = 16;

/// Idle rings are taken back each time that this many busy peers have gone without.
const REFUSALS_PER_SWEEP: u32 = 256;

/// While a stopped or busy peer owes an answer, a sleeper looks at its ring at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// A ring of ours.
pub struct Grant<D: Device> {
    pub link: LinkId,
    pub reader: Reader<D>,
    state: State,
    /// When the ring was last open.
    closed_at: Instant,
    read_at_sweep: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// It is to be closed, and there has been no room yet to say so.
    Closing,
    /// We wait for `Paused`.
    Pausing,
    /// No write is in flight, and none will come.
    Paused,
    /// We wait for `Revoked`.
    Revoking,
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
    pub(super) fn offer_ring(&mut self, id: LinkId) {
        match self.grant_of(id) {
            Some(index) if matches!(self.grants[index].state, State::Closing | State::Paused) => {
                self.open_ring(index);
            }
            Some(_) => {}
            None if self.grants.len() < self.connector.options().rings => self.grant(id),
            None => {
                self.refusals = (self.refusals + 1) % REFUSALS_PER_SWEEP;
                if self.refusals == 0 {
                    self.revoke_idle_rings();
                }
            }
        }
    }

    /// Without memory or room for it, the peer goes on by the queue and we try again later.
    fn grant(&mut self, id: LinkId) {
        let home = &self.links[id].qps[0];
        let in_order = home.queue.writes_in_order();
        if let Ok(reader) = Reader::new(&self.rails[home.rail].interface.device, in_order)
            && let signal = (Signal::Grant { ring: reader.remote_address(), in_order })
            && self.try_post(id, Control::Signal(signal))
        {
            let (state, closed_at) = (State::Paused, Instant::now());
            self.grants.push(Grant { link: id, reader, state, closed_at, read_at_sweep: u32::MAX });
            self.open_ring(self.grants.len() - 1);
            self.fit_window_to_ring(id);
        }
    }

    fn open_ring(&mut self, index: usize) {
        let id = self.grants[index].link;
        self.grants[index].state = State::Open;
        self.links[id].inbound.ring_is_open = true;
        self.post_soon(id, Control::Credit);
    }

    fn close_ring(&mut self, index: usize) {
        let grant = &mut self.grants[index];
        if grant.state == State::Open {
            (grant.state, grant.closed_at) = (State::Closing, Instant::now());
            self.links[grant.link].inbound.ring_is_open = false;
        }
    }

    fn revoke_idle_rings(&mut self) {
        for index in 0..self.grants.len() {
            let grant = &mut self.grants[index];
            let read = grant.reader.read;
            if std::mem::replace(&mut grant.read_at_sweep, read) == read
                && !matches!(grant.state, State::Pausing | State::Revoking)
            {
                self.close_ring(index);
                self.ask(index, Signal::Revoke, State::Revoking);
            }
        }
    }

    /// Writes that the ring is closed and then sends `signal`, if there is room for both.
    fn ask(&mut self, index: usize, signal: Signal, next: State) {
        let id = self.grants[index].link;
        if self.try_post(id, Control::Credit) && self.try_post(id, Control::Signal(signal)) {
            self.grants[index].state = next;
        }
    }

    /// Prepares to sleep.
    pub(super) fn pause_rings(&mut self, armed: &mut Armed) {
        self.sleeps = self.sleeps.wrapping_add(1);
        for index in 0..self.grants.len() {
            self.close_ring(index);
            if self.grants[index].state == State::Closing {
                self.ask(index, Signal::Pause, State::Pausing);
            }
            let grant = &self.grants[index];
            if grant.state != State::Paused && !self.links[grant.link].failed {
                armed.back_off(grant.closed_at, LONGEST_SLEEP);
            }
        }
    }

    #[cold]
    pub(super) fn on_signal(&mut self, id: LinkId, signal: Signal) {
        match signal {
            Signal::Grant { ring, in_order } => {
                self.links[id].writer = Some(Writer::new(ring, in_order))
            }
            // The write that closed the ring has landed before this send.
            Signal::Pause => self.post_soon(id, Control::Signal(Signal::Paused)),
            Signal::Paused => {
                let is_asking = |it: &&mut Grant<D>| it.link == id && it.state == State::Pausing;
                self.grants.iter_mut().filter(is_asking).for_each(|it| it.state = State::Paused);
            }
            Signal::Revoke => {
                self.links[id].writer = None;
                self.post_soon(id, Control::Signal(Signal::Revoked));
            }
            Signal::Revoked => self.grants.retain(|grant| grant.link != id),
            Signal::OutOfCredit => self.on_out_of_credit(id),
            Signal::Window(window) => self.on_window(id, window, true),
            Signal::Recall(window) => self.on_window(id, window, false),
            Signal::Recalled => self.on_recalled(id),
        }
    }
}
