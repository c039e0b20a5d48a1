//! Buffered sends, and the buffers that a process, a session or a communicator has for them.
//!
//! An attached buffer is used as a ring, as in the standard's model implementation. The
//! bookkeeping is kept elsewhere, so a message takes only its packed size.

use std::collections::VecDeque;
use std::ops::Range;

use ferrule_datatype::Buffer;
use ferrule_engine::{Lock, SendMode};

use crate::comm::Comm;
use crate::error::{Error, Result};
use crate::request::{Cause, Completion, Operation, Request, Status, Waker, wait_until};
use crate::runtime::engine;
use crate::session::Session;
use crate::staging::Staging;
use crate::{bail, error};

static PROCESS: SendBuffer = SendBuffer(Lock::new(None));

/// Where buffered messages wait.
#[derive(Clone, Debug)]
pub enum Storage {
    /// Contiguous memory of the program's.
    Given(Buffer),
    /// As much as is needed, from the heap.
    Automatic,
}

/// Whose buffer is meant. A send uses its communicator's, else its session's, else the process's.
#[derive(Clone)]
pub enum BufferOwner {
    /// The process.
    Process,
    /// All communicators of a session.
    Session(Session),
    /// One communicator.
    Comm(Comm),
}

#[derive(Default)]
pub(crate) struct SendBuffer(Lock<Option<Box<Attached>>>);

struct Attached {
    storage: Storage,
    /// Oldest first.
    pending: VecDeque<Pending>,
    /// How many messages it has taken.
    taken: u64,
    /// The first send that failed since the last flush.
    failure: Option<Error>,
    /// Flushes that wait for the oldest message. Its request wakes only the one that was polled
    /// last, so the others are woken when the message is retired, or that flush ends.
    flushes: Vec<Waker>,
}

struct Pending {
    request: Request,
    number: u64,
    /// Its place in given storage, or else its own memory.
    place: Range<usize>,
    _copy: Staging,
}

impl Attached {
    fn retire(&mut self, done: Pending) {
        self.failure = self.failure.take().or(done.request.finish().error);
        self.wake_flushes();
    }

    fn wake_flushes(&mut self) {
        self.flushes.drain(..).for_each(|waker| engine().wake(waker));
    }

    fn retire_oldest(&mut self, waker: Option<Waker>) {
        while let Some(done) = self.pending.pop_front_if(|oldest| oldest.request.poll(waker)) {
            self.retire(done);
        }
    }

    fn retire_all_done(&mut self) {
        for pending in std::mem::take(&mut self.pending) {
            match pending.request.is_done() {
                true => self.retire(pending),
                false => self.pending.push_back(pending),
            }
        }
    }

    /// Room after the newest message and before the oldest.
    fn find_room(&self, len: usize, capacity: usize) -> Option<Range<usize>> {
        let fit = |start: usize, limit| (len <= limit - start).then(|| start..start + len);
        let (Some(oldest), Some(newest)) = (self.pending.front(), self.pending.back()) else {
            return fit(0, capacity);
        };
        if newest.place.start < oldest.place.start {
            fit(newest.place.end, oldest.place.start)
        } else {
            fit(newest.place.end, capacity).or_else(|| fit(0, oldest.place.start))
        }
    }

    /// Copies the data and hands the copy to `send`. `None` if there is no room.
    fn send(&mut self, data: &Buffer, send: impl Fn(Buffer) -> Request) -> Option<Result<()>> {
        self.retire_oldest(None);
        let (place, copy, outgoing) = match self.storage.clone() {
            Storage::Given(given) => {
                let place = self.find_room(data.len(), given.len()).or_else(|| {
                    self.retire_all_done();
                    self.find_room(data.len(), given.len())
                })?;
                let outgoing = given.part(place.start, place.len());
                data.copy_to(&outgoing);
                if let Err(error) = data.check_gpu() {
                    return Some(Err(error.into()));
                }
                (place, Staging::default(), outgoing)
            }
            Storage::Automatic => {
                let copy = match Staging::copy_of(data) {
                    Ok(copy) => copy,
                    Err(error) => return Some(Err(error)),
                };
                // SAFETY: `pending` owns the copy until the send is done.
                let outgoing = unsafe { copy.buffer() };
                (0..0, copy, outgoing)
            }
        };
        let request = send(outgoing);
        if !request.is_trivial() {
            self.pending.push_back(Pending { request, number: self.taken, place, _copy: copy });
            self.taken += 1;
        }
        Some(Ok(()))
    }

    fn no_room(&self, len: usize) -> Error {
        let capacity = if let Storage::Given(given) = &self.storage { given.len() } else { 0 };
        let (count, used) = (self.pending.len(), self.pending.iter().map(|it| it.place.len()));
        error!(
            Buffer,
            "no room for {len} bytes in the attached buffer of {capacity} bytes, of which {count} \
             undelivered messages hold {}; attach a larger buffer, or MPI_BUFFER_AUTOMATIC",
            used.sum::<usize>()
        )
    }
}

