//! One rank's view of the modelled node, as the library's steps use it.

use std::cell::RefCell;

use ferrule_collectives::Error;
use ferrule_collectives::shared::{Limits, Memory};

use super::node::{Flag, Node, Place, Span};

#[derive(Clone)]
pub struct Model<'a> {
    node: &'a RefCell<Node>,
    rank: u32,
}

impl<'a> Model<'a> {
    pub(super) fn new(node: &'a RefCell<Node>, rank: u32) -> Self {
        Self { node, rank }
    }

    fn act(&self, event: impl FnOnce(&mut Node)) {
        self.node.borrow_mut().event(self.rank, |node| {
            event(node);
            Some(0)
        });
    }

    /// If the rank's turn is over, an error unwinds its call. Nobody looks at which error.
    fn wait(&self, event: impl FnOnce(&mut Node) -> Option<u64>) -> Result<u64, Error> {
        self.node.borrow_mut().event(self.rank, event).ok_or(Error::Concurrent)
    }
}

impl Memory for Model<'_> {
    type Buffer = Span;
    /// The bytes of one element.
    type Reducer = usize;

    fn rank(&self) -> u32 {
        self.rank
    }

    fn size(&self) -> u32 {
        self.node.borrow().size()
    }

    fn limits(&self) -> Limits {
        self.node.borrow().limits()
    }

    fn payload(&self, rank: u32, slot: usize, len: usize) -> Span {
        assert!(len <= self.limits().payload, "a payload of {len} bytes does not fit its slot");
        Span::new(Place::Payload { rank, slot }, len)
    }

    fn post(&self, slot: usize, step: u64, call_size: usize) {
        self.act(|node| {
            node.write(self.rank, Place::CallSize { rank: self.rank, slot }, 0, call_size as u64);
            node.publish(self.rank, Flag::Posted(slot), step);
        });
    }

    fn await_post(&self, rank: u32, slot: usize, step: u64) -> Result<usize, Error> {
        let call_size = self.wait(|node| {
            node.observe(self.rank, rank, Flag::Posted(slot), step..=step)?;
            Some(node.read(self.rank, Place::CallSize { rank, slot }, 0))
        });
        call_size.map(|size| size as usize)
    }

    fn finish(&self, step: u64) {
        self.act(|node| node.publish(self.rank, Flag::Finished, step));
    }

    fn await_finish(&self, rank: u32, step: u64) -> Result<u64, Error> {
        self.wait(|node| node.observe(self.rank, rank, Flag::Finished, step..=u64::MAX))
    }

    fn end_call(&mut self) {
        self.act(|node| node.wake_sleepers(self.rank));
    }

    fn store(&mut self, from: &Span, to: Span) {
        self.copy(from, &to);
    }

    fn copy(&self, from: &Span, to: &Span) {
        self.act(|node| node.copy(self.rank, from, to));
    }

    fn unit(unit: &usize) -> usize {
        *unit
    }

    fn combine(&self, unit: &usize, left: &Span, right: &Span, into: &Span) {
        self.act(|node| node.combine(self.rank, *unit, left, right, into));
    }
}
