//! How other threads wake the agent, which sleeps in `poll`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::program::Executables;
use crate::mpiexec::protocol::{Fate, JobNumber, Order};

pub enum Event {
    Order(Order),
    HeadLost(io::Error),
    /// The search for a job's programs has ended.
    Found(JobNumber, Result<Executables, Fate>),
}

#[derive(Clone)]
pub struct Mailbox {
    events: mpsc::Sender<Event>,
    wake_up: Arc<EventFd>,
}

impl Mailbox {
    pub fn new() -> io::Result<(Self, mpsc::Receiver<Event>)> {
        let wake_up = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into();
        let (events, queue) = mpsc::channel();
        Ok((Self { events, wake_up }, queue))
    }

    pub fn order(&self, order: Order) {
        self.post(Event::Order(order));
    }

    pub(super) fn post(&self, event: Event) {
        // An agent that has left needs no news.
        if self.events.send(event).is_ok() {
            self.wake_up.write(1).expect("the count is far from its limit");
        }
    }

    /// Call it before taking events from the queue.
    pub(super) fn reset(&self) {
        // It fails only if the count is zero already.
        let _ = self.wake_up.read();
    }
}

impl AsFd for Mailbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wake_up.as_fd()
    }
}
