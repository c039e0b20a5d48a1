//! Memory layouts, and packing that can resume at any byte.
//!
//! A [`Layout`] is a type map as MPI's constructors describe it. Committing compiles it into a
//! [`Plan`], which keeps only where the bytes are. A [`Buffer`] is a plan at an address: the
//! one thing that the rest of the library copies from and to.
//!
//! A buffer may lie in a GPU's memory. It then has no bytes to show, and only `gpu` meets its address.
//!
//! The *packed* form of some data is its bytes in type-map order, without gaps or padding.

mod buffer;
mod copy;
mod error;
pub mod external32;
mod gpu;
mod host_copy;
mod indirect;
mod layout;
pub mod memory;
mod nesting;
mod plan;
mod primitive;

pub use buffer::{Buffer, Location, MemoryKind};
pub use error::Error;
pub use gpu::OnGpu;
pub use host_copy::HostCopy;
pub use layout::{Block, Bounds, Distribution, Layout, MAX_DEPTH, Order, Share, Slice};
pub use nesting::post_order;
pub use plan::{Plan, Sequence};
pub use primitive::{Element, Primitive};
