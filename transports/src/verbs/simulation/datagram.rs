//! Unreliable datagrams on the simulated fabric, which loses, doubles and reorders them.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::mem::MaybeUninit;

use super::device::Shared;
use super::fabric::Fabric;
use crate::verbs::device::{Completion, DatagramQueue, Local, Side, Work};
use crate::verbs::route::PathRecord;

const ROUTING_HEADER: usize = 40;

/// Out of a hundred datagrams, how many meet each fate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Impairment {
    pub lost: u8,
    pub doubled: u8,
    pub delayed: u8,
}

#[derive(Default)]
pub struct Wire {
    pub impairment: Impairment,
    pairs: BTreeMap<u32, Pair>,
    pub in_flight: VecDeque<Datagram>,
}

struct Pair {
    nic: usize,
    depths: [u32; 2],
    receives: VecDeque<(u64, Local)>,
    /// By side.
    completions: [VecDeque<Completion>; 2],
    is_armed: bool,
}

#[derive(Clone)]
pub struct Datagram {
    from: usize,
    to: u32,
    path: PathRecord,
    bytes: Vec<u8>,
}

impl Fabric {
    /// Lets one datagram arrive, or not.
    pub(super) fn step_datagrams(&mut self) {
        let Some(datagram) = self.wire.in_flight.pop_front() else { return };
        let Impairment { lost, doubled, delayed } = self.wire.impairment;
        let [is_lost, is_doubled, is_delayed] =
            [lost, doubled, delayed].map(|it| self.rng.u8(..100) < it);
        if is_doubled || is_delayed {
            self.wire.in_flight.push_back(datagram.clone());
        }
        let Some(pair) = self.wire.pairs.get_mut(&datagram.to) else { return };
        let (ours, theirs) = (&self.nics[datagram.from], &self.nics[pair.nic]);
        assert!(theirs.is_addressed_by(&datagram.path));
        assert!(datagram.bytes.len() <= ours.port.mtu.min(theirs.port.mtu).into());
        if is_lost || is_delayed || ours.is_cut || ours.is_down || theirs.is_down {
            return;
        }
        let Some((id, room)) = pair.receives.pop_front() else { return };
        let (len, there) = (ROUTING_HEADER + datagram.bytes.len(), pair.nic);
        assert!(len <= room.len as usize, "a datagram is longer than its receive");
        // SAFETY: it is within a region that is registered.
        unsafe {
            let start = theirs.local(room, true).add(ROUTING_HEADER);
            start.copy_from_nonoverlapping(datagram.bytes.as_ptr(), datagram.bytes.len());
        }
        self.complete_datagram(Side::Receive, Completion::new(id, datagram.to, len as u32, 0));
        self.count_packet(datagram.from, there);
    }

    fn complete_datagram(&mut self, side: Side, completion: Completion) {
        let pair = self.wire.pairs.get_mut(&completion.queue()).unwrap();
        let queue = &mut pair.completions[side as usize];
        assert!(queue.len() < pair.depths[side as usize] as usize, "a datagram queue overran");
        queue.push_back(completion);
        if std::mem::take(&mut pair.is_armed) {
            self.nics[pair.nic].wake();
        }
    }

    /// How many queue pairs of either kind a port has.
    pub fn queue_pairs_of(&self, nic: usize) -> usize {
        let reliable = self.pairs.values().filter(|pair| pair.nic == nic).count();
        reliable + self.wire.pairs.values().filter(|pair| pair.nic == nic).count()
    }
}

pub struct Handle {
    fabric: Shared,
    nic: usize,
    number: u32,
}

impl Handle {
    pub fn new(fabric: &Shared, nic: usize, depths: [u32; 2]) -> Self {
        let (receives, completions, is_armed) = Default::default();
        let number = fabric.with(|fabric| {
            fabric.last_number += 1;
            let pair = Pair { nic, depths, receives, completions, is_armed };
            fabric.wire.pairs.insert(fabric.last_number, pair);
            fabric.last_number
        });
        Self { fabric: fabric.clone(), nic, number }
    }

    fn with_pair<T>(&self, action: impl FnOnce(&mut Pair) -> T) -> T {
        self.fabric.with(|fabric| action(fabric.wire.pairs.get_mut(&self.number).unwrap()))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.fabric.with(|fabric| fabric.wire.pairs.remove(&self.number).map(drop));
    }
}

impl DatagramQueue for Handle {
    type Address = PathRecord;

    fn number(&self) -> u32 {
        self.number
    }

    fn max_inline(&self) -> usize {
        0
    }

    fn resolve(&self, path: &PathRecord) -> io::Result<PathRecord> {
        Ok(*path)
    }

    unsafe fn post(&self, work: Work, &path: &PathRecord, to: u32) -> io::Result<()> {
        assert!(work.signalled && !work.inline);
        self.fabric.with(|fabric| {
            let start = fabric.nics[self.nic].local(work.local, false);
            // SAFETY: it is within a region that is registered.
            let bytes = unsafe { std::slice::from_raw_parts(start, work.local.len as usize) };
            let datagram = Datagram { from: self.nic, to, path, bytes: bytes.to_vec() };
            fabric.wire.in_flight.push_back(datagram);
            fabric.complete_datagram(Side::Send, Completion::new(work.id, self.number, 0, 0));
        });
        self.fabric.notify();
        Ok(())
    }

    unsafe fn post_receives(&self, buffers: impl Iterator<Item = (u64, Local)>) -> io::Result<()> {
        self.with_pair(|pair| {
            pair.receives.extend(buffers);
            assert!(pair.receives.len() <= pair.depths[1] as usize, "the receive queue overran");
        });
        Ok(())
    }

    fn poll<'a>(
        &self,
        side: Side,
        room: &'a mut [MaybeUninit<Completion>],
    ) -> io::Result<&'a [Completion]> {
        let count = self.with_pair(|pair| {
            let queue = &mut pair.completions[side as usize];
            let count = queue.len().min(room.len());
            room.iter_mut().zip(queue.drain(..count)).for_each(|(slot, it)| _ = slot.write(it));
            count
        });
        // SAFETY: these have just been written.
        Ok(unsafe { room[..count].assume_init_ref() })
    }

    fn arm(&self) -> io::Result<()> {
        self.with_pair(|pair| pair.is_armed = true);
        Ok(())
    }
}
