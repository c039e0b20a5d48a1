//! How other threads wake the agent, which sleeps in `poll`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};

use ferrule_stack::{Request, Stack};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::program::Executables;
use crate::mpiexec::protocol::{JobNumber, Order, RankExit, RankId};

pub enum Event {
    Order(Order),
    /// It was sent to the agent itself.
    Signal(i32),
    HeadLost(io::Error),
    /// The search for a job's programs has ended.
    Found(JobNumber, Result<Executables, RankExit>),
    /// A stack has been read, with the request of a rank that has crashed.
    Stack(RankId, Option<Stack>, Option<Request>),
}

#[derive(Clone)]
pub struct EventSender {
    events: mpsc::Sender<Event>,
    wake_up: Arc<EventFd>,
}

impl EventSender {
    pub fn new() -> io::Result<(Self, mpsc::Receiver<Event>)> {
        let wake_up = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into();
        let (events, queue) = mpsc::channel();
        Ok((Self { events, wake_up }, queue))
    }

    pub fn order(&self, order: Order) {
        self.post(Event::Order(order));
    }

    pub(super) fn post(&self, event: Event) {
        // The send fails only if the agent has exited.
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

impl AsFd for EventSender {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wake_up.as_fd()
    }
}
