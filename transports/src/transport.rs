//! What a transport implements. [`Transports`](crate::Transports) and
//! [`Connector`](crate::Connector) document the methods that they pass on.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_base::counters::Counters;
use ferrule_datatype::{Buffer, MemoryKind};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{
    Access, Exposure, Header, Key, LinkId, Options, PathCapabilities, Registration, Retry, Sink,
    Transfer, UnfinishedTransfer,
};

/// The longest payload of a short send. This much shares a cache line with its header.
pub const SHORT: usize = 44;

/// The longest payload of a direct send.
pub const DIRECT: usize = 4 << 10;

/// The shortest time for which a sleeper sleeps while it waits for something that cannot wake it.
pub(crate) const SHORTEST_SLEEP: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The peer can map our memory, and the link passes descriptors.
    pub shares_memory: bool,
    /// It keeps each frame until the peer has delivered it, so another link can go on in its place.
    pub is_resumable: bool,
}

/// Where a suspended link stopped. The counts wrap.
pub struct Unfinished {
    /// Frames that were given to the sink or to a direct receive.
    pub received: u32,
    /// Frames for which a send has answered `Ok`.
    pub sent: u32,
    /// The last of those, oldest first: at least all that the peer may lack.
    pub frames: VecDeque<(Header, Box<[u8]>)>,
    /// Those that were started and not reported, in the order of their starts.
    pub transfers: Vec<UnfinishedTransfer>,
    /// One of our adapters has had a fatal error, so puts of the peer that it acknowledged may not
    /// have reached our memory.
    pub may_have_lost_writes: bool,
}

/// When a link switches protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The longest payload of one frame of this message. It is at least 256 bytes, and a payload of
    /// up to 256 bytes always reaches [`Sink::frame`] whole.
    pub frame: usize,
    /// The longest message that is sent before it is matched.
    pub eager: usize,
}

/// What a sleeper waits for.
#[derive(Clone, Debug, Default)]
pub struct Armed {
    /// They stay open for as long as the transports live. Up to four rails need no heap.
    pub descriptors: SmallVec<[RawFd; 11]>,
    /// When to poll again, even if no descriptor is readable.
    pub deadline: Option<Instant>,
}

impl Armed {
    pub(crate) fn wake_by(&mut self, deadline: Option<Instant>) {
        self.deadline = self.deadline.into_iter().chain(deadline).min();
    }

    /// For a change that cannot wake a sleeper, and has been awaited since `start`. Each sleep is
    /// as long as the wait so far, so a long wait takes few wake-ups.
    pub(crate) fn back_off(&mut self, start: Instant, longest: Duration) {
        let now = Instant::now();
        self.wake_by(Some(now + (now - start).clamp(SHORTEST_SLEEP, longest)));
    }
}

/// The facts about a transport that never change.
#[derive(Clone, Copy)]
pub(crate) struct Properties {
    /// How messages to the user call it.
    pub title: &'static str,
    pub capabilities: Capabilities,
    /// The path that it offers beside each link.
    pub path: Option<PathCapabilities>,
    pub poll_cost: PollCost,
    pub socket: SocketKind,
    /// The caller may send only once the callee has finished its end.
    pub needs_ready: bool,
    /// If it cannot be set up, the user is warned and TCP takes its place.
    pub falls_back: bool,
    pub is_for_tests: bool,
}

/// What a poll costs when it finds nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PollCost {
    /// A few loads. It is inlined into every pass.
    Loads,
    /// It is polled in every pass while it is active.
    Call,
    /// It is left out of most passes while other transports are busier.
    SystemCall,
}

/// The sockets on which a transport is offered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SocketKind {
    Unix,
    Network,
    Any,
}

/// One transport's part of a handshake message.
#[derive(Default)]
pub(crate) struct Terms {
    pub bytes: Vec<u8>,
    pub descriptors: Vec<OwnedFd>,
}

/// A transport's half of the handshake. Each error is a sentence for the user, and names the host.
pub(crate) trait Connect: Sized + Send + Sync {
    /// The callee's end, before the caller has confirmed it.
    type Pending: Send + 'static;
    type Connection: Send + 'static;

    fn new() -> io::Result<Self>;

    fn offer(&self, options: &Options) -> Result<Terms, String>;

    /// `None` if the transport does not apply, and that is nothing to warn of.
    fn answer(
        &self,
        options: &Options,
        offer: Terms,
    ) -> Result<Option<(Self::Pending, Terms)>, String>;

    fn confirm(&self, answer: Terms) -> Result<(Self::Connection, Vec<u8>), String>;

    fn finish(pending: Self::Pending, confirmation: &[u8]) -> Result<Self::Connection, String>;

    /// The callee asks after `answer`, whatever that gave. `None` if no route to the caller has
    /// failed lately.
    fn failed_routes(&self, _offer: &[u8]) -> Option<FailedRoutes> {
        None
    }

    /// The caller hears the callee's answer to that.
    fn learn(&self, _: &FailedRoutes) {}

    /// After `confirm` has failed: whether another call may succeed, on other terms.
    fn has_other_terms(&self) -> bool {
        false
    }

