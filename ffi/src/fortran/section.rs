//! Buffers that come as gfortran's array descriptors, and so may be sections with gaps.
//!
//! A call that is done with its buffers when it returns gets a copy without gaps. Any other gets
//! a datatype that skips them.

use std::ffi::c_int;

use ferrule::bail;
use ferrule::datatype::{Constructor, Datatype};
use ferrule::error::{Error, Result};

use super::special::{self, Fortran};
use crate::abi::Abi;
use crate::failure::{self, Owner};
use crate::handle::{self, Object};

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
        has_gaps && self.axes.iter().all(|axis| axis.len() > 0)
    }

    /// Each element's distance in bytes from the first, in Fortran's order.
    fn offsets(&self) -> impl Iterator<Item = isize> {
        (0..self.axes.iter().map(Axis::len).product()).map(|mut index: isize| {
            let mut strides = 0;
            for axis in self.axes {
                strides += index % axis.len() * axis.stride;
                index /= axis.len();
            }
            strides * self.descriptor.span
        })
    }

    fn elements(&self) -> impl Iterator<Item = *mut u8> {
        self.offsets().map(|offset| self.descriptor.base.wrapping_offset(offset))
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

/// A buffer for a call that is done with it when it returns.
pub struct Gathered<'a> {
    first: *mut u8,
    /// The section, if it has gaps, and its elements.
    copy: Option<(Section<'a>, Vec<u8>)>,
}

impl Gathered<'_> {
    /// # Safety
    /// `given` is a descriptor that outlives the result, as does its array.
    #[inline(always)]
    pub unsafe fn new<A: Fortran>(given: *const u8) -> Self {
        // SAFETY: the caller promised.
        let section = unsafe { Section::new(given) };
        let first = special::buffer::<A>(section.descriptor.base);
        Self { first, copy: section.has_gaps().then(|| Self::gather(section)) }
    }

    #[cold]
    fn gather(section: Section) -> (Section, Vec<u8>) {
        let len = section.descriptor.element_len;
        // SAFETY: the caller of `new` promised that the elements are there.
        let bytes = |element: *mut u8| unsafe { std::slice::from_raw_parts(element, len) };
        let copy = section.elements().flat_map(bytes).copied().collect();
        (section, copy)
    }

    #[inline(always)]
    pub fn pointer(&mut self) -> *mut u8 {
        self.copy.as_mut().map_or(self.first, |(_, copy)| copy.as_mut_ptr())
    }

    #[inline(always)]
    pub fn store(self) {
        if let Some((section, copy)) = self.copy {
            Self::scatter(&section, &copy);
        }
    }

    #[cold]
    fn scatter(section: &Section, copy: &[u8]) {
        let len = section.descriptor.element_len;
        for (element, bytes) in section.elements().zip(copy.chunks(len.max(1))) {
            // SAFETY: the caller of `new` promised that the elements are there.
            unsafe { element.copy_from_nonoverlapping(bytes.as_ptr(), len) };
        }
    }
}

/// A buffer with a count and a datatype, for a call that goes on using it.
pub struct Described {
    arguments: (*mut u8, i64, c_int),
    /// The datatype is one that we made to skip the gaps.
    is_ours: bool,
}

impl Described {
    /// # Safety
    /// `given` is a descriptor.
    #[inline(always)]
    pub unsafe fn new<A: Fortran>(given: *const u8, count: i64, datatype: c_int) -> Result<Self> {
        // SAFETY: the caller promised.
        let section = unsafe { Section::new(given) };
        let first = special::buffer::<A>(section.descriptor.base);
        if !section.has_gaps() || count <= 0 {
            return Ok(Self { arguments: (first, count, datatype), is_ours: false });
        }
        let item = handle::get::<A, Datatype>("datatype", datatype as usize)?;
        let ours = handle::insert::<A, _>(spread(&section, count as usize, item)?, Owner::NOBODY)?;
        Ok(Self { arguments: (first, 1, ours as c_int), is_ours: true })
    }

    #[inline(always)]
    pub fn arguments(&self) -> (*mut u8, i64, c_int) {
        self.arguments
    }
}

impl Drop for Described {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_ours {
            Datatype::table().remove(self.arguments.2 as usize);
        }
    }
}

/// A datatype of `count` items, laid over the elements of `section` as if it had no gaps.
#[cold]
fn spread(section: &Section, count: usize, item: &Datatype) -> Result<Datatype> {
    let (element_len, extent) = (section.descriptor.element_len as isize, item.extent());
    if extent <= 0 || element_len % extent != 0 {
        bail!(Type, "datatype spans {extent} bytes, but the section's elements have {element_len}");
    }
    let within = |offset| (0..element_len / extent).map(move |index| offset + index * extent);
    let offsets = Vec::from_iter(section.offsets().flat_map(within).take(count));
    if offsets.len() < count {
        bail!(Count, "count is {count}, but the array section holds only {}", offsets.len());
    }
    Constructor::HIndexedBlock { item: item.clone(), block_len: 1, displacements: offsets }.commit()
}

/// Reports an error that was found before the C entry point was reached.
#[cold]
pub fn raise<A: Abi>(function: &'static str, error: Error) -> c_int {
    failure::conclude::<A>(function, Owner::NOBODY, Err(error))
}
