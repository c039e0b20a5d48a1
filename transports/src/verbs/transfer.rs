//! Reads and writes of a peer's memory.
//!
//! A *transfer* is cut into *fragments*, each one work request on the link's least loaded queue
//! pair. If the local memory can be registered, the device uses it directly, by gather lists if it
//! has long runs. If it is short, finely scattered or beyond the limit for pinning, the fragments
//! pass through send buffers, so a transfer never fails for want of memory. No fragment spans a gap
//! in the peer's memory.
//!
//! A write is complete once it is acknowledged. Only a flush, which is a transfer of
//! one fragment for each queue pair that was written, proves that it is in the peer's memory.

use std::ops::Range;

use ferrule_datatype::{Buffer, MemoryKind};
use slab::Slab;
use smallvec::SmallVec;

use super::cache::{Cache, Lease};
use super::device::{Access, Device, Local, MOST_PARTS, RemoteAddress, RemoteOp, Verb};
use super::interface::Interface;
use super::packet::MAX_PAYLOAD;
use super::queue_pair::QueuePair;
use super::{MAX_RAILS, Verbs};
use crate::runs::{Runs, Stride};
use crate::{Key, LinkId, Sink, TransferKind, UnfinishedTransfer};

/// Long enough for full bandwidth, and short enough for rails to share the load and for a lost
/// packet to cost little.
const FRAGMENT: Range<usize> = 32 << 10..1 << 20;

/// More than this under way on one queue pair only delays the messages behind it.
const MOST_LOAD: usize = 4 << 20;

/// A [`Key`] that has a remote key for each of its owner's ports.
#[derive(Clone, Copy)]
pub struct Remote(u64, [u32; MAX_RAILS], Option<Stride>);

impl Remote {
    pub fn new(key: Key) -> Option<Self> {
        Some(Self(key.address, key.remote_keys?, key.stride))
    }

    fn key(&self) -> Key {
        Key { address: self.0, remote_keys: Some(self.1), stride: self.2 }
    }

    fn on(&self, peer_rail: usize) -> RemoteAddress {
        RemoteAddress { address: self.0, key: self.1[peer_rail] }
    }

    /// As [`Stride::locate`].
    fn locate(&self, offset: usize) -> (usize, usize) {
        self.2.map_or((offset, usize::MAX), |stride| stride.locate(offset))
    }
}

struct Transfer {
    link: LinkId,
    token: u64,
    /// Orders the transfers by their starts.
    serial: u64,
    is_flush: bool,
    op: RemoteOp,
    buffer: Buffer,
    /// The bytes of `buffer` that take part. `remote` is the place of the first.
    range: Range<usize>,
    remote: Remote,
    lease: Option<Lease>,
    /// Of leased memory that is scattered, what has yet to be posted.
    runs: Option<Runs>,
    /// For a flush, a bit for each queue pair that has yet to get its fragment.
    qps_to_flush: u8,
    posted: usize,
    completed: usize,
}

impl Transfer {
    fn empty(link: LinkId, remote: Remote, token: u64) -> Self {
        Self {
            link,
            token,
            serial: 0,
            is_flush: false,
            op: RemoteOp::Read,
            buffer: Buffer::EMPTY,
            range: 0..0,
            remote,
            lease: None,
            runs: None,
            qps_to_flush: 0,
            posted: 0,
            completed: 0,
        }
    }
}

struct Fragment {
    transfer: usize,
    offset: usize,
    len: usize,
    /// The send buffer that fetched bytes land in.
    landing: Option<u16>,
}

#[derive(Default)]
pub struct Transfers {
    all: Slab<Transfer>,
    started: u64,
    fragments: Slab<Fragment>,
    /// The links that have transfers with fragments left to post.
    waiting: Vec<LinkId>,
    /// Complete, and yet to be reported, with their tokens and lengths.
    done: Vec<(LinkId, u64, usize)>,
}

impl Transfers {
    #[inline]
    pub fn need_attention(&self) -> bool {
        !self.waiting.is_empty() | !self.done.is_empty()
    }

    /// Returns the fragment's length. Its send buffer must not have been reused yet.
    pub fn complete<D: Device>(
        &mut self,
        fragment: u32,
        on: &Interface<D>,
        cache: &mut Cache<D>,
    ) -> usize {
        let Fragment { transfer: index, offset, len, landing } =
            self.fragments.remove(fragment as usize);
        let transfer = &mut self.all[index];
        if let Some(buffer) = landing {
            // SAFETY: the device has stored `len` bytes there, and is done with the buffer.
            let bytes = unsafe { std::slice::from_raw_parts(on.buffer(buffer), len) };
            transfer.buffer.unpack(offset, bytes);
        }
        transfer.completed += len;
        if transfer.completed == transfer.range.len() {
            let Transfer { link, token, lease, completed, op, buffer, .. } = self.all.remove(index);
            if let (RemoteOp::Read, Some(_), Some(data)) = (op, &lease, buffer.on_gpu()) {
                data.note(data.context().flush_remote_writes());
            }
            lease.into_iter().for_each(|lease| cache.release(lease));
            self.done.push((link, token, completed));
        }
        len
    }

