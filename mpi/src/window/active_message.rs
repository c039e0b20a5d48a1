//! Active messages, at the origin.
//!
//! An active message is one send, followed by its operand if that is long. A target answers each
//! origin in turn, so replies need no numbers: the origin posts their receives in the same order.
//!
//! Where each flush follows a single access, that access asks for the acknowledgement itself, and
//! the flush sends nothing.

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
    Update { region: Region, update: Update, operand: usize, fetch: bool },
    Flush,
    Lock(LockKind),
    Unlock(LockKind),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub message: ActiveMessage,
    /// The target answers once it has carried out this one, and so all earlier ones.
    pub is_acknowledged: bool,
}

impl Header {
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
}

impl ActiveMessage {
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
        message: ActiveMessage,
        operand: Buffer,
        reply: Option<Buffer>,
    ) -> Result<()> {
        let is_acknowledged = reply.is_none() && self.0.outstanding.lock().count_unanswered(rank);
        let (header, mut room) = (Header { message, is_acknowledged }, [0; USUAL_LEN]);
        let encoded = header.encode(&operand, &mut room);
        operand.check_gpu()?;
        if self.transmit(rank, (&header, encoded), operand, reply) > BACKLOG {
            progress();
        }
        Ok(())
    }

    /// Sends an active message that touches no data.
    pub(super) fn send_acknowledged(&self, rank: u32, message: ActiveMessage) {
        let (header, mut room) = (Header { message, is_acknowledged: true }, [0; USUAL_LEN]);
        self.transmit(
            rank,
            (&header, header.encode(&Buffer::EMPTY, &mut room)),
            Buffer::EMPTY,
            None,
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
        if self.0.outstanding.lock().begin_flush(rank, false) {
            self.send_acknowledged(rank, ActiveMessage::Flush);
        }
    }

    /// The room is in `staging`, if that is not empty.
    fn expect_reply(&self, rank: u32, room: Buffer, staging: Staging) -> Pending {
        let reply = Some(room.len());
        Pending { reply, _staging: staging, request: self.start_receive(rank, tags::REPLY, room) }
    }

    /// Returns how many transfers to the target are under way.
    fn transmit(
        &self,
        rank: u32,
        (header, encoded): (&Header, Cow<[u8]>),
        operand: Buffer,
        reply: Option<Buffer>,
    ) -> usize {
        // One lock around all three keeps the threads' messages, operands and replies in order.
        let mut outstanding = self.0.outstanding.lock();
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
        if let Some(room) = reply {
            return outstanding.push(rank, self.expect_reply(rank, room, Staging::default()));
        }
        outstanding.set_unacknowledged(rank, !header.is_acknowledged);
        if header.is_acknowledged {
            let staging = Staging::from(ACKNOWLEDGEMENT.to_vec());
            // SAFETY: `Outstanding` keeps the staging until the reply has arrived.
            let acknowledgement = self.expect_reply(rank, unsafe { staging.buffer() }, staging);
            match header.message.region() {
                Some(_) => outstanding.keep_early(rank, acknowledgement),
                None => backlog = outstanding.push(rank, acknowledgement),
            }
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
