//! What a buffer has if it is more than consecutive bytes of the host's.

use std::fmt;
use std::num::NonZeroUsize;
use std::ptr::with_exposed_provenance;
use std::sync::Arc;

use crate::Plan;
use crate::gpu::GpuMemory;

const IS_ON_GPU: usize = 1;
const _: () = assert!(align_of::<Plan>() > IS_ON_GPU && align_of::<GpuMemory>() > IS_ON_GPU);

/// An `Arc` of a [`Plan`] or of a [`GpuMemory`], told apart by its lowest bit. It takes one word, so
/// that a plain buffer is known by one test and stays in registers.
pub struct Indirect(NonZeroUsize);

#[derive(Clone, Copy, Debug)]
pub enum View<'a> {
    Scattered(&'a Plan),
    OnGpu(&'a GpuMemory),
}

impl From<Arc<Plan>> for Indirect {
    #[inline]
    fn from(plan: Arc<Plan>) -> Self {
        Self::new(Arc::into_raw(plan).expose_provenance())
    }
}

impl From<GpuMemory> for Indirect {
    fn from(memory: GpuMemory) -> Self {
        Self::new(Arc::into_raw(Arc::new(memory)).expose_provenance() | IS_ON_GPU)
    }
}

impl Indirect {
    #[inline]
    fn new(bits: usize) -> Self {
        Self(NonZeroUsize::new(bits).expect("an `Arc` is not null"))
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        let address = self.0.get() & !IS_ON_GPU;
        // SAFETY: it came from an `Arc` of that type, of which `self` holds a count.
        unsafe {
            match self.0.get() & IS_ON_GPU {
                0 => View::Scattered(&*with_exposed_provenance(address)),
                _ => View::OnGpu(&*with_exposed_provenance(address)),
            }
        }
    }
}

/// # Safety
/// `bits` are those of an [`Indirect`], which has a count to give up unless `IS_ADDED`.
#[inline(never)]
unsafe fn count<const IS_ADDED: bool>(bits: usize) {
    let address = bits & !IS_ON_GPU;
    // SAFETY: the caller's promise.
    unsafe {
        match (bits & IS_ON_GPU, IS_ADDED) {
            (0, true) => Arc::<Plan>::increment_strong_count(with_exposed_provenance(address)),
            (0, false) => Arc::<Plan>::decrement_strong_count(with_exposed_provenance(address)),
            (_, true) => Arc::<GpuMemory>::increment_strong_count(with_exposed_provenance(address)),
            (_, false) => {
                Arc::<GpuMemory>::decrement_strong_count(with_exposed_provenance(address))
            }
        }
    }
}

impl Clone for Indirect {
    #[inline(always)]
    fn clone(&self) -> Self {
        // SAFETY: the bits are ours.
        unsafe { count::<true>(self.0.get()) };
        Self(self.0)
    }
}

impl Drop for Indirect {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this is our count.
        unsafe { count::<false>(self.0.get()) };
    }
}

impl fmt::Debug for Indirect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

/// The bits hide both types from the compiler's own check.
const _: fn() = || {
    fn is_shared<T: Send + Sync>() {}
    is_shared::<(Plan, GpuMemory)>();
};
