//! What the links on one port share: buffers, completion queues and their credits.

use std::collections::VecDeque;
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Instant;

use super::device::{Completion, Device, Side};
use super::interface::Interface;
use crate::LinkId;

/// Completions taken in one poll, and receive buffers given back in one post.
pub const BATCH: usize = 16;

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

pub struct Rail<D: Device> {
    pub interface: Arc<Interface<D>>,
    pub owners: Owners,
    pub free_sends: Vec<u16>,
    /// Receive buffers that we are done with.
    pub spent_receives: Vec<u16>,
    /// Arrivals that were polled before they could be delivered, oldest first.
    pub held: VecDeque<Completion>,
    /// Signalled work that has not completed.
    pub awaited: usize,
    /// Leaves half of the completion queue for the work of queue pairs that fail.
    pub most_awaited: usize,
    pub port_is_down: bool,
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
            free_sends: (interface.receives..interface.receives + interface.sends).rev().collect(),
            spent_receives: Vec::with_capacity(interface.receives.into()),
            held: VecDeque::new(),
            awaited: 0,
            most_awaited: interface.device.depths().send_completions / 2,
            port_is_down: false,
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
        room: &'a mut [MaybeUninit<Completion>; BATCH],
    ) -> &'a [Completion] {
        self.interface.device.poll(side, room).unwrap_or_else(|error| {
            self.fail_all(format_args!("cannot poll: {error}"));
            &[]
        })
    }

    /// Moves every arrival to `held`.
    pub fn hold_arrivals(&mut self) {
        let mut room = [MaybeUninit::uninit(); BATCH];
        while let arrivals @ [_, ..] = self.poll(Side::Receive, &mut room) {
            self.held.extend(arrivals);
        }
    }

    /// A batch must not be so much of the queue that senders starve while it gathers.
    #[inline]
    pub fn has_batch_to_repost(&self) -> bool {
        self.spent_receives.len() >= BATCH.min(usize::from(self.interface.receives) / 4).max(1)
    }

    #[inline(never)]
    pub fn repost_receives(&mut self) {
        // SAFETY: each came back in a completion, and its frame has been delivered or dropped.
        if let Err(error) = unsafe { self.interface.post_receives(self.spent_receives.drain(..)) } {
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
