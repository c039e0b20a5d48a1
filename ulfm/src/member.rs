//! One process's part in one communicator.
//!
//! A rank may be asked for a decision long after it has returned it. So a communicator ends in an
//! agreement of its own, the *closing*, and a member must be kept until that is decided.

use std::collections::{BTreeMap, BTreeSet};

use crate::agreement::{Agreement, Outbox};
use crate::message::{Condition, Message, Number, Value};
use crate::roster::Roster;

const CLOSING: Number = Number::MAX;

/// `T` is a rank's own part of an agreement's value.
pub struct Member<T> {
    roster: Roster,
    condition: Condition,
    /// It keeps links to its neighbours, and tells them of every failure.
    is_monitor: bool,
    /// For each neighbour, the condition and the number of failures that it has had from us.
    told: BTreeMap<u32, (Condition, usize)>,
    /// The roster or the condition has changed since the neighbours were told.
    has_news: bool,
    /// So many of the failures.
    acknowledged: usize,
    agreements: BTreeMap<Number, Agreement<T>>,
    next: Number,
    /// Those that we have begun, and whose decision has not been taken.
    open: BTreeSet<Number>,
    /// Every rank has the decisions below this one.
    forgotten: Number,
}

impl<T: Clone> Member<T> {
    pub fn new(rank: u32, size: u32) -> Self {
        let (condition, is_monitor, told, has_news, acknowledged) = Default::default();
        let (agreements, next, open, forgotten) = Default::default();
        let roster = Roster::new(rank, size);
        Self {
            roster,
            condition,
            is_monitor,
            told,
            has_news,
            acknowledged,
            agreements,
            next,
            open,
            forgotten,
        }
    }

    pub fn rank(&self) -> u32 {
        self.roster.me()
    }

    /// If all members do this, each hears of every failure among them.
    pub fn monitor(&mut self) {
        (self.is_monitor, self.has_news) = (true, true);
    }

    pub fn condition(&self) -> Condition {
        self.condition
    }

    pub fn worsen(&mut self, condition: Condition) {
        self.has_news |= condition > self.condition;
        self.condition = self.condition.max(condition);
    }

    /// In the order in which we have heard of them.
    pub fn failed(&self) -> &[u32] {
        self.roster.failed()
    }

    pub fn note_failure(&mut self, rank: u32) {
        self.has_news |= self.roster.note_failed(rank);
    }

    /// Acknowledges the first `count` failures, if there are so many, and returns all that are.
    pub fn acknowledge(&mut self, count: usize) -> &[u32] {
        self.acknowledged = count.clamp(self.acknowledged, self.failed().len());
        &self.failed()[..self.acknowledged]
    }

    /// Begins the next agreement.
    pub fn agree(&mut self, flags: [i32; 2], part: Option<T>) -> Number {
        let number = self.next;
        self.next += 1;
        self.open.insert(number);
        self.begin(number, flags, part);
        number
    }

    fn begin(&mut self, number: Number, flags: [i32; 2], part: Option<T>) {
        let value = Value {
            flags,
            parts: Vec::from_iter(part.map(|part| (self.rank(), part))),
            failed: BTreeSet::new(),
            acknowledged: self.failed()[..self.acknowledged].iter().copied().collect(),
            has_gone: false,
            oldest_open: self.open.first().map_or(0, |&oldest| oldest),
        };
        self.agreements.entry(number).or_default().begin(value);
    }

    /// The decision, once there is one. Nobody may ask for it again.
    pub fn take_decision(&mut self, number: Number) -> Option<Value<T>> {
        let decision = self.agreements.get(&number)?.decision()?.clone();
        self.open.remove(&number);
        self.forgotten = self.forgotten.max(decision.oldest_open);
        self.agreements = self.agreements.split_off(&self.forgotten);
        Some(decision)
    }

    /// Whether other ranks may come to depend on what this one knows.
    pub fn has_history(&self) -> bool {
        self.next > 0 || self.condition > Condition::Sound
    }

    /// Says that this rank will begin no further agreement.
    pub fn close(&mut self) {
        self.begin(CLOSING, [0; 2], None);
    }

    /// Whether all have closed.
    pub fn is_closed(&self) -> bool {
        self.agreements.get(&CLOSING).is_some_and(|it| it.decision().is_some())
    }

    /// For a member that is dropped: the messages for those that still wait for it.
    pub fn leave(&self) -> Outbox<T> {
        let waiting = BTreeSet::from_iter(self.agreements.values().flat_map(Agreement::waiting));
        let present = waiting.into_iter().filter(|&rank| self.roster.is_present(rank));
        present.map(|rank| (rank, Message::Gone)).collect()
    }

    pub fn receive(&mut self, from: u32, message: Message<T>) {
        if !self.roster.is_present(from) {
            return;
        }
        match message {
            Message::Gone => self.has_news |= self.roster.note_gone(from),
            Message::News(condition, failed) => {
                failed.into_iter().for_each(|rank| self.note_failure(rank));
                self.worsen(condition);
            }
            Message::Ask(number)
            | Message::Contribution(number, _)
            | Message::Decision(number, _)
                if number < self.forgotten => {}
            Message::Ask(number) => self.agreements.entry(number).or_default().receive_ask(from),
            Message::Contribution(number, value) => {
                value.failed.iter().for_each(|&rank| self.note_failure(rank));
                self.agreements.entry(number).or_default().receive_contribution(from, value);
            }
            Message::Decision(number, value) => {
                value.failed.iter().for_each(|&rank| self.note_failure(rank));
                self.agreements.entry(number).or_default().receive_decision(from, value);
            }
        }
    }

    /// Takes all the steps that it can, and returns what is to be sent, and to which ranks.
    pub fn advance(&mut self) -> Outbox<T> {
        let mut outbox = Vec::new();
        if std::mem::take(&mut self.has_news)
            && (self.is_monitor || self.condition > Condition::Sound)
        {
            self.tell_neighbours(&mut outbox);
        }
        for (&number, agreement) in &mut self.agreements {
            agreement.advance(number, &self.roster, &mut outbox);
        }
        outbox
    }

    fn tell_neighbours(&mut self, outbox: &mut Outbox<T>) {
        let failed = self.roster.failed();
        let now = (self.condition, failed.len());
        for neighbour in self.roster.neighbours() {
            let before = self.told.insert(neighbour, now);
            if before != Some(now) {
                let untold = &failed[before.map_or(0, |(_, count)| count)..];
                outbox.push((neighbour, Message::News(self.condition, untold.to_vec())));
            }
        }
    }
}
