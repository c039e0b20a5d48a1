//! Verbs as a transport, with RDMA as its path.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use ferrule_base::counters::{Counter, Counters};
use ferrule_base::host_name;
use ferrule_datatype::{Buffer, MemoryKind, memory};

use super::device::{self, Device};
use super::{Connection, Connector, Error, MAX_PAYLOAD, Pending, Remote, RemoteOp, Verbs};
use crate::transport::{Connect, PollCost, Properties, Rma, SocketKind, Terms, Transport};
use crate::{
    Access, Armed, Capabilities, Exposure, Header, Key, Limits, LinkId, Options, PathCapabilities,
    Registration, Retry, Sink, Transfer, TransportId,
};

/// Reading one segment takes much longer than asking for the next.
const SEGMENT: usize = 8 << 20;

/// A look at a ring also polls the queue. This leaves time for a round trip on a network.
const SPINS_PER_LOOK: u32 = 4;

fn here(cause: Error) -> String {
    format!("on {}, {cause}", host_name())
}

fn terms(bytes: Vec<u8>) -> Terms {
    Terms { bytes, descriptors: Vec::new() }
}

impl<D: Device> Connect for Connector<D>
where
    Self: Default,
{
    type Pending = Pending<D>;
    type Connection = Connection<D>;

    fn new() -> io::Result<Self> {
        Ok(Self::default())
    }

    fn offer(&self, _: &Options) -> Result<Terms, String> {
        self.offer().map(terms).map_err(here)
    }

    fn answer(&self, _: &Options, offer: Terms) -> Result<Option<(Pending<D>, Terms)>, String> {
        let answer = self.answer(&offer.bytes).map_err(here)?;
        Ok(answer.map(|(pending, bytes)| (pending, terms(bytes))))
    }

    fn confirm(&self, answer: Terms) -> Result<(Connection<D>, Vec<u8>), String> {
        self.confirm(&answer.bytes).map_err(here)
    }

    fn finish(pending: Pending<D>, confirmation: &[u8]) -> Result<Connection<D>, String> {
        pending.finish(confirmation).map_err(here)
    }
}

impl<D: Device> Transport for Verbs<D>
where
    Connector<D>: Default,
{
    type Connector = Connector<D>;

    const PROPERTIES: Properties = Properties {
        title: "RDMA",
        capabilities: Capabilities { shares_memory: false },
        path: Some(PathCapabilities {
            memory: MemoryKind::Host,
            // One frame is cheaper to copy than to register.
            min_len: MAX_PAYLOAD + 1,
            segment: SEGMENT,
            uses_cpu: false,
        }),
        poll_cost: PollCost::Call,
        socket: SocketKind::Network,
        needs_ready: true,
        falls_back: true,
        is_for_tests: false,
    };

    fn new(connector: &Connector<D>, _: &Options) -> io::Result<Self> {
        Ok(Self::new(connector.clone()))
    }

    fn attach(&mut self, id: LinkId, end: Connection<D>, _: Arc<OwnedFd>) -> io::Result<()> {
        self.attach(id, end);
        Ok(())
    }

    fn detach(&mut self, id: LinkId) {
        self.detach(id);
    }

    #[inline]
    fn is_active(&self) -> bool {
        self.is_active()
    }

    #[inline]
    fn limits(&self, _: LinkId, _: &Buffer) -> Limits {
        Limits { frame: MAX_PAYLOAD, eager: 2 * MAX_PAYLOAD }
    }

    /// It is out of line, so that the path through shared memory saves no registers for it.
    #[inline(never)]
    fn try_send_short(&mut self, id: LinkId, header: Header, bytes: &[u8]) -> Result<(), Retry> {
        self.try_send(
            id,
            header,
            #[inline(always)]
            |room| memory::copy_slice(bytes, room),
        )
    }

    #[inline]
    fn try_send(&mut self, id: LinkId, header: Header, message: &Buffer) -> Result<(), Retry> {
        self.send(id, header, message, 0)
    }

    #[inline]
    fn send(
        &mut self,
        id: LinkId,
        header: Header,
        message: &Buffer,
        offset: usize,
    ) -> Result<(), Retry> {
        self.try_send(id, header, |room| message.pack(offset, room))
    }

    #[inline(never)]
    fn receive_direct(
        &mut self,
        id: LinkId,
        spins: u32,
        room: &mut [u8],
        wanted: impl FnOnce(Header) -> bool,
    ) -> Option<Header> {
        self.receive_next(id, spins / SPINS_PER_LOOK, |header, payload| {
            let is_wanted = wanted(header);
            memory::copy_slice(payload, room.get_mut(..payload.len()).filter(|_| is_wanted)?);
            Some(header)
        })
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.poll(sink)
    }

    fn drain(&mut self, id: LinkId, sink: &mut impl Sink) {
        self.drain(id, sink);
    }

    fn is_flushed(&mut self, id: LinkId) -> bool {
        self.is_flushed(id)
    }

    fn arm(&mut self, armed: &mut Armed) -> bool {
        !self.is_active() || self.arm(armed)
    }

    fn disarm(&mut self) {
        if self.is_active() {
            self.disarm();
        }
    }

    fn count(&self, counters: &mut Counters) {
        let traffic = self.traffic();
        counters[Counter::VerbsSent] += traffic.sent;
        counters[Counter::VerbsReceived] += traffic.received;
        counters[Counter::VerbsCopied] += traffic.copied;
        for rail in &self.rails {
            counters[Counter::VerbsWorkRequests] += rail.posts;
            counters[Counter::VerbsSendCompletions] += rail.send_completions;
        }
        counters[Counter::VerbsRingMessages] += self.counts.ring_packets;
        counters[Counter::CacheRegistrations] += self.cache.counts.registrations;
        counters[Counter::CacheHits] += self.cache.counts.hits;
        counters[Counter::CacheInvalidations] += self.cache.counts.invalidations;
    }
}

