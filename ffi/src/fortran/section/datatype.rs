//! Datatypes that lay a call's own over a section, as if that had no gaps.

use std::ffi::c_int;

use ferrule::bail;
use ferrule::datatype::{Constructor, Datatype, Predefined};
use ferrule::error::Result;

use super::Section;
use crate::failure::Owner;
use crate::fortran::special::{self, Fortran};
use crate::handle::{self, Object};

/// A buffer with a count and a datatype, for a call that goes on using it.
pub struct Described {
    arguments: (*mut u8, i64, c_int),
    /// The datatype is one that we made to skip the gaps.
    is_ours: bool,
}

impl Described {
    /// The buffer has `parts` parts of `count` items each.
    ///
    /// # Safety
    /// `given` is a descriptor.
    #[inline(always)]
    pub unsafe fn new<A: Fortran>(
        given: *const u8,
        parts: c_int,
        count: i64,
        datatype: c_int,
    ) -> Result<Self> {
        // SAFETY: the caller promised.
        let section = unsafe { Section::new(given) };
        let first = special::buffer::<A>(section.descriptor.base);
        // Wrong arguments are left to the C function, which may also have no use for them.
        if section.has_gaps()
            && count > 0
            && parts > 0
            && let Ok(item) = handle::get::<A, Datatype>("datatype", datatype as usize)
            && item.is_committed()
        {
            let part = section.part(parts as usize, count as usize, item)?;
            let ours = handle::insert::<A, _>(part, Owner::NOBODY)?;
            return Ok(Self { arguments: (first, 1, ours as c_int), is_ours: true });
        }
        Ok(Self { arguments: (first, count, datatype), is_ours: false })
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

impl Section<'_> {
    /// The datatype of each of `parts` parts.
    #[cold]
    fn part(&self, parts: usize, count: usize, item: &Datatype) -> Result<Datatype> {
        let (plan, room) = (item.plan(), self.len() * self.descriptor.element_len as isize);
        let span = count.checked_mul(parts).and_then(|items| plan.span(items));
        if span.is_none_or(|span| span.lower < 0 || span.upper > room) {
            bail!(Count, "{count} of {item} reach beyond the {room} bytes of the array section");
        }
        let units = self.units(0, count, item);
        if parts == 1 {
            return join(units);
        }
        let start = |units: &[(isize, Predefined)]| units.first().map_or(0, |unit| unit.0);
        let stride = start(&self.units(count, count, item)) - start(&units);
        for part in 1..parts {
            let moved = units.iter().map(|&(at, unit)| (at + part as isize * stride, unit));
            if !moved.eq(self.units(part * count, count, item)) {
                bail!(Buffer, "the partitions of the array section differ in their gaps");
            }
        }
        Constructor::Resized { item: join(units)?, lower: 0, extent: stride }.commit()
    }

    /// Where the basic values of `count` items lie, from item `first` on.
    fn units(&self, first: usize, count: usize, item: &Datatype) -> Vec<(isize, Predefined)> {
        let (mut units, mut packed) = (Vec::new(), first * item.size());
        let mut add = |unit, size: usize| {
            let at = item.plan().displacement_of(packed);
            packed += size;
            match self.locate(at, size) {
                Some(at) => units.push((at, unit)),
                None => units.extend(
                    (at..)
                        .take(size)
                        .filter_map(|at| self.locate(at, 1).map(|at| (at, Predefined::Byte))),
                ),
            }
        };
        let fits = |size: &usize| self.descriptor.element_len.is_multiple_of(*size);
        match item.uniform().and_then(|unit| Some((unit, unit.dense_size().filter(fits)?))) {
            // An accumulate compares the names of types, and this way keeps them.
            Some((unit, size)) => (0..count * item.size() / size).for_each(|_| add(unit, size)),
            None => item.layout().for_each_element(count, &mut |element, repeats| {
                let unit = Predefined::of_element(element);
                (0..repeats).for_each(|_| add(unit, element.primitive.size()));
            }),
        }
        units
    }

    /// Where `size` bytes lie that would be at `at` without gaps. `None` if a gap parts them.
    fn locate(&self, at: isize, size: usize) -> Option<isize> {
        let element_len = self.descriptor.element_len as isize;
        let (index, within) = (at / element_len, at % element_len);
        (within + size as isize <= element_len).then(|| self.offset_of(index) + within)
    }
}

fn join(units: Vec<(isize, Predefined)>) -> Result<Datatype> {
    match units.first() {
        Some(&(_, first)) if units.iter().all(|&(_, unit)| unit == first) => {
            let displacements = units.into_iter().map(|(at, _)| at).collect();
            Constructor::HIndexedBlock { item: first.into(), block_len: 1, displacements }
        }
        _ => Constructor::Struct {
            fields: units.into_iter().map(|(at, unit)| (at, 1, unit.into())).collect(),
        },
    }
    .commit()
}
