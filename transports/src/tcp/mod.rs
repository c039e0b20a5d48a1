//! Frames over a stream socket: the transport that always works.
//!
//! Large payloads are written from the sender's buffer and read into the receiver's, so a link
//! keeps no more than the start of one short frame, and a [`Batch`] of those that it sends.

mod batch;
mod connector;
pub mod silence;

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_base::counters::{Counter, Counters};
use ferrule_datatype::Buffer;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{self, MsgFlags};

use self::batch::{Batch, Burst, Flusher};
pub use self::connector::Connector;
use self::silence::Timer;
use crate::frame::Traffic;
use crate::link_map::LinkMap;
use crate::transport::{PollCost, Properties, Rma, SocketKind, Transport};
use crate::{Armed, Capabilities, Header, Limits, LinkId, Options, Retry, Sink};

/// Payloads up to this long always reach [`Sink::frame`] in one piece.
const ALWAYS_WHOLE: usize = 1 << 10;

/// How far a read goes past the current frame, which bounds what is copied of a large payload.
const READ_AHEAD: usize = 8 << 10;

const SCRATCH: usize = 64 << 10;

/// With this few links, trying each socket takes fewer system calls than asking `epoll` first.
const READ_BLINDLY: usize = 2;

/// No event says that a link has become flushed, so a sleeper looks at least this often.
const LONGEST_FLUSH_SLEEP: Duration = Duration::from_millis(128);

/// These bound how long a control frame waits behind data, and the memory for packing a frame.
const FRAME: usize = 8 << 20;
const PACKED_FRAME: usize = 128 << 10;

struct Link {
    socket: Arc<OwnedFd>,
    /// How much the socket has taken of the frame that is being sent.
    written: usize,
    /// The last write was cut short, so `epoll` also reports room.
    blocked: bool,
    /// The start of a frame that is too short to deliver yet.
    partial: Vec<u8>,
    /// Bytes still to come of a payload that is delivered in pieces.
    expected: usize,
    /// The link is in `Tcp::unacknowledged`.
    has_sent: bool,
    burst: Burst,
    /// While it has any bytes, nothing else may be written.
    batch: Arc<Batch>,
    /// The link is in `Tcp::batching`.
    is_batching: bool,
}

pub struct Tcp {
    links: LinkMap<Link>,
    ids: Vec<LinkId>,
    /// The links that may have data in flight, and when to look for silent nodes among them.
    unacknowledged: Vec<LinkId>,
    silence_check: Timer,
    /// The links whose batches may have bytes.
    batching: Vec<LinkId>,
    flusher: Flusher,
    polls: u64,
    /// The links that `is_flushed` last found unflushed, and since when.
    flushing: Vec<(LinkId, Instant)>,
    /// Readable when a poll would find something, or a link that was full has room.
    epoll: Epoll,
    scratch: Vec<u8>,
    /// A socket is written from memory, so what is not contiguous is packed here first.
    staging: Vec<u8>,
    traffic: Traffic,
    /// Bytes that went through `scratch` or `staging`.
    copied: u64,
}

impl Transport for Tcp {
    type Connector = Connector;

    const PROPERTIES: Properties = Properties {
        title: "TCP",
        capabilities: Capabilities { shares_memory: false, is_resumable: false },
        path: None,
        poll_cost: PollCost::SystemCall,
        socket: SocketKind::Any,
        needs_ready: false,
        falls_back: false,
        is_for_tests: false,
    };

    fn new(_: &Connector, _: &Options) -> io::Result<Self> {
        Ok(Self {
            links: LinkMap::new(),
            ids: Vec::new(),
            unacknowledged: Vec::new(),
            silence_check: Timer::default(),
            batching: Vec::new(),
            flusher: Flusher::default(),
            polls: 0,
            flushing: Vec::new(),
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            scratch: Vec::new(),
            staging: Vec::new(),
            traffic: Traffic::default(),
            copied: 0,
        })
    }

    #[inline]
    fn is_active(&self) -> bool {
        !self.ids.is_empty()
    }

