//! Processes on a simulated fabric. Each names a peer's link by the peer's index.

use std::collections::HashMap;
use std::io;
use std::ops::ControlFlow;

use crate::list::Kind;
use crate::transport::{Rma, Transport};
use crate::verbs::{Connection, Connector, Options, Verbs};
use crate::{Access, Armed, Concern, Exposure, Header, LinkId, Sink, TransportId};
use fastrand::Rng;
use ferrule_base::counters::{Counter, Counters};
use ferrule_base::settings::verbs::{CacheMode, Uncached};

use super::device::{Shared, Simulated};
use super::fabric::Model;
use super::heap;

pub const OPTIONS: Options = Options {
    rings: 16,
    cache: CacheMode::Userfaultfd,
    cache_limit: 1 << 30,
    // So that the tests of transfers also run where `userfaultfd` is denied.
    uncached: Uncached::Register,
    longest_outage: None,
    memlock: || None,
    rails: 8,
    proof_time: std::time::Duration::from_secs(3),
    rc_budget: Some(usize::MAX),
    scan_period: crate::verbs::events::SCAN_PERIOD,
    datagram_patience: Some(std::time::Duration::from_secs(2)),
};

pub fn link(index: usize) -> LinkId {
    LinkId(index as u32)
}

/// Much of it is zero, like the ring before a write lands.
fn byte(number: u32, index: usize) -> u8 {
    if number.is_multiple_of(3) { 0 } else { (number as usize * 7 + index) as u8 }
}

/// Checks that each peer's frames come whole and in order.
#[derive(Default)]
pub struct Inbox {
    pub frames: HashMap<LinkId, u32>,
    pub transfers: Vec<u64>,
    pub failures: Vec<(LinkId, String)>,
    pub concerns: Vec<(LinkId, Concern)>,
}

impl Sink for Inbox {
    fn frame(&mut self, link: LinkId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        let count = heap::uncounted(|| self.frames.entry(link).or_default());
        assert_eq!((header.words[0], header.words[1] as usize), (*count, payload.len()));
        assert!(payload.iter().enumerate().all(|(index, &found)| found == byte(*count, index)));
        *count += 1;
        if count.is_multiple_of(5) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn begin(&mut self, _: LinkId, _: Header) {
        unreachable!("every frame comes whole");
    }

    fn piece(&mut self, _: LinkId, _: &[u8]) {}

    fn landing(&mut self, _: LinkId) -> Option<&mut [u8]> {
        None
    }

    fn landed(&mut self, _: LinkId, _: usize) {}

    fn transferred(&mut self, _: LinkId, token: u64, _: usize) {
        self.transfers.push(token);
    }

    fn concern(&mut self, link: LinkId, concern: Concern) {
        self.concerns.push((link, concern));
    }

    fn failed(&mut self, link: LinkId, cause: io::Error) {
        self.failures.push((link, cause.to_string()));
    }
}

pub struct Process {
    pub verbs: Verbs<Simulated>,
    pub ports: Vec<Simulated>,
    pub inbox: Inbox,
    sent: HashMap<usize, u32>,
}

impl Process {
    /// Whether there was room.
    pub fn try_send(&mut self, to: usize, len: usize) -> bool {
        let number = heap::uncounted(|| self.sent.entry(to).or_default());
        let fill = |room: &mut [u8]| (0..len).for_each(|index| room[index] = byte(*number, index));
        let header = Header::new(0, [*number, len as u32, 0], len);
        self.verbs.send_with(link(to), header, fill).map(|()| *number += 1).is_ok()
    }

    pub fn poll(&mut self) -> bool {
        // The first peer's frames may take the shortcut.
        let take = |header, payload: &[u8]| Some(self.inbox.frame(link(0), header, payload));
        self.verbs.receive_next(link(0), 1, take).is_some() | self.verbs.poll(&mut self.inbox)
    }

    pub fn detach(&mut self, peer: usize) {
        self.verbs.detach(link(peer));
        self.sent.remove(&peer);
        self.inbox.frames.remove(&link(peer));
    }

