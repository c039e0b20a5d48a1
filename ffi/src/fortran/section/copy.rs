//! Copies of sections without their gaps.

use std::ffi::c_int;

use ferrule::request::{Request, Shadow};

use super::Section;
use crate::fortran::special::{self, Fortran};
use crate::handle;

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

/// A buffer for a collective that goes on using it.
pub struct Shadowed {
    first: *mut u8,
    copy: Option<Elements>,
}

impl Shadowed {
    /// # Safety
    /// `given` is a descriptor, whose array outlives the collective.
    #[inline(always)]
    pub unsafe fn new<A: Fortran>(given: *const u8, is_written: bool) -> Self {
        // SAFETY: the caller promised.
        let section = unsafe { Section::new(given) };
        let first = special::buffer::<A>(section.descriptor.base);
        Self { first, copy: section.has_gaps().then(|| Elements::of(&section, is_written)) }
    }

    #[inline(always)]
    pub fn pointer(&mut self) -> *mut u8 {
        self.copy.as_mut().map_or(self.first, |copy| copy.bytes.as_mut_ptr())
    }

    /// Hands the copy to the request, if the call that returned `code` has made one.
    ///
    /// # Safety
    /// `request` is where that call has stored its handle.
    #[inline(always)]
    pub unsafe fn keep<A: Fortran>(self, code: c_int, request: *const c_int) {
        if let Some(copy) = self.copy.filter(|_| code == A::SUCCESS) {
            // SAFETY: the caller promised.
            let request = handle::get::<A, Request>("request", unsafe { *request } as usize);
            request.expect("the call has made the request").keep_shadow(copy);
        }
    }
}

struct Elements {
    addresses: Vec<*mut u8>,
    element_len: usize,
    bytes: Vec<u8>,
    /// For a buffer that is written, what was loaded. The program may use the elements that the
    /// collective leaves alone, so only bytes that have changed are stored.
    loaded: Option<Vec<u8>>,
}

// SAFETY: the program lends the array to the collective, whichever thread advances that.
unsafe impl Send for Elements {}

impl Elements {
    #[cold]
    fn of(section: &Section, is_written: bool) -> Self {
        let addresses = Vec::from_iter(section.elements());
        let element_len = section.descriptor.element_len;
        let bytes = vec![0; addresses.len() * element_len];
        let mut copy = Self { addresses, element_len, bytes, loaded: is_written.then(Vec::new) };
        copy.load();
        copy
    }
}

impl Shadow for Elements {
    fn load(&mut self) {
        let copies = self.bytes.chunks_mut(self.element_len.max(1));
        for (address, copy) in self.addresses.iter().zip(copies) {
            // SAFETY: the caller of `Shadowed::new` promised that the elements are there.
            unsafe { address.copy_to_nonoverlapping(copy.as_mut_ptr(), copy.len()) };
        }
        self.loaded.iter_mut().for_each(|loaded| loaded.clone_from(&self.bytes));
    }

    fn store(&mut self) {
        let pairs = self.bytes.iter().zip(self.loaded.iter().flatten()).enumerate();
        for (at, (&byte, _)) in pairs.filter(|(_, (byte, loaded))| byte != loaded) {
            // SAFETY: as in `load`.
            unsafe { self.addresses[at / self.element_len].add(at % self.element_len).write(byte) };
        }
    }
}
