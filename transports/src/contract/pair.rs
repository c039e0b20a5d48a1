//! Two processes' transports in one thread, joined through the public seam.
//!
//! An end that has gone to sleep runs again only once a descriptor is readable or its deadline has
//! come. So a lost wake-up in any test is a hang, which ends in a panic.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::ops::{ControlFlow, Range};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ferrule_datatype::Buffer;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::verbs::tests::{Model, OPTIONS, Shared, Simulated};
use crate::{
    Armed, Connector, Header, Link, LinkId, Options, Registration, Sink, TransportId, Transports,
    Unfinished, verbs,
};

const PATIENCE: Duration = Duration::from_secs(60);

/// Each end's name for the other.
const ID: LinkId = LinkId(3);

/// All that can run here, or those of them that `FERRULE_TRANSPORTS` names.
pub fn transports() -> impl Iterator<Item = TransportId> {
    let has_port = verbs::installed_ports().iter().any(|port| port.is_active());
    let named = std::env::var("FERRULE_TRANSPORTS").ok();
    let is_usable = move |id: &TransportId| match &named {
        Some(named) => named.split(',').any(|name| name == id.name()),
        None => id.name() != "verbs" || has_port,
    };
    TransportId::ALL.iter().copied().filter(is_usable).inspect(|id| eprintln!("testing {id}"))
}

/// A buffer over memory that the test keeps until it has no more use for the buffer.
pub fn buffer(bytes: &mut [u8]) -> Buffer {
    // SAFETY: as above. Tests look at the memory only while no transfer is under way.
    unsafe { Buffer::contiguous(bytes.as_mut_ptr(), bytes.len()) }
}

#[derive(Default)]
pub struct Inbox {
    pub frames: Vec<(Header, Vec<u8>)>,
    /// The frame that is coming in pieces, and how much of it is here.
    partial: Option<(Header, Vec<u8>, usize)>,
    pub transfers: Vec<(u64, usize)>,
    pub failure: Option<io::Error>,
}

impl Sink for Inbox {
    fn frame(&mut self, link: LinkId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        assert!(link == ID && self.partial.is_none() && payload.len() == header.payload_len());
        self.frames.push((header, payload.to_vec()));
        match self.frames.len() % 7 {
            0 => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    }

    fn begin(&mut self, _: LinkId, header: Header) {
        assert!(header.payload_len() > 256, "a short frame comes whole");
        assert!(self.partial.replace((header, vec![0; header.payload_len()], 0)).is_none());
    }

    fn piece(&mut self, link: LinkId, bytes: &[u8]) {
        self.landing(link).unwrap()[..bytes.len()].copy_from_slice(bytes);
        self.landed(link, bytes.len());
    }

    fn landing(&mut self, _: LinkId) -> Option<&mut [u8]> {
        self.partial.as_mut().map(|(_, payload, here)| &mut payload[*here..])
    }

    fn landed(&mut self, _: LinkId, len: usize) {
        self.partial.as_mut().unwrap().2 += len;
        let whole = self.partial.take_if(|(_, payload, here)| *here == payload.len());
        self.frames.extend(whole.map(|(header, payload, _)| (header, payload)));
    }

    fn transferred(&mut self, _: LinkId, token: u64, len: usize) {
        self.transfers.push((token, len));
    }

    fn failed(&mut self, _: LinkId, cause: io::Error) {
        self.failure.get_or_insert(cause);
    }
}

pub struct End {
    connector: Connector,
    pub transports: Transports,
    link: Option<Link>,
    pub inbox: Inbox,
    /// Frames to send, each with its message and its offset in that.
    pub outbox: VecDeque<(Header, Buffer, usize)>,
    /// The first of them has been refused, so it may not be tried in another way.
    is_stalled: bool,
    pub retries: usize,
    /// `Some` while it sleeps.
    pub armed: Option<Armed>,
    rng: Rng,
}

impl End {
    fn new(fabric: &Shared, seed: u64) -> Self {
        let options = Options { transports: TransportId::ALL.to_vec(), ..Options::default() };
        let mut connector = Connector::new().unwrap().with_options(options);
        let model = Model { lands_late: true, ..Model::default() };
        let ports = Vec::from([0, 1].map(|rail| Simulated::new(fabric, rail, model)));
        Arc::get_mut(&mut connector.all).unwrap().simulated =
            verbs::Connector::new(OPTIONS, move || Ok(ports.clone()));
        Self {
            transports: Transports::new(&connector).unwrap(),
            connector,
            link: None,
            inbox: Inbox::default(),
            outbox: VecDeque::new(),
            is_stalled: false,
            retries: 0,
            armed: None,
            rng: Rng::with_seed(seed),
        }
    }

    pub fn link(&self) -> Link {
        self.link.unwrap()
    }

    pub fn detach(&mut self) {
        self.transports.detach(self.link.take().unwrap());
    }

    pub fn suspend(&mut self) -> Unfinished {
        self.is_stalled = false;
        self.transports.suspend(self.link.take().unwrap(), &mut self.inbox)
    }

    /// Registers with the link's own transport, where the lab has two with RDMA.
    ///
    /// # Safety
    ///
    /// As for [`Transports::register`].
    pub unsafe fn register(&mut self, memory: Range<usize>) -> Registration {
        let options = Options { transports: vec![self.link().transport()], ..Options::default() };
        let mut transports =
            Transports::new(&self.connector.clone().with_options(options)).unwrap();
        // SAFETY: the caller's promise.
        unsafe { transports.register(memory) }.unwrap()
    }

    pub fn is_flushed(&mut self) -> bool {
        self.outbox.is_empty() && self.transports.is_flushed(self.link())
    }

