//! What an MPI needs of the CUDA driver.
//!
//! The driver is opened with the first buffer, and is never initialised by the library: until the
//! program has done that, all memory is the host's. Work runs in the context that owns the memory,
//! on streams of our own, so it waits for none of the program's.

mod allocation;
mod arena;
mod context;
mod driver;
mod error;
pub mod ipc;
pub mod kernels;
mod monitor;
mod pinned;
mod queue;
pub mod survey;

pub use allocation::{Allocation, is_surely_host, may_have_driver};
pub use arena::Block;
pub use context::Context;
pub use error::{Error, Result};
pub use monitor::stop;
pub use pinned::Pinned;
pub use queue::{Lane, Pending, Queue};

/// Whether buffers may be in GPU memory. It does not start CUDA.
pub fn is_supported() -> bool {
    driver::Driver::get().is_some()
}
