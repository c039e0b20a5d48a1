//! What the C interface tells of its functions that communicate.

use std::sync::OnceLock;

static ENTRY_POINTS: OnceLock<EntryPoints> = OnceLock::new();

pub struct EntryPoints {
    pub count: usize,
    pub name: fn(usize) -> &'static str,
    /// Where the code that does a function's work starts. The exported symbol only jumps there.
    pub address: fn(usize) -> usize,
    /// Has the profile time every later call.
    pub start_timing: fn(),
}

/// It comes before MPI starts. Only the first call does anything.
pub fn declare(entry_points: EntryPoints) {
    ENTRY_POINTS.get_or_init(|| entry_points);
}

pub(super) fn get() -> Option<&'static EntryPoints> {
    ENTRY_POINTS.get()
}

/// The name of the function whose code starts at `address`.
pub(super) fn name_at(address: usize) -> Option<&'static str> {
    let all = get()?;
    (0..all.count).find(|&index| (all.address)(index) == address).map(all.name)
}
