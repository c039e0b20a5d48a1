//! Tests that a new queue pair reaches its peer, with no help from either engine.
//!
//! The callee posts two reads ahead of all other work. The first fetches a packet of the largest
//! size, which a switch with a smaller MTU drops. The second fetches the number that identifies the
//! peer's process. Both are unsignalled, since the completion queues are the engine's: the route is
//! proven once that number is in our memory.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::device::{Access, Device, Queue, RemoteAddress, RemoteOp, Verb, Work};
use super::history::{History, RouteId};
use super::pinned::Pinned;
use crate::Verdict;

/// The work requests of one test.
pub const READS: u32 = 2;

/// The largest MTU.
const PACKET: usize = 4096;

/// Words that follow the packet. The first holds our number, and reads land in the others.
const WORDS: u16 = 512;
const WORD: usize = size_of::<u64>();

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// The memory that one port has for proofs, its own and its peers'.
pub struct ProofMemory<D: Device> {
    pinned: Pinned<D>,
    /// Oldest first, so that a read that was given up has long ended when its word is reused.
    free: Mutex<VecDeque<u16>>,
}

impl<D: Device> ProofMemory<D> {
    pub fn new(device: &D, process: u64) -> io::Result<Self> {
        let pinned = Pinned::new(device, PACKET + usize::from(WORDS) * WORD, Access::Shared)?;
        let memory = Self { pinned, free: Mutex::new((1..WORDS).collect()) };
        memory.word(0).store(process, Relaxed);
        Ok(memory)
    }

    pub fn remote_address(&self) -> RemoteAddress {
        self.pinned.remote_address()
    }

    fn offset(word: u16) -> usize {
        PACKET + usize::from(word) * WORD
    }

    fn word(&self, word: u16) -> &AtomicU64 {
        // SAFETY: it is aligned and within the mapping, and an atomic may change under us.
        unsafe { AtomicU64::from_ptr(self.pinned.at(Self::offset(word)).cast()) }
    }

    /// Posts the reads of the peer's memory `theirs`. `None` if too many tests are under way.
    ///
    /// # Safety
    ///
    /// `queue` is on this memory's device, has no work yet, and is dropped before the memory.
    pub unsafe fn read(
        self: &Arc<Self>,
        queue: &mut D::Queue,
        theirs: RemoteAddress,
        mtu: u16,
    ) -> Option<io::Result<Landing<D>>> {
        let landing = Landing { memory: self.clone(), word: self.free.lock().pop_front()? };
        self.word(landing.word).store(0, Relaxed);
        let mut read = |from, into, len| {
            let (verb, local) =
                (Verb::Remote(RemoteOp::Read, theirs.at(from)), self.pinned.local(into, len));
            // SAFETY: the memory outlives the queue pair. Nobody looks at the packet, and the word
            // is only seen as an atomic.
            unsafe {
                queue.post(Work { id: u64::MAX, verb, local, inline: false, signalled: false })
            }
        };
        let posted = read(0, 0, PACKET.min(mtu.into()))
            .and_then(|()| read(Self::offset(0), Self::offset(landing.word), WORD));
        Some(posted.map(|()| landing))
    }
}

/// The word in which one test's second read lands.
pub struct Landing<D: Device> {
    memory: Arc<ProofMemory<D>>,
    word: u16,
}

impl<D: Device> Drop for Landing<D> {
    fn drop(&mut self) {
        self.memory.free.lock().push_back(self.word);
    }
}

/// The test of one queue pair.
pub struct Test<D: Device> {
    pub route: RouteId,
    pub landing: Landing<D>,
    /// What to tell the user if nothing lands.
    pub cause: String,
}

/// The tests of one link.
pub struct Proof<D: Device> {
    /// Those that have not passed.
    tests: Vec<Test<D>>,
    peer_process: u64,
    history: Arc<Mutex<History>>,
    started: Instant,
    polled: Instant,
    /// It leaves out the time for which the process was stopped.
    waited: Duration,
    patience: Duration,
    failure: Option<String>,
}

impl<D: Device> Proof<D> {
    pub fn new(
        tests: Vec<Test<D>>,
        peer_process: u64,
        history: Arc<Mutex<History>>,
        patience: Duration,
    ) -> Self {
        let (started, waited) = (Instant::now(), Duration::ZERO);
        Self {
            tests,
            peer_process,
            history,
            started,
            polled: started,
            waited,
            patience,
            failure: None,
        }
    }

    /// For a link that is known to be broken. The failure has been noted.
    pub fn failed(cause: String, history: Arc<Mutex<History>>) -> Self {
        Self { failure: Some(cause), ..Self::new(Vec::new(), 0, history, Duration::ZERO) }
    }

    pub fn poll(&mut self, now: Instant) -> Verdict {
        if let Some(cause) = &self.failure {
            return Verdict::Failed(cause.clone());
        }
        let mut history = self.history.lock();
        let has_landed = |Test { landing, .. }: &mut Test<D>| {
            landing.memory.word(landing.word).load(Relaxed) == self.peer_process
        };
        for passed in Vec::from_iter(self.tests.extract_if(.., has_landed)) {
            // A route may have several queue pairs.
            if self.tests.iter().all(|other| other.route != passed.route) {
                history.note_proof(passed.route, self.started);
            }
        }
        let Some(first) = self.tests.first() else { return Verdict::Proven };

        let longest_pause = (self.patience / 8).max(SHORTEST_PAUSE);
        self.waited += now.saturating_duration_since(self.polled).min(2 * longest_pause);
        self.polled = now;
        if let Some(left) = self.patience.checked_sub(self.waited).filter(|left| !left.is_zero()) {
            return Verdict::Pending(
                now + self.waited.min(left).clamp(SHORTEST_PAUSE, longest_pause),
            );
        }
        for test in self.tests.iter().rev() {
            history.note_failure(test.route, &first.cause, Instant::now());
        }
        Verdict::Failed(self.failure.insert(first.cause.clone()).clone())
    }
}
