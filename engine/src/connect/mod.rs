//! Connections, made lazily by a thread of their own.
//!
//! That thread answers while the program computes, so a first send never waits for the peer to
//! enter MPI. It shares nothing with the engine but the two queues of the [`Mailbox`].

mod call;
mod dial;
mod endpoint;
mod greeting;
pub mod message;
mod negotiate;
mod service;
mod silence;
mod state;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_queue::SegQueue;
use ferrule_base::{ProcessId, settings};
use ferrule_transports::{shm, verbs};
use nix::sys::eventfd::{EfdFlags, EventFd};

pub use self::endpoint::Endpoint;
pub use self::service::start;
use crate::Card;

/// Tells a connection from earlier and later ones to the same peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Serial(u64);

/// What the two ends settled on.
pub enum Channel {
    Shm(shm::Connection),
    Verbs(verbs::Connection),
    Tcp,
}

pub struct Connection {
    pub peer: ProcessId,
    pub host: String,
    pub serial: Serial,
    /// Whatever the channel, it stays open as the peer's sign of life.
    pub socket: Arc<OwnedFd>,
    pub channel: Channel,
}

pub enum Command {
    Dial(ProcessId, Card),
    Close(Serial),
    Stop,
}

pub enum Event {
    Connected(Box<Connection>),
    Unreachable(ProcessId, String),
    HungUp(ProcessId, Serial, io::Error),
}

pub struct Mailbox {
    commands: SegQueue<Command>,
    wake_service: EventFd,
    events: SegQueue<Event>,
    has_events: AtomicBool,
    /// Readable to end the engine's sleep, for an event or any other reason.
    pub wake_engine: EventFd,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        let event_fd = || EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        Ok(Self {
            commands: SegQueue::new(),
            wake_service: event_fd()?,
            events: SegQueue::new(),
            has_events: AtomicBool::new(false),
            wake_engine: event_fd()?,
        })
    }

    pub fn command(&self, command: Command) {
        self.commands.push(command);
        signal(&self.wake_service);
    }

    fn report(&self, event: Event) {
        self.events.push(event);
        self.has_events.store(true, SeqCst);
        signal(&self.wake_engine);
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        self.has_events.load(Relaxed)
    }

    pub fn next_event(&self) -> Option<Event> {
        self.has_events.store(false, SeqCst);
        self.events.pop()
    }
}

pub fn signal(event_fd: &EventFd) {
    // It fails only when the counter is full, and then the reader is awake.
    let _ = event_fd.write(1);
}

fn peer_timeout() -> Duration {
    Duration::from_secs((*settings::engine::PEER_TIMEOUT.get()).max(1).into())
}
