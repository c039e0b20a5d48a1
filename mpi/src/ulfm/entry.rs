//! One communicator's part in the protocols: it joins a `Member` to the engine.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ferrule_base::{JobId, ProcessId};
use ferrule_engine::{ContextId, Members, Waker};
use ferrule_ulfm::{Condition, Member, Message};
use serde::{Deserialize, Serialize};

use crate::comm::{Comm, Name, Names};
use crate::runtime::{self, engine};

/// How long the processes of an aborted communicator wait until all have heard of that.
const TIME_TO_ABORT: Duration = Duration::from_secs(5);

/// Names a communicator in all its processes, for ever: its first process, and that one's serial.
pub type Key = (ProcessId, u64);

/// A rank's part in a shrink: its new context, and the one for its own side.
pub type Part = [Name; 2];

#[derive(Serialize, Deserialize)]
pub struct Mail {
    pub key: Key,
    /// The recipient's. While it is open, the communicator may yet be created.
    pub slot: ContextId,
    pub from: u32,
    pub to: u32,
    pub message: Message<Part>,
}

impl Mail {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("it is plain data")
    }
}

/// The groups of a communicator, in an order that both have: that of their first processes.
#[derive(Clone)]
pub struct Sides {
    /// Ranks in the protocols are indices into this.
    pub members: Members,
    first_len: u32,
    names: [Names; 2],
    /// Which is this process's.
    pub own: usize,
    rank: u32,
}

impl Sides {
    pub fn of(comm: &Comm) -> Self {
        let mut sides = [comm.local(), comm];
        let own = usize::from(comm.peers().get(0) < comm.members().get(0));
        sides.swap(0, own);
        let [first, second] = sides.map(Comm::peers);
        Self {
            members: if comm.is_inter() { first.concat(second) } else { first.clone() },
            first_len: first.len(),
            names: sides.map(|side| side.names().clone()),
            own,
            rank: comm.rank() + own as u32 * first.len(),
        }
    }

    pub fn key(&self) -> Key {
        (self.members.get(0), self.names[0].serial)
    }

    pub fn side_of(&self, rank: u32) -> usize {
        usize::from(rank >= self.first_len)
    }

    fn slot_of(&self, rank: u32) -> ContextId {
        let side = self.side_of(rank);
        self.names[side].slots.get(rank - side as u32 * self.first_len)
    }
}

pub struct Entry {
    pub member: Member<Part>,
    pub sides: Sides,
    /// `None` once the program has freed the communicator.
    pub context: Option<ContextId>,
    /// The operations that wait for a decision.
    pub waiters: Vec<Waker>,
    is_revoked: Arc<AtomicBool>,
    /// The condition, and the number of failures, that the engine has been given.
    applied: (Condition, usize),
    exit_by: Option<Instant>,
}

impl Entry {
    pub fn new(sides: Sides, context: ContextId, is_revoked: Arc<AtomicBool>) -> Self {
        let mut member = Member::new(sides.rank, sides.members.len());
        engine().lost_among(&sides.members).into_iter().for_each(|it| member.note_failure(it));
        let (waiters, applied, exit_by) = Default::default();
        Self { member, sides, context: Some(context), waiters, is_revoked, applied, exit_by }
    }

    pub fn lose(&mut self, process: ProcessId) {
        self.sides
            .members
            .position(process)
            .into_iter()
            .for_each(|it| self.member.note_failure(it));
    }

    pub fn note_gone(&mut self, process: ProcessId) {
        if let Some(rank) = self.sides.members.position(process) {
            self.member.receive(rank, Message::Gone);
        }
    }

    pub fn lose_job(&mut self, job: JobId) {
        let ranks = (0..).zip(self.sides.members.iter()).filter(|(_, it)| it.job == job);
        ranks.for_each(|(rank, _)| self.member.note_failure(rank));
    }

    /// Acts on all that has changed.
    pub fn advance(&mut self) {
        let (condition, known) = std::mem::replace(
            &mut self.applied,
            (self.member.condition(), self.member.failed().len()),
        );
        if engine().tolerates_failures() {
            let new = self.member.failed()[known..].iter();
            new.for_each(|&rank| engine().condemn(self.sides.members.get(rank)));
        }
        if self.member.condition() > condition {
            self.apply_condition();
        }
        let outbox = self.member.advance();
        self.send(outbox);
        self.waiters.drain(..).for_each(|waiter| engine().wake(waiter));
    }

    fn apply_condition(&mut self) {
        match (self.member.condition(), self.context) {
            (Condition::Broken, Some(context)) => engine().break_context(context),
            (Condition::Revoked, Some(context)) => {
                self.is_revoked.store(true, Relaxed);
                engine().revoke(context);
            }
            (Condition::Aborted(_), _) => {
                self.member.close();
                self.exit_by.get_or_insert(Instant::now() + TIME_TO_ABORT);
            }
            _ => {}
        }
    }

    /// Ends the process if the communicator is aborted. Until then, returns when to call it again.
    pub fn exit_if_aborted(&self) -> Option<Instant> {
        let (Condition::Aborted(code), Some(time)) = (self.member.condition(), self.exit_by) else {
            return None;
        };
        if self.member.is_closed() || time <= Instant::now() {
            runtime::exit_alone(code);
        }
        Some(time)
    }

    /// Tells those that still wait for us that they need not.
    pub fn leave(self) {
        self.send(self.member.leave());
    }

    fn send(&self, outbox: Vec<(u32, Message<Part>)>) {
        let (sides, from) = (&self.sides, self.member.rank());
        for (to, message) in outbox {
            let mail = Mail { key: sides.key(), slot: sides.slot_of(to), from, to, message };
            engine().mail(&sides.members, to, &mail.encode());
        }
    }
}