    pub fn received(&self, from: usize) -> u32 {
        self.inbox.frames.get(&link(from)).copied().unwrap_or(0)
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        let mut counters = Counters::default();
        self.verbs.count(&mut counters);
        counters[counter]
    }

    /// Lets process 1 read `bytes`.
    pub fn expose(&mut self, bytes: &[u8]) -> Option<Exposure> {
        let (start, access) = (bytes.as_ptr().expose_provenance(), Access::Read);
        let (key, handle) = self.verbs.expose(
            link(1),
            (start..start + bytes.len(), ferrule_datatype::MemoryKind::Host),
            access,
        )?;
        Some(Exposure { transport: TransportId(Kind::simulated), access, key, handle })
    }

    /// Arms, and polls until nothing moves.
    pub fn arm(&mut self) -> Armed {
        loop {
            let mut armed = Armed::default();
            if self.verbs.arm(&mut armed) & !self.verbs.poll(&mut self.inbox) {
                return armed;
            }
            self.verbs.disarm();
        }
    }

    pub fn is_woken(&self) -> bool {
        self.ports.iter().any(|port| port.with_nic(|nic| nic.woken))
    }
}

pub struct Cluster {
    pub fabric: Shared,
    pub processes: Vec<Process>,
    pub rng: Rng,
}

impl Cluster {
    pub fn new(seed: u64, size: usize, rails: u16, model: Model, options: Options) -> Self {
        let fabric = Shared::new(seed);
        let process = |_| {
            let ports = Vec::from_iter((0..rails).map(|rail| Simulated::new(&fabric, rail, model)));
            let devices = ports.clone();
            let verbs = Verbs::new(Connector::new(options, move || Ok(devices.clone())));
            Process { verbs, ports, inbox: Inbox::default(), sent: HashMap::new() }
        };
        Self { processes: (0..size).map(process).collect(), fabric, rng: Rng::with_seed(!seed) }
    }

    /// Process 0, connected to each of the others.
    pub fn star(seed: u64, peers: usize, rails: u16, model: Model, options: Options) -> Self {
        let mut cluster = Self::new(seed, peers + 1, rails, model, options);
        (1..=peers).for_each(|peer| cluster.connect(peer, 0));
        cluster
    }

    pub fn handshake(&self, caller: usize, callee: usize) -> [Connection<Simulated>; 2] {
        let [caller, callee] = [caller, callee].map(|end| self.processes[end].verbs.connector());
        let (pending, answer) = callee.answer(&caller.offer(false).unwrap()).unwrap().unwrap();
        let (connection, confirmation) = caller.confirm(&answer).unwrap();
        [connection, pending.finish(&confirmation).unwrap()]
    }

    pub fn connect(&mut self, caller: usize, callee: usize) {
        let [callers, callees] = self.handshake(caller, callee);
        self.processes[caller].verbs.attach(link(callee), callers);
        self.processes[callee].verbs.attach(link(caller), callees);
    }

    pub fn step(&self, steps: usize) {
        self.fabric.with(|fabric| (0..steps).for_each(|_| fabric.step()));
    }

    /// Polls everyone between steps of the fabric.
    pub fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        for _ in 0..1_000_000 {
            if done(self) {
                return;
            }
            let steps = self.rng.usize(..8 * self.processes.len());
            self.step(steps);
            self.processes.iter_mut().for_each(|process| _ = process.poll());
        }
        panic!("it hangs");
    }

    pub fn send(&mut self, from: usize, to: usize, len: usize) {
        self.run_until(|cluster| cluster.processes[from].try_send(to, len));
    }

    /// Runs until the fabric is idle and every frame has been delivered.
    pub fn settle(&mut self) {
        self.run_until(|Self { processes, fabric, .. }| {
            let has_all = |(from, process): (usize, &Process)| {
                process.sent.iter().all(|(&to, &count)| processes[to].received(from) == count)
            };
            processes.iter().enumerate().all(has_all) && fabric.with(|it| it.busy.is_empty())
        });
    }
}
