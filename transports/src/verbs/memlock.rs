//! How much memory this process may pin.

use std::sync::LazyLock;

use memmap2::MmapMut;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

/// `None` if there is no limit. The first call raises the soft limit to the hard one.
pub fn limit() -> Option<usize> {
    static LIMIT: LazyLock<Option<usize>> = LazyLock::new(|| {
        let (soft, hard) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
        let limit = setrlimit(Resource::RLIMIT_MEMLOCK, hard, hard).map_or(soft, |()| hard);
        (limit != RLIM_INFINITY && !can_exceed(limit as usize)).then_some(limit as usize)
    });
    *LIMIT
}

/// Whether we have `CAP_IPC_LOCK` where it counts, which root in a user namespace has not.
fn can_exceed(limit: usize) -> bool {
    MmapMut::map_anon(limit.saturating_add(1)).is_ok_and(|map| {
        // SAFETY: the mapping is ours. No page of it is touched, so none is allocated.
        unsafe { libc::mlock2(map.as_ptr().cast(), map.len(), libc::MLOCK_ONFAULT) == 0 }
    })
}
