//! Performance variables: the engine's counters.
//!
//! Those only grow. Each handle has a meter of its own on top, to start, stop and reset.

use std::collections::BTreeMap;
use std::ffi::c_int;

use ferrule::datatype::{Datatype, Predefined};
use ferrule::runtime;
use ferrule_base::counters::Counter;
use parking_lot::Mutex;

use super::{Refusal, Result, fetch, new_handle, nth, put};
use crate::abi::Abi;
use crate::argument::Address;

pub const DATATYPE: Datatype = Datatype::predefined(Predefined::UnsignedLongLong);

type Session = BTreeMap<usize, Meter>;

static SESSIONS: Mutex<BTreeMap<usize, Session>> = Mutex::new(BTreeMap::new());

pub struct Meter {
    counter: Counter,
    /// What it read when it was last started, stopped or set.
    base: u64,
    /// What the counter read then, if the meter is running.
    since: Option<u64>,
}

impl Meter {
    fn total(&self) -> u64 {
        runtime::stats().map_or(0, |stats| stats[self.counter])
    }

    /// Moves what was counted meanwhile into `base`.
    fn settle(&mut self) {
        if let Some(since) = self.since {
            let total = self.total();
            (self.base, self.since) = (self.base.wrapping_add(total - since), Some(total));
        }
    }

    pub fn start(&mut self) {
        self.since = self.since.or_else(|| Some(self.total()));
    }

    pub fn stop(&mut self) {
        self.settle();
        self.since = None;
    }

    pub fn set(&mut self, value: u64) {
        self.settle();
        self.base = value;
    }
}

pub fn class<A: Abi>(counter: &Counter) -> c_int {
    if counter.is_bytes() { A::T_PVAR_CLASS_AGGREGATE } else { A::T_PVAR_CLASS_COUNTER }
}

pub fn find<A: Abi>(name: &str, var_class: c_int) -> Result<usize> {
    let is_it = |counter: &Counter| counter.name() == name && class::<A>(counter) == var_class;
    Counter::ALL.iter().position(is_it).ok_or(Refusal::Name)
}

pub fn open_session() -> usize {
    let session = new_handle();
    SESSIONS.lock().insert(session, Session::new());
    session
}

pub fn close_session(session: usize) -> Result<()> {
    SESSIONS.lock().remove(&session).map(drop).ok_or(Refusal::Session)
}

pub fn close_all() {
    SESSIONS.lock().clear();
}

fn in_session<T>(session: usize, action: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
    action(SESSIONS.lock().get_mut(&session).ok_or(Refusal::Session)?)
}

fn on_meter(
    session: usize,
    handle: usize,
    action: impl FnOnce(&mut Meter) -> Result<()>,
) -> Result<()> {
    in_session(session, |meters| action(meters.get_mut(&handle).ok_or(Refusal::Handle)?))
}

pub fn open(session: usize, index: c_int) -> Result<usize> {
    in_session(session, |meters| {
        let (counter, handle) = (*nth(Counter::ALL, index)?, new_handle());
        meters.insert(handle, Meter { counter, base: 0, since: None });
        Ok(handle)
    })
}

pub fn close(session: usize, handle: usize) -> Result<()> {
    in_session(session, |meters| meters.remove(&handle).map(drop).ok_or(Refusal::Handle))
}

/// `handle` may be `MPI_T_PVAR_ALL_HANDLES`.
pub fn change<A: Abi>(session: usize, handle: usize, action: fn(&mut Meter)) -> Result<()> {
    in_session(session, |meters| {
        if handle == A::T_PVAR_ALL_HANDLES {
            meters.values_mut().for_each(action);
            return Ok(());
        }
        meters.get_mut(&handle).map(action).ok_or(Refusal::Handle)
    })
}

pub fn read(session: usize, handle: usize, buffer: Address, resets: bool) -> Result<()> {
    on_meter(session, handle, |meter| {
        meter.settle();
        put(buffer, meter.base)?;
        if resets {
            meter.base = 0;
        }
        Ok(())
    })
}

pub fn write(session: usize, handle: usize, buffer: Address) -> Result<()> {
    on_meter(session, handle, |meter| fetch(buffer).map(|value| meter.set(value)))
}
