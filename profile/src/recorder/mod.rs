//! Times the MPI calls of this process's threads.
//!
//! A call costs two readings of the clock and a few plain stores to tables of its own thread. All
//! else is done only by a thread that is idle, or once for each millisecond that a function takes.

mod callers;
mod clock;
mod tally;
mod thread;
mod waits;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use ferrule_stack::Site;
use parking_lot::Mutex;

pub use self::thread::{Call, Library};
use self::thread::{Common, Sums, Thread};
pub use self::waits::{Awaited, Moment, Peer};
use crate::record::{Activity, Calls, keep_greatest};

/// A record names so many callers of each function.
const MOST_SITES: usize = 4;

static COMMON: OnceLock<Common> = OnceLock::new();
static THREADS: Mutex<Vec<&'static Thread>> = Mutex::new(Vec::new());
/// The tables of threads that have ended, which later threads go on with.
static VACANT: Mutex<Vec<&'static Thread>> = Mutex::new(Vec::new());
/// Finding an address's file is slow, and the file may be unloaded later.
static SITES: Mutex<BTreeMap<usize, Option<Site>>> = Mutex::new(BTreeMap::new());

thread_local! {
    static THREAD: Cell<Option<&'static Thread>> = const { Cell::new(None) };
    static VACATE: Vacate = const { Vacate };
}

struct Vacate;

impl Drop for Vacate {
    fn drop(&mut self) {
        VACANT.lock().extend(THREAD.take());
    }
}

/// Starts the clock. Only the first call does anything.
pub fn start(library: Library) {
    COMMON.get_or_init(|| Common::new(library));
}

#[inline(always)]
pub fn has_started() -> bool {
    COMMON.get().is_some()
}

/// Starts to time a call of the function with that index. `None` for a call within another, as from
/// an error handler, whose time is that one's.
#[inline(never)]
pub fn enter(function: usize) -> Option<Call> {
    this_thread()?.enter(function, false)
}

/// As [`enter`], for a call that ends in [`Call::leave_message`].
#[inline(always)]
pub fn enter_message(function: usize, is_short: bool) -> Option<Call> {
    this_thread()?.enter(function, is_short)
}

/// Gives a size to the call that this thread is in.
#[inline(never)]
pub fn note_bytes(bytes: usize) {
    THREAD.get().and_then(Thread::current_call).inspect(|call| call.note_bytes(bytes));
}

/// Counts a message that is not plain from the arguments of a call.
pub fn note_send(rank: u32, bytes: usize) {
    this_thread().inspect(|thread| thread.note_transfer(rank, bytes, 0));
}

/// Does nothing outside a call.
pub fn note_idle(moment: Moment) {
    THREAD.get().and_then(Thread::current_call).inspect(|call| call.note_idle(moment));
}

#[inline(always)]
fn this_thread() -> Option<&'static Thread> {
    THREAD.get().or_else(add_thread)
}

#[cold]
fn add_thread() -> Option<&'static Thread> {
    let common = COMMON.get()?;
    let vacant = VACANT.lock().pop();
    THREAD.set(vacant.or_else(|| {
        let thread = &*Box::leak(Box::new(Thread::new(common)));
        THREADS.lock().push(thread);
        Some(thread)
    }));
    // A thread that calls MPI from its exit handlers keeps the tables for good.
    let _ = VACATE.try_with(|_| {});
    THREAD.get()
}

/// All that has been recorded in a job of `size` ranks, with the calls that are under way. Any
/// thread may ask at any time.
pub fn activity(size: u32) -> Activity {
    let Some(common) = COMMON.get() else { return Activity::default() };
    let mut sums = Sums::default();
    THREADS.lock().iter().for_each(|thread| thread.add_to(&mut sums));
    let Sums { mut calls, peers, waited_for_any, samples } = sums;
    let mut sites = SITES.lock();
    for (function, samples) in samples {
        let mut samples = Vec::from_iter(samples);
        keep_greatest(&mut samples, MOST_SITES, |&(_, seconds)| seconds);
        let located = samples.into_iter().filter_map(|(address, seconds)| {
            let site = sites.entry(address).or_insert_with(|| Site::of_return_address(address));
            Some((site.clone()?, seconds))
        });
        calls.entry(function).or_default().sites = located.collect();
    }
    let named = |(function, calls)| Calls { name: common.name(function).to_owned(), ..calls };
    let calls = calls.into_iter().map(named).collect();
    let mut activity =
        Activity { seconds: common.elapsed(), calls, waited_for_any, ..Activity::default() };
    activity.set_peers(&peers, size);
    activity
}
