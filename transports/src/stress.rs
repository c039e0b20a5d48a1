//! A transport for tests, which is as awkward as the contract allows.
//!
//! Its frames hold 256 bytes, and it has no path. It answers "retry" at random, delivers frames
//! late and is slow to call a link flushed. The choices follow a fixed seed. The bytes go by TCP.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use ferrule_base::counters::Counters;
use ferrule_datatype::Buffer;

use crate::tcp::{self, Tcp};
use crate::transport::{Properties, Rma, Transport};
use crate::{Armed, DIRECT, Header, Limits, LinkId, Options, Retry, Sink};

const FRAME: usize = 256;
const SEED: u64 = 1;

/// One call in this many is refused.
const ODDS: u8 = 4;

/// The most polls that pass between two deliveries, and the most frames in one.
const LONGEST_DELAY: u8 = 8;
const LARGEST_BATCH: usize = 16;

/// While this many frames are held back, no more are read.
const MOST_HELD: usize = 64;

/// It is empty until the first link is attached, so that other jobs pay nothing for it.
pub struct Stress(Option<Box<Active>>);

struct Active {
    tcp: Tcp,
    rng: Rng,
    held: Held,
    /// Polls until the next delivery.
    delay: u8,
    /// The links whose last call was refused at random. No descriptor says when to call again.
    refused: HashSet<LinkId>,
    /// The links that have sent since `is_flushed` last answered without a delay.
    unflushed: HashSet<LinkId>,
}

type Arrival = io::Result<(Header, Vec<u8>)>;

/// Frames and failures that are yet to be delivered, oldest first.
#[derive(Default)]
struct Held(VecDeque<(LinkId, Arrival)>);

impl Sink for Held {
    fn frame(&mut self, link: LinkId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        self.0.push_back((link, Ok((header, payload.to_vec()))));
        ControlFlow::Continue(())
    }

    fn begin(&mut self, link: LinkId, _: Header) {
        self.failed(link, io::Error::other("it sent a frame that is too long"));
    }

    fn piece(&mut self, _: LinkId, _: &[u8]) {}

    fn landing(&mut self, _: LinkId) -> Option<&mut [u8]> {
        None
    }

    fn landed(&mut self, _: LinkId, _: usize) {}

    fn transferred(&mut self, _: LinkId, _: u64, _: usize) {}

    fn failed(&mut self, link: LinkId, cause: io::Error) {
        self.0.push_back((link, Err(cause)));
    }
}

fn deliver(id: LinkId, arrival: Arrival, sink: &mut impl Sink) {
    match arrival {
        Ok((header, payload)) => _ = sink.frame(id, header, &payload),
        Err(cause) => sink.failed(id, cause),
    }
}

impl Active {
    fn refuses(&mut self, id: LinkId) -> bool {
        self.refused.remove(&id);
        self.rng.u8(..ODDS) == 0 && self.refused.insert(id)
    }
}

impl Stress {
    fn active(&mut self) -> &mut Active {
        self.0.as_mut().expect("a link is attached")
    }
}

impl Transport for Stress {
    type Connector = tcp::Connector;

    const PROPERTIES: Properties =
        Properties { title: "the transport for tests", is_for_tests: true, ..Tcp::PROPERTIES };

    fn new(_: &tcp::Connector, _: &Options) -> io::Result<Self> {
        Ok(Self(None))
    }

    fn attach(&mut self, id: LinkId, (): (), socket: Option<Arc<OwnedFd>>) -> io::Result<()> {
        if self.0.is_none() {
            let tcp = Tcp::new(&tcp::Connector, &Options::default())?;
            let (rng, (held, delay, refused, unflushed)) =
                (Rng::with_seed(SEED), Default::default());
            self.0 = Some(Box::new(Active { tcp, rng, held, delay, refused, unflushed }));
        }
        self.active().tcp.attach(id, (), socket)
    }

    fn detach(&mut self, id: LinkId) {
        let active = self.active();
        active.tcp.detach(id);
        active.held.0.retain(|&(link, _)| link != id);
        active.refused.remove(&id);
        active.unflushed.remove(&id);
    }

    #[inline]
    fn is_active(&self) -> bool {
        self.0.is_some()
    }

    fn limits(&self, _: LinkId, _: &Buffer) -> Limits {
        Limits { frame: FRAME, eager: DIRECT }
    }

    #[cold]
    fn send(
        &mut self,
        id: LinkId,
        header: Header,
        message: &Buffer,
        offset: usize,
    ) -> Result<(), Retry> {
        assert!(header.payload_len() <= FRAME, "a frame is within its link's limits");
        let active = self.active();
        if active.refuses(id) {
            return Err(Retry);
        }
        active.unflushed.insert(id);
        active.tcp.send(id, header, message, offset)
    }

    #[cold]
    #[inline(never)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let Active { tcp, rng, held, delay, .. } = self.active();
        let has_read = held.0.len() < MOST_HELD && tcp.poll(held);
        if *delay > 0 || held.0.is_empty() {
            *delay = delay.saturating_sub(1);
            return has_read;
        }
        *delay = rng.u8(..=LONGEST_DELAY);
        let batch = rng.usize(1..=LARGEST_BATCH).min(held.0.len());
        held.0.drain(..batch).for_each(|(id, arrival)| deliver(id, arrival, sink));
        true
    }

    fn drain(&mut self, id: LinkId, sink: &mut impl Sink) {
        let Active { tcp, held, .. } = self.active();
        tcp.drain(id, held);
        let (ours, others) = held.0.drain(..).partition(|&(link, _)| link == id);
        held.0 = others;
        for (_, arrival) in ours.into_iter().filter(|(_, arrival)| arrival.is_ok()) {
            deliver(id, arrival, sink);
        }
    }

    fn is_flushed(&mut self, id: LinkId) -> bool {
        let active = self.active();
        if active.unflushed.contains(&id) && active.refuses(id) {
            return false;
        }
        active.unflushed.remove(&id);
        active.tcp.is_flushed(id)
    }

    fn arm(&mut self, armed: &mut Armed) -> bool {
        let Some(active) = &mut self.0 else { return true };
        if !active.held.0.is_empty() || !active.refused.is_empty() {
            armed.wake_by(Some(Instant::now()));
        }
        active.tcp.arm(armed)
    }

    fn count(&self, counters: &mut Counters) {
        self.0.iter().for_each(|active| active.tcp.count(counters));
    }
}

impl Rma for Stress {}
