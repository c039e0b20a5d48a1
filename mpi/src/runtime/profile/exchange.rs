//! The messages that end a profile: up and down a binomial tree, and pings over links that exist.
//!
//! Invariant: a rank answers pings whenever it waits, and the receive for an answer is posted before
//! its ping is sent. So no two ranks can wait for each other.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Instant;

use ferrule_datatype::Buffer;
use ferrule_engine::{ContextId, Engine, Envelope, Message, Pattern, Request, SendMode};
use nix::unistd::gettid;

use super::snapshot::run_delay;
use crate::error::Result;

/// The barriers, whose context this shares, have tag 0.
#[derive(Clone, Copy)]
enum Tag {
    Count = 1,
    Records,
    Release,
    Ping,
    Answer,
}

pub struct Exchange {
    engine: &'static Engine,
    context: ContextId,
    /// The neighbours in the tree that record a profile too.
    parent: Option<u32>,
    children: Vec<u32>,
    /// The seconds spent on answers: to all, and to each rank.
    served: Cell<f64>,
    served_by_rank: RefCell<HashMap<u32, f64>>,
}

impl Exchange {
    pub fn new(
        engine: &'static Engine,
        context: ContextId,
        (rank, size): (u32, u32),
        records: impl Fn(u32) -> Result<bool>,
    ) -> Result<Self> {
        let recording = |rank| records(rank).map(|it| it.then_some(rank)).transpose();
        let children = (0..rank.trailing_zeros()).map(|bit| rank + (1 << bit));
        let children = children.take_while(|&child| child < size).filter_map(recording);
        let children = children.collect::<Result<_>>()?;
        let parent = (rank > 0).then(|| rank & (rank - 1)).and_then(recording).transpose()?;
        let (served, served_by_rank) = Default::default();
        Ok(Self { engine, context, parent, children, served, served_by_rank })
    }

    /// Waits for all ranks that the tree reaches, and returns their number.
    pub fn count_ranks(&self) -> Result<u32> {
        let count = |bytes: Vec<u8>| Ok::<u32, crate::Error>(postcard::from_bytes(&bytes)?);
        let below = self.children.iter().map(|&child| count(self.receive(child, Tag::Count)?));
        let mut total = postcard::to_stdvec(&(1 + below.sum::<Result<u32>>()?))?;
        if let Some(parent) = self.parent {
            self.send(parent, Tag::Count, &total)?;
            total = self.receive(parent, Tag::Count)?;
        }
        self.children.iter().rev().try_for_each(|&child| self.send(child, Tag::Count, &total))?;
        count(total)
    }

    /// Returns the records of this rank and of those below it, one after the other.
    pub fn gather(&self, mut records: Vec<u8>) -> Result<Vec<u8>> {
        for &child in &self.children {
            records.extend(self.receive(child, Tag::Records)?);
        }
        self.parent.iter().try_for_each(|&parent| self.send(parent, Tag::Records, &records))?;
        Ok(records)
    }

    /// Returns once rank 0 has called it.
    pub fn release(&self) -> Result<()> {
        self.parent.map(|parent| self.receive(parent, Tag::Release)).transpose()?;
        self.children.iter().rev().try_for_each(|&child| self.send(child, Tag::Release, &[]))
    }

    /// Sends `ping` to `peer`, and waits for as many bytes in `answer`, which has at least eight.
    /// Returns the sum of both ends' [`Self::hindrance`].
    pub fn ping(&self, peer: u32, ping: &[u8], answer: &mut [u8]) -> Result<f64> {
        let pattern = Pattern { source: Some(peer), tag: Some(Tag::Answer as i32) };
        // SAFETY: `answer` is left alone until the receive has been waited for.
        let room = unsafe { Buffer::contiguous(answer.as_mut_ptr(), answer.len()) };
        let receive = self.engine.start_receive(self.context, pattern, room);
        let sent = self.send(peer, Tag::Ping, ping);
        if sent.is_err() {
            self.engine.cancel(&receive);
        }
        sent.and(self.complete(receive))?;
        Ok(f64::from_le_bytes(*answer.first_chunk().expect("it has eight")) + self.hindrance(peer))
    }

    /// The seconds so far in which this thread has had no processor, or has served others than `peer`.
    fn hindrance(&self, peer: u32) -> f64 {
        let for_peer = self.served_by_rank.borrow().get(&peer).copied().unwrap_or_default();
        run_delay(gettid()) + self.served.get() - for_peer
    }

    fn answer(&self, (ping, envelope): (Message, Envelope)) -> Result<()> {
        let (start, peer) = (Instant::now(), envelope.source);
        let mut bytes = self.take((ping, envelope))?;
        bytes.first_chunk_mut().into_iter().for_each(|it| *it = self.hindrance(peer).to_le_bytes());
        // SAFETY: `bytes` outlives the request.
        let send = unsafe { self.start_send(peer, Tag::Answer, &bytes) };
        self.engine.wait(send).into_result()?;
        let seconds = start.elapsed().as_secs_f64();
        self.served.set(self.served.get() + seconds);
        *self.served_by_rank.borrow_mut().entry(peer).or_default() += seconds;
        Ok(())
    }

    /// Answers pings until `ready` has a result.
    fn serve_until<T>(&self, mut ready: impl FnMut() -> Option<T>) -> Result<T> {
        let pings = Pattern { source: None, tag: Some(Tag::Ping as i32) };
        loop {
            let ping = || self.engine.claim(self.context, pings).transpose();
            match self.engine.wait_until(|| ready().map(Ok).or_else(|| ping().map(Err))) {
                Ok(result) => return Ok(result),
                Err(ping) => self.answer(ping?)?,
            }
        }
    }

    /// The request is over when this returns, even with an error.
    fn complete(&self, request: Request) -> Result<()> {
        let served = self.serve_until(|| self.engine.is_done(&request).then_some(()));
        if served.is_err() {
            self.engine.cancel(&request);
        }
        let outcome = self.engine.wait(request).into_result();
        served.and(outcome.map(drop).map_err(Into::into))
    }

    /// # Safety
    /// `bytes` must stay as they are until the request is over.
    unsafe fn start_send(&self, rank: u32, tag: Tag, bytes: &[u8]) -> Request {
        // SAFETY: the caller promised, and a send only reads.
        let message = unsafe { Buffer::contiguous(bytes.as_ptr().cast_mut(), bytes.len()) };
        self.engine.start_send(self.context, rank, tag as i32, message, SendMode::Standard)
    }

    fn send(&self, rank: u32, tag: Tag, bytes: &[u8]) -> Result<()> {
        // SAFETY: `bytes` outlives the request.
        self.complete(unsafe { self.start_send(rank, tag, bytes) })
    }

    fn receive(&self, rank: u32, tag: Tag) -> Result<Vec<u8>> {
        let pattern = Pattern { source: Some(rank), tag: Some(tag as i32) };
        let claim = || self.engine.claim(self.context, pattern).transpose();
        // The recorder then knows whom a wait in `MPI_Finalize` is for.
        self.take(self.engine.awaiting(
            self.context,
            || Some(rank),
            || self.serve_until(claim),
        )??)
    }

    fn take(&self, (message, envelope): (Message, Envelope)) -> Result<Vec<u8>> {
        let mut bytes = vec![0; envelope.len];
        // SAFETY: `bytes` is left alone until the receive has been waited for.
        let room = unsafe { Buffer::contiguous(bytes.as_mut_ptr(), bytes.len()) };
        self.engine.wait(self.engine.start_receive_claimed(message, room)).into_result()?;
        Ok(bytes)
    }
}