    /// What the user should know although the transport works. Each is returned once.
    fn take_warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// The name of our port on each rail.
    fn ports(_: &Self::Connection) -> Vec<String> {
        Vec::new()
    }

    /// Over how many of them a transfer is spread.
    fn rails(_: &Self::Connection) -> usize {
        0
    }

    /// Starts to test the routes that need it. The callee calls it at most once.
    fn prove(_: &mut Self::Connection) -> Option<Proof> {
        None
    }
}

/// The routes between two nodes that a handshake has left out.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct FailedRoutes {
    /// In the transport's own form.
    pub routes: Vec<u8>,
    /// It names the host and the port.
    pub cause: String,
    /// What is left is slower.
    pub is_degraded: bool,
}

/// A test of a connection's routes. It needs no poll of the transports. One that is dropped
/// unfinished has no effect, and it should be dropped when its connection ends.
pub struct Proof(pub(crate) Box<dyn FnMut(Instant) -> Verdict + Send>);

impl Proof {
    pub fn poll(&mut self, now: Instant) -> Verdict {
        (self.0)(now)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Poll again at this time.
    Pending(Instant),
    Proven,
    /// The next handshake with this peer leaves out the routes that failed.
    Failed(String),
}

/// Carries frames. The methods with a body are optional.
pub(crate) trait Transport: Rma + Sized {
    type Connector: Connect;

    const PROPERTIES: Properties;

    fn new(connector: &Self::Connector, options: &Options) -> io::Result<Self>;

    fn attach(
        &mut self,
        id: LinkId,
        connection: <Self::Connector as Connect>::Connection,
        socket: Option<Arc<OwnedFd>>,
    ) -> io::Result<()>;

    fn detach(&mut self, id: LinkId);

    fn suspend(&mut self, _: LinkId, _: &mut impl Sink) -> Unfinished {
        panic!("the link is not resumable")
    }

    /// Whether there is anything to poll. It changes only when a link comes or goes.
    fn is_active(&self) -> bool;

    fn limits(&self, id: LinkId, message: &Buffer) -> Limits;

    fn rails(&self, _: LinkId) -> Vec<[usize; 2]> {
        Vec::new()
    }

    #[inline(always)]
    fn try_send_short(&mut self, _: LinkId, _: Header, _: &[u8]) -> Result<(), Retry> {
        Err(Retry)
    }

    #[inline(always)]
    fn try_send(&mut self, _: LinkId, _: Header, _: &Buffer) -> Result<(), Retry> {
        Err(Retry)
    }

    fn send(
        &mut self,
        id: LinkId,
        header: Header,
        message: &Buffer,
        offset: usize,
    ) -> Result<(), Retry>;

    #[inline(always)]
    fn receive_direct(
        &mut self,
        _: LinkId,
        _spins: u32,
        _room: &mut [u8],
        _wanted: impl FnOnce(Header) -> bool,
    ) -> Option<Header> {
        None
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool;

    /// Called once in several thousand passes, for work that can wait.
    fn sweep(&mut self) {}

    fn probe_silent_links(&mut self, _: &mut impl Sink) {}

    fn note_alive(&mut self, _: LinkId) {}

    fn drain(&mut self, id: LinkId, sink: &mut impl Sink);

    fn is_flushed(&mut self, id: LinkId) -> bool;

    /// Adds what to wait for. False if there is work already.
    fn arm(&mut self, armed: &mut Armed) -> bool;

    fn disarm(&mut self) {}

    fn send_descriptor(&mut self, _: LinkId, _: BorrowedFd) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn take_descriptor(&mut self, _: LinkId, _number: u64) -> Option<OwnedFd> {
        None
    }

    fn count(&self, counters: &mut Counters);
}

/// Moves data from buffer to buffer. A transport that has no path keeps these refusals.
///
/// Only a transport that is resumable may answer [`Transfer::Started`].
pub(crate) trait Rma {
    /// Whether this link has the path that the transport's properties describe.
    fn has_path(&self, _: LinkId) -> bool {
        false
    }

    /// Returns the key, and a handle for `retire`.
    fn expose(
        &mut self,
        _: LinkId,
        _: (Range<usize>, MemoryKind),
        _: Access,
    ) -> Option<(Key, usize)> {
        None
    }

    fn retire(&mut self, _: Exposure, _moved: usize) {}

    fn accepts(&self, _: LinkId, _: &Key) -> bool {
        false
    }

    fn get(&mut self, _: LinkId, _: Key, _: (Buffer, Range<usize>), _token: u64) -> Transfer {
        Transfer::Refused
    }

    fn put(&mut self, _: LinkId, _: Key, _: (Buffer, Range<usize>), _token: u64) -> Transfer {
        Transfer::Refused
    }

    fn flush(&mut self, _: LinkId, _: Key, _token: u64) -> Transfer {
        Transfer::Done
    }

    fn maps(&mut self, _: LinkId, _: &Key, _len: usize) -> bool {
        false
    }

    fn peer_is_polling(&self, _: LinkId) -> bool {
        false
    }

    /// # Safety
    ///
    /// As for [`Transports::register`](crate::Transports::register).
    unsafe fn register(&mut self, _: Range<usize>) -> Option<Registration> {
        None
    }
}
