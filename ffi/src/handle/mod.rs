//! Handles, and the objects that they stand for.
//!
//! A predefined handle is whatever its ABI says. Every other one is a negative 32-bit number, in
//! all ABIs and in Fortran, and is never followed as a pointer. So a handle that is freed, made up
//! or of another kind is an error and no crash.

mod held;
mod object;
mod table;

use std::ffi::c_int;

use ferrule::error::{Error, Result};

pub use self::held::{Held, HeldArray};
pub use self::object::{Kind, Object};
pub use self::table::{TRIVIAL, Table};
use crate::abi::{Abi, Named, Raw};
use crate::failure::Owner;

/// The object that the argument `name` stands for.
///
/// The reference is good until the handle is freed, which MPI forbids during a call that uses it.
#[inline(always)]
pub fn get<A: Abi, T: Object>(name: &str, bits: usize) -> Result<&'static T> {
    match find(bits) {
        Some(object) => Ok(object),
        None => get_predefined::<A, T>(name, bits),
    }
}

/// As [`get`], but it may miss a predefined handle until that has been asked for it.
#[inline(always)]
pub fn find<T: Object>(bits: usize) -> Option<&'static T> {
    T::table().get(bits)
}

#[cold]
#[inline(never)]
fn get_predefined<A: Abi, T: Object>(name: &str, bits: usize) -> Result<&'static T> {
    if let Some(object) = T::table().trivial().filter(|_| bits == TRIVIAL) {
        return Ok(object);
    }
    let named = predefined::<A, T>(name, bits)?;
    T::table().get_or_name(bits, || T::predefined(named.name))
}

/// Whether it is no handle that the library has given out.
#[inline(always)]
pub fn may_be_predefined(bits: usize) -> bool {
    bits < table::FIRST_HANDLE
}

/// Fails for the null handle too.
fn predefined<A: Abi, T: Object>(name: &str, bits: usize) -> Result<&'static Named> {
    let all = A::named(T::KIND);
    match all.iter().position(|named| named.bits() == bits) {
        Some(0) => Err(refusal(T::KIND, name, &format!("{} ({})", all[0].name, guess(T::KIND)))),
        Some(index) => Ok(&all[index]),
        None => Err(unknown(T::KIND, name, bits)),
    }
}

#[cold]
fn unknown(kind: Kind, name: &str, bits: usize) -> Error {
    // Shown as the program has it: an `int`, if it is as small as one.
    let shown = if bits as c_int as usize == bits { bits as u32 as usize } else { bits };
    refusal(kind, name, &format!("{shown:#x}, which is no {} ({})", kind.noun(), guess(kind)))
}

/// The likely reasons for a handle that stands for nothing.
fn guess(kind: Kind) -> &'static str {
    match kind {
        Kind::Comm => "was it freed or disconnected already, or never set?",
        _ => "was it freed, or never set?",
    }
}

#[cold]
fn refusal(kind: Kind, name: &str, what: &str) -> Error {
    Error::new(kind.class(), format_args!("{name} is {what}"))
}

/// A handle for the program to keep. Errors of a request or a message go to its `owner`.
#[inline(always)]
pub fn insert<A: Abi, T: Object>(object: T, owner: Owner) -> Result<usize> {
    match object.name() {
        Some(name) => by_name::<A>(T::KIND, name),
        None => T::table().insert(object, owner),
    }
}

#[inline(always)]
pub fn insert_or_null<A: Abi, T: Object>(object: Option<T>, owner: Owner) -> Result<usize> {
    object.map_or(Ok(A::null(T::KIND)), |object| insert::<A, T>(object, owner))
}

fn by_name<A: Abi>(kind: Kind, name: &str) -> Result<usize> {
    let found = A::named(kind).iter().find(|named| named.name == name).map(Named::bits);
    found.ok_or_else(|| Error::new(kind.class(), format_args!("this ABI has no {name}")))
}

/// Runs `callback` with the handle that the program knows `object` by, or else a temporary one.
pub fn lend<A: Abi, T: Object + Clone, R>(
    object: &T,
    callback: impl FnOnce(usize) -> R,
) -> Result<R> {
    if let Some(bits) = object.alias().and_then(|alias| alias.get()) {
        return Ok(callback(bits));
    }
    let bits = insert::<A, T>(object.clone(), Owner::NOBODY)?;
    let result = callback(bits);
    T::table().remove(bits);
    Ok(result)
}

/// What a variable holds, for the sake of its error handler.
///
/// # Safety
/// `place` is null or valid.
#[inline(always)]
pub unsafe fn peek<H: Raw>(place: *const H) -> usize {
    // SAFETY: the caller promised.
    unsafe { place.as_ref() }.map_or(0, |handle| handle.bits())
}

/// The owner that a handle was inserted with.
#[inline(always)]
pub fn owner_of<T: Object>(bits: usize) -> Owner {
    T::table().owner(bits)
}

/// The handle's number in Fortran, and for `MPI_*_toint`.
pub fn to_integer<A: Abi>(kind: Kind, handle: impl Raw) -> c_int {
    let bits = handle.bits();
    let named = A::named(kind).iter().find(|named| named.bits() == bits);
    named.map_or(bits as c_int, |named| named.fortran)
}

/// The reverse of [`to_integer`].
pub fn from_integer<A: Abi, H: Raw>(kind: Kind, number: c_int) -> H {
    let named = A::named(kind).iter().find(|named| named.fortran == number);
    H::from_bits(named.map_or(number.bits(), Named::bits))
}
