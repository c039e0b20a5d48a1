//! The program's variables that hold handles, for calls that free or change them.

use std::cell::Cell;
use std::marker::PhantomData;

use ferrule::error::Result;

use super::table::TRIVIAL;
use super::{Kind, Object, get, insert, owner_of, predefined, refusal};
use crate::abi::{Abi, Raw};
use crate::argument;
use crate::failure::Owner;

/// One variable.
pub struct Held<'a, A: Abi, T, H = <A as Abi>::Handle> {
    name: &'static str,
    place: &'a Cell<H>,
    marker: PhantomData<(A, T)>,
}

impl<'a, A: Abi, T: Object, H: Raw> Held<'a, A, T, H> {
    /// # Safety
    /// Unless it is null, `place` is valid for `'a`.
    #[inline(always)]
    pub unsafe fn new(name: &'static str, place: *mut H) -> Result<Self> {
        // SAFETY: the caller promised.
        let place = Cell::from_mut(unsafe { argument::place(name, place) }?);
        Ok(Self { name, place, marker: PhantomData })
    }

    #[inline(always)]
    fn bits(&self) -> usize {
        self.place.get().bits()
    }

    #[inline(always)]
    pub fn is_null(&self) -> bool {
        self.bits() == A::null(T::KIND)
    }

    /// Whether it holds [`Object::TRIVIAL`], which [`clear`](Self::clear) is enough to free.
    #[inline(always)]
    pub fn is_trivial(&self) -> bool {
        self.bits() == TRIVIAL
    }

    /// The reference ends with [`take`](Self::take) or [`release`](Self::release).
    #[inline(always)]
    pub fn get(&self) -> Result<&'a T> {
        get::<A, T>(self.name, self.bits())
    }

    /// `None` for the null handle.
    #[inline(always)]
    pub fn get_optional(&self) -> Result<Option<&'a T>> {
        if self.is_null() { Ok(None) } else { self.get().map(Some) }
    }

    /// Whether the handle is no predefined one, and the program has no other hold on it.
    pub fn is_last(&self) -> bool {
        T::table().is_last(self.bits())
    }

    #[inline(always)]
    pub fn owner(&self) -> Owner {
        owner_of::<T>(self.bits())
    }

    /// Frees a request or a message, sets the variable to null, and returns the object.
    #[inline(always)]
    pub fn take(&self) -> Result<T> {
        let object = match T::table().remove(self.bits()) {
            Some(object) => object,
            None => copy_of_predefined::<A, T>(self.name, self.bits())?,
        };
        self.place.set(H::from_bits(A::null(T::KIND)));
        Ok(object)
    }

    /// Frees the handle, and sets the variable to null.
    pub fn release(&self) {
        drop(T::table().remove(self.bits()));
        self.clear();
    }

    /// As [`release`](Self::release), if `end` has ended the object in its place.
    #[inline(always)]
    pub fn release_ended<R>(&self, end: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        T::table().remove_ended(self.bits(), end).inspect(|_| self.clear())
    }

    /// Sets the variable to null. Copies of the handle stay good.
    pub fn clear(&self) {
        self.place.set(H::from_bits(A::null(T::KIND)));
    }

    /// Overwrites the variable with a handle of `object`.
    pub fn set(&self, object: T) -> Result<()> {
        self.place.set(H::from_bits(insert::<A, T>(object, Owner::NOBODY)?));
        Ok(())
    }

    /// As [`get`](Self::get), but fails for a predefined object that a program may not free.
    pub fn get_to_free(&self) -> Result<&'a T> {
        let object = self.get()?;
        match object.name() {
            Some(name) if !matches!(T::KIND, Kind::Group | Kind::Errhandler) => {
                Err(refusal(T::KIND, self.name, &format!("{name}, which cannot be freed")))
            }
            _ => Ok(object),
        }
    }
}

#[cold]
#[inline(never)]
fn copy_of_predefined<A: Abi, T: Object>(name: &str, bits: usize) -> Result<T> {
    match T::TRIVIAL {
        Some(object) if bits == TRIVIAL => Ok(object),
        _ => T::predefined(predefined::<A, T>(name, bits)?.name),
    }
}

/// An array of variables.
pub struct HeldArray<'a, A: Abi, T> {
    name: &'static str,
    places: &'a [Cell<A::Handle>],
    marker: PhantomData<T>,
}

impl<'a, A: Abi, T: Object> HeldArray<'a, A, T> {
    /// # Safety
    /// Unless it is null, `first` is valid for `len` handles and for `'a`.
    #[inline(always)]
    pub unsafe fn new(name: &'static str, first: *mut A::Handle, len: usize) -> Result<Self> {
        // SAFETY: the caller promised, and a cell has the layout of what it holds.
        let places = unsafe { argument::slice(name, first.cast(), len) }?;
        Ok(Self { name, places, marker: PhantomData })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.places.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> Held<'a, A, T> {
        Held { name: self.name, place: &self.places[index], marker: PhantomData }
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = Held<'a, A, T>> {
        (0..self.len()).map(|index| self.at(index))
    }

    /// Fails, naming the index, unless each handle is valid or null.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        for index in 0..self.len() {
            let held = self.at(index);
            if !held.is_trivial() {
                held.get_optional()
                    .map_err(|error| argument::at_index(&error, self.name, index))?;
            }
        }
        Ok(())
    }
}
