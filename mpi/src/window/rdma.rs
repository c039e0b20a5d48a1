//! Accesses, locks and accumulates by RDMA, in which the target's CPU takes no part.
//!
//! The answer to a write or an atomic does not prove that it is in the target's memory, and what
//! follows may overtake it on another rail. So a flush comes between it and whatever depends on it.

use std::mem::offset_of;
use std::ops::Range;

use ferrule_datatype::{Buffer, Primitive};
use ferrule_engine::{ContextId, Remote, RemoteOp};

use super::access::Access;
use super::control::{Control, Ticket, guard_holder, guard_word};
use super::orders::BACKLOG;
use super::region::Region;
use super::update::Update;
use super::{Atomics, LockKind, Site, Window};
use crate::datatype::{Datatype, Equivalent};
use crate::error::Result;
use crate::op::Operator;
use crate::request::{Request, progress, wait_all};
use crate::runtime::engine;
use crate::staging::Staging;

const WORD: usize = size_of::<u64>();
/// How many atomics of one accumulate are under way at once.
const ATOMICS_AT_ONCE: usize = 256;

/// The way to one target's memory.
#[derive(Clone, Copy)]
struct Path {
    context: ContextId,
    /// `None` leads through our own adapter to memory that is mapped here.
    rank: Option<u32>,
}

impl Path {
    fn start(self, remote: Remote, op: RemoteOp, buffer: Buffer) -> Request {
        Request::of_send(engine().start_remote(self.context, self.rank, remote, op, buffer))
    }

    /// `site` is the target's.
    fn start_flush(self, site: &Site<Remote>) -> Request {
        Request::of_send(engine().start_flush(self.context, self.rank, site.control))
    }

    /// One transfer for each run.
    fn start_runs(
        self,
        base: Remote,
        region: &Region,
        op: RemoteOp,
        local: &Buffer,
    ) -> Vec<Request> {
        let mut requests = Vec::new();
        region.for_each_run(|offset, packed| {
            let part = local.part(packed.start, packed.len());
            requests.push(self.start(base.at(offset), op, part));
        });
        requests
    }

    /// Returns the old value.
    fn atomic(self, word: Remote, op: RemoteOp) -> Result<u64> {
        let mut old = [0];
        // SAFETY: the request is waited for at once.
        self.start(word, op, unsafe { u64::target(&mut old) }).wait()?;
        Ok(old[0])
    }
}

impl Window {
    /// Starts a read or a write. `base` is the target's.
    pub(super) fn transfer(&self, access: &Access, base: Remote, op: RemoteOp, local: &Buffer) {
        let path = Path { context: self.0.comm.context(), rank: Some(access.rank) };
        let requests = path.start_runs(base, &access.region, op, local).into_iter();
        let mut outbox = self.0.outbox.lock();
        let backlog = requests.fold(0, |_, request| outbox.push(access.rank, request.into()));
        if op == RemoteOp::Write {
            outbox.count_write(access.rank);
        }
        drop(outbox);
        if backlog > BACKLOG {
            progress();
        }
    }

    /// Has [`Self::settle`] also wait until the puts by RDMA are in the target's memory.
    pub(super) fn flush_writes(&self, rank: u32) {
        let Some(site) = &self.0.targets[rank as usize].remote else { return };
        let Some(writes) = self.0.outbox.lock().unflushed(rank) else { return };
        let flush = Path { context: self.0.comm.context(), rank: Some(rank) }.start_flush(site);
        self.0.outbox.lock().push_flush(rank, writes, flush);
    }

    /// `None` if the window uses the CPU's atomics.
    #[inline]
    pub(super) fn adapter(&self, rank: u32) -> Option<Adapter<'_>> {
        let target = &self.0.targets[rank as usize];
        let site = target.remote.filter(|_| self.0.atomics == Atomics::Adapter)?;
        let rank = target.mapped.is_none().then_some(rank);
        Some(Adapter { window: self, path: Path { context: self.0.comm.context(), rank }, site })
    }
}

/// Atomic operations on one target. Each is complete on return.
pub(super) struct Adapter<'a> {
    window: &'a Window,
    path: Path,
    site: Site<Remote>,
}

