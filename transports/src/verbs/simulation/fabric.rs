//! A simulated RDMA network that moves only when it is stepped, in a seeded order.
//!
//! It is strict where hardware is: keys, bounds, queue depths, addresses and sequence numbers.
//! What would be our own bug panics; what a peer or the network can cause is a failed completion.
//! Memory is read when the work runs, not when it is posted, and a write lands a few bytes at a
//! time, in any order unless the port promises otherwise. A port may also acknowledge what is still
//! on its bus. As on PCIe, that keeps its order, and only a read of memory has to wait for it.
//!
//! A *packet* is a send, or a read or write of up to one MTU, or one of a few parts of a longer one.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Release;

use fastrand::Rng;
use nix::sys::eventfd::EventFd;

use super::datagram::Wire;
pub use super::model::Model;
use crate::verbs::device::{
    Access, Completion, Depths, Event, Local, RemoteAddress, RemoteOp, Side, Verb, Work,
};
use crate::verbs::route::{Network, PathRecord, Port};

pub const FLUSHED: u32 = 5;
pub const REMOTE_ACCESS_ERROR: u32 = 10;
pub const RETRIES_EXCEEDED: u32 = 12;

/// Rails that lose every packet, acknowledgements included, from some moment on.
#[derive(Clone, Debug)]
pub struct Cut {
    pub rails: Range<u16>,
    /// Only what this node sends is lost. So its peers' work still arrives for a while, and then
    /// fails for want of acknowledgements.
    pub from: Option<usize>,
    /// So many more packets arrive first, on these rails and in both directions.
    pub after: u64,
    /// Whether the answer to the last of those, an acknowledgement or a read's data, gets back too.
    pub answers_last: bool,
}

impl Cut {
    /// In both directions, at once.
    pub fn rails(rails: Range<u16>) -> Self {
        Self { rails, from: None, after: 0, answers_last: false }
    }
}

/// A pair that gets no acknowledgement runs out of retries in one step of this many.
const RETRY_STEPS: u8 = 8;

/// Longer stores are never polled for, so their order within a part does not show.
const LONGEST_POLLED: usize = 512;

/// A bus delivers in one step of this many.
const BUS_DELAY: u8 = 8;

/// What a port has taken from the network.
pub enum Store {
    Bytes(usize, Vec<u8>),
    Arrival(Completion),
}

pub struct Nic {
    pub model: Model,
    pub port: Port,
    pub rail: u16,
    pub is_down: bool,
    /// The network loses what it sends.
    pub is_cut: bool,
    /// Those that arrived.
    pub packets_sent: u64,
    pub refuses_to_pin: bool,
    pub refuses_queues: bool,
    pub refuses_to_connect: bool,
    pub hides_pinned_pages: bool,
    pub regions: BTreeMap<u32, (Range<usize>, Access)>,
    pub receives: VecDeque<(u64, Local)>,
    /// Places in that queue which nothing will ever free.
    pub lost_places: usize,
    /// By side, each with the number of the work that it retires.
    pub completions: [VecDeque<(Completion, u64)>; 2],
    /// On its way to memory, oldest first.
    pub bus: VecDeque<Store>,
    pub events: VecDeque<Event>,
    pub armed: bool,
    pub woken: bool,
    /// Readable while `woken`. It is opened when it is first asked for.
    pub channel: Option<EventFd>,
    pub bytes_fetched: usize,
}

pub struct Posted {
    pub work: Work,
    /// The gather list, if it has one. The work's own memory is then only a length.
    pub parts: Vec<Local>,
    pub inline_bytes: Vec<u8>,
    pub number: u64,
}

#[derive(Default)]
pub struct Pair {
    pub nic: usize,
    pub path: Option<PathRecord>,
    pub failed: bool,
    pub is_halted: bool,
    pub work: VecDeque<Posted>,
    /// On a port that has no shared receive queue.
    pub receives: VecDeque<(u64, Local)>,
    /// So much of `work` has been carried out, but not acknowledged.
    pub unacknowledged: usize,
    /// Parts of the next read or write that have yet to land, last first.
    pub unplaced: Vec<Range<usize>>,
    pub posted: u64,
    pub retired: u64,
}

pub struct Fabric {
    pub nics: Vec<Nic>,
    pub pairs: BTreeMap<u32, Pair>,
    /// The pairs that have work.
    pub busy: Vec<u32>,
    pub wire: Wire,
    pub last_number: u32,
    pub not_ready: usize,
    pub rng: Rng,
    /// A thread steps it, and so does each poll.
    pub delivers_itself: bool,
    /// Cuts to come, each with the ports that it is limited to.
    cuts: Vec<(Cut, Option<Vec<usize>>)>,
}

