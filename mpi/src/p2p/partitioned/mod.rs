//! Partitioned communication.
//!
//! Each pair of requests gets a *channel*: a matching context of its own, in which every partition
//! of the sender's is one message, tagged with its index. The receiver opens the channel and
//! *invites* the sender to it. The sender answers with the shape of its partitions, and the receiver
//! then posts a receive for each. The n-th send to a rank with some tag pairs with the n-th receive.

mod receiver;
mod sender;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Weak};

use ferrule_datatype::Buffer;
use ferrule_engine::{Binding, ContextId, Lock, Slots};
use serde::{Deserialize, Serialize};

use self::receiver::Receiver;
use self::sender::Sender;
use crate::comm::{Comm, tags};
use crate::error::Result;
use crate::notes::Expected;
use crate::request::{
    Cause, Completion, Operation, Peer, Request, Status, Waker, poll_on_each_pass,
};
use crate::runtime::engine;
use crate::{bail, error};

/// In a channel, the tag of the sender's [`Shape`].
const SHAPE: i32 = -1;

/// What a send and a receive must have in common. `rank` is the other end's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    rank: u32,
    tag: i32,
    nth: u64,
}

#[derive(Serialize, Deserialize)]
struct Invitation {
    tag: i32,
    nth: u64,
    channel: ContextId,
}

/// How one end divides its buffer.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Shape {
    partitions: usize,
    /// Packed bytes in each.
    each: usize,
}

impl Shape {
    fn of(buffer: &Buffer, partitions: usize) -> Result<Self> {
        let (len, each) = (buffer.len(), buffer.len().checked_div(partitions).unwrap_or(0));
        if partitions > i32::MAX as usize || each * partitions != len {
            bail!(Arg, "partitions is {partitions}, which does not divide {len} bytes evenly");
        }
        Ok(Self { partitions, each })
    }

    fn bytes(self, partition: usize) -> Range<usize> {
        partition * self.each..(partition + 1) * self.each
    }

    /// As much of a partition as `buffer` has.
    fn cut(self, buffer: &Buffer, partition: usize) -> Buffer {
        let start = self.bytes(partition).start.min(buffer.len());
        buffer.part(start, self.each.min(buffer.len() - start))
    }

    fn check(self, partition: usize) -> Result<()> {
        if partition >= self.partitions {
            bail!(Arg, "partition is {partition}, but the request has {}", self.partitions);
        }
        Ok(())
    }
}

/// A communicator's record of pairing.
#[derive(Default)]
pub(crate) struct Invitations(Lock<Option<Box<Record>>>);

#[derive(Default)]
struct Record {
    /// How many requests there have been, by direction, rank and tag.
    counts: HashMap<(bool, u32, i32), u64>,
    next: Option<Expected<Invitation>>,
    unclaimed: HashMap<Key, ContextId>,
    /// The senders that have no invitation yet. `next` wakes the first, which wakes the others.
    waiting: BTreeMap<Key, Waker>,
}

impl Comm {
    /// A persistent send of `buffer` in equal parts, each leaving once it is marked
    /// [ready](Request::mark_ready).
    pub fn prepare_partitioned_send(
        &self,
        buffer: Buffer,
        partitions: usize,
        dest: Peer,
        tag: i32,
    ) -> Result<Request> {
        let shape = Shape::of(&buffer, partitions)?;
        let key = self.destination(dest, tag)?.map(|rank| self.next_key(true, rank, tag));
        Ok(Shared::request(Sender::new(self, key, buffer, shape)))
    }

    /// A persistent receive in equal parts, which need not be the sender's.
    pub fn prepare_partitioned_receive(
        &self,
        buffer: Buffer,
        partitions: usize,
        source: Peer,
        tag: i32,
    ) -> Result<Request> {
        let shape = Shape::of(&buffer, partitions)?;
        self.pattern(source, Some(tag))?;
        let key = match source {
            Peer::Rank(rank) => Some(self.next_key(false, rank, tag)),
            Peer::Null => None,
            Peer::Any => bail!(Rank, "source is {source}, but a partitioned receive needs a rank"),
        };
        Ok(Shared::request(Receiver::new(self, key, buffer, shape)))
    }

    fn next_key(&self, sending: bool, rank: u32, tag: i32) -> Key {
        let mut record = self.0.invitations.0.lock();
        let count = record.get_or_insert_default().counts.entry((sending, rank, tag)).or_default();
        *count += 1;
        Key { rank, tag, nth: *count }
    }

