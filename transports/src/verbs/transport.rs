//! Verbs behind the traits that every transport implements.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use ferrule_base::counters::{Counter, Counters};
use ferrule_base::host_name;
use ferrule_datatype::{Buffer, memory};

use super::device::Device;
use super::end::Service;
use super::{Connection, Connector, Counts, Error, MAX_PAYLOAD, Pending, Verbs};
use crate::transport::{Connect, FailedRoutes, PollCost, Properties, SocketKind, Terms, Transport};
use crate::{
    Armed, Capabilities, Concern, Header, Limits, LinkId, Options, Proof, Retry, Sink, TransportId,
    Unfinished,
};

/// A look at a ring also polls the queue. This leaves time for a round trip on a network.
const SPINS_PER_LOOK: u32 = 4;

fn here(cause: Error) -> String {
    format!("on {}, {cause}", host_name())
}

fn terms(bytes: Vec<u8>) -> Terms {
    Terms { bytes, descriptors: Vec::new() }
}

impl<D: Device> Connector<D> {
    fn begin_handshake(&self, options: &Options) {
        self.share_budget_among(options.ranks_on_node);
        self.expire_failures(Instant::now(), options.retry_period);
        if let Some(job) = options.job {
            self.join_neighbours(job, options.retry_period);
        }
    }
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

    fn offer(&self, options: &Options) -> Result<Terms, String> {
        self.begin_handshake(options);
        self.offer(options.is_successor).map(terms).map_err(here)
    }

    fn answer(
        &self,
        options: &Options,
        offer: Terms,
    ) -> Result<Option<(Pending<D>, Terms)>, String> {
        self.begin_handshake(options);
        let answer = self.answer(&offer.bytes).map_err(here)?;
        // Ports without a cable are common, and worth a word only to a user who demands RDMA.
        if answer.is_none()
            && !options.transports.contains(&TransportId::FALLBACK)
            && let Some(error) = self.why_no_port(&offer.bytes)
        {
            return Err(error.to_string());
        }
        Ok(answer.map(|(pending, bytes)| (pending, terms(bytes))))
    }

    fn confirm(&self, answer: Terms) -> Result<(Connection<D>, Vec<u8>), String> {
        self.confirm(&answer.bytes).map_err(here)
    }

    fn finish(pending: Pending<D>, confirmation: &[u8]) -> Result<Connection<D>, String> {
        pending.finish(confirmation).map_err(here)
    }

    fn failed_routes(&self, offer: &[u8]) -> Option<FailedRoutes> {
        self.failed_routes(offer)
    }

    fn learn(&self, failed: &FailedRoutes) {
        self.learn(failed);
    }

    fn has_other_terms(&self) -> bool {
        self.has_other_terms()
    }

    fn take_warnings(&self) -> Vec<String> {
        self.take_warnings()
    }

    fn ports(connection: &Connection<D>) -> Vec<String> {
        connection.ports()
    }

    fn rails(connection: &Connection<D>) -> usize {
        if let Service::Reliable(it) = connection { it.ports().len() } else { 0 }
    }

    fn prove(connection: &mut Connection<D>) -> Option<Proof> {
        connection.prove().map(|mut proof| Proof(Box::new(move |now| proof.poll(now))))
    }
}

impl<D: Device> Transport for Verbs<D>
where
    Connector<D>: Default,
{
    type Connector = Connector<D>;

    const PROPERTIES: Properties = Properties {
        title: "RDMA",
        capabilities: Capabilities { shares_memory: false, is_resumable: true },
        path: Some(super::rma::CAPABILITIES),
        poll_cost: PollCost::Call,
        socket: SocketKind::Network,
        needs_ready: true,
        falls_back: true,
        is_for_tests: false,
    };

    fn new(connector: &Connector<D>, _: &Options) -> io::Result<Self> {
        Ok(Self::new(connector.clone()))
    }

    fn attach(
        &mut self,
        id: LinkId,
        end: Connection<D>,
        _: Option<Arc<OwnedFd>>,
    ) -> io::Result<()> {
        self.attach(id, end);
        Ok(())
    }

    fn detach(&mut self, id: LinkId) {
        self.detach(id);
    }

    fn suspend(&mut self, id: LinkId, sink: &mut impl Sink) -> Unfinished {
        self.suspend(id, sink)
    }

    #[inline]
    fn is_active(&self) -> bool {
        self.is_active()
    }

    #[inline]
    fn limits(&self, _: LinkId, _: &Buffer) -> Limits {
        Limits { frame: MAX_PAYLOAD, eager: 2 * MAX_PAYLOAD }
    }

    fn rails(&self, id: LinkId) -> Vec<[usize; 2]> {
        let Some(link) = self.links.get(id) else { return vec![self.datagrams.rails(id)] };
        let rails = link.qps.iter().map(|qp| [qp.rail, qp.peer_rail]);
        BTreeSet::from_iter(rails).into_iter().collect()
    }

    /// It is out of line, so that the path through shared memory saves no registers for it.
    #[inline(never)]
    fn try_send_short(&mut self, id: LinkId, header: Header, bytes: &[u8]) -> Result<(), Retry> {
        self.send_with(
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

    #[inline(never)]
    fn send(
        &mut self,
        id: LinkId,
        header: Header,
        message: &Buffer,
        offset: usize,
    ) -> Result<(), Retry> {
        self.send_with(id, header, |room| message.pack(offset, room))
    }

    #[inline(never)]
    fn receive_direct(
        &mut self,
        id: LinkId,
        spins: u32,
        room: &mut [u8],
        wanted: impl FnOnce(Header) -> bool,
    ) -> Option<Header> {
        self.receive_next(
            id,
            spins / SPINS_PER_LOOK,
            #[inline(always)]
            |header, payload| {
                if !wanted(header) {
                    return None;
                }
                memory::copy_slice(payload, room.get_mut(..payload.len())?);
                Some(header)
            },
        )
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.poll(sink)
    }

    fn probe_silent_links(&mut self, sink: &mut impl Sink) {
        if self.is_active() {
            let unanswered = self.probe_silent_links(Instant::now());
            unanswered.into_iter().for_each(|id| sink.concern(id, Concern::Silent));
        }
    }

    fn note_alive(&mut self, id: LinkId) {
        if self.datagrams.has(id) {
            self.datagrams.note_alive(id);
        }
    }

    fn drain(&mut self, id: LinkId, sink: &mut impl Sink) {
        self.drain(id, sink);
    }

    fn is_flushed(&mut self, id: LinkId) -> bool {
        self.is_flushed(id)
    }

    fn arm(&mut self, armed: &mut Armed) -> bool {
        self.arm(armed)
    }

    fn disarm(&mut self) {
        self.disarm();
    }

    fn count(&self, counters: &mut Counters) {
        let Counts { frames, direct, .. } = self.counts;
        counters[Counter::VerbsSent] += frames.sent + direct.sent;
        counters[Counter::VerbsReceived] += frames.received + direct.received;
        counters[Counter::VerbsCopied] += frames.sent + frames.received;
        for rail in &self.rails {
            counters[Counter::VerbsWorkRequests] += rail.posts;
            counters[Counter::VerbsSendCompletions] += rail.send_completions;
        }
        counters[Counter::VerbsRingMessages] += self.counts.ring_packets;
        counters[Counter::VerbsQueuePairs] += self.counts.queue_pairs;
        self.datagrams.count(counters);
        let cache = self.cache.counts();
        counters[Counter::CacheRegistrations] += cache.registrations;
        counters[Counter::CacheHits] += cache.hits;
        counters[Counter::CacheInvalidations] += cache.invalidations;
    }
}
