//! What the service thread reports to the engine and to waiting threads.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, mpsc};

use crossbeam_queue::SegQueue;
use ferrule_base::{ProcessId, checkers};
use ferrule_transports::Connection;
use nix::sys::eventfd::EventFd;

use super::open::LinkSerial;
use crate::card::Card;

/// The result of a handshake with a peer.
pub struct Established {
    pub peer: ProcessId,
    pub host: String,
    pub serial: LinkSerial,
    pub card: Card,
    /// The peer's sign of life. Only a resumable link may go without.
    pub socket: Option<Arc<OwnedFd>>,
    pub connection: Connection,
    /// It is the successor of a link that has failed.
    pub is_failover: bool,
    /// It is a reliable connection that succeeds a link of datagrams.
    pub is_promotion: bool,
}

pub enum Event {
    Connected(Box<Established>),
    Unreachable(ProcessId, String),
    /// The peer has left or died, or its link has failed and gets no successor.
    HungUp(ProcessId, LinkSerial, io::Error),
    /// Its descriptor is needed, so the link is to be parked.
    Surplus(ProcessId, LinkSerial),
    /// The peer has answered a check, and still has the link.
    Alive(ProcessId, LinkSerial),
}

pub struct Events {
    queue: SegQueue<Event>,
    has_any: AtomicBool,
    wake_engine: Arc<EventFd>,
}

impl Events {
    pub fn new(wake_engine: Arc<EventFd>) -> Self {
        Self { queue: SegQueue::new(), has_any: AtomicBool::new(false), wake_engine }
    }

    pub fn push(&self, event: Event) {
        checkers::note_push(self);
        self.queue.push(event);
        self.has_any.store(true, SeqCst);
        signal(&self.wake_engine);
    }

    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// [`Self::has_any`] stays true until this returns `None`, since more events may be queued.
    pub fn pop(&self) -> Option<Event> {
        self.has_any.store(false, SeqCst);
        let event = self.queue.pop()?;
        checkers::note_pop(self);
        self.has_any.store(true, SeqCst);
        Some(event)
    }

    pub fn promise<T>(&self) -> (Promise<T>, Reply<T>) {
        let (sender, receiver) = mpsc::sync_channel(1);
        let (wake_engine, is_abandoned) = (self.wake_engine.clone(), Arc::<AtomicBool>::default());
        (
            Promise { sender, wake_engine, is_abandoned: is_abandoned.clone() },
            Reply { receiver, is_abandoned },
        )
    }
}

/// The service thread's end of a [`Reply`].
pub struct Promise<T> {
    sender: mpsc::SyncSender<T>,
    is_abandoned: Arc<AtomicBool>,
    wake_engine: Arc<EventFd>,
}

impl<T> Promise<T> {
    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(SeqCst)
    }

    pub fn fulfil(self, result: T) {
        // It fails only if nobody waits any more.
        _ = self.sender.send(result);
        signal(&self.wake_engine);
    }
}

/// A result that the service thread will deliver. Its arrival wakes the engine's sleepers.
pub struct Reply<T> {
    receiver: mpsc::Receiver<T>,
    is_abandoned: Arc<AtomicBool>,
}

impl<T> Reply<T> {
    pub fn take(&self) -> Option<T> {
        self.receiver.try_recv().ok()
    }

    /// Takes back an accept or a connect that has not met its partner yet.
    pub fn abandon(self) {
        self.is_abandoned.store(true, SeqCst);
    }
}

pub fn signal(event_fd: &EventFd) {
    // It fails only when the counter is full, and then the reader is awake.
    _ = event_fd.write(1);
}