/// What became of the next work of a pair in one step.
enum Progress {
    Unfinished,
    Acknowledged,
    /// It has been carried out, and the answer was lost.
    Unacknowledged,
    Lost,
}

fn pointer(address: usize) -> *mut u8 {
    with_exposed_provenance_mut(address)
}

impl Nic {
    fn access(&self, key: u32, address: usize, len: usize) -> Option<Access> {
        let (range, access) = self.regions.get(&key)?;
        (range.start <= address && address + len <= range.end).then_some(*access)
    }

    pub(super) fn local(&self, local: Local, writing: bool) -> *mut u8 {
        let access = self.access(local.key, local.address, local.len as usize);
        assert!(access.is_some_and(|it| !writing || it != Access::Source), "bad key: {local:x?}");
        pointer(local.address)
    }

    fn remote(&self, remote: RemoteAddress, len: usize, op: RemoteOp) -> Result<*mut u8, u32> {
        match self.access(remote.key, remote.address as usize, len) {
            Some(Access::Shared) => Ok(pointer(remote.address as usize)),
            Some(Access::Source | Access::Payload) if op == RemoteOp::Read => {
                Ok(pointer(remote.address as usize))
            }
            _ => Err(REMOTE_ACCESS_ERROR),
        }
    }

    fn store(&mut self, store: Store) {
        self.bus.push_back(store);
        if !self.model.lands_late {
            self.land_all();
        }
    }

    fn land_one(&mut self) {
        match self.bus.pop_front() {
            // SAFETY: they lie within a region, and the bus is emptied before one is dropped.
            Some(Store::Bytes(address, bytes)) if bytes.len() <= LONGEST_POLLED => unsafe {
                for (address, byte) in (address..).zip(bytes) {
                    AtomicU8::from_ptr(pointer(address)).store(byte, Release);
                }
            },
            // SAFETY: as above.
            Some(Store::Bytes(address, bytes)) => unsafe {
                copy_nonoverlapping(bytes.as_ptr(), pointer(address), bytes.len());
            },
            Some(Store::Arrival(completion)) => self.complete(Side::Receive, completion, 0),
            None => {}
        }
    }

    pub fn land_all(&mut self) {
        (0..self.bus.len()).for_each(|_| self.land_one());
    }

    fn complete(&mut self, side: Side, completion: Completion, number: u64) {
        let Depths { receives, send_completions, .. } = self.model.depths;
        let queue = &mut self.completions[side as usize];
        assert!(queue.len() < [send_completions, receives][side as usize], "completions overran");
        queue.push_back((completion, number));
        if std::mem::take(&mut self.armed) {
            self.wake();
        }
    }

    /// Reports an event, which wakes a sleeper whether or not the port is armed.
    pub fn raise(&mut self, event: Event) {
        self.events.push_back(event);
        self.wake();
    }

    pub(super) fn wake(&mut self) {
        self.woken = true;
        self.channel.iter().for_each(|channel| _ = channel.write(1));
    }

    /// Whether `path` leads here.
    pub(super) fn is_addressed_by(&self, path: &PathRecord) -> bool {
        match self.port.network {
            Network::InfiniBand { lid, .. } => lid == path.lid,
            Network::Roce => path.global.is_some_and(|it| it.1 == self.port.gids[0].address),
        }
    }
}