impl Adapter<'_> {
    fn add(&self, field: usize, addend: u64) -> Result<u64> {
        self.path.atomic(self.site.control.at(field), RemoteOp::FetchAdd(addend))
    }

    /// It fails rather than wait once a rank is lost, since the counters do not say whose turn it is.
    pub fn lock(&self, kind: LockKind) -> Result<()> {
        let ticket =
            Ticket { kind, ahead: self.add(offset_of!(Control, requests), kind.weight())? };
        while !ticket.is_due(self.add(offset_of!(Control, releases), 0)?) {
            self.window.loss().map_or(Ok(()), Err)?;
            std::thread::yield_now();
        }
        Ok(())
    }

    pub fn unlock(&self, kind: LockKind) -> Result<()> {
        self.add(offset_of!(Control, releases), kind.weight()).map(drop)
    }

    /// Aligned 64-bit integers always take the adapter's atomics, and all else the guard. Updates
    /// of one element need to exclude each other only if they agree on its type, so that is enough.
    pub fn update(
        &self,
        access: &Access,
        datatype: &Datatype,
        update: Update,
        operand: &Buffer,
        result: Option<&Buffer>,
    ) -> Result<()> {
        let primitive = datatype.uniform().map(|named| named.primitive());
        let is_word = matches!(primitive, Some(Primitive::I64 | Primitive::U64));
        match is_word.then(|| self.words_of(&access.region)).flatten() {
            Some(runs) => self.update_words(runs, update, operand, result),
            None => self.guarded(|| self.update_copy(access, update, operand, result)),
        }
    }

    /// The region's runs, if they are aligned.
    fn words_of(&self, region: &Region) -> Option<Vec<(Remote, Range<usize>)>> {
        let mut runs = Vec::new();
        region.for_each_run(|offset, packed| runs.push((self.site.data.at(offset), packed)));
        runs.iter().all(|(remote, _)| remote.is_aligned()).then_some(runs)
    }

    fn update_words(
        &self,
        runs: Vec<(Remote, Range<usize>)>,
        update: Update,
        operand: &Buffer,
        result: Option<&Buffer>,
    ) -> Result<()> {
        let mut words = runs.into_iter().flat_map(|(remote, packed)| {
            packed.clone().step_by(WORD).map(move |at| (remote.at(at - packed.start), at))
        });
        let mut old = [[0u64]; ATOMICS_AT_ONCE];
        loop {
            let batch = Vec::from_iter(
                words
                    .by_ref()
                    .take(ATOMICS_AT_ONCE)
                    .map(|(remote, at)| (remote, at, Change::new(update, operand, at))),
            );
            if batch.is_empty() {
                return Ok(());
            }
            self.complete(batch.iter().zip(&mut old).map(|((remote, _, change), old)| {
                // SAFETY: `complete` waits for every request, whatever happens.
                self.path.start(*remote, change.first_step(), unsafe { u64::target(old) })
            }))?;
            for ((remote, at, change), [mut old]) in batch.into_iter().zip(old) {
                while let Some(new) = change.remainder(old) {
                    let (swap, mut found) = (RemoteOp::CompareSwap { expected: old, new }, [0]);
                    // SAFETY: as above.
                    let room = unsafe { u64::target(&mut found) };
                    self.complete([self.path.start(remote, swap, room)])?;
                    if std::mem::replace(&mut old, found[0]) == old {
                        break;
                    }
                }
                result.inspect(|result| result.unpack(at, &old.to_ne_bytes()));
            }
        }
    }

    /// Waits until the changes are in the target's memory. The flush follows them at once, so it
    /// adds no round trip.
    fn complete(&self, changes: impl IntoIterator<Item = Request>) -> Result<()> {
        let mut requests = Vec::from_iter(changes);
        requests.push(self.path.start_flush(&self.site));
        wait_all(requests).map(drop)
    }

    /// The guard is taken from a holder that has died.
    fn guarded(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let guard = self.site.control.at(offset_of!(Control, guard));
        let pass_on = |from, to| {
            let swap = RemoteOp::CompareSwap { expected: guard_word(from), new: guard_word(to) };
            self.path.atomic(guard, swap).map(guard_holder)
        };
        let (me, mut expected) = (Some(self.window.0.comm.rank()), None);
        while let holder = pass_on(expected, me)?
            && holder != expected
        {
            expected = holder.filter(|&rank| self.window.loss_of(rank).is_some());
            std::thread::yield_now();
        }
        let done = work();
        pass_on(me, None).and(done)
    }

    /// Reads, modifies and writes, or works in place if the target is mapped.
    fn update_copy(
        &self,
        access: &Access,
        update: Update,
        operand: &Buffer,
        result: Option<&Buffer>,
    ) -> Result<()> {
        let modify = |data: &Buffer| {
            result.inspect(|result| data.copy_to(result));
            update.apply(operand, data);
        };
        if let Some(there) = access.mapped() {
            modify(&there);
            return Ok(());
        }
        let staging = Staging::zeroed(access.region.len)?;
        // SAFETY: every transfer below is waited for.
        let copy = unsafe { staging.buffer() };
        let start = |op| self.path.start_runs(self.site.data, &access.region, op, &copy);
        wait_all(start(RemoteOp::Read))?;
        modify(&copy);
        if matches!(update, Update::Keep) { Ok(()) } else { self.complete(start(RemoteOp::Write)) }
    }
}

/// An update of one word.
enum Change {
    /// The adapter has an operation for it.
    Native(RemoteOp),
    /// It takes a read, and then compare-and-swap until that succeeds.
    Emulated(Update, u64),
}

impl Change {
    fn new(update: Update, operand: &Buffer, at: usize) -> Self {
        let word =
            |bytes: &[u8]| u64::from_ne_bytes(*bytes.first_chunk().expect("a value has a word"));
        let mut bytes = [0; WORD];
        match update {
            Update::Swap { expected, new } => {
                return Self::Native(RemoteOp::CompareSwap {
                    expected: word(&expected),
                    new: word(&new),
                });
            }
            _ if at >= operand.len() => return Self::Native(RemoteOp::FetchAdd(0)),
            _ => operand.pack(at, &mut bytes),
        }
        match update {
            Update::Combine(Operator::Sum, _) => Self::Native(RemoteOp::FetchAdd(word(&bytes))),
            _ => Self::Emulated(update, word(&bytes)),
        }
    }

    fn first_step(&self) -> RemoteOp {
        if let Self::Native(op) = self { *op } else { RemoteOp::FetchAdd(0) }
    }

    /// What has yet to be stored in a word that held `old`.
    fn remainder(&self, old: u64) -> Option<u64> {
        let Self::Emulated(update, operand) = self else { return None };
        let mut new = [old];
        // SAFETY: both buffers end with this statement.
        unsafe {
            update.apply(&u64::source(std::slice::from_ref(operand)), &u64::target(&mut new))
        };
        (new != [old]).then_some(new[0])
    }
}
