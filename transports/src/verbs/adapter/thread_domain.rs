//! Spares a queue pair the provider's locks.
//!
//! In a thread domain, mlx5 takes no lock to post work, and gives the pair a doorbell register that
//! no other uses. One thread at a time may post in a domain, and the service thread posts to new
//! pairs while the engine posts to others. So each pair has a domain of its own.

use std::ffi::c_int;
use std::sync::Arc;

use rdma_mummy_sys::*;

use super::Objects;
use super::library::{Blank, Owned};

/// Registers are few, and all ranks of a node share them. A port's further pairs take the locks.
const MOST_PER_PORT: usize = 8;

/// In the order in which they must be destroyed.
pub struct ThreadDomain {
    parent: Owned<ibv_pd>,
    _domain: Owned<ibv_td>,
    _count: Arc<()>,
}

impl ThreadDomain {
    /// `None` if the provider has none, or no more. `objects` must outlive the result.
    pub fn new(objects: &Objects) -> Option<Self> {
        unsafe extern "C" fn destroy(domain: *mut ibv_td) -> c_int {
            // SAFETY: `Owned` calls it once, with the domain that it was given.
            unsafe { ibv_dealloc_td(domain) }
        }
        let count = objects.thread_domains.clone();
        (Arc::strong_count(&count) - 1 <= MOST_PER_PORT).then_some(())?;
        let context = objects.context.raw;
        // SAFETY: each object is made from ones that outlive it.
        unsafe {
            let domain = Owned::new(ibv_alloc_td(context, &mut Blank::blank()), destroy).ok()?;
            let (pd, td) = (objects.domain.raw, domain.raw);
            let mut wish = ibv_parent_domain_init_attr { pd, td, ..Blank::blank() };
            let parent = ibv_alloc_parent_domain(context, &mut wish);
            let parent = Owned::new(parent, objects.library.ibv_dealloc_pd).ok()?;
            Some(Self { parent, _domain: domain, _count: count })
        }
    }

    /// It stands for the port's protection domain.
    pub fn protection_domain(&self) -> *mut ibv_pd {
        self.parent.raw
    }
}
