//! One agreement: contributions go up a tree, and the root's decision comes down.
//!
//! A rank whose parent fails contributes again, to its new parent. A parent asks each child that it
//! waits for, so a new root adopts any decision of the old one that a survivor has.
//!
//! Invariant: a rank that has contributed gets a decision only through its parent, and believes
//! nothing from a rank that it knows to be absent. So once a root has every child's contribution,
//! no survivor has another decision, or will.

use std::collections::BTreeSet;

use crate::message::{Message, Number, Value};
use crate::roster::Roster;

pub type Outbox<T> = Vec<(u32, Message<T>)>;

pub struct Agreement<T> {
    /// What has been contributed so far, and later the decision.
    value: Option<Value<T>>,
    has_begun: bool,
    is_decided: bool,
    asked: BTreeSet<u32>,
    heard: BTreeSet<u32>,
    /// The parent that has our contribution.
    sent_to: Option<u32>,
    /// Those that are to get the decision.
    waiting: BTreeSet<u32>,
}

impl<T> Default for Agreement<T> {
    fn default() -> Self {
        let (value, has_begun, is_decided, asked, heard, sent_to, waiting) = Default::default();
        Self { value, has_begun, is_decided, asked, heard, sent_to, waiting }
    }
}

impl<T: Clone> Agreement<T> {
    pub fn begin(&mut self, value: Value<T>) {
        self.has_begun = true;
        self.merge(value);
    }

    fn merge(&mut self, value: Value<T>) {
        match &mut self.value {
            Some(_) if self.is_decided => {}
            Some(ours) => ours.merge(value),
            none => *none = Some(value),
        }
    }

    pub fn receive_ask(&mut self, from: u32) {
        self.waiting.insert(from);
    }

    pub fn receive_contribution(&mut self, from: u32, value: Value<T>) {
        self.heard.insert(from);
        self.waiting.insert(from);
        self.merge(value);
    }

    pub fn receive_decision(&mut self, from: u32, value: Value<T>) {
        self.waiting.remove(&from);
        if !std::mem::replace(&mut self.is_decided, true) {
            self.value = Some(value);
        }
    }

    pub fn decision(&self) -> Option<&Value<T>> {
        self.value.as_ref().filter(|_| self.is_decided)
    }

    pub fn waiting(&self) -> impl Iterator<Item = u32> {
        self.waiting.iter().copied()
    }

    pub fn advance(&mut self, number: Number, roster: &Roster, outbox: &mut Outbox<T>) {
        if self.has_begun && !self.is_decided {
            self.gather(number, roster, outbox);
        }
        if let (true, Some(decision)) = (self.is_decided, &self.value) {
            // The highest has the largest subtree.
            let waiting = std::mem::take(&mut self.waiting).into_iter().rev();
            let owed = waiting.filter(|rank| roster.is_present(*rank));
            outbox.extend(owed.map(|rank| (rank, Message::Decision(number, decision.clone()))));
        }
    }

    fn gather(&mut self, number: Number, roster: &Roster, outbox: &mut Outbox<T>) {
        let mut awaited = roster.children();
        awaited.retain(|child| !self.heard.contains(child));
        let unasked = awaited.iter().filter(|&&child| self.asked.insert(child));
        outbox.extend(unasked.map(|&child| (child, Message::Ask(number))));
        if !awaited.is_empty() {
            return;
        }
        let value = self.value.as_mut().expect("it has begun");
        value.failed.extend(roster.failed());
        value.has_gone |= roster.has_gone();
        match roster.parent() {
            None => self.is_decided = true,
            Some(parent) if self.sent_to.replace(parent) != Some(parent) => {
                outbox.push((parent, Message::Contribution(number, value.clone())));
            }
            Some(_) => {}
        }
    }
}