impl SendBuffer {
    /// `None` if nothing is attached.
    fn with<T>(&self, action: impl FnOnce(&mut Attached) -> T) -> Option<T> {
        self.0.lock().as_deref_mut().map(action)
    }

    fn taken(&self) -> u64 {
        self.with(|attached| attached.taken).unwrap_or(0)
    }

    /// Has a result once the first `count` messages have left.
    fn poll_flush(&self, count: u64, waker: Option<Waker>) -> Option<Result<()>> {
        let poll = |attached: &mut Attached| {
            attached.retire_oldest(waker);
            let flushed = attached.pending.front().is_none_or(|oldest| oldest.number >= count);
            if !flushed {
                let new = waker.filter(|waker| !attached.flushes.contains(waker));
                attached.flushes.extend(new);
                return None;
            }
            attached.wake_flushes();
            Some(attached.failure.take().map_or(Ok(()), Err))
        };
        self.with(poll).unwrap_or(Some(Ok(())))
    }

    fn flush(&self) -> Result<()> {
        let count = self.taken();
        wait_until(|| self.poll_flush(count, None))
    }

    pub fn detach(&self) -> Result<Option<Storage>> {
        let Some(mut attached) = self.0.lock().take() else { return Ok(None) };
        while let Some(pending) = attached.pending.pop_front() {
            pending.request.wait_until_done();
            attached.retire(pending);
        }
        attached.failure.map_or(Ok(Some(attached.storage)), Err)
    }
}

impl Drop for SendBuffer {
    /// Freeing an owner detaches its buffer. Nobody is left to hear of a failure.
    fn drop(&mut self) {
        let _ = self.detach();
    }
}

impl BufferOwner {
    fn buffer(&self) -> &SendBuffer {
        match self {
            Self::Process => &PROCESS,
            Self::Session(session) => &session.0.send_buffer,
            Self::Comm(comm) => &comm.0.send_buffer,
        }
    }

    /// Provides room for buffered sends.
    pub fn attach(&self, storage: Storage) -> Result<()> {
        let slot = &mut *self.buffer().0.lock();
        if slot.is_some() {
            bail!(Buffer, "a buffer is attached already; detach it first");
        }
        let (pending, taken, failure, flushes) = Default::default();
        *slot = Some(Box::new(Attached { storage, pending, taken, failure, flushes }));
        Ok(())
    }

    /// Waits until the buffer's messages have left, and hands it back, if there was one.
    pub fn detach(&self) -> Result<Option<Storage>> {
        self.buffer().detach()
    }

    /// Waits until the messages now in the buffer have left.
    pub fn flush(&self) -> Result<()> {
        self.buffer().flush()
    }

    /// As [`Self::flush`], without waiting.
    pub fn start_flush(self) -> Request {
        let count = self.buffer().taken();
        Request::new(Flush { owner: self, count })
    }
}

/// Waits until the first `count` messages of a buffer have left.
struct Flush {
    owner: BufferOwner,
    count: u64,
}

impl Operation for Flush {
    type Output = Completion;

    fn poll(&mut self, waker: Option<Waker>) -> Option<Completion> {
        let flushed = self.owner.buffer().poll_flush(self.count, waker)?;
        Some(flushed.map(|()| Status::default()).into())
    }

    /// The messages belong to the buffer, and leave all the same.
    fn abort(&mut self, _: Cause) {
        self.count = 0;
    }
}

impl Comm {
    #[inline(never)]
    pub(super) fn send_buffered(&self, data: &Buffer, rank: u32, tag: i32) -> Result<()> {
        self.check_not_revoked()?;
        let of_session = self.session().map(|session| &session.0.send_buffer);
        let mut candidates =
            [Some(&self.0.send_buffer), of_session, Some(&PROCESS)].into_iter().flatten();
        let send = |copy| {
            Request::of_send(engine().start_send(
                self.context(),
                rank,
                tag,
                copy,
                SendMode::Standard,
            ))
        };
        let len = data.len();
        let sent = candidates.find(|it| it.with(|_| ()).is_some()).and_then(|buffer| {
            let attempt = || buffer.with(|attached| attached.send(data, send))?;
            // The news that frees the room may lie behind any number of other messages.
            let mut moved = true;
            while moved {
                if let Some(sent) = attempt() {
                    return Some(sent);
                }
                moved = engine().pass();
            }
            attempt().or_else(|| buffer.with(|attached| Err(attached.no_room(len))))
        });
        sent.unwrap_or_else(|| {
            bail!(Buffer, "no buffer is attached for {len} bytes; call MPI_Buffer_attach first")
        })
    }
}