impl Fabric {
    pub fn new(seed: u64) -> Self {
        Self {
            nics: Vec::new(),
            pairs: BTreeMap::new(),
            busy: Vec::new(),
            wire: Wire::default(),
            last_number: 0,
            not_ready: 0,
            rng: Rng::with_seed(seed),
            delivers_itself: false,
            cuts: Vec::new(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_empty()
            && self.wire.in_flight.is_empty()
            && self.nics.iter().all(|nic| nic.bus.is_empty())
    }

    /// `senders` stands for the cut's `from`, as indices of ports.
    pub fn cut(&mut self, cut: Cut, senders: Option<Vec<usize>>) {
        self.cuts.push((cut, senders));
        self.start_cuts(|_| true);
    }

    pub fn restore(&mut self, rail: u16) {
        self.cuts.retain(|(cut, _)| !cut.rails.contains(&rail));
        self.nics.iter_mut().filter(|nic| nic.rail == rail).for_each(|nic| nic.is_cut = false);
    }

    /// Starts those that wait for no more packets, if `is_due`.
    fn start_cuts(&mut self, is_due: impl Fn(&Cut) -> bool) {
        for (cut, senders) in self.cuts.extract_if(.., |(cut, _)| cut.after == 0 && is_due(cut)) {
            for (index, nic) in self.nics.iter_mut().enumerate() {
                let is_sender = senders.as_ref().is_none_or(|it| it.contains(&index));
                nic.is_cut |= is_sender && cut.rails.contains(&nic.rail);
            }
        }
    }

    /// Counts a packet that has arrived. Whether its answer gets back.
    pub(super) fn count_packet(&mut self, from: usize, to: usize) -> bool {
        self.nics[from].packets_sent += 1;
        let rail = self.nics[from].rail;
        for (cut, _) in &mut self.cuts {
            cut.after -= u64::from(cut.rails.contains(&rail));
        }
        self.start_cuts(|cut| !cut.answers_last);
        let is_answered = !self.nics[to].is_cut;
        self.start_cuts(|_| true);
        is_answered
    }

    /// Lets one queue pair do a little, and now and then a bus.
    pub fn step(&mut self) {
        self.step_datagrams();
        let nic = self.rng.usize(..self.nics.len());
        if !self.nics[nic].bus.is_empty() && self.rng.u8(..BUS_DELAY) == 0 {
            self.nics[nic].land_one();
        }
        if let Some(index) = self.rng.choice(0..self.busy.len()) {
            let number = self.busy[index];
            if self.pairs.get(&number).is_some_and(|pair| !pair.work.is_empty()) {
                self.advance(number);
            } else {
                self.busy.swap_remove(index);
            }
        }
    }

    fn advance(&mut self, number: u32) {
        if self.pairs[&number].failed {
            return self.finish(number, FLUSHED);
        }
        let progress = self.execute(number);
        let pair = self.pairs.get_mut(&number).unwrap();
        match progress {
            Ok(Progress::Unfinished) => {}
            Ok(Progress::Unacknowledged) => pair.unacknowledged += 1,
            // An acknowledgement covers all earlier work.
            Ok(Progress::Acknowledged) => {
                (0..=std::mem::take(&mut pair.unacknowledged)).for_each(|_| self.finish(number, 0));
            }
            Ok(Progress::Lost) if self.rng.u8(..RETRY_STEPS) != 0 => {}
            Ok(Progress::Lost) => self.finish(number, RETRIES_EXCEEDED),
            Err(status) => self.finish(number, status),
        }
    }

    /// Ends the first work of a pair.
    fn finish(&mut self, number: u32, status: u32) {
        let pair = self.pairs.get_mut(&number).unwrap();
        let posted = pair.work.pop_front().unwrap();
        let nic = &mut self.nics[pair.nic];
        if status != 0
            && !std::mem::replace(&mut pair.failed, true)
            && nic.model.reports_every_failure
        {
            nic.raise(Event::QueueFailed(number, format!("simulated failure, status {status}")));
        }
        if posted.work.signalled || pair.failed {
            let completion = Completion::new(posted.work.id, number, 0, status);
            nic.complete(Side::Send, completion, posted.number);
        }
        self.flush_receives(number);
    }

    /// Gives back the receives of a pair that has failed.
    pub fn flush_receives(&mut self, number: u32) {
        let pair = self.pairs.get_mut(&number).unwrap();
        while let Some((id, _)) = pair.receives.pop_front_if(|_| pair.failed) {
            self.nics[pair.nic].store(Store::Arrival(Completion::new(id, number, 0, FLUSHED)));
        }
    }

    /// The number and port of the pair at the other end, if it answers.
    fn peer_of(&self, number: u32) -> Option<(u32, usize)> {
        let pair = &self.pairs[&number];
        let path = pair.path.unwrap();
        let peer = self.pairs.get(&path.queue).filter(|peer| !peer.failed)?;
        let back = peer.path.expect("the peer is not ready to receive");
        let (ours, theirs) = (&self.nics[pair.nic], &self.nics[peer.nic]);
        assert!(theirs.is_addressed_by(&path));
        assert_eq!((back.queue, back.first_received), (number, path.first_sent));
        assert!(
            path.mtu == back.mtu && path.mtu <= ours.port.mtu && path.max_reads <= back.max_reads
        );
        (!ours.is_down && !theirs.is_down).then_some((path.queue, peer.nic))
    }

    /// Sends the next packet of a pair, or lands the next part of one.
    fn execute(&mut self, number: u32) -> Result<Progress, u32> {
        let Some((peer, there)) = self.peer_of(number) else { return Ok(Progress::Lost) };
        let pair = self.pairs.get_mut(&number).unwrap();
        let (here, mtu) = (pair.nic, usize::from(pair.path.unwrap().mtu));
        let Some(posted) = pair.work.get_mut(pair.unacknowledged) else {
            if self.nics[here].is_cut || self.nics[there].is_cut {
                return Ok(Progress::Lost);
            }
            // The rail is back, and the peer acknowledges the duplicates.
            pair.unacknowledged -= 1;
            return Ok(Progress::Acknowledged);
        };
        let Work { verb, local, inline, .. } = posted.work;
        let len = local.len as usize;
        let fetches = matches!(verb, Verb::Remote(RemoteOp::Read, _));
        // A short write lands in parts too. It counts as a packet with the last of them.
        let is_landing = len <= mtu && !pair.unplaced.is_empty();
        if self.nics[here].is_cut && !is_landing || fetches && self.nics[there].is_cut {
            return Ok(Progress::Lost);
        }
        let in_place = |it: &Local| (self.nics[here].local(*it, fetches), it.len as usize);
        let ours = match &posted.parts[..] {
            [] if inline || len == 0 => vec![(posted.inline_bytes.as_mut_ptr(), len)],
            [] => vec![in_place(&local)],
            parts => parts.iter().map(in_place).collect(),
        };
        let (op, theirs) = match verb {
            Verb::Remote(..) if len == 0 => return Ok(self.answer(here, there)),
            Verb::Remote(op, remote) => (op, self.nics[there].remote(remote, len, op)?),
            Verb::Send => {
                let nic = &mut self.nics[there];
                let own = self.pairs.get_mut(&peer).unwrap().receives.pop_front();
                let Some((id, room)) = own.or_else(|| nic.receives.pop_front()) else {
                    self.not_ready += 1;
                    return Ok(if nic.is_cut { Progress::Lost } else { Progress::Unfinished });
                };
                assert!(local.len <= room.len, "a send is longer than its receive");
                // SAFETY: both are within regions that are registered.
                unsafe { copy_nonoverlapping(ours[0].0, nic.local(room, true), len) };
                nic.store(Store::Arrival(Completion::new(id, peer, local.len, 0)));
                return Ok(self.answer(here, there));
            }
        };
        let unplaced = &mut pair.unplaced;
        if unplaced.is_empty() {
            let step = if fetches { mtu.max(len / 2) } else { len / 4 + self.rng.usize(1..8) };
            unplaced.extend((0..len).step_by(step).rev().map(|at| at..len.min(at + step)));
            if !fetches && !self.nics[there].model.in_order {
                self.rng.shuffle(unplaced);
            }
        }
        let (part, is_last) = (unplaced[unplaced.len() - 1].clone(), unplaced.len() == 1);
        let (ours, theirs) = (cut(&ours, &part), theirs.wrapping_add(part.start));
        let is_answered = if len > mtu || is_last { self.count_packet(here, there) } else { true };
        match op {
            RemoteOp::Read if !is_answered => return Ok(Progress::Lost),
            RemoteOp::Read => {
                self.nics[here].bytes_fetched += part.len();
                self.nics[there].land_all();
                ours.fold(theirs, |theirs, (ours, len)| {
                    // SAFETY: both are within regions that are registered.
                    unsafe { copy_nonoverlapping(theirs, ours, len) };
                    theirs.wrapping_add(len)
                });
            }
            RemoteOp::Write => {
                // SAFETY: they are inline, or within a region that is registered.
                let runs =
                    ours.map(|(first, len)| unsafe { std::slice::from_raw_parts(first, len) });
                let bytes = Vec::from_iter(runs).concat();
                self.nics[there].store(Store::Bytes(theirs.expose_provenance(), bytes));
            }
        }
        self.pairs.get_mut(&number).unwrap().unplaced.pop();
        Ok(match (is_last, is_answered) {
            (false, _) => Progress::Unfinished,
            (true, true) => Progress::Acknowledged,
            (true, false) => Progress::Unacknowledged,
        })
    }

    /// For work that is one packet.
    fn answer(&mut self, from: usize, to: usize) -> Progress {
        if self.count_packet(from, to) { Progress::Acknowledged } else { Progress::Unacknowledged }
    }
}

/// What a list of starts and lengths has of its bytes `range`.
fn cut(list: &[(*mut u8, usize)], range: &Range<usize>) -> impl Iterator<Item = (*mut u8, usize)> {
    list.iter().scan(0, |before, &(first, len)| {
        let [start, end] = [range.start, range.end].map(|at| at.saturating_sub(*before).min(len));
        *before += len;
        Some((first.wrapping_add(start), end - start))
    })
}