    fn attach(&mut self, id: LinkId, (): (), socket: Option<Arc<OwnedFd>>) -> io::Result<()> {
        let socket = socket.expect("the link is not resumable");
        self.epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, id.0.into()))?;
        self.scratch.resize(SCRATCH, 0);
        let (written, blocked, partial, expected, has_sent, burst, is_batching) =
            Default::default();
        let batch = Batch::new(socket.clone());
        let link = Link {
            socket,
            written,
            blocked,
            partial,
            expected,
            has_sent,
            burst,
            batch,
            is_batching,
        };
        self.links.insert(id, link);
        self.ids.push(id);
        Ok(())
    }

    fn detach(&mut self, id: LinkId) {
        self.epoll.delete(&self.links.remove(id).socket).expect("attach added the socket");
        self.ids.retain(|&other| other != id);
        self.unacknowledged.retain(|&other| other != id);
        self.batching.retain(|&other| other != id);
        self.flushing.retain(|&(other, _)| other != id);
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
            return self.write(id, header, &bytes[offset..offset + len]);
        }
        let mut staging = std::mem::take(&mut self.staging);
        staging.resize(len, 0);
        message.pack(offset, &mut staging);
        self.copied += len as u64;
        let written = self.write(id, header, &staging);
        self.staging = staging;
        written
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.polls += 1;
        self.flush_batches();
        let mut moved = self.silence_check.is_due() && self.report_silent(sink);
        if self.ids.len() <= READ_BLINDLY {
            for index in 0..self.ids.len() {
                moved |= self.receive(self.ids[index], sink);
            }
            return moved;
        }
        let mut events = [EpollEvent::empty(); 32];
        let ready = self.epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        for event in events[..ready].iter().filter(|event| event.events() != EpollFlags::EPOLLOUT) {
            moved |= self.receive(LinkId(event.data() as u32), sink);
        }
        moved
    }

    fn drain(&mut self, id: LinkId, sink: &mut impl Sink) {
        while let Ok(true) = self.read(id, sink) {}
    }

    fn is_flushed(&mut self, id: LinkId) -> bool {
        let is_flushed = self.links[id].batch.flush() && self.links[id].is_acknowledged();
        if is_flushed {
            self.flushing.retain(|&(other, _)| other != id);
        } else if self.flushing.iter().all(|&(other, _)| other != id) {
            self.flushing.push((id, Instant::now()));
        }
        is_flushed
    }

    /// No event announces an acknowledgement or the lack of one, so those need deadlines.
    fn arm(&mut self, armed: &mut Armed) -> bool {
        self.flush_batches();
        armed.descriptors.push(self.epoll.0.as_raw_fd());
        // One link with data in flight is enough to need the deadline, so the rest are not asked.
        while let Some(id) = self.unacknowledged.pop_if(|&mut id| self.links[id].is_acknowledged())
        {
            self.links[id].has_sent = false;
        }
        if self.unacknowledged.is_empty() {
            self.silence_check = Timer::default();
        }
        armed.wake_by(self.silence_check.deadline());
        self.flushing.retain(|&(id, _)| !self.links[id].is_acknowledged());
        if let Some(&(_, since)) = self.flushing.last() {
            armed.back_off(since, LONGEST_FLUSH_SLEEP);
        }
        true
    }

    fn count(&self, counters: &mut Counters) {
        counters[Counter::TcpSent] += self.traffic.sent;
        counters[Counter::TcpReceived] += self.traffic.received;
        counters[Counter::TcpCopied] += self.copied;
    }
}

impl Rma for Tcp {}

impl Tcp {
    /// After `Retry` a part may have gone out, so the caller must come back with the same frame.
    fn write(&mut self, id: LinkId, header: Header, payload: &[u8]) -> Result<(), Retry> {
        let link = &mut self.links[id];
        if !std::mem::replace(&mut link.has_sent, true) {
            self.unacknowledged.push(id);
            self.silence_check.start();
        }
        let (header, len) = (header.to_bytes(), Header::SIZE + payload.len());
        let is_short = payload.len() <= ALWAYS_WHOLE;
        if is_short
            && link.written == 0
            && link.burst.goes_on(self.polls)
            && self.flusher.hold(&link.batch, [&header, payload])
        {
            link.written = len;
            self.batching.extend((!std::mem::replace(&mut link.is_batching, true)).then_some(id));
        } else if !link.is_batching || link.batch.flush() {
            let mut rest = if is_short {
                // The kernel takes one short buffer faster than two.
                self.scratch[..Header::SIZE].copy_from_slice(&header);
                self.scratch[Header::SIZE..len].copy_from_slice(payload);
                &mut [IoSlice::new(&self.scratch[..len])][..]
            } else {
                &mut [IoSlice::new(&header), IoSlice::new(payload)][..]
            };
            IoSlice::advance_slices(&mut rest, link.written);
            link.written += link.write(rest);
        }
        let blocked = link.written < len;
        if std::mem::replace(&mut link.blocked, blocked) != blocked {
            let room = if blocked { EpollFlags::EPOLLOUT } else { EpollFlags::empty() };
            let mut interest = EpollEvent::new(EpollFlags::EPOLLIN | room, id.0.into());
            self.epoll.modify(&link.socket, &mut interest).expect("attach added the socket");
        }
        if blocked {
            return Err(Retry);
        }
        link.written = 0;
        link.burst.note_sent(self.polls);
        self.traffic.sent += payload.len() as u64;
        Ok(())
    }

