//! Events. They are raised in the thread that causes them, with no lock held, and each carries one
//! integer.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;

use ferrule::datatype::{Datatype, Predefined};
use nix::time::ClockId;
use parking_lot::Mutex;

use super::{Refusal, Result, new_handle, nth};
use crate::abi::Abi;

#[derive(Clone, Copy, PartialEq)]
pub struct Topic {
    pub name: &'static str,
    pub meaning: &'static str,
}

pub const ERROR: Topic = Topic {
    name: "error",
    meaning: "A call has failed, and its error handler is next. The element is the error code.",
};
pub(super) const TYPES: [Topic; 1] = [ERROR];
pub(super) const ELEMENT: Datatype = Datatype::predefined(Predefined::Int);

pub(super) const CLOCK: Topic = Topic { name: "monotonic", meaning: "The clock of MPI_Wtime." };
pub(super) const TICKS_PER_SECOND: i64 = 1_000_000_000;

type Callback = unsafe extern "C" fn(usize, usize, c_int, usize);
type FreeCallback = unsafe extern "C" fn(usize, c_int, usize);

struct Registration {
    topic: Topic,
    /// With the user's data, by their level of safety. The levels ascend in every ABI.
    callbacks: BTreeMap<c_int, (Callback, usize)>,
}

#[derive(Clone, Copy)]
pub(super) struct Instance {
    handle: usize,
    pub time: i64,
    pub value: c_int,
}

static REGISTRATIONS: Mutex<BTreeMap<usize, Registration>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The event whose callbacks are running.
    static CURRENT: Cell<Option<Instance>> = const { Cell::new(None) };
}

pub(super) fn now() -> i64 {
    let time = ClockId::CLOCK_MONOTONIC.now().expect("Linux has this clock");
    time.tv_sec() * TICKS_PER_SECOND + time.tv_nsec()
}

/// Calls, for each registration, the callback with the fewest restrictions that suits any thread.
pub fn raise<A: Abi>(topic: Topic, value: c_int) {
    let is_threaded = ferrule_engine::is_threaded();
    let safety = if is_threaded { A::T_CB_REQUIRE_THREAD_SAFE } else { A::T_CB_REQUIRE_NONE };
    let choose = |(&handle, registration): (&usize, &Registration)| {
        let (_, &callback) = registration.callbacks.range(safety..).next()?;
        (registration.topic == topic).then_some((handle, callback))
    };
    let chosen: Vec<_> = REGISTRATIONS.lock().iter().filter_map(choose).collect();
    let instance = Instance { handle: new_handle(), time: now(), value };
    let outer = CURRENT.replace(Some(instance));
    for (registration, (callback, user_data)) in chosen {
        // SAFETY: the tool registered a function of this type.
        unsafe { callback(instance.handle, registration, safety, user_data) };
    }
    CURRENT.set(outer);
}

pub(super) fn instance(handle: usize) -> Result<Instance> {
    CURRENT.get().filter(|instance| instance.handle == handle).ok_or(Refusal::Handle)
}

pub(super) fn register(index: c_int) -> Result<usize> {
    let (topic, handle) = (nth(TYPES, index)?, new_handle());
    REGISTRATIONS.lock().insert(handle, Registration { topic, callbacks: BTreeMap::new() });
    Ok(handle)
}

pub(super) fn check(handle: usize) -> Result<()> {
    REGISTRATIONS.lock().get(&handle).map(drop).ok_or(Refusal::Handle)
}

pub(super) fn set_callback<A: Abi>(
    handle: usize,
    safety: c_int,
    user_data: usize,
    callback: Option<Callback>,
) -> Result<()> {
    if !(A::T_CB_REQUIRE_NONE..=A::T_CB_REQUIRE_ASYNC_SIGNAL_SAFE).contains(&safety) {
        return Err(Refusal::Invalid);
    }
    let mut registrations = REGISTRATIONS.lock();
    let callbacks = &mut registrations.get_mut(&handle).ok_or(Refusal::Handle)?.callbacks;
    match callback {
        Some(callback) => callbacks.insert(safety, (callback, user_data)),
        None => callbacks.remove(&safety),
    };
    Ok(())
}

pub(super) fn unregister<A: Abi>(
    handle: usize,
    user_data: usize,
    callback: Option<FreeCallback>,
) -> Result<()> {
    REGISTRATIONS.lock().remove(&handle).ok_or(Refusal::Handle)?;
    if let Some(callback) = callback {
        // SAFETY: the tool passed a function of this type.
        unsafe { callback(handle, A::T_CB_REQUIRE_NONE, user_data) };
    }
    Ok(())
}

pub(super) fn unregister_all() {
    REGISTRATIONS.lock().clear();
}
