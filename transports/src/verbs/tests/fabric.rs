//! A simulated RDMA network that moves only when it is stepped, in a seeded order.
//!
//! It is strict where hardware is: keys, bounds, queue depths, addresses and sequence numbers.
//! What would be our own bug panics; what a peer or the network can cause is a failed completion.
//! Memory is read when the work runs, not when it is posted, and a write lands a few bytes at a
//! time, in any order unless the port promises otherwise. A port may also acknowledge what is still
//! on its bus. As on PCIe, that keeps its order, and only a read of memory has to wait for it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};

use fastrand::Rng;
use nix::sys::eventfd::EventFd;

use crate::verbs::device::{
    Access, Completion, Depths, Event, Local, RemoteAddress, RemoteOp, Side, Verb, Work,
};
use crate::verbs::route::{Network, PathRecord, Port};

pub const FLUSHED: u32 = 5;
pub const REMOTE_ACCESS_ERROR: u32 = 10;
pub const RETRIES_EXCEEDED: u32 = 12;

/// What kind of port to simulate.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    pub depths: Depths,
    pub max_inline: usize,
    pub max_message: u32,
    pub in_order: bool,
    /// What arrives is acknowledged before it is in memory.
    pub lands_late: bool,
}

impl Default for Model {
    fn default() -> Self {
        let (in_order, lands_late) = (false, false);
        Self { depths: Depths::WANTED, max_inline: 220, max_message: 1 << 30, in_order, lands_late }
    }
}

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
    pub is_down: bool,
    pub refuses_to_pin: bool,
    pub hides_pinned_pages: bool,
    pub regions: BTreeMap<u32, (Range<usize>, Access)>,
    pub receives: VecDeque<(u64, Local)>,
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
    pub inline_bytes: Vec<u8>,
    pub number: u64,
}

#[derive(Default)]
pub struct Pair {
    pub nic: usize,
    pub path: Option<PathRecord>,
    pub failed: bool,
    pub work: VecDeque<Posted>,
    /// Parts of the first write that have yet to land, last first.
    pub unplaced: Vec<Range<usize>>,
    pub posted: u64,
    pub retired: u64,
}

pub struct Fabric {
    pub nics: Vec<Nic>,
    pub pairs: BTreeMap<u32, Pair>,
    /// The pairs that have work.
    pub busy: Vec<u32>,
    pub last_number: u32,
    pub not_ready: usize,
    pub rng: Rng,
}

fn pointer(address: usize) -> *mut u8 {
    with_exposed_provenance_mut(address)
}

impl Nic {
    fn access(&self, key: u32, address: usize, len: usize) -> Option<Access> {
        let (range, access) = self.regions.get(&key)?;
        (range.start <= address && address + len <= range.end).then_some(*access)
    }

    fn local(&self, local: Local, writing: bool) -> *mut u8 {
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
            self.woken = true;
            self.channel.iter().for_each(|channel| _ = channel.write(1));
        }
    }
}

impl Fabric {
    pub fn new(seed: u64) -> Self {
        let (nics, pairs, busy) = Default::default();
        Self { nics, pairs, busy, last_number: 0, not_ready: 0, rng: Rng::with_seed(seed) }
    }

    /// Lets one queue pair do a little, and now and then a bus.
    pub fn step(&mut self) {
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
        let status = match self.pairs[&number].failed {
            true => FLUSHED,
            false => match self.execute(number) {
                Ok(false) => return,
                Ok(true) => 0,
                Err(status) => status,
            },
        };
        let pair = self.pairs.get_mut(&number).unwrap();
        let posted = pair.work.pop_front().unwrap();
        pair.failed |= status != 0;
        if posted.work.signalled || pair.failed {
            let completion = Completion::new(posted.work.id, number, 0, status);
            self.nics[pair.nic].complete(Side::Send, completion, posted.number);
        }
    }

    /// The number and port of the pair at the other end, if it answers.
    fn peer_of(&self, number: u32) -> Option<(u32, usize)> {
        let pair = &self.pairs[&number];
        let path = pair.path.unwrap();
        let peer = self.pairs.get(&path.queue).filter(|peer| !peer.failed)?;
        let back = peer.path.expect("the peer is not ready to receive");
        let (ours, theirs) = (&self.nics[pair.nic], &self.nics[peer.nic]);
        assert_eq!(theirs.port.network, Network::InfiniBand { lid: path.lid, global: false });
        assert_eq!((back.queue, back.first_received), (number, path.first_sent));
        assert!(
            path.mtu == back.mtu && path.mtu <= ours.port.mtu && path.max_reads <= back.max_reads
        );
        (!ours.is_down && !theirs.is_down).then_some((path.queue, peer.nic))
    }

    /// Whether the first work of a pair is finished now.
    fn execute(&mut self, number: u32) -> Result<bool, u32> {
        let (peer, there) = self.peer_of(number).ok_or(RETRIES_EXCEEDED)?;
        let Pair { nic: here, work, unplaced, .. } = self.pairs.get_mut(&number).unwrap();
        let Posted { work: Work { verb, local, inline, .. }, inline_bytes, .. } = &mut work[0];
        let len = local.len as usize;
        let fetches = matches!(verb, Verb::Remote(RemoteOp::Read, _));
        let ours = match *inline || len == 0 {
            true => inline_bytes.as_mut_ptr(),
            false => self.nics[*here].local(*local, fetches),
        };
        let (op, theirs) = match *verb {
            Verb::Remote(..) if len == 0 => return Ok(true),
            Verb::Remote(op, remote) => (op, self.nics[there].remote(remote, len, op)?),
            Verb::Send => {
                let nic = &mut self.nics[there];
                let Some((id, room)) = nic.receives.pop_front() else {
                    self.not_ready += 1;
                    return Ok(false);
                };
                assert!(local.len <= room.len, "a send is longer than its receive");
                // SAFETY: both are within regions that are registered.
                unsafe { copy_nonoverlapping(ours, nic.local(room, true), len) };
                nic.store(Store::Arrival(Completion::new(id, peer, local.len, 0)));
                return Ok(true);
            }
        };
        if op == RemoteOp::Write && unplaced.is_empty() {
            let step = len / 4 + self.rng.usize(1..8);
            unplaced.extend((0..len).step_by(step).rev().map(|at| at..len.min(at + step)));
            if !self.nics[there].model.in_order {
                self.rng.shuffle(unplaced);
            }
        }
        if fetches {
            self.nics[*here].bytes_fetched += len;
            self.nics[there].land_all();
        }
        let (nic, address) = (&mut self.nics[there], theirs.expose_provenance());
        // SAFETY: both are within regions that are registered.
        unsafe {
            match op {
                RemoteOp::Read => copy_nonoverlapping(theirs, ours, len),
                RemoteOp::Write => {
                    let part = unplaced.pop().unwrap();
                    let bytes = std::slice::from_raw_parts(ours.add(part.start), part.len());
                    nic.store(Store::Bytes(address + part.start, bytes.to_vec()));
                }
            }
        }
        Ok(unplaced.is_empty())
    }
}