    /// Sends until the link is full, each frame in any way that suits it. Whether any went out.
    pub fn send(&mut self) -> bool {
        let before = self.outbox.len();
        while let Some((header, message, offset)) = self.outbox.front().cloned() {
            let (link, len) = (self.link(), header.payload_len());
            let whole = message.part(offset, len);
            let is_sent = !self.is_stalled
                && match (self.rng.u8(..3), whole.bytes()) {
                    (0, Some(bytes)) if len <= crate::SHORT => {
                        self.transports.try_send_short(link, header, bytes).is_ok()
                    }
                    (1, _) if len <= crate::DIRECT => {
                        self.transports.try_send(link, header, &whole).is_ok()
                    }
                    _ => false,
                };
            self.is_stalled =
                !is_sent && self.transports.send(link, header, &message, offset).is_err();
            if self.is_stalled {
                self.retries += 1;
                break;
            }
            self.outbox.pop_front();
        }
        self.outbox.len() < before
    }

    fn pass(&mut self) -> bool {
        self.transports.poll(&mut self.inbox) | self.send()
    }

    pub fn is_due(&self) -> bool {
        let Some(Armed { descriptors, deadline }) = &self.armed else { return true };
        // SAFETY: the transports keep them open.
        let borrow = |&raw| unsafe { BorrowedFd::borrow_raw(raw) };
        let watch = |raw| PollFd::new(borrow(raw), PollFlags::POLLIN);
        poll(&mut Vec::from_iter(descriptors.iter().map(watch)), PollTimeout::ZERO) != Ok(0)
            || deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    fn wake(&mut self) {
        self.armed = None;
        self.transports.disarm();
    }

    /// Makes a pass, and sometimes goes to sleep after an idle one. Returns what `is_done` says.
    fn take_turn(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> bool {
        if self.armed.is_some() {
            self.wake();
        }
        let (moved, done) = (self.pass(), is_done(self));
        if moved || self.rng.u8(..4) != 0 {
            return done;
        }
        self.armed = self.transports.arm();
        let (moved, done) = (self.pass(), is_done(self));
        if moved || self.armed.is_none() {
            self.wake();
        }
        done
    }
}

pub struct Pair {
    pub ends: [End; 2],
    fabric: Shared,
}

impl Pair {
    pub fn new(transport: TransportId) -> Self {
        let fabric = Shared::new(0);
        let mut pair = Self { ends: [1, 2].map(|seed| End::new(&fabric, seed)), fabric };
        pair.connect(transport);
        pair
    }

    pub fn connect(&mut self, transport: TransportId) {
        let others = TransportId::ALL.iter().copied().filter(|&other| other != transport);
        let (avoid, [caller, callee]) = (Vec::from_iter(others), &mut self.ends);
        let is_unix = caller.connector.prefers_unix_socket(&avoid);
        let (offer, descriptors) = caller.connector.offer(is_unix, &avoid).unwrap();
        let (pending, answer, descriptors) = callee.connector.answer(offer, descriptors).unwrap();
        let (callers, confirmation) = caller.connector.confirm(answer, descriptors).unwrap();
        let callees = callee.connector.finish(pending, confirmation).unwrap();
        let ends = self.ends.iter_mut().zip([callers, callees]);
        for ((end, connection), socket) in ends.zip(sockets(is_unix)) {
            let link = end.transports.attach(ID, connection, Some(Arc::new(socket))).unwrap();
            assert_eq!(link, Link::new(ID, transport));
            end.link = Some(link);
        }
    }

    /// Lets the simulated network move a little.
    pub fn step(&self) {
        self.fabric.with(|fabric| (0..20).for_each(|_| fabric.step()));
    }

    /// Runs these ends until `is_done` has held for each at its last turn. The others compute.
    pub fn run(&mut self, ends: &[usize], mut is_done: impl FnMut(usize, &mut End) -> bool) {
        ends.iter().for_each(|&index| self.ends[index].wake());
        let (start, mut done) = (Instant::now(), [false; 2]);
        while !ends.iter().all(|&index| done[index]) {
            assert!(start.elapsed() < PATIENCE, "it hangs");
            for &index in ends {
                if self.ends[index].is_due() {
                    done[index] = self.ends[index].take_turn(|end| is_done(index, end));
                }
            }
            self.step();
        }
    }

    /// Runs both ends until both sleep with no deadline, and nothing wakes them.
    pub fn fall_asleep(&mut self) {
        self.ends.iter_mut().for_each(End::wake);
        let (start, mut quiet_turns) = (Instant::now(), 0);
        while quiet_turns < 100 {
            assert!(start.elapsed() < PATIENCE, "an idle end keeps waking");
            quiet_turns += 1;
            for end in &mut self.ends {
                // Nothing announces that a deadline has become needless, so we do not wait for one.
                if end.is_due() || end.armed.as_ref().is_some_and(|it| it.deadline.is_some()) {
                    end.take_turn(|_| true);
                    quiet_turns = 0;
                }
            }
            self.step();
        }
    }

    /// Waits until an end that sleeps is woken, while neither end runs.
    pub fn await_wake_up(&self, index: usize) {
        let start = Instant::now();
        while !self.ends[index].is_due() {
            assert!(start.elapsed() < PATIENCE, "it sleeps on");
            self.step();
        }
    }
}

fn sockets(is_unix: bool) -> [OwnedFd; 2] {
    if is_unix {
        return <[_; 2]>::from(UnixStream::pair().unwrap()).map(OwnedFd::from);
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    [caller, listener.accept().unwrap().0].map(|socket| {
        socket.set_nodelay(true).unwrap();
        socket.into()
    })
}
