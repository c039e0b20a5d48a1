//! Host memory that GPUs copy to and from at full speed, and that kernels can reach.
//!
//! It is never given back, since freeing it would wait for all of the program's kernels.

use std::ffi::c_uint;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::driver::{Address, call};
use crate::{Context, Result};

const PORTABLE_AND_MAPPED: c_uint = 3;

/// With so many in use, only a copy that is waited for takes another.
const PLENTY: usize = 64;

#[derive(Default)]
pub struct PinnedPool {
    free: Mutex<Vec<Address>>,
    in_use: AtomicUsize,
}

/// [`Self::LEN`] bytes.
pub struct Pinned {
    pool: &'static PinnedPool,
    address: Address,
}

impl Context {
    pub fn pinned(&'static self) -> Result<Pinned> {
        let mut address = self.pinned.free.lock().pop().unwrap_or(0);
        if address == 0 {
            let _current = self.enter()?;
            // SAFETY: it stores one address.
            unsafe { call!(cuMemHostAlloc(&mut address, Pinned::LEN, PORTABLE_AND_MAPPED)) }
                .map_err(self.blame())?;
        }
        self.pinned.in_use.fetch_add(1, Relaxed);
        Ok(Pinned { pool: &self.pinned, address })
    }

    /// Whether [`Self::pinned`] memory may be held for a while.
    pub fn has_pinned_to_spare(&self) -> bool {
        self.pinned.in_use.load(Relaxed) < PLENTY
    }
}

impl Pinned {
    /// A copy of this length takes several times as long as starting it does.
    pub const LEN: usize = 512 << 10;

    /// It is the same for the host and for every GPU.
    pub fn address(&self) -> usize {
        self.address
    }
}

impl Deref for Pinned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let first = std::ptr::with_exposed_provenance(self.address);
        // SAFETY: the memory is ours alone. Whoever gives it to a GPU promises not to use it meanwhile.
        unsafe { std::slice::from_raw_parts(first, Self::LEN) }
    }
}

impl DerefMut for Pinned {
    fn deref_mut(&mut self) -> &mut [u8] {
        let first = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(first, Self::LEN) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.pool.free.lock().push(self.address);
        self.pool.in_use.fetch_sub(1, Relaxed);
    }
}
