//! All transports behind one set of methods.

use std::io;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use ferrule_base::counters::Counters;
use ferrule_datatype::Buffer;
use smallvec::SmallVec;

use crate::list::{All, dispatch, dispatch_short, for_each};
use crate::runs::Runs;
use crate::transport::{PollCost, Rma, Transport};
use crate::{
    Access, Armed, Capabilities, Connection, Connector, Doorbell, Exposure, Header, Key, Limits,
    LinkId, PathCapabilities, Registration, Retry, Sink, Transfer, TransportId, Unfinished,
};

/// While other transports are busier, one whose poll is a system call is left out of this many
/// passes in a row. It is also used as a mask.
const SKIPPED_PASSES: u32 = 63;

/// Passes between two sweeps.
const SWEEP_PERIOD: u32 = 1 << 14;

/// A connection that is attached, and carries frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    id: LinkId,
    transport: TransportId,
}

impl Link {
    #[inline(always)]
    pub fn new(id: LinkId, transport: TransportId) -> Self {
        Self { id, transport }
    }

    #[inline(always)]
    pub fn id(self) -> LinkId {
        self.id
    }

    #[inline(always)]
    pub fn transport(self) -> TransportId {
        self.transport
    }
}

/// A way to move data beside a link, such as kernel copy or RDMA. It ends with its link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path(Link);

impl Path {
    #[inline]
    pub fn capabilities(self) -> PathCapabilities {
        self.0.transport.properties().path.expect("the transport offered a path")
    }
}

/// The links of one process. Any method may panic if it is given a link that is not attached, or a
/// path of one.
pub struct Transports {
    all: All,
    allowed: Vec<TransportId>,
    /// A transport that is not polled inline is active.
    has_network: bool,
    passes: u32,
    /// Zero or [`SKIPPED_PASSES`].
    skipped_passes: u32,
}

impl Transports {
    pub fn new(connector: &Connector) -> io::Result<Self> {
        let all = All::new(&connector.all, connector.options())?;
        let allowed = connector.options().transports.clone();
        Ok(Self { all, allowed, has_network: false, passes: 0, skipped_passes: 0 })
    }

    /// `id` has no link now. The connection comes from our connector or a clone of it, and `socket`
    /// is the one that its handshake was on. Only a resumable link may go without.
    pub fn attach(
        &mut self,
        id: LinkId,
        connection: Connection,
        socket: Option<Arc<OwnedFd>>,
    ) -> io::Result<Link> {
        let transport = connection.transport();
        dispatch!(&mut self.all, transport, |it| {
            Transport::attach(it, id, connection.into_end(), socket)?
        });
        self.note_activity();
        Ok(Link { id, transport })
    }

    /// From now on the sink hears nothing of the link, and its transfers touch no memory.
    pub fn detach(&mut self, link: Link) {
        dispatch!(&mut self.all, link.transport, |it| it.detach(link.id));
        self.note_activity();
    }

    /// Stops a link that [is resumable](Capabilities::is_resumable) for good, whether or not it is
    /// broken. Delivers every frame that has arrived in order and every transfer that has completed,
    /// and detaches it.
    pub fn suspend(&mut self, link: Link, sink: &mut impl Sink) -> Unfinished {
        let unfinished = dispatch!(&mut self.all, link.transport, |it| it.suspend(link.id, sink));
        self.note_activity();
        unfinished
    }

    fn note_activity(&mut self) {
        self.has_network = false;
        for_each!(&mut self.all, |it, properties| {
            self.has_network |= properties.poll_cost != PollCost::Loads && it.is_active()
        });
    }

    #[inline]
    pub fn capabilities(&self, link: Link) -> Capabilities {
        link.transport.properties().capabilities
    }

    #[inline]
    pub fn limits(&self, link: Link, message: &Buffer) -> Limits {
        dispatch!(&self.all, link.transport, |it| it.limits(link.id, message))
    }

    /// For each rail of a link, the indices of our port and of the peer's. Most transports have none.
    pub fn rails(&self, link: Link) -> Vec<[usize; 2]> {
        dispatch!(&self.all, link.transport, |it| it.rails(link.id))
    }

    /// Sends at most [`SHORT`](crate::SHORT) bytes, whole or not at all. It may always refuse.
    #[inline(always)]
    pub fn try_send_short(
        &mut self,
        link: Link,
        header: Header,
        bytes: &[u8],
    ) -> Result<(), Retry> {
        dispatch_short!(&mut self.all, link.transport, |it| it
            .try_send_short(link.id, header, bytes))
    }

    /// Sends a message of at most [`DIRECT`](crate::DIRECT) bytes in one frame, whole or not at
    /// all. It may always refuse.
    #[inline]
    pub fn try_send(&mut self, link: Link, header: Header, message: &Buffer) -> Result<(), Retry> {
        dispatch!(&mut self.all, link.transport, |it| it.try_send(link.id, header, message))
    }

