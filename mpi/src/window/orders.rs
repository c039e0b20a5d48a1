//! Active messages, at the origin.
//!
//! An order is one message, followed by its operand if that is long. A target answers one origin's
//! orders in turn, so replies need no numbers: the origin posts their receives in the same order.

use ferrule_datatype::Buffer;
use ferrule_engine::{Pattern, SendMode};
use serde::{Deserialize, Serialize};

use super::outbox::Pending;
use super::region::Region;
use super::update::Update;
use super::{LockKind, Window, tags};
use crate::error::Result;
use crate::request::{Request, progress, wait_until};
use crate::runtime::engine;
use crate::staging::Staging;

/// An operand of up to this many bytes travels with its order.
pub(super) const INLINE: usize = 2048;
/// What a target answers to an order that fetches nothing.
pub(super) const ACKNOWLEDGEMENT: [u8; 1] = [0];
/// With more transfers to one target under way, each new one makes progress.
pub(super) const BACKLOG: usize = 64;
/// Enough for an order without a plan.
const USUAL_ORDER: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Put(Region),
    Get(Region),
    Update {
        region: Region,
        update: Update,
        operand: usize,
        fetch: bool,
    },
    /// These are acknowledged once all earlier orders have been carried out.
    Flush,
    Lock(LockKind),
    Unlock(LockKind),
}

impl Order {
    pub fn operand_len(&self) -> usize {
        match self {
            Self::Put(region) => region.len,
            Self::Update { operand, .. } => *operand,
            _ => 0,
        }
    }
}

impl Window {
    /// Sends an access. `reply` is the room for what it fetches.
    pub(super) fn order(&self, rank: u32, order: &Order, operand: Buffer, reply: Option<Buffer>) {
        let reply = reply.map(|room| self.expect_reply(rank, room, Staging::default()));
        if self.transmit(rank, order, operand, reply) > BACKLOG {
            progress();
        }
    }

    /// Sends an order that is acknowledged.
    pub(super) fn ask(&self, rank: u32, order: &Order) {
        let staging = Staging::from(ACKNOWLEDGEMENT.to_vec());
        // SAFETY: the outbox keeps the staging until the reply has arrived.
        let room = unsafe { staging.buffer() };
        self.transmit(rank, order, Buffer::EMPTY, Some(self.expect_reply(rank, room, staging)));
    }

    /// Waits until the buffers of all accesses to the target may be used again.
    pub(super) fn settle(&self, rank: u32) -> Result<()> {
        let mark = self.0.outbox.lock().mark(rank);
        wait_until(|| self.0.outbox.lock().poll(mark))
    }

    /// Has [`Self::settle`] also wait until the target has carried the accesses out.
    pub(super) fn confirm(&self, rank: u32) {
        self.flush_writes(rank);
        if self.0.outbox.lock().is_unconfirmed(rank) {
            self.ask(rank, &Order::Flush);
        }
    }

    /// The receive is posted later, under the outbox's lock.
    fn expect_reply(&self, rank: u32, room: Buffer, staging: Staging) -> impl FnOnce() -> Pending {
        move || {
            let (reply, pattern) =
                (Some(room.len()), Pattern { source: Some(rank), tag: Some(tags::REPLY) });
            let receive = engine().start_receive(self.0.comm.context(), pattern, room);
            Pending { reply, _staging: staging, ..Request::of_receive(receive).into() }
        }
    }

    /// Returns how many transfers to the target are under way.
    fn transmit(
        &self,
        rank: u32,
        order: &Order,
        operand: Buffer,
        reply: Option<impl FnOnce() -> Pending>,
    ) -> usize {
        let inline = if operand.len() <= INLINE { operand.len() } else { 0 };
        let bytes = postcard::to_extend(order, Vec::with_capacity(USUAL_ORDER + inline));
        let mut bytes = bytes.expect("an order is plain data");
        let head = bytes.len();
        bytes.resize(head + inline, 0);
        operand.pack(0, &mut bytes[head..]);
        let staging = Staging::from(bytes);
        // SAFETY: the outbox keeps the staging until the send is done.
        let message = unsafe { staging.buffer() };

        // One lock around all three keeps the threads' orders, operands and replies in step.
        let mut outbox = self.0.outbox.lock();
        match order {
            Order::Put(_) | Order::Update { fetch: false, .. } => {
                outbox.set_unconfirmed(rank, true)
            }
            Order::Flush | Order::Unlock(_) => outbox.set_unconfirmed(rank, false),
            _ => {}
        }
        let reply = reply.map(|post| post());
        let sent = self.start_send(rank, tags::ORDER, message);
        let mut backlog = outbox.push(rank, Pending { _staging: staging, ..sent.into() });
        let operand =
            (operand.len() > inline).then(|| self.start_send(rank, tags::OPERAND, operand));
        for pending in operand.map(Pending::from).into_iter().chain(reply) {
            backlog = outbox.push(rank, pending);
        }
        backlog
    }

    pub(super) fn start_send(&self, rank: u32, tag: i32, data: Buffer) -> Request {
        let context = self.0.comm.context();
        Request::of_send(engine().start_send(context, rank, tag, data, SendMode::Standard))
    }

    pub(super) fn start_receive(&self, rank: u32, tag: i32, room: Buffer) -> Request {
        let pattern = Pattern { source: Some(rank), tag: Some(tag) };
        Request::of_receive(engine().start_receive(self.0.comm.context(), pattern, room))
    }
}
