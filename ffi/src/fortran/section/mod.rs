//! Buffers that come as gfortran's array descriptors, and so may be sections with gaps.
//!
//! | A section with gaps, in | Becomes |
//! |---|---|
//! | a call that is done with it when it returns | a copy without gaps: [`Gathered`] |
//! | a nonblocking or persistent collective | a copy that lives with the request: [`Shadowed`] |
//! | any other call that has a count and a datatype for it | a datatype that skips the gaps: [`Described`] |

mod copy;
mod datatype;

use std::ffi::c_int;

use ferrule::bail;
use ferrule::error::{Error, Result};

pub use self::copy::{Gathered, Shadowed};
pub use self::datatype::Described;
use super::special::{self, Fortran};
use crate::abi::Abi;
use crate::failure::{self, Owner};

/// What gfortran 8 and later pass for `type(*), dimension(..)`. Its axes follow it.
#[repr(C)]
struct Descriptor {
    base: *mut u8,
    offset: isize,
    element_len: usize,
    version: c_int,
    rank: u8,
    of_type: u8,
    attribute: i16,
    /// The bytes in one unit of a stride.
    span: isize,
}

#[repr(C)]
struct Axis {
    stride: isize,
    lower: isize,
    upper: isize,
}

impl Axis {
    /// Negative at the end of an assumed-size array.
    fn len(&self) -> isize {
        self.upper - self.lower + 1
    }
}

struct Section<'a> {
    descriptor: &'a Descriptor,
    axes: &'a [Axis],
}

impl Section<'_> {
    /// # Safety
    /// `given` is a descriptor that outlives the result.
    #[inline(always)]
    unsafe fn new(given: *const u8) -> Self {
        let given = given.cast::<Descriptor>();
        // SAFETY: the caller promised.
        let (descriptor, axes) = unsafe { (&*given, given.add(1).cast()) };
        // SAFETY: it has that many axes.
        let axes = unsafe { std::slice::from_raw_parts(axes, descriptor.rank.into()) };
        Self { descriptor, axes }
    }

    #[inline(always)]
    fn has_gaps(&self) -> bool {
        let (mut covered, mut has_gaps) = (self.descriptor.element_len as isize, false);
        for axis in self.axes {
            has_gaps |= axis.len() > 1 && axis.stride * self.descriptor.span != covered;
            covered *= axis.len();
        }
        // An array that is not allocated has any bounds.
        has_gaps && !self.descriptor.base.is_null() && self.axes.iter().all(|axis| axis.len() > 0)
    }

    /// The number of elements.
    fn len(&self) -> isize {
        self.axes.iter().map(Axis::len).product()
    }

    /// The distance in bytes of an element from the first, counted in Fortran's order.
    fn offset_of(&self, mut index: isize) -> isize {
        let mut strides = 0;
        for axis in self.axes {
            strides += index % axis.len() * axis.stride;
            index /= axis.len();
        }
        strides * self.descriptor.span
    }

    fn elements(&self) -> impl Iterator<Item = *mut u8> {
        (0..self.len()).map(|index| self.descriptor.base.wrapping_offset(self.offset_of(index)))
    }
}

/// # Safety
/// `given` is a descriptor.
#[inline(always)]
pub unsafe fn first_element<A: Fortran>(given: *const u8) -> *mut u8 {
    // SAFETY: the caller promised.
    special::buffer::<A>(unsafe { Section::new(given) }.descriptor.base)
}

/// As [`first_element`], for a call that cannot do with gaps.
///
/// # Safety
/// `given` is a descriptor.
pub unsafe fn without_gaps<A: Fortran>(name: &str, given: *const u8) -> Result<*mut u8> {
    // SAFETY: the caller promised.
    let section = unsafe { Section::new(given) };
    if section.has_gaps() {
        bail!(Buffer, "{name} is an array section with gaps; this call needs a contiguous array");
    }
    Ok(special::buffer::<A>(section.descriptor.base))
}

/// Reports an error that was found before the C entry point was reached.
#[cold]
pub fn raise<A: Abi>(function: &'static str, error: Error) -> c_int {
    failure::conclude::<A>(function, Owner::NOBODY, Err(error))
}
