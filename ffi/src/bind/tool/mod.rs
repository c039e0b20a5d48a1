//! `MPI_T`: settings as control variables, counters as performance variables, and events.
//!
//! It works before `MPI_Init` and after `MPI_Finalize`, and never calls an error handler.

mod category;
mod control;
pub mod event;
mod performance;

use std::ffi::{c_char, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferrule::info::Info;
use ferrule_base::counters::Counter;
use parking_lot::Mutex;

use self::category::Category;
use self::performance::Meter;
use super::environment::thread_level;
use crate::abi::Abi;
use crate::argument::{self, Address, text};

entry_points!("tool");

/// Why a call failed.
#[derive(Clone, Copy)]
pub enum Refusal {
    NotInitialized,
    Invalid,
    Index,
    Name,
    Handle,
    Session,
    TooLateToSet,
}

impl From<ferrule::error::Error> for Refusal {
    fn from(_: ferrule::error::Error) -> Self {
        Self::Invalid
    }
}

type Result<T> = std::result::Result<T, Refusal>;

/// Calls of `MPI_T_init_thread` that await their `MPI_T_finalize`.
static USERS: Mutex<usize> = Mutex::new(0);

/// Runs the body of an entry point.
fn serve<A: Abi>(function: &str, call: impl FnOnce() -> Result<()>) -> c_int {
    let may_run = *USERS.lock() > 0 || function == "MPI_T_init_thread";
    match if may_run { call() } else { Err(Refusal::NotInitialized) } {
        Ok(()) => A::SUCCESS,
        Err(Refusal::NotInitialized) => A::T_ERR_NOT_INITIALIZED,
        Err(Refusal::Invalid) => A::T_ERR_INVALID,
        Err(Refusal::Index) => A::T_ERR_INVALID_INDEX,
        Err(Refusal::Name) => A::T_ERR_INVALID_NAME,
        Err(Refusal::Handle) => A::T_ERR_INVALID_HANDLE,
        Err(Refusal::Session) => A::T_ERR_INVALID_SESSION,
        Err(Refusal::TooLateToSet) => A::T_ERR_CVAR_SET_NEVER,
    }
}

fn init<A: Abi>(required: c_int) -> Result<c_int> {
    thread_level::<A>(required)?;
    *USERS.lock() += 1;
    Ok(required)
}

fn finalize() {
    let mut users = USERS.lock();
    *users = users.saturating_sub(1);
    if *users == 0 {
        control::close_all();
        performance::close_all();
        event::unregister_all();
    }
}

/// A handle that was never given out before, and is none of any ABI's special ones.
fn new_handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(1, Relaxed)
}

fn nth<T>(items: impl IntoIterator<Item = T>, index: c_int) -> Result<T> {
    usize::try_from(index).ok().and_then(|index| items.into_iter().nth(index)).ok_or(Refusal::Index)
}

fn index_of<'a>(name: &str, names: impl IntoIterator<Item = &'a str>) -> Result<usize> {
    names.into_iter().position(|other| other == name).ok_or(Refusal::Name)
}

/// Returns a string in this chapter's way: `len` is the buffer's size, and then what the string
/// needs or took of it. Either may be null.
///
/// # Safety
/// `len` is null or valid, and `buffer` is null or has that size.
unsafe fn describe(buffer: *mut c_char, len: *mut c_int, string: &str) {
    // SAFETY: the caller promised.
    let Some(len) = (unsafe { len.as_mut() }) else { return };
    let size = usize::try_from(*len).unwrap_or(0);
    // SAFETY: the caller promised.
    let is_stored = size > 0 && unsafe { text::store("", buffer, size, string) }.is_ok();
    let kept = if is_stored { string.floor_char_boundary(size - 1) } else { string.len() };
    *len = kept as c_int + 1;
}

fn put<T>(buffer: Address, value: T) -> Result<()> {
    argument::check_pointer("buf", buffer.pointer())?;
    // SAFETY: the tool passes a buffer for a value of the type that we have told it.
    unsafe { buffer.pointer().cast::<T>().write_unaligned(value) };
    Ok(())
}

fn fetch<T: Copy>(buffer: Address) -> Result<T> {
    argument::check_pointer("buf", buffer.pointer())?;
    // SAFETY: as in `put`.
    Ok(unsafe { buffer.pointer().cast::<T>().read_unaligned() })
}