impl<D: Device> Rma for Verbs<D> {
    fn has_path(&self, _: LinkId) -> bool {
        true
    }

    fn expose(
        &mut self,
        transport: TransportId,
        id: LinkId,
        memory: Range<usize>,
        access: Access,
    ) -> Option<Exposure> {
        // The cache's registrations outlive a transfer, so peers must not be able to write to them.
        if access == Access::Write || memory.is_empty() {
            return None;
        }
        let address = memory.start as u64;
        let lease = self.lease(id, memory, device::Access::Source)?;
        let remote_keys = Some(std::array::from_fn(|rail| self.cache.keys(&lease, rail).remote));
        Some(Exposure { transport, access, key: Key { address, remote_keys }, lease: Some(lease) })
    }

    fn retire(&mut self, exposure: Exposure, moved: usize) {
        self.counts.direct.sent += moved as u64;
        exposure.lease.into_iter().for_each(|lease| self.cache.release(lease));
    }

    fn accepts(&self, _: LinkId, key: &Key) -> bool {
        key.remote_keys.is_some()
    }

    fn get(&mut self, id: LinkId, key: Key, into: (Buffer, Range<usize>), token: u64) -> Transfer {
        let Some(remote) = Remote::of(key) else { return Transfer::Refused };
        self.start(id, RemoteOp::Read, into, remote, token);
        Transfer::Started
    }

    fn put(&mut self, id: LinkId, key: Key, from: (Buffer, Range<usize>), token: u64) -> Transfer {
        let Some(remote) = Remote::of(key) else { return Transfer::Refused };
        self.start(id, RemoteOp::Write, from, remote, token);
        Transfer::Started
    }

    fn flush(&mut self, id: LinkId, key: Key, token: u64) -> Transfer {
        let Some(remote) = Remote::of(key) else { return Transfer::Refused };
        self.start_flush(id, remote, token);
        Transfer::Started
    }

    unsafe fn register(&mut self, memory: Range<usize>) -> Option<Registration> {
        // SAFETY: the caller's promise.
        let published = unsafe { self.publish(memory) };
        let published = published
            .inspect_err(|error| tracing::info!(%error, "memory stays private"))
            .ok()??;
        Some(Registration::new(published.remote().key(), published))
    }
}
