//! Memory that MPI allocates for the program.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::LazyLock;

use ferrule_base::checkers;
use ferrule_engine::Lock;
use ferrule_engine::node::page_size;
use ferrule_transports::arena::Arena;

use crate::error::Result;
use crate::info::Info;
use crate::runtime::{has_started, launcher};
use crate::{bail, error};

/// A cache line, so that two allocations never share one.
const DEFAULT_ALIGNMENT: usize = 64;

/// Those on the heap, by address. It is what makes freeing a stranger's pointer an error and not a crash.
static ALLOCATIONS: Lock<BTreeMap<usize, Layout>> = Lock::new(BTreeMap::new());

/// Whether buffers may be in CUDA's memory. It may be asked at any time, and does not start CUDA.
pub fn supports_cuda() -> bool {
    ferrule_cuda::is_supported()
}

/// The alignment that `info` asks for, or the default if that is stricter.
pub fn alignment(info: &Info) -> Result<usize> {
    const KEY: &str = "mpi_minimum_memory_alignment";
    match info.parse::<usize>(KEY)? {
        None | Some(0) => Ok(DEFAULT_ALIGNMENT),
        Some(bytes) if bytes.is_power_of_two() => Ok(bytes.max(DEFAULT_ALIGNMENT)),
        Some(bytes) => bail!(Arg, "the info key {KEY} is {bytes}, but must be a power of two"),
    }
}

/// `len` bytes that are not initialised, until [`free`].
pub fn allocate(len: usize, info: &Info) -> Result<NonNull<u8>> {
    let refused = || error!(NoMem, "size is {len} bytes, which the system cannot provide");
    let layout = Layout::from_size_align(len.max(1), alignment(info)?).map_err(|_| refused())?;
    if may_be_shared(layout)
        && let Some(base) =
            Arena::get().and_then(|arena| arena.allocate(layout.size(), page_size()))
    {
        return Ok(base);
    }
    // SAFETY: the layout is not empty.
    let base = NonNull::new(unsafe { std::alloc::alloc(layout) }).ok_or_else(refused)?;
    ALLOCATIONS.lock().insert(base.addr().get(), layout);
    Ok(base)
}

/// A memory checker sees overruns only on the heap.
fn may_be_shared(layout: Layout) -> bool {
    static IS_ALONE: LazyLock<bool> = LazyLock::new(|| launcher().ranks_on_node() == Some(1));
    has_started() && !*IS_ALONE && layout.align() <= page_size() && !checkers::are_present()
}

/// Gives back what [`allocate`] returned.
///
/// # Safety
/// Nothing may use the memory afterwards.
pub unsafe fn free(base: NonNull<u8>) -> Result<()> {
    if let Some((arena, offset)) = Arena::holding(base.addr().get())
        // SAFETY: the caller's promise.
        && unsafe { arena.free(offset) }
    {
        return Ok(());
    }
    let Some(layout) = ALLOCATIONS.lock().remove(&base.addr().get()) else {
        bail!(Base, "base is {base:p}, which is not from MPI_Alloc_mem, or was freed already");
    };
    // SAFETY: it was allocated with this layout, and has just left the table.
    unsafe { std::alloc::dealloc(base.as_ptr(), layout) };
    Ok(())
}
