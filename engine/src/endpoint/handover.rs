//! The way from a link to its successor. The endpoint's queue, its requests and a message that is
//! half sent or received stay as they are.
//!
//! A *resumable* link keeps its frames until they are delivered, so it is cut at once, whether or
//! not it has failed, and [`Resend`] goes on from there. Any other link still works. Each end sends
//! `Switch` as its last frame on it, and moves once it has the peer's too.
//!
//! A link is *parked* in the same way, with `Park` as the last frame of either end. It then has no
//! successor until an end has something to send.

use std::collections::VecDeque;

use super::queue::Scope;
use super::resend::Resend;
use crate::connect::Established;

#[derive(Default)]
pub struct Handover {
    /// Oldest first. A successor can fail before we have moved to it.
    successors: VecDeque<Established>,
    switch: Switch,
    resend: Resend,
}

#[derive(Clone, Copy, Default)]
pub struct Switch {
    pub is_queued: bool,
    pub is_received: bool,
    /// We want the link parked, or one of the two frames is `Park`.
    pub parks: bool,
}

impl Handover {
    pub fn add_successor(&mut self, successor: Established) {
        self.successors.push_back(successor);
    }

    pub fn has_successor(&self) -> bool {
        !self.successors.is_empty()
    }

    pub fn is_ending(&self) -> bool {
        self.has_successor() || self.switch.parks
    }

    pub fn parks(&self) -> bool {
        self.switch.parks
    }

    /// Returns the next successor, and the old link's place in the stream.
    pub fn move_on(&mut self) -> (Established, Resend) {
        self.switch = Switch::default();
        (self.successors.pop_front().expect("there is one"), std::mem::take(&mut self.resend))
    }

    pub fn switch(&mut self) -> &mut Switch {
        &mut self.switch
    }

    pub fn has_switched(&self) -> bool {
        self.switch.is_queued && self.switch.is_received
    }

    pub fn resend(&mut self) -> &mut Resend {
        &mut self.resend
    }

    pub fn is_under_way(&self) -> bool {
        self.is_ending() || !self.resend.is_complete()
    }

    /// How much of the endpoint's queue may be sent.
    pub fn scope(&self) -> Scope {
        match self.switch {
            _ if !self.resend.is_complete() => Scope::Nothing,
            Switch { is_queued: true, .. } => Scope::Stalled,
            _ if self.is_ending() => Scope::Replies,
            _ => Scope::Everything,
        }
    }
}