    fn flush_batches(&mut self) {
        self.batching.retain(|&id| {
            let link = &mut self.links[id];
            link.is_batching = !link.batch.flush();
            link.is_batching
        });
    }

    fn receive(&mut self, id: LinkId, sink: &mut impl Sink) -> bool {
        self.read(id, sink).unwrap_or_else(|cause| {
            sink.failed(id, cause);
            true
        })
    }

    /// Reads once, and again for as long as a payload keeps coming.
    fn read(&mut self, id: LinkId, sink: &mut impl Sink) -> io::Result<bool> {
        let link = &mut self.links[id];
        let mut moved = false;
        while !moved || link.expected > 0 {
            if link.expected >= READ_AHEAD
                && let Some(landing) = sink.landing(id)
            {
                let room = landing.len().min(link.expected);
                let Some(len) = link.read(&mut landing[..room])? else { break };
                link.expected -= len;
                self.traffic.received += len as u64;
                sink.landed(id, len);
            } else {
                let kept = link.partial.len();
                let end = (kept + link.expected + READ_AHEAD).min(self.scratch.len());
                let Some(len) = link.read(&mut self.scratch[kept..end])? else { break };
                self.scratch[..kept].copy_from_slice(&link.partial);
                let delivered = link.deliver(id, &self.scratch[..kept + len], sink);
                self.traffic.received += delivered;
                self.copied += delivered;
            }
            moved = true;
        }
        Ok(moved)
    }

    /// Reports the links whose node has vanished with data on its way. Whether there were any.
    #[cold]
    fn report_silent(&mut self, sink: &mut impl Sink) -> bool {
        let mut found = false;
        self.unacknowledged.retain(|&id| {
            let link = &mut self.links[id];
            if silence::is_unanswered(link.socket.as_fd()) {
                sink.failed(id, silence::error());
                found = true;
            }
            link.has_sent = !link.is_acknowledged();
            link.has_sent
        });
        self.silence_check = Timer::default();
        if !self.unacknowledged.is_empty() {
            self.silence_check.start();
        }
        found
    }
}

impl Link {
    /// Whether the peer's kernel has all that the socket has taken.
    fn is_acknowledged(&self) -> bool {
        let mut queued: libc::c_int = 0;
        // SAFETY: on a socket, TIOCOUTQ stores one `int`.
        unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) };
        queued == 0
    }

    /// A broken socket takes nothing; reading it tells why.
    fn write(&self, slices: &[IoSlice]) -> usize {
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        match slices {
            [only] => socket::send(self.socket.as_raw_fd(), only, flags),
            _ => socket::sendmsg::<()>(self.socket.as_raw_fd(), slices, &[], flags, None),
        }
        .unwrap_or(0)
    }

    fn read(&self, into: &mut [u8]) -> io::Result<Option<usize>> {
        match socket::recv(self.socket.as_raw_fd(), into, MsgFlags::MSG_DONTWAIT) {
            Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection")),
            Ok(len) => Ok(Some(len)),
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Cuts `bytes` into frames, and returns how many were payload.
    fn deliver(&mut self, id: LinkId, mut bytes: &[u8], sink: &mut impl Sink) -> u64 {
        let mut delivered = 0;
        while !bytes.is_empty() {
            if self.expected > 0 {
                let piece;
                (piece, bytes) = bytes.split_at(self.expected.min(bytes.len()));
                self.expected -= piece.len();
                delivered += piece.len();
                sink.piece(id, piece);
                continue;
            }
            let Some((&header, rest)) = bytes.split_first_chunk() else { break };
            let header = Header::from_bytes(header);
            if let Some((payload, rest)) = rest.split_at_checked(header.payload_len()) {
                // What has been read cannot wait, whatever the sink would prefer.
                let _ = sink.frame(id, header, payload);
                delivered += payload.len();
                bytes = rest;
            } else if header.payload_len() > ALWAYS_WHOLE {
                sink.begin(id, header);
                self.expected = header.payload_len();
                bytes = rest;
            } else {
                break;
            }
        }
        self.partial.clear();
        self.partial.extend_from_slice(bytes);
        delivered as u64
    }
}
