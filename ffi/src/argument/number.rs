//! Integers, by their meaning. All decoders have one signature, for the generator's sake.

use std::ffi::c_int;
use std::fmt::Display;

use ferrule::error;
use ferrule::error::{Class, Error, Result};
use ferrule::request::Peer;

use crate::abi::Abi;

#[inline(always)]
pub fn int(_name: &str, value: i64) -> Result<i32> {
    Ok(value as i32)
}

#[inline(always)]
pub fn flag(_name: &str, value: i64) -> Result<bool> {
    Ok(value != 0)
}

#[inline(always)]
pub fn signed(_name: &str, value: i64) -> Result<isize> {
    Ok(value as isize)
}

#[inline(always)]
pub fn offset(_name: &str, value: i64) -> Result<i64> {
    Ok(value)
}

#[inline(always)]
pub fn natural(name: &str, value: i64) -> Result<usize> {
    not_negative(Class::Arg, name, value)
}

#[inline(always)]
pub fn count(name: &str, value: i64) -> Result<usize> {
    not_negative(Class::Count, name, value)
}

#[inline(always)]
pub fn rank(name: &str, value: i64) -> Result<u32> {
    not_negative(Class::Rank, name, value).map(|rank| rank as u32)
}

#[inline(always)]
pub fn tag(name: &str, value: i64) -> Result<i32> {
    not_negative(Class::Tag, name, value).map(|tag| tag as i32)
}

#[inline(always)]
pub fn peer<A: Abi>(name: &str, value: i64) -> Result<Peer> {
    match value as c_int {
        0.. => Ok(Peer::Rank(value as u32)),
        special if special == A::ANY_SOURCE => Ok(Peer::Any),
        special if special == A::PROC_NULL => Ok(Peer::Null),
        _ => Err(negative(Class::Rank, name, value)),
    }
}

#[inline(always)]
pub fn encode_peer<A: Abi>(peer: Peer) -> c_int {
    match peer {
        Peer::Rank(rank) => rank as c_int,
        Peer::Any => A::ANY_SOURCE,
        Peer::Null => A::PROC_NULL,
    }
}

#[inline(always)]
pub fn not_negative(class: Class, name: &str, value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| negative(class, name, value))
}

#[cold]
#[inline(never)]
fn negative(class: Class, name: &str, value: i64) -> Error {
    Error::new(class, format_args!("{name} is {value}, but must not be negative"))
}

/// A result in the C type that it is returned in.
#[inline(always)]
pub fn narrow<C>(name: &str, value: impl TryInto<C> + Display + Copy) -> Result<C> {
    value.try_into().map_err(|_| too_large(name, &value))
}

#[cold]
#[inline(never)]
fn too_large(name: &str, value: &dyn Display) -> Error {
    error!(ValueTooLarge, "{name} cannot hold {value}; use the function's large-count (_c) form")
}

/// As [`narrow`], with `special` for a value that is absent or too large.
#[inline(always)]
pub fn narrow_or<C: TryFrom<c_int> + Default>(value: Option<impl TryInto<C>>, special: c_int) -> C {
    let narrowed = value.and_then(|value| value.try_into().ok());
    narrowed.unwrap_or_else(|| C::try_from(special).unwrap_or_default())
}
