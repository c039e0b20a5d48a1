//! Shared memory as a transport, with kernel copy as its path.

use std::io;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use ferrule_base::counters::{Counter, Counters};
use ferrule_base::{explain, host_name};
use ferrule_datatype::{Buffer, MemoryKind, memory};

use super::{Connection, Connector, Shm};
use crate::transport::{Connect, PollCost, Properties, Rma, SocketKind, Terms, Transport};
use crate::{
    Access, Armed, Capabilities, Exposure, Header, Key, Limits, LinkId, Options, PathCapabilities,
    Retry, Sink, Transfer, TransportId,
};

/// Long enough to spread the cost of a frame, short enough for both ends to copy at once.
/// Packing is slower than copying, so it gains more from an early start of the reader.
const FRAMES: Range<usize> = 32 << 10..64 << 10;
const PACKED_FRAMES: Range<usize> = 8 << 10..32 << 10;

/// Beyond this, the round trip of a rendezvous costs less than a third copy might.
const EAGER: usize = 256 << 10;

/// A look at one ring costs a fraction of a pass, so a direct receive takes this many for each pass
/// that a waiter would spin.
const LOOKS_PER_SPIN: u32 = 2;

/// Below this, a system call costs more than a second copy.
const WORTH_A_CALL: usize = 32 << 10;

const _: () = assert!(crate::SHORT == super::INLINE);

fn cannot_share(error: io::Error) -> String {
    format!("cannot share memory on {}: {}", host_name(), explain(&error))
}

impl Connector {
    /// Ranks that share cores sleep often, and `membarrier` would interrupt those at work.
    fn wants_membarrier(&self, options: &Options) -> bool {
        self.has_membarrier() && options.ranks_per_core <= 1
    }
}

/// The terms are one byte, which says whether to use `membarrier`. The caller sends its bell, and
/// the callee the pair's segment and its own bell.
impl Connect for Connector {
    type Pending = Connection;
    type Connection = Connection;

    fn new() -> io::Result<Self> {
        Self::new()
    }

    fn offer(&self, options: &Options) -> Result<Terms, String> {
        let bell = self.bell().try_clone_to_owned().map_err(cannot_share)?;
        Ok(Terms { bytes: vec![self.wants_membarrier(options).into()], descriptors: vec![bell] })
    }

    fn answer(
        &self,
        options: &Options,
        mut offer: Terms,
    ) -> Result<Option<(Connection, Terms)>, String> {
        let Some(bell) = offer.descriptors.pop() else { return Ok(None) };
        let asymmetric = offer.bytes == [1] && self.wants_membarrier(options);
        let answer = || {
            let mut connection = self.create(bell, asymmetric)?;
            let segment = connection.segment().descriptor().expect("it is new");
            let segment = segment.try_clone_to_owned()?;
            connection.segment().close_descriptor();
            let descriptors = vec![segment, self.bell().try_clone_to_owned()?];
            Ok(Some((connection, Terms { bytes: vec![asymmetric.into()], descriptors })))
        };
        answer().map_err(cannot_share)
    }

    fn confirm(&self, answer: Terms) -> Result<(Connection, Vec<u8>), String> {
        let [segment, bell] = <[OwnedFd; 2]>::try_from(answer.descriptors)
            .map_err(|_| "its shared memory did not arrive")?;
        Ok((self.join(segment, bell, answer.bytes == [1]).map_err(cannot_share)?, Vec::new()))
    }

    fn finish(connection: Connection, _: &[u8]) -> Result<Connection, String> {
        Ok(connection)
    }
}

impl Transport for Shm {
    type Connector = Connector;

    const PROPERTIES: Properties = Properties {
        title: "shared memory",
        capabilities: Capabilities { shares_memory: true },
        path: Some(PathCapabilities {
            memory: MemoryKind::Host,
            min_len: WORTH_A_CALL,
            segment: usize::MAX,
            uses_cpu: true,
        }),
        poll_cost: PollCost::Loads,
        socket: SocketKind::Unix,
        needs_ready: false,
        falls_back: false,
        is_for_tests: false,
    };

    fn new(connector: &Connector, options: &Options) -> io::Result<Self> {
        Ok(Self { kernel_copy: options.kernel_copy, ..Self::new(connector.clone())? })
    }

    fn attach(&mut self, id: LinkId, end: Connection, socket: Arc<OwnedFd>) -> io::Result<()> {
        self.attach(id, end, socket)
    }

    fn detach(&mut self, id: LinkId) {
        self.detach(id);
    }

    fn is_active(&self) -> bool {
        true
    }

