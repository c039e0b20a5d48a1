//! Start and end, time, versions and error codes.

use std::ffi::c_int;

use ferrule::comm::Comm;
use ferrule::error::{Class, Result};
use ferrule::runtime::{self, ThreadLevel};

use crate::abi::{Abi, Raw};
use crate::argument::text::with_length;
use crate::argument::{choose, constant_of};
use crate::handle::Object;
use crate::{code, failure};

entry_points!("environment");

const LIBRARY_VERSION: &str = concat!("Ferrule ", env!("CARGO_PKG_VERSION"));

fn thread_levels<A: Abi>() -> [(c_int, ThreadLevel); 4] {
    [
        (A::THREAD_SINGLE, ThreadLevel::Single),
        (A::THREAD_FUNNELED, ThreadLevel::Funneled),
        (A::THREAD_SERIALIZED, ThreadLevel::Serialized),
        (A::THREAD_MULTIPLE, ThreadLevel::Multiple),
    ]
}

pub(super) fn thread_level<A: Abi>(required: c_int) -> Result<ThreadLevel> {
    choose("required", required, Class::Arg, &thread_levels::<A>())
}

fn init(level: ThreadLevel) -> Result<()> {
    crate::profile::declare_entry_points();
    // SAFETY: MPI obliges the program to keep to the level that it is granted.
    unsafe { runtime::init(level) }
}

fn init_thread<A: Abi>(required: c_int) -> Result<c_int> {
    init(thread_level::<A>(required)?)?;
    Ok(required)
}

fn finalize() -> Result<()> {
    runtime::finalize()?;
    Comm::table().forget_named();
    Ok(())
}

fn abort<A: Abi>(comm: A::Handle, code: c_int) {
    failure::abort::<A>(
        comm.bits(),
        code,
        &format!("the program called MPI_Abort with code {code}"),
    )
}

fn processor_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// The monotonic clock is the same for all processes of a node, and needs no system call.
#[inline(always)]
fn seconds(ask: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both functions only write `time`.
    unsafe { ask(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}
