//! What the driver says of an address. Nothing of it is cached, since the program may free the
//! memory and get the same address again, of either kind.

use std::ffi::{c_uint, c_void};
use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::driver::{Address, Driver, Handle, call};
use crate::{Context, Result, monitor};

/// Zero once it is known that there is no driver.
static LAST_DOUBTFUL_ADDRESS: AtomicUsize = AtomicUsize::new(usize::MAX);

/// True without a driver, for any address but null. So one comparison makes both checks.
#[inline(always)]
pub fn is_surely_host(address: usize) -> bool {
    address > LAST_DOUBTFUL_ADDRESS.load(Relaxed)
}

/// False once it is known that there is no driver.
#[inline(always)]
pub fn may_have_driver() -> bool {
    !is_surely_host(1)
}

// `CUpointer_attribute`
const CONTEXT: c_uint = 1;
const MEMORY_TYPE: c_uint = 2;
const SYNC_MEMOPS: c_uint = 6;
const BUFFER_ID: c_uint = 7;
const IS_MANAGED: c_uint = 8;
const DEVICE_ORDINAL: c_uint = 9;
const IS_LEGACY_IPC_CAPABLE: c_uint = 10;
const RANGE_START: c_uint = 11;
const RANGE_SIZE: c_uint = 12;

const MEMORY_TYPE_DEVICE: usize = 2;
const HANDLE_TYPE_DMA_BUF: c_uint = 1;

/// All zeros for the host's own memory, and before CUDA has started.
fn attributes<const N: usize>(address: Address, names: [c_uint; N]) -> [usize; N] {
    const _: () = assert!(cfg!(target_endian = "little"), "narrower values fill the low bytes");
    let mut values = [0; N];
    let first = values.as_mut_ptr();
    let places: [*mut c_void; N] = std::array::from_fn(|index| first.wrapping_add(index).cast());
    // SAFETY: there is a place of eight bytes for each name.
    let asked = unsafe {
        call!(cuPointerGetAttributes(N as c_uint, names.as_ptr(), places.as_ptr(), address))
    };
    asked.map_or([0; N], |()| values)
}

/// Device or managed memory. Pinned memory is the host's.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub context: &'static Context,
    /// For the virtual-memory API this may cover several allocations, and gaps.
    pub range: Range<usize>,
    /// No other allocation of this process ever has it.
    pub id: u64,
    pub is_managed: bool,
    /// Only what `cuMemAlloc` gave is.
    pub(crate) is_exportable: bool,
}

impl Allocation {
    /// It asks the driver once for the host's memory.
    pub fn at(address: usize) -> Result<Option<Self>> {
        if Driver::get().is_none() {
            LAST_DOUBTFUL_ADDRESS.store(0, Relaxed);
            return Ok(None);
        }
        let [kind, managed, context, device, id, start, len, exportable, synchronous] = attributes(
            address,
            [
                MEMORY_TYPE,
                IS_MANAGED,
                CONTEXT,
                DEVICE_ORDINAL,
                BUFFER_ID,
                RANGE_START,
                RANGE_SIZE,
                IS_LEGACY_IPC_CAPABLE,
                SYNC_MEMOPS,
            ],
        );
        if kind != MEMORY_TYPE_DEVICE && managed == 0 {
            return Ok(None);
        }
        let allocation = Self {
            context: Context::owning(context as Handle, device as i32)?,
            range: start..start + len,
            id: id as u64,
            is_managed: managed != 0,
            is_exportable: exportable != 0,
        };
        if synchronous == 0 {
            allocation.make_copies_synchronous(address);
        }
        Ok(Some(allocation))
    }

    /// `cudaMemcpy` may return before its data has landed, and programs send right after it. This
    /// waits for such copies, and has later ones wait too. Not every kind of memory allows it.
    fn make_copies_synchronous(&self, address: Address) {
        let (_current, on): (_, c_uint) = (self.context.enter(), 1);
        // SAFETY: the attribute is an unsigned int.
        _ = unsafe { call!(cuPointerSetAttribute((&raw const on).cast(), SYNC_MEMOPS, address)) };
    }

    pub fn contains(&self, memory: &Range<usize>) -> bool {
        self.range.start <= memory.start && memory.end <= self.range.end
    }

    /// Whether `address` is still in this allocation.
    pub fn is_at(&self, address: usize) -> bool {
        attributes(address, [BUFFER_ID]) == [self.id as usize]
    }

    /// Has another thread call `release` soon after the memory at `address` is freed. False if no
    /// thread can be started.
    pub fn when_freed(&self, address: usize, release: impl FnOnce() + Send + 'static) -> bool {
        monitor::watch(self.clone(), address, Box::new(release))
    }

    /// For an RDMA adapter. `pages` are whole pages of the host's size.
    pub fn dma_buf(&self, pages: &Range<usize>) -> Option<OwnedFd> {
        let (_current, mut descriptor) = (self.context.enter().ok()?, -1);
        let (start, len, kind) = (pages.start, pages.len(), HANDLE_TYPE_DMA_BUF);
        // SAFETY: it stores a new descriptor, which is then ours.
        unsafe {
            call!(cuMemGetHandleForAddressRange(&mut descriptor, start, len, kind, 0)).ok()?;
            Some(OwnedFd::from_raw_fd(descriptor))
        }
    }
}
