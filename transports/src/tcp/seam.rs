//! TCP as a transport.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use ferrule_base::counters::{Counter, Counters};
use ferrule_datatype::Buffer;

use super::Tcp;
use crate::transport::{Connect, PollCost, Properties, Rma, SocketKind, Terms, Transport};
use crate::{Armed, Capabilities, Header, Limits, LinkId, Options, Retry, Sink};

/// These bound how long a control frame waits behind data, and the memory for packing a frame.
const FRAME: usize = 8 << 20;
const PACKED_FRAME: usize = 128 << 10;

/// The link is the handshake's own socket, so there is nothing to negotiate.
pub struct Connector;

impl Connect for Connector {
    type Pending = ();
    type Connection = ();

    fn new() -> io::Result<Self> {
        Ok(Self)
    }

    fn offer(&self, _: &Options) -> Result<Terms, String> {
        Ok(Terms::default())
    }

    fn answer(&self, _: &Options, _: Terms) -> Result<Option<((), Terms)>, String> {
        Ok(Some(((), Terms::default())))
    }

    fn confirm(&self, _: Terms) -> Result<((), Vec<u8>), String> {
        Ok(((), Vec::new()))
    }

    fn finish((): (), _: &[u8]) -> Result<(), String> {
        Ok(())
    }
}

impl Transport for Tcp {
    type Connector = Connector;

    const PROPERTIES: Properties = Properties {
        title: "TCP",
        capabilities: Capabilities { shares_memory: false },
        path: None,
        poll_cost: PollCost::SystemCall,
        socket: SocketKind::Any,
        needs_ready: false,
        falls_back: false,
        is_for_tests: false,
    };

    fn new(_: &Connector, _: &Options) -> io::Result<Self> {
        Self::new()
    }

    fn attach(&mut self, id: LinkId, (): (), socket: Arc<OwnedFd>) -> io::Result<()> {
        self.attach(id, socket)
    }

    fn detach(&mut self, id: LinkId) {
        self.detach(id);
    }

    #[inline]
    fn is_active(&self) -> bool {
        self.is_active()
    }

    fn limits(&self, _: LinkId, message: &Buffer) -> Limits {
        let frame = if message.as_contiguous().is_some() { FRAME } else { PACKED_FRAME };
        Limits { frame, eager: PACKED_FRAME }
    }

    fn send(
        &mut self,
        id: LinkId,
        header: Header,
        message: &Buffer,
        offset: usize,
    ) -> Result<(), Retry> {
        let len = header.payload_len();
        if let Some(bytes) = message.bytes() {
            return self.send(id, header, &bytes[offset..offset + len]);
        }
        let mut staging = std::mem::take(&mut self.staging);
        staging.resize(len, 0);
        message.pack(offset, &mut staging);
        self.traffic.copied += len as u64;
        let sent = self.send(id, header, &staging);
        self.staging = staging;
        sent
    }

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
        armed.descriptors.push(self.descriptor().as_raw_fd());
        self.set_deadlines(armed);
        true
    }

    fn count(&self, counters: &mut Counters) {
        counters[Counter::TcpSent] += self.traffic.sent;
        counters[Counter::TcpReceived] += self.traffic.received;
        counters[Counter::TcpCopied] += self.traffic.copied;
    }
}

impl Rma for Tcp {}