    /// Sends the payload at `offset` in `message`, within the link's [`Limits`].
    ///
    /// After `Retry`, the same frame must be the next that is tried on this link, and room for it
    /// wakes a sleeper that arms afterwards. A link that is broken answers `Retry` or takes the
    /// frame, and a poll reports it. Only a resumable link still has the frame then.
    #[inline]
    pub fn send(
        &mut self,
        link: Link,
        header: Header,
        message: &Buffer,
        offset: usize,
    ) -> Result<(), Retry> {
        if link.transport.properties().poll_cost == PollCost::SystemCall {
            self.poll_everything_next();
        }
        dispatch!(&mut self.all, link.transport, |it| it.send(link.id, header, message, offset))
    }

    /// Copies the link's next frame to the start of `room`, if it comes within the time of so many
    /// idle passes, fits and is `wanted`. Otherwise the frame stays. It may always answer `None`.
    #[inline(always)]
    pub fn receive_direct(
        &mut self,
        link: Link,
        spins: u32,
        room: &mut [u8],
        wanted: impl FnOnce(Header) -> bool,
    ) -> Option<Header> {
        dispatch_short!(&mut self.all, link.transport, |it| it
            .receive_direct(link.id, spins, room, wanted))
    }

    /// One pass. Returns whether anything moved.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut moved = false;
        for_each!(&mut self.all, |it, properties| {
            moved |= properties.poll_cost == PollCost::Loads && it.poll(sink)
        });
        self.passes = self.passes.wrapping_add(1);
        if self.has_network {
            moved = self.poll_network(moved, sink);
        }
        if self.passes.is_multiple_of(SWEEP_PERIOD) {
            self.sweep(sink);
        }
        moved
    }

    #[inline(never)]
    fn poll_network(&mut self, mut moved: bool, sink: &mut impl Sink) -> bool {
        for_each!(&mut self.all, |it, properties| {
            moved |= properties.poll_cost == PollCost::Call && it.is_active() && it.poll(sink)
        });
        if moved {
            self.skipped_passes = SKIPPED_PASSES;
        }
        for_each!(&mut self.all, |it, properties| {
            if properties.poll_cost == PollCost::SystemCall
                && it.is_active()
                && self.passes & self.skipped_passes == 0
                && it.poll(sink)
            {
                (moved, self.skipped_passes) = (true, 0);
            }
        });
        moved
    }

    #[cold]
    fn sweep(&mut self, sink: &mut impl Sink) {
        for_each!(&mut self.all, |it, _| it.sweep());
        self.probe_silent_links(sink);
    }

    /// For a waiter that has been idle for a while; passes also do it now and then. It probes each
    /// link that has been silent for half a second and would not find a cut by itself. A probe
    /// may wake a sleeper, but it is nothing that a poll counts as moved.
    pub fn probe_silent_links(&mut self, sink: &mut impl Sink) {
        for_each!(&mut self.all, |it, _| Transport::probe_silent_links(it, sink));
    }

    /// The peer of a [silent](crate::Concern::Silent) link runs, so the link may be at fault.
    pub fn note_alive(&mut self, link: Link) {
        dispatch!(&mut self.all, link.transport, |it| Transport::note_alive(it, link.id));
    }

    /// Has the next pass that finds nothing else poll the sockets too.
    #[inline]
    pub fn poll_everything_next(&mut self) {
        self.skipped_passes = 0;
    }

    /// Delivers all that a peer sent before it left.
    pub fn drain(&mut self, link: Link, sink: &mut impl Sink) {
        dispatch!(&mut self.all, link.transport, |it| it.drain(link.id, sink));
    }

    /// Whether all that we sent will arrive even if we close the link now. After false, the change
    /// wakes a sleeper that arms afterwards, or [`Self::arm`] names a deadline.
    pub fn is_flushed(&mut self, link: Link) -> bool {
        dispatch!(&mut self.all, link.transport, |it| it.is_flushed(link.id))
    }

    /// Prepares to sleep; `None` if there is work already. After `Some`, the caller polls, retries
    /// its sends and looks at its conditions once more. Whatever that does not find makes a
    /// descriptor readable, or is found by a poll at the deadline.
    ///
    /// That promise lasts until anything moves, and until the next `attach` or `disarm`. Then `arm`
    /// has to be called again, with or without `disarm`.
    pub fn arm(&mut self) -> Option<Armed> {
        self.poll_everything_next();
        let (mut armed, mut is_idle) = (Armed::default(), true);
        for_each!(&mut self.all, |it, _| is_idle &= it.arm(&mut armed));
        is_idle.then_some(armed)
    }

    /// Ends a sleep. Until it is called, a descriptor that was readable may stay so.
    pub fn disarm(&mut self) {
        self.poll_everything_next();
        for_each!(&mut self.all, |it, _| it.disarm());
    }

    /// A link's paths, the best first. [`Self::accepts`] finds out whether one works.
    pub fn paths(&mut self, link: Link) -> SmallVec<[Path; 2]> {
        let has_path = dispatch!(&self.all, link.transport, |it| it.has_path(link.id));
        has_path.then_some(Path(link)).into_iter().collect()
    }

    /// Lets the peer use `range` of `buffer`, whose first byte the key names. `None` if the buffer
    /// is scattered, or it is not possible now. RDMA exposes memory only for reading.
    pub fn expose(
        &mut self,
        Path(link): Path,
        buffer: &Buffer,
        range: Range<usize>,
        access: Access,
    ) -> Option<Exposure> {
        assert!(range.start <= range.end && range.end <= buffer.len());
        let (can, kind) = (Path(link).capabilities(), buffer.memory_kind());
        let (span, stride) = match can.memory.contains(&kind).then(|| buffer.first_address())? {
            Some(base) => (base + range.start..base + range.end, None),
            None => {
                let runs = Runs::of(buffer, &range, can.min_block?)?;
                (runs.span(), Some(runs.stride()?))
            }
        };
        let memory = (span, kind);
        let (key, handle) =
            dispatch!(&mut self.all, link.transport, |it| it.expose(link.id, memory, access))?;
        buffer.expect_access(&range, access == Access::Write);
        Some(Exposure { transport: link.transport, access, key: Key { stride, ..key }, handle })
    }

    /// Ends an exposure, even after its link has gone. The peer has read or written `moved` bytes.
    pub fn retire(&mut self, exposure: Exposure, moved: usize) {
        dispatch!(&mut self.all, exposure.transport, |it| it.retire(exposure, moved));
    }

    /// Whether the key is of this path's kind and covers the ports that it uses, and the path works.
    pub fn accepts(&mut self, Path(link): Path, key: &Key) -> bool {
        dispatch!(&self.all, link.transport, |it| it.accepts(link.id, key))
    }

    /// Reads the bytes at `key` into a range of a buffer.
    pub fn get(
        &mut self,
        Path(link): Path,
        key: Key,
        into: (Buffer, Range<usize>),
        token: u64,
    ) -> Transfer {
        into.0.expect_access(&into.1, true);
        dispatch!(&mut self.all, link.transport, |it| it.get(link.id, key, into, token))
    }

    /// Writes a range of a buffer to `key`. Only a flush proves that it is in the peer's memory.
    pub fn put(
        &mut self,
        Path(link): Path,
        key: Key,
        from: (Buffer, Range<usize>),
        token: u64,
    ) -> Transfer {
        from.0.expect_access(&from.1, false);
        dispatch!(&mut self.all, link.transport, |it| it.put(link.id, key, from, token))
    }

    /// Completes once all earlier puts are in the peer's memory. `key` is any byte that the peer
    /// has registered. The length that the sink hears means nothing.
    pub fn flush(&mut self, Path(link): Path, key: Key, token: u64) -> Transfer {
        dispatch!(&mut self.all, link.transport, |it| it.flush(link.id, key, token))
    }

    /// Whether `len` bytes at `key` are mapped here, so that a transfer is a plain copy.
    pub fn maps(&mut self, Path(link): Path, key: &Key, len: usize) -> bool {
        dispatch!(&mut self.all, link.transport, |it| it.maps(link.id, key, len))
    }

    /// Lets neighbours map what is at `address`, if that is from the arena.
    pub fn publish_arena(&self, address: usize) {
        self.all.shm.publish_arena(address);
    }

    /// Whether the peer is known to spin in the library, and so would answer at once.
    pub fn peer_is_polling(&self, Path(link): Path) -> bool {
        dispatch!(&self.all, link.transport, |it| it.peer_is_polling(link.id))
    }

    /// Lets every peer that has an RDMA path read and write `memory`. `None` if no allowed
    /// transport has RDMA, or the memory cannot be registered; the cause is logged.
    ///
    /// # Safety
    ///
    /// While the result lives, the memory must stay mapped and may change at any time.
    pub unsafe fn register(&mut self, memory: Range<usize>) -> Option<Registration> {
        self.allowed.iter().find_map(|id| {
            // SAFETY: the caller's promise.
            dispatch!(&mut self.all, id, |it| unsafe { it.register(memory.clone()) })
                .inspect(|_| _ = ferrule_base::checkers::mark_defined(memory.clone()))
        })
    }

    /// Returns the number, from one up, by which the peer can take the descriptor.
    pub fn send_descriptor(&mut self, link: Link, descriptor: BorrowedFd) -> io::Result<u64> {
        dispatch!(&mut self.all, link.transport, |it| it.send_descriptor(link.id, descriptor))
    }

    /// `None` if it was lost to our descriptor limit, or the link passes none.
    pub fn take_descriptor(&mut self, link: Link, number: u64) -> Option<OwnedFd> {
        dispatch!(&mut self.all, link.transport, |it| Transport::take_descriptor(
            it, link.id, number
        ))
    }

    /// Neighbours end this process's sleep by it.
    pub fn doorbell(&self) -> Arc<Doorbell> {
        self.all.shm.doorbell()
    }

    /// Adds to the transports' counters.
    pub fn count(&self, counters: &mut Counters) {
        for id in TransportId::ALL {
            dispatch!(&self.all, id, |it| it.count(counters));
        }
    }
}