    /// Those of a link that are not complete, oldest first.
    pub fn unfinished(&self, id: LinkId) -> Vec<UnfinishedTransfer> {
        let mut ours = Vec::from_iter(self.all.iter().map(|it| it.1).filter(|it| it.link == id));
        ours.sort_by_key(|transfer| transfer.serial);
        let describe = |transfer: &Transfer| {
            let (kind, range) = match transfer.op {
                _ if transfer.is_flush => (TransferKind::Flush, 0..0),
                RemoteOp::Read => (TransferKind::Get, transfer.range.clone()),
                RemoteOp::Write => (TransferKind::Put, transfer.range.clone()),
            };
            let (key, buffer) = (transfer.remote.key(), transfer.buffer.clone());
            UnfinishedTransfer { token: transfer.token, kind, key, buffer, range }
        };
        ours.into_iter().map(describe).collect()
    }

    /// For a link whose queue pairs are gone.
    pub fn forget<D: Device>(&mut self, id: LinkId, cache: &mut Cache<D>) {
        self.fragments.retain(|_, fragment| self.all[fragment.transfer].link != id);
        self.all.retain(|_, transfer| {
            let lease = transfer.lease.take_if(|_| transfer.link == id);
            lease.into_iter().for_each(|lease| cache.release(lease));
            transfer.link != id
        });
        self.waiting.retain(|&link| link != id);
        self.done.retain(|&(link, ..)| link != id);
    }
}

impl<D: Device> Verbs<D> {
    /// Starts `op` between `range` of `buffer` and as many bytes at `remote`. The buffer is in use
    /// until the sink hears of `token`, or the link is detached. False for a long range on a GPU that
    /// the device cannot reach, which is faster in frames.
    pub fn start(
        &mut self,
        id: LinkId,
        op: RemoteOp,
        (buffer, range): (Buffer, Range<usize>),
        remote: Remote,
        token: u64,
    ) -> bool {
        assert!(range.end <= buffer.len());
        if range.is_empty() {
            self.transfers.done.push((id, token, 0));
            return true;
        }
        let least = if op == RemoteOp::Write { Access::Source } else { Access::Payload };
        let (kind, is_long) = (buffer.memory_kind(), range.len() > MAX_PAYLOAD);
        let (span, runs) = match buffer.first_address() {
            _ if !is_long => (None, None),
            Some(first) => (Some(first + range.start..first + range.end), None),
            None => {
                let runs = Runs::of(&buffer, &range, self.shortest_gathered_run(id));
                (runs.as_ref().map(Runs::span), runs)
            }
        };
        let lease = span.and_then(|span| self.lease(id, (span, kind), least));
        let runs = runs.filter(|_| lease.is_some());
        if lease.is_none() && is_long && kind == MemoryKind::Cuda {
            return false;
        }
        let traffic =
            if lease.is_some() { &mut self.counts.direct } else { &mut self.counts.frames };
        *(if op == RemoteOp::Write { &mut traffic.sent } else { &mut traffic.received }) +=
            range.len() as u64;
        self.enqueue(Transfer {
            op,
            buffer,
            range,
            lease,
            runs,
            ..Transfer::empty(id, remote, token)
        });
        true
    }

    /// A full gather list of such runs moves as much as a packed fragment, and saves the copy.
    fn shortest_gathered_run(&self, id: LinkId) -> usize {
        let parts = |qp: &QueuePair<D>| self.rails[qp.rail].interface.device.depths().parts;
        MAX_PAYLOAD / self.links[id].qps.iter().map(parts).min().unwrap_or(1)
    }

    /// The sink hears of `token` once the writes that were started before are in the
    /// peer's memory. `registered` is any byte that the peer has registered.
    pub fn start_flush(&mut self, id: LinkId, registered: Remote, token: u64) {
        let link = &self.links[id];
        // A fragment that is still to be posted may take any queue pair.
        let needs_flush =
            |qp: &QueuePair<D>| !qp.writes_have_landed() || !link.transfers.is_empty();
        let qps = link.qps.iter().rev();
        let qps_to_flush = qps.fold(0, |bits, qp| bits << 1 | u8::from(needs_flush(qp)));
        if qps_to_flush == 0 {
            return self.transfers.done.push((id, token, 0));
        }
        let range = 0..qps_to_flush.count_ones() as usize;
        let flush = Transfer::empty(id, registered, token);
        self.enqueue(Transfer { is_flush: true, range, qps_to_flush, ..flush });
    }