    fn take_invitation(&self, key: Key, waker: Option<Waker>) -> Result<Option<ContextId>> {
        let mut record = self.0.invitations.0.lock();
        let Record { next, unclaimed, waiting, .. } = &mut **record.get_or_insert_default();
        waiting.extend(waker.filter(|_| !unclaimed.contains_key(&key)).map(|waker| (key, waker)));
        let expect = || Expected::new(self.context(), None, tags::PARTITIONED);
        while !(waiting.is_empty() && unclaimed.contains_key(&key))
            && let Some(note) =
                next.get_or_insert_with(expect).poll(waiting.values().next().copied())
        {
            *next = None;
            match note {
                Ok((Invitation { tag, nth, channel }, Peer::Rank(rank))) => {
                    let invited = Key { rank, tag, nth };
                    unclaimed.insert(invited, channel);
                    waiting.remove(&invited).inspect(|&waker| engine().wake(waker));
                }
                Ok(_) => {}
                Err(error) => {
                    std::mem::take(waiting).into_values().for_each(|waker| engine().wake(waker));
                    return unclaimed.remove(&key).map(Some).ok_or(error);
                }
            }
        }
        Ok(unclaimed.remove(&key))
    }

    /// For a sender that has given up. Another takes over the wait for the next invitation.
    fn forgo_invitation(&self, key: Key) {
        if let Some(record) = &mut *self.0.invitations.0.lock()
            && record.waiting.remove(&key).is_some()
            && let Some(&first) = record.waiting.values().next()
        {
            engine().wake(first);
        }
    }
}

impl Request {
    /// Lets a partition of an active partitioned send go.
    pub fn mark_ready(&self, partition: usize) -> Result<()> {
        let mark = |sender: &mut Shared<Sender>, active: bool| {
            if !active {
                bail!(Request, "the request is not active; call MPI_Start first");
            }
            sender.end.lock().mark_ready(partition)
        };
        let marked = self.with_operation(mark);
        // Another thread may be waiting for the last partition.
        engine().notify();
        marked.ok_or_else(|| error!(Request, "the request is not from MPI_Psend_init"))?
    }

    /// Whether a partition of a partitioned receive is in place. It makes progress.
    pub fn has_arrived(&self, partition: usize) -> Result<bool> {
        engine().progress();
        let look = |receiver: &mut Shared<Receiver>, active: bool| {
            Ok(receiver.end.lock().has_arrived(partition)? || !active)
        };
        self.with_operation(look)
            .ok_or_else(|| error!(Request, "the request is not from MPI_Precv_init"))?
    }
}

/// One end of a channel.
trait End: Send + 'static {
    /// Whether pairing is over, for better or worse.
    fn pair(&mut self, waker: Option<Waker>) -> bool;
    fn start(&mut self);
    fn poll(&mut self) -> Option<Result<Status>>;
    /// Fails this round and all later ones.
    fn abort(&mut self, cause: Cause);
}

/// An end that its request shares with a [`Pairing`].
struct Shared<E> {
    end: Arc<Lock<E>>,
    /// After `end`, so that the pairing finds it gone.
    _pairing: WakeOnDrop,
}

struct WakeOnDrop(Waker);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        engine().wake(self.0);
    }
}

impl<E: End> Shared<E> {
    fn request(end: E) -> Request {
        let end = Arc::new(Lock::new(end));
        let _pairing = WakeOnDrop(engine().spawn(Pairing(Arc::downgrade(&end))));
        Request::persistent(Self { end, _pairing })
    }
}

impl<E: End> Operation for Shared<E> {
    type Output = Completion;

    /// It gets a waker only if it is freed while it is active, which the standard forbids.
    fn poll(&mut self, waker: Option<Waker>) -> Option<Completion> {
        self.end.lock().poll().map(Completion::from).or_else(|| poll_on_each_pass(waker))
    }

    fn abort(&mut self, cause: Cause) {
        self.end.lock().abort(cause);
    }

    fn restart(&mut self) -> Result<(), Completion> {
        self.end.lock().start();
        Ok(())
    }
}

/// Pairs an end while the program waits for something else.
struct Pairing<E>(Weak<Lock<E>>);

impl<E: End> Operation for Pairing<E> {
    type Output = ();

    fn poll(&mut self, waker: Option<Waker>) -> Option<()> {
        self.0.upgrade().is_none_or(|end| end.lock().pair(waker)).then_some(())
    }

    fn abort(&mut self, cause: Cause) {
        if let Some(end) = self.0.upgrade() {
            end.lock().abort(cause);
        }
    }
}

/// This end's context.
struct Channel(ContextId);

impl Channel {
    /// Messages go to `theirs`; an end that only receives has no use for one.
    fn open(comm: &Comm, theirs: Option<ContextId>) -> Self {
        let id = engine().open_context();
        let slots = Slots::Same(theirs.unwrap_or(id));
        engine()
            .bind_context(id, Binding { my_rank: comm.rank(), peers: comm.peers().clone(), slots });
        engine().tie_contexts([id, comm.context()]);
        Self(id)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        engine().close_context(self.0);
    }
}