    #[inline]
    fn limits(&self, id: LinkId, message: &Buffer) -> Limits {
        let frames = if message.as_contiguous().is_some() { FRAMES } else { PACKED_FRAMES };
        let frame = (message.len() / 4).clamp(frames.start, frames.end);
        let most = self.max_payload(id);
        Limits { frame: frame.min(most), eager: most.min(EAGER) }
    }

    #[inline(always)]
    fn try_send_short(&mut self, id: LinkId, header: Header, bytes: &[u8]) -> Result<(), Retry> {
        self.try_send_short(id, header, bytes)
    }

    #[inline]
    fn try_send(&mut self, id: LinkId, header: Header, message: &Buffer) -> Result<(), Retry> {
        self.try_send(id, header, message, 0)
    }

    #[inline]
    fn send(
        &mut self,
        id: LinkId,
        header: Header,
        message: &Buffer,
        offset: usize,
    ) -> Result<(), Retry> {
        self.try_send(id, header, message, offset)
    }

    #[inline(always)]
    fn receive_direct(
        &mut self,
        id: LinkId,
        spins: u32,
        room: &mut [u8],
        wanted: impl FnOnce(Header) -> bool,
    ) -> Option<Header> {
        let header = self.await_header(id, spins * LOOKS_PER_SPIN)?;
        let is_wanted = wanted(header);
        let room = room.get_mut(..header.payload_len()).filter(|_| is_wanted)?;
        self.receive_one(
            id,
            #[inline(always)]
            |payload| memory::copy_slice(payload, room),
        );
        Some(header)
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.poll(sink)
    }

    fn sweep(&mut self) {
        self.sweep();
    }

    fn drain(&mut self, id: LinkId, sink: &mut impl Sink) {
        self.drain(id, sink);
    }

    fn is_flushed(&mut self, _: LinkId) -> bool {
        true
    }

    fn arm(&mut self, armed: &mut Armed) -> bool {
        self.arm(armed)
    }

    fn disarm(&mut self) {
        self.disarm();
    }

    fn send_descriptor(&mut self, id: LinkId, descriptor: BorrowedFd) -> io::Result<u64> {
        self.send_descriptor(id, descriptor)
    }

    fn take_descriptor(&mut self, id: LinkId, number: u64) -> Option<OwnedFd> {
        self.take_descriptor(id, number)
    }

    fn count(&self, counters: &mut Counters) {
        counters[Counter::ShmSent] += self.traffic.sent + self.by_kernel.sent;
        counters[Counter::ShmReceived] += self.traffic.received + self.by_kernel.received;
        counters[Counter::ShmCopied] += self.traffic.sent + self.traffic.received;
    }
}

impl Rma for Shm {
    fn has_path(&self, _: LinkId) -> bool {
        self.kernel_copy
    }

    fn expose(
        &mut self,
        transport: TransportId,
        _: LinkId,
        memory: Range<usize>,
        access: Access,
    ) -> Option<Exposure> {
        let key = Key { address: memory.start as u64, remote_keys: None };
        Some(Exposure { transport, access, key, lease: None })
    }

    fn retire(&mut self, exposure: Exposure, moved: usize) {
        match exposure.access {
            Access::Read => self.by_kernel.sent += moved as u64,
            Access::Write => self.by_kernel.received += moved as u64,
        }
    }

    fn accepts(&self, id: LinkId, key: &Key) -> bool {
        key.remote_keys.is_none() && self.neighbour(id).is_some()
    }

    fn get(&mut self, id: LinkId, key: Key, into: (Buffer, Range<usize>), _: u64) -> Transfer {
        let (mut buffer, range) = into;
        if let (None, Some(bytes)) = (key.remote_keys, buffer.bytes_mut())
            && let Some(neighbour) = self.neighbour(id)
            && neighbour.read(key.address, &mut bytes[range.clone()]).is_ok()
        {
            self.by_kernel.received += range.len() as u64;
            return Transfer::Done;
        }
        Transfer::Refused
    }

    fn put(&mut self, id: LinkId, key: Key, from: (Buffer, Range<usize>), _: u64) -> Transfer {
        let (buffer, range) = from;
        if let (None, Some(bytes)) = (key.remote_keys, buffer.bytes())
            && let Some(neighbour) = self.neighbour(id)
            && neighbour.write(key.address, &bytes[range.clone()]).is_ok()
        {
            self.by_kernel.sent += range.len() as u64;
            return Transfer::Done;
        }
        Transfer::Refused
    }

    fn peer_is_polling(&self, id: LinkId) -> bool {
        self.is_present(id)
    }
}