    fn enqueue(&mut self, transfer: Transfer) {
        self.transfers.started += 1;
        let (id, transfer) =
            (transfer.link, Transfer { serial: self.transfers.started, ..transfer });
        let queue = &mut self.links[id].transfers;
        queue.push_back(self.transfers.all.insert(transfer));
        if queue.len() == 1 && !self.post_fragments(id) {
            self.transfers.waiting.push(id);
        }
    }

    /// Whether any transfer was complete.
    #[inline(never)]
    pub(super) fn advance_transfers(&mut self, sink: &mut impl Sink) -> bool {
        let mut waiting = std::mem::take(&mut self.transfers.waiting);
        waiting.retain(|&id| !self.post_fragments(id));
        self.transfers.waiting = waiting;
        let any = !self.transfers.done.is_empty();
        self.transfers.done.drain(..).for_each(|(id, token, len)| sink.transferred(id, token, len));
        any
    }

    /// Whether all of a link's fragments are out.
    fn post_fragments(&mut self, id: LinkId) -> bool {
        while let Some(&index) = self.links[id].transfers.front() {
            let is_flush = self.transfers.all[index].is_flush;
            let had_room =
                if is_flush { self.post_flush(index) } else { self.post_fragment(index) };
            if !had_room {
                return false;
            }
            let transfer = &self.transfers.all[index];
            self.links[id].transfers.pop_front_if(|_| transfer.posted == transfer.range.len());
        }
        true
    }

    /// Whether the flush's next queue pair had room.
    fn post_flush(&mut self, index: usize) -> bool {
        let flush = &mut self.transfers.all[index];
        let next = flush.qps_to_flush.trailing_zeros() as usize;
        let qp = &mut self.links[flush.link].qps[next];
        let rail = &mut self.rails[qp.rail];
        if !qp.has_room(rail) {
            return false;
        }
        let fragment = Fragment { transfer: index, offset: 0, len: 1, landing: None };
        let fragment = self.transfers.fragments.insert(fragment) as u32;
        qp.post_flush(rail, flush.remote.on(qp.peer_rail), fragment);
        qp.load += 1;
        flush.qps_to_flush &= !(1 << next);
        flush.posted += 1;
        true
    }

    /// Whether a queue pair had room.
    fn post_fragment(&mut self, index: usize) -> bool {
        let transfer = &mut self.transfers.all[index];
        let Transfer { op, ref buffer, ref range, ref lease, ref mut runs, posted, .. } = *transfer;
        let qps = &mut self.links[transfer.link].qps;
        let share = match lease {
            Some(_) => range.len().div_ceil(qps.len()).clamp(FRAGMENT.start, FRAGMENT.end),
            None => MAX_PAYLOAD,
        };
        let usable = qps.iter_mut().filter(|qp| {
            let rail = &self.rails[qp.rail];
            (qp.has_room(rail) && qp.load < MOST_LOAD) && (lease.is_some() || qp.has_buffer(rail))
        });
        let Some(qp) = usable.min_by_key(|qp| qp.load) else { return false };
        let rail = &mut self.rails[qp.rail];
        let (offset, (distance, to_gap)) = (range.start + posted, transfer.remote.locate(posted));
        let mut len = share.min(qp.max_message).min(range.len() - posted).min(to_gap);
        let verb = Verb::Remote(op, transfer.remote.on(qp.peer_rail).at(distance));
        let entry = self.transfers.fragments.vacant_entry();
        let (fragment, mut landing) = (entry.key() as u32, None);
        if let Some(lease) = lease {
            let key = self.cache.keys(lease, qp.rail).local;
            let local =
                |run: Range<usize>| Local { address: run.start, len: run.len() as u32, key };
            let parts: SmallVec<[_; MOST_PARTS]> = match (runs, buffer.first_address()) {
                (Some(runs), _) => {
                    runs.take(len).take(rail.interface.device.depths().parts).map(local).collect()
                }
                (None, first) => {
                    first.iter().map(|first| local(first + offset..first + offset + len)).collect()
                }
            };
            len = parts.iter().map(|part| part.len as usize).sum();
            // SAFETY: `buffer` vouches for the memory, which `start` has claimed until we report.
            unsafe { qp.post_list(rail, verb, &parts, fragment) };
        } else if op == RemoteOp::Write {
            qp.post_copy((rail, &mut self.scratch), verb, len, fragment, |it| {
                buffer.pack(offset, it)
            });
        } else {
            let buffer = *landing.insert(qp.take_buffer(rail).0);
            let local = rail.interface.local(buffer, len);
            // SAFETY: the queue pair holds the send buffer until this work completes.
            unsafe { qp.post(rail, verb, local, false, fragment, true) };
        }
        entry.insert(Fragment { transfer: index, offset, len, landing });
        if op == RemoteOp::Write {
            qp.note_write();
        }
        qp.load += len;
        transfer.posted += len;
        true
    }
}
