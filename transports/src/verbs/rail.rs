//! What the links on one port share: buffers and completion queues.

use std::collections::VecDeque;
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Instant;

use super::device::{Completion, Device, Side};
use super::interface::Interface;
use super::packet::BUFFER;
use super::pool::BATCH;
use crate::LinkId;

/// A link, and the index of one of its queue pairs.
pub type Owner = (LinkId, u8);

const LEAF: usize = 1 << 12;

/// Finds a queue pair by its number in two steps, without a hash. Devices count them upwards, so
/// few leaves are ever made.
#[derive(Default)]
pub struct Owners(Vec<Option<Box<[Option<Owner>]>>>);

impl Owners {
    #[inline]
    pub fn get(&self, queue: u32) -> Option<Owner> {
        self.0.get(queue as usize / LEAF)?.as_ref()?[queue as usize % LEAF]
    }

    pub fn insert(&mut self, queue: u32, owner: Owner) {
        let index = queue as usize / LEAF;
        self.0.resize_with(self.0.len().max(index + 1), || None);
        let leaf = self.0[index].get_or_insert_with(|| vec![None; LEAF].into());
        leaf[queue as usize % LEAF] = Some(owner);
    }

    pub fn remove(&mut self, queue: u32) {
        let slot = &mut self.0[queue as usize / LEAF];
        slot.take_if(|leaf| {
            leaf[queue as usize % LEAF] = None;
            leaf.iter().all(Option::is_none)
        });
    }

    pub fn all(&self) -> Vec<Owner> {
        self.0.iter().flatten().flatten().flatten().copied().collect()
    }
}

/// Which send buffers are in use. One is held by its work, and by its frame while that is kept.
pub struct SendBuffers {
    free: Vec<u16>,
    holders: Box<[u8]>,
    /// The most that one queue pair's work holds, so that a cut link leaves some for the others.
    pub most_each: usize,
    /// The queue pairs that may hold any, by their work or by their link's frames.
    pub borrowers: Vec<Owner>,
}

impl SendBuffers {
    fn new(count: u16) -> Self {
        let (free, count) = ((0..count).rev().collect(), usize::from(count));
        let holders = vec![0; count].into();
        Self { free, holders, most_each: count.div_ceil(4), borrowers: Vec::new() }
    }

    #[inline]
    pub fn has_free(&self) -> bool {
        !self.free.is_empty()
    }

    /// From here on, work that takes one asks for a completion.
    pub fn are_low(&self) -> bool {
        self.free.len() < self.most_each
    }

    /// From here on, kept frames have to leave theirs.
    pub fn are_nearly_out(&self) -> bool {
        self.free.len() < self.most_each.div_ceil(4)
    }

    pub fn take(&mut self) -> u16 {
        let buffer = self.free.pop().expect("`has_free` was asked");
        self.hold(buffer);
        buffer
    }

    pub fn hold(&mut self, buffer: u16) {
        self.holders[usize::from(buffer)] += 1;
    }

    pub fn has_one_holder(&self, buffer: u16) -> bool {
        self.holders[usize::from(buffer)] == 1
    }

    pub fn release(&mut self, buffer: u16) {
        let holders = &mut self.holders[usize::from(buffer)];
        *holders -= 1;
        self.free.extend((*holders == 0).then_some(buffer));
    }
}

pub struct Rail<D: Device> {
    pub interface: Arc<Interface<D>>,
    pub owners: Owners,
    pub sends: SendBuffers,
    /// Whether all queue pairs take their receives from one queue.
    pub shares_receives: bool,
    /// Buffers of that queue that we are done with.
    spent_receives: Vec<u16>,
    /// So many are posted together. It is not so much of the queue that senders starve meanwhile.
    repost_batch: usize,
    /// Arrivals that were polled before they could be delivered, oldest first.
    pub held: VecDeque<Completion>,
    /// Signalled work that has not completed.
    pub awaited: usize,
    /// Leaves half of the completion queue for the work of queue pairs that fail.
    pub most_awaited: usize,
    pub port_is_down: bool,
    /// The device has had a fatal error, so it may have lost what it had acknowledged.
    pub is_broken: bool,
    /// When the links fail if the port is still down, whatever the device says.
    pub give_up_at: Option<Instant>,
    /// Links that have broken, and why. They are reported by the next poll.
    pub faults: Vec<(LinkId, String)>,
    pub posts: u64,
    pub send_completions: u64,
}

