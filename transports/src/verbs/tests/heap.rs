//! Counts what the transport allocates on this thread, leaving out the simulated device.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub allocations: usize,
    pub bytes_freed: usize,
}

thread_local! {
    /// `None` while nothing is counted.
    static USAGE: Cell<Option<Usage>> = const { Cell::new(None) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        USAGE.set(USAGE.get().map(|it| Usage { allocations: it.allocations + 1, ..it }));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        USAGE
            .set(USAGE.get().map(|it| Usage { bytes_freed: it.bytes_freed + layout.size(), ..it }));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub fn measure(work: impl FnOnce()) -> Usage {
    USAGE.set(Some(Usage::default()));
    work();
    USAGE.take().unwrap()
}

pub fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    let usage = USAGE.take();
    let result = work();
    USAGE.set(usage);
    result
}
