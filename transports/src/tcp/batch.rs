//! Gathers a burst of short frames into one write, since the system call is most of their cost.
//!
//! The first frames of a burst are written at once, so a lone message is not delayed. A batch is
//! written when it is full, and by the next poll. If the program computes instead, a thread writes it.
//! The kernel's own ways would hold the last frames for 40 or 200 ms.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ferrule_base::spawn_thread;
use nix::sys::socket::{MsgFlags, send};
use parking_lot::Mutex;

/// Frames belong to one burst if there is no poll between them, and no longer pause than this.
const LONGEST_PAUSE: Duration = Duration::from_micros(10);
const WRITTEN_AT_ONCE: u32 = 4;

const CAPACITY: usize = 32 << 10;
/// Of an empty batch. A rank may have thousands.
const KEPT_CAPACITY: usize = 1 << 10;

/// How long the thread leaves a batch to the program, and how soon it tries a full socket again.
const DELAY: Duration = Duration::from_micros(100);
const RETRY: Duration = Duration::from_millis(2);

/// The latest frames of one link.
#[derive(Default)]
pub struct Burst {
    frames: u32,
    /// The transport's count of polls, and the time, after the last one.
    last: Option<(u64, Instant)>,
}

impl Burst {
    /// Counts a frame, and says whether it should wait for more.
    pub fn goes_on(&mut self, polls: u64) -> bool {
        let follows =
            self.last.is_some_and(|last| last.0 == polls && last.1.elapsed() < LONGEST_PAUSE);
        self.frames = if follows { self.frames.saturating_add(1) } else { 1 };
        self.frames > WRITTEN_AT_ONCE
    }

    pub fn note_sent(&mut self, polls: u64) {
        self.last = Some((polls, Instant::now()));
    }
}

/// Frames that count as sent, and that the socket has yet to take.
pub struct Batch {
    socket: Arc<OwnedFd>,
    bytes: Mutex<Vec<u8>>,
}

impl Batch {
    pub fn new(socket: Arc<OwnedFd>) -> Arc<Self> {
        Arc::new(Self { socket, bytes: Mutex::default() })
    }

    /// Whether all is written.
    pub fn flush(&self) -> bool {
        let mut bytes = self.bytes.lock();
        if !bytes.is_empty() {
            // A broken socket takes nothing; reading it tells why.
            let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
            let taken = send(self.socket.as_raw_fd(), &bytes, flags).unwrap_or(0);
            bytes.drain(..taken);
            bytes.shrink_to(KEPT_CAPACITY);
        }
        bytes.is_empty()
    }
}

/// The thread, which starts with the first burst and ends with the transport.
#[derive(Default)]
pub enum Flusher {
    #[default]
    Unstarted,
    Running(mpsc::Sender<Weak<Batch>>),
    Unavailable,
}

impl Flusher {
    /// Adds a frame to a batch. False if that is full, or nothing would write it in time.
    pub fn hold(&mut self, batch: &Arc<Batch>, frame: [&[u8]; 2]) -> bool {
        if matches!(self, Self::Unstarted) {
            let (sender, batches) = mpsc::channel();
            let thread = spawn_thread("ferrule-tcp", move || flush_in_time(&batches));
            *self = thread.map_or(Self::Unavailable, |_| Self::Running(sender));
        }
        let (Self::Running(sender), mut bytes) = (self, batch.bytes.lock()) else { return false };
        if bytes.len() >= CAPACITY {
            return false;
        }
        if bytes.is_empty() {
            sender.send(Arc::downgrade(batch)).expect("the thread outlives its channel");
        }
        frame.into_iter().for_each(|part| bytes.extend_from_slice(part));
        true
    }
}

fn flush_in_time(batches: &mpsc::Receiver<Weak<Batch>>) {
    let mut due = Vec::new();
    loop {
        match batches.recv_timeout(if due.is_empty() { Duration::MAX } else { RETRY }) {
            Err(RecvTimeoutError::Disconnected) => return,
            next => due.extend(next.ok()),
        }
        std::thread::sleep(DELAY);
        due.extend(batches.try_iter());
        due.dedup_by(|first, second| first.ptr_eq(second));
        due.retain(|batch| batch.upgrade().is_some_and(|batch| !batch.flush()));
    }
}
