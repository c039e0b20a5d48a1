//! The bytes of a target's window that an access touches.

use std::ops::Range;
use std::sync::Arc;

use ferrule_datatype::{Buffer, Location, Plan};
use serde::{Deserialize, Serialize};

use crate::datatype::{Datatype, Predefined};
use crate::error::Result;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Region {
    /// From the window's base.
    start: isize,
    /// Packed bytes.
    pub len: usize,
    /// `None` if the bytes are consecutive.
    plan: Option<Arc<Plan>>,
}

impl Region {
    /// The first `len` packed bytes of an array of `datatype`. `None` if an address overflows.
    #[inline]
    pub fn new(start: isize, len: usize, datatype: &Datatype) -> Option<Self> {
        if datatype.as_predefined().and_then(Predefined::dense_size).is_some() {
            return Some(Self { start, len, plan: None });
        }
        Self::planned(start, len, datatype.plan())
    }

    fn planned(start: isize, len: usize, plan: &Arc<Plan>) -> Option<Self> {
        Some(match plan.as_run(copies(len, plan)) {
            Some(first) => Self { start: start.checked_add(first)?, len, plan: None },
            None => Self { start, len, plan: Some(plan.clone()) },
        })
    }

    pub fn is_one_run(&self) -> bool {
        self.plan.is_none()
    }

    /// From its lowest byte to past its highest. `None` if it begins before the base, or overflows.
    #[inline]
    pub fn span(&self) -> Option<Range<usize>> {
        let Some(plan) = &self.plan else {
            let start = usize::try_from(self.start).ok()?;
            return Some(start..start.checked_add(self.len)?);
        };
        let bounds = plan.span(copies(self.len, plan))?;
        let offset = |bound| usize::try_from(self.start.checked_add(bound)?).ok();
        Some(offset(bounds.lower)?..offset(bounds.upper)?)
    }

    /// Calls `visit` with each run's offset in the window and its range of the packed bytes.
    pub fn for_each_run(&self, mut visit: impl FnMut(usize, Range<usize>)) {
        let mut packed = 0;
        let mut visit = |displacement: isize, len: usize| {
            visit(self.start.wrapping_add(displacement) as usize, packed..packed + len);
            packed += len;
        };
        match &self.plan {
            None => visit(0, self.len),
            Some(plan) => plan.for_each_run(0, self.len, visit),
        }
    }

    /// # Safety
    /// The region lies in a window that is mapped at `base`, and the buffer does not outlive that.
    #[inline]
    pub unsafe fn at(&self, base: usize) -> Buffer {
        let start = std::ptr::with_exposed_provenance_mut(base.wrapping_add_signed(self.start));
        // SAFETY: the memory is valid by the caller's promise. MPI leaves it to the program to keep
        // conflicting accesses apart.
        unsafe {
            match &self.plan {
                None => Buffer::contiguous(start, self.len),
                Some(plan) => {
                    Buffer::typed(start, copies(self.len, plan), plan).truncated(self.len)
                }
            }
        }
    }

    /// As [`Self::at`], in the program's own memory, which may be a GPU's.
    ///
    /// # Safety
    /// As for [`Self::at`].
    pub unsafe fn anywhere_at(&self, base: usize) -> Result<Buffer> {
        let start = std::ptr::with_exposed_provenance_mut(base.wrapping_add_signed(self.start));
        let (count, plan) = match &self.plan {
            None => (self.len, Datatype::named(Predefined::Byte).plan()),
            Some(plan) => (copies(self.len, plan), plan),
        };
        let location = Location::of(start, count, plan)?;
        // SAFETY: as in `at`.
        Ok(unsafe { Buffer::typed(start, count, plan) }.located(location).truncated(self.len))
    }
}

fn copies(len: usize, plan: &Plan) -> usize {
    len.div_ceil(plan.size().max(1))
}
