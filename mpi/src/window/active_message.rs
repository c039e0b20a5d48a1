//! Active messages, at the origin.
//!
//! An active message is one send, followed by its operand if that is long. A target answers each
//! origin in turn, so replies need no numbers: the origin posts their receives in the same order.

use std::borrow::Cow;

use ferrule_datatype::Buffer;
use ferrule_engine::{Pattern, SendMode};
use serde::{Deserialize, Serialize};

use super::outstanding::Pending;
use super::region::Region;
use super::update::Update;
use super::{LockKind, Window, tags};
use crate::error::Result;
use crate::request::{Request, progress, wait_until};
use crate::runtime::engine;
use crate::staging::Staging;

/// An operand of up to this many bytes travels with its active message.
pub(super) const INLINE: usize = 2048;
/// What a target answers to an active message that fetches nothing.
pub(super) const ACKNOWLEDGEMENT: [u8; 1] = [0];
/// With more transfers to one target under way, each new one makes progress.
pub(super) const BACKLOG: usize = 64;
/// Enough for an active message with a contiguous region and a few values.
const USUAL_LEN: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) enum ActiveMessage {
    Put(Region),
    Get(Region),
    Update {
        region: Region,
        update: Update,
        operand: usize,
        fetch: bool,
    },
    /// These are acknowledged once all earlier active messages have been carried out.
    Flush,
    Lock(LockKind),
    Unlock(LockKind),
}

impl ActiveMessage {
    /// With its operand, if that is short. It is put in `room` if it fits.
    #[inline(always)]
    fn encode<'a>(&self, operand: &Buffer, room: &'a mut [u8; USUAL_LEN]) -> Cow<'a, [u8]> {
        let inline = if operand.len() <= INLINE { operand.len() } else { 0 };
        if let Ok(head) = postcard::to_slice(self, room).map(|head| head.len())
            && head + inline <= USUAL_LEN
        {
            operand.pack(0, &mut room[head..head + inline]);
            return room[..head + inline].into();
        }
        let bytes = postcard::to_extend(self, Vec::with_capacity(USUAL_LEN + inline));
        let mut bytes = bytes.expect("an active message is plain data");
        let head = bytes.len();
        bytes.resize(head + inline, 0);
        operand.pack(0, &mut bytes[head..]);
        bytes.into()
    }

    pub fn region(&self) -> Option<&Region> {
        match self {
            Self::Put(region) | Self::Get(region) | Self::Update { region, .. } => Some(region),
            Self::Flush | Self::Lock(_) | Self::Unlock(_) => None,
        }
    }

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
    pub(super) fn send_access(
        &self,
        rank: u32,
        message: &ActiveMessage,
        operand: Buffer,
        reply: Option<Buffer>,
    ) -> Result<()> {
        let reply = reply.map(|room| self.expect_reply(rank, room, Staging::default()));
        let mut room = [0; USUAL_LEN];
        let encoded = message.encode(&operand, &mut room);
        operand.check_gpu()?;
        if self.transmit(rank, (message, encoded), operand, reply) > BACKLOG {
            progress();
        }
        Ok(())
    }

    /// Sends an active message that is acknowledged.
    pub(super) fn send_acknowledged(&self, rank: u32, message: &ActiveMessage) {
        let staging = Staging::from(ACKNOWLEDGEMENT.to_vec());
        // SAFETY: `Outstanding` keeps the staging until the reply has arrived.
        let room = unsafe { staging.buffer() };
        let reply = Some(self.expect_reply(rank, room, staging));
        self.transmit(
            rank,
            (message, message.encode(&Buffer::EMPTY, &mut [0; USUAL_LEN])),
            Buffer::EMPTY,
            reply,
        );
    }

    /// Waits until the buffers of all accesses to the target may be used again.
    pub(super) fn wait_for_transfers(&self, rank: u32) -> Result<()> {
        let mut outstanding = self.0.outstanding.lock();
        outstanding.end_row();
        let mark = outstanding.mark(rank);
        drop(outstanding);
        wait_until(|| self.0.outstanding.lock().poll(mark))
    }

    /// Afterwards, [`Self::wait_for_transfers`] also waits until the accesses have taken effect.
    pub(super) fn start_flush(&self, rank: u32) {
        self.flush_writes(rank);
        if self.0.outstanding.lock().is_unacknowledged(rank) {
            self.send_acknowledged(rank, &ActiveMessage::Flush);
        }
    }

    /// The receive is posted later, while `outstanding` is locked.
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
        (message, encoded): (&ActiveMessage, Cow<[u8]>),
        operand: Buffer,
        reply: Option<impl FnOnce() -> Pending>,
    ) -> usize {
        // One lock around all three keeps the threads' messages, operands and replies in order.
        let mut outstanding = self.0.outstanding.lock();
        match message {
            ActiveMessage::Put(_) | ActiveMessage::Update { fetch: false, .. } => {
                outstanding.set_unacknowledged(rank, true)
            }
            ActiveMessage::Flush | ActiveMessage::Unlock(_) => {
                outstanding.set_unacknowledged(rank, false)
            }
            _ => {}
        }
        let mut backlog = 0;
        if !engine().try_send(self.0.comm.context(), rank, tags::ACTIVE_MESSAGE, &encoded) {
            let staging = Staging::from(encoded.into_owned());
            // SAFETY: `Outstanding` keeps the staging until the send is done.
            let sent = self.start_send(rank, tags::ACTIVE_MESSAGE, unsafe { staging.buffer() });
            backlog = outstanding.push(rank, Pending { _staging: staging, ..sent.into() });
        }
        if operand.len() > INLINE {
            backlog = outstanding.push(rank, self.start_send(rank, tags::OPERAND, operand).into());
        }
        reply.map_or(backlog, |post| outstanding.push(rank, post()))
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