impl<D: Device> Rail<D> {
    pub fn new(interface: Arc<Interface<D>>) -> Self {
        Self {
            owners: Owners::default(),
            sends: SendBuffers::new(interface.sends),
            shares_receives: interface.pool.is_shared(),
            spent_receives: Vec::with_capacity(2 * BATCH),
            repost_batch: (interface.pool.capacity() / 4).clamp(1, BATCH),
            held: VecDeque::new(),
            awaited: 0,
            most_awaited: interface.device.depths().send_completions / 2,
            port_is_down: false,
            is_broken: false,
            give_up_at: None,
            faults: Vec::new(),
            posts: 0,
            send_completions: 0,
            interface,
        }
    }

    #[inline(always)]
    pub fn poll<'a>(
        &mut self,
        side: Side,
        room: &'a mut [MaybeUninit<Completion>],
    ) -> &'a [Completion] {
        self.interface.device.poll(side, room).unwrap_or_else(|error| {
            self.fail_all(format_args!("cannot poll: {error}"));
            &[]
        })
    }

    /// What a receive that has succeeded has brought.
    ///
    /// # Safety
    /// The result is not used once its buffer has been posted again.
    #[inline(always)]
    pub unsafe fn packet_of<'a>(&self, arrival: &Completion) -> &'a [u8] {
        let start = self.interface.pool.buffer(arrival.id() as u16);
        // SAFETY: the device is done with the buffer until it is posted again.
        unsafe { std::slice::from_raw_parts(start, arrival.received().min(BUFFER)) }
    }

    /// Moves every arrival to `held`.
    pub fn hold_arrivals(&mut self) {
        let mut room = [MaybeUninit::uninit(); BATCH];
        while let arrivals @ [_, ..] = self.poll(Side::Receive, &mut room) {
            self.held.extend(arrivals);
        }
    }

    /// Takes back the buffer of a completion. One of a queue pair's own stays with its link.
    #[inline]
    pub fn recycle(&mut self, buffer: u16) {
        if self.shares_receives {
            self.spent_receives.push(buffer);
        }
    }

    #[inline]
    pub fn has_batch_to_repost(&self) -> bool {
        self.spent_receives.len() >= self.repost_batch
    }

    #[inline(never)]
    pub fn repost_receives(&mut self) {
        let buffers = self.interface.pool.receives(self.spent_receives.drain(..));
        // SAFETY: each came back in a completion, and its frame has been delivered or dropped.
        // Every queue pair is dropped before its interface.
        if let Err(error) = unsafe { self.interface.device.post_receives(buffers) } {
            self.fail_all(format_args!("cannot post receives: {error}"));
        }
    }

    #[cold]
    pub fn fail(&mut self, link: LinkId, cause: impl Display) {
        if self.faults.iter().all(|(other, _)| *other != link) {
            self.faults.push((link, cause.to_string()));
        }
    }

    #[cold]
    pub fn fail_all(&mut self, cause: impl Display) {
        self.owners.all().into_iter().for_each(|(link, _)| self.fail(link, &cause));
    }

    #[cold]
    pub fn fail_with_status(&mut self, link: LinkId, (status, syndrome): (u32, u32)) {
        let words = self.interface.device.describe(status);
        self.fail(link, format_args!("{words} (status {status}, vendor syndrome {syndrome:#x})"));
    }
}
