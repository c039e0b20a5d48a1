//! Checks and converts arguments. `name` is always the parameter's, for the message.

pub mod number;
pub mod text;

use ferrule::datatype::{Buffer, Datatype};
use ferrule::error::{Class, Error, Result};
use ferrule::{bail, error};

use crate::abi::Abi;

#[inline(always)]
pub fn check_pointer<T>(name: &str, pointer: *const T) -> Result<()> {
    if pointer.is_null() { Err(null_pointer(name)) } else { Ok(()) }
}

#[cold]
#[inline(never)]
pub fn null_pointer(name: &str) -> Error {
    error!(Arg, "{name} is a null pointer")
}

/// # Safety
/// Unless it is null, `pointer` is valid for `'a`.
#[inline(always)]
pub unsafe fn place<'a, T>(name: &str, pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: the caller promised.
    unsafe { pointer.as_mut() }.ok_or_else(|| null_pointer(name))
}

/// # Safety
/// Unless it is null, `first` is valid for `len` elements and for `'a`.
#[inline(always)]
pub unsafe fn slice<'a, T>(name: &str, first: *const T, len: usize) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_pointer(name, first)?;
    if len > isize::MAX as usize / size_of::<T>() {
        bail!(Count, "{name} cannot have {len} elements");
    }
    // SAFETY: the caller promised.
    Ok(unsafe { std::slice::from_raw_parts(first, len) })
}

/// Converts each element.
///
/// # Safety
/// As for [`slice`].
#[inline]
pub unsafe fn array<C: Copy, T>(
    name: &str,
    first: *const C,
    len: usize,
    convert: impl Fn(C) -> Result<T>,
) -> Result<Vec<T>> {
    // SAFETY: the caller promised.
    let items = unsafe { slice(name, first, len) }?;
    let mut converted = Vec::new();
    converted.try_reserve_exact(len).map_err(|_| too_long(name, len))?;
    for &item in items {
        converted.push(convert(item).map_err(|error| at_index(&error, name, converted.len()))?);
    }
    Ok(converted)
}

/// Converts one element.
///
/// # Safety
/// Unless it is null, `first` is valid for more than `index` elements.
#[inline]
pub unsafe fn element<C: Copy, T>(
    name: &str,
    first: *const C,
    index: usize,
    convert: impl Fn(C) -> Result<T>,
) -> Result<T> {
    check_pointer(name, first)?;
    // SAFETY: the caller promised.
    convert(unsafe { first.add(index).read() }).map_err(|error| at_index(&error, name, index))
}

#[cold]
fn too_long(name: &str, len: usize) -> Error {
    error!(NoMem, "there is no memory for the {len} elements of {name}")
}

/// Says which element of the array `name` a message is about.
#[cold]
pub fn at_index(error: &Error, name: &str, index: usize) -> Error {
    Error::new(error.class(), error.to_string().replacen(name, &format!("{name}[{index}]"), 1))
}

/// Stores as many of `items` as there is `room` for.
///
/// # Safety
/// Unless it is null, `first` is writable for that many elements.
#[inline]
pub unsafe fn fill<C, T>(
    name: &str,
    first: *mut C,
    room: usize,
    items: impl IntoIterator<Item = T>,
    convert: impl Fn(T) -> Result<C>,
) -> Result<()> {
    for (index, item) in items.into_iter().take(room).enumerate() {
        check_pointer(name, first)?;
        // SAFETY: the caller promised.
        unsafe { first.add(index).write(convert(item)?) };
    }
    Ok(())
}

/// Where the program's data is.
#[derive(Clone, Copy)]
pub struct Address {
    name: &'static str,
    pointer: *mut u8,
    is_in_place: bool,
}

impl Address {
    /// # Safety
    /// `pointer` is a buffer argument of an MPI call, and the result is used only for the data that
    /// the call's other arguments describe, for as long as the standard says.
    #[inline(always)]
    pub unsafe fn new<A: Abi>(name: &'static str, pointer: *mut u8) -> Self {
        Self { name, pointer, is_in_place: pointer.addr() == A::IN_PLACE }
    }

    #[inline(always)]
    pub fn pointer(self) -> *mut u8 {
        self.pointer
    }

    #[inline(always)]
    pub fn is_in_place(self) -> bool {
        self.is_in_place
    }

    /// Where a block of the same argument starts.
    #[inline(always)]
    pub fn offset(self, bytes: isize) -> Self {
        Self { pointer: self.pointer.wrapping_offset(bytes), ..self }
    }

    /// `count` copies of `datatype` here.
    #[inline(always)]
    pub fn buffer(self, count: usize, datatype: &Datatype) -> Result<Buffer> {
        if self.is_in_place && count > 0 {
            return Err(not_in_place(self.name));
        }
        // SAFETY: the caller of `new` promised.
        unsafe { datatype.buffer(self.pointer, count) }.map_err(|error| about(self.name, &error))
    }
}

#[cold]
#[inline(never)]
fn not_in_place(name: &str) -> Error {
    error!(Buffer, "{name} is MPI_IN_PLACE, which is not allowed here")
}

#[cold]
#[inline(never)]
fn about(name: &str, error: &Error) -> Error {
    Error::new(error.class(), format_args!("for {name}, {error}"))
}

/// What `value` stands for among `choices`.
pub fn choose<T: Copy>(name: &str, value: i32, class: Class, choices: &[(i32, T)]) -> Result<T> {
    let found = choices.iter().find(|(constant, _)| *constant == value).map(|&(_, choice)| choice);
    let refuse = || format!("{name} is {value}, which is none of the constants that it may be");
    found.ok_or_else(|| Error::new(class, refuse()))
}

/// The reverse of [`choose`]. Panics if `choice` is not listed.
pub fn constant_of<T: PartialEq>(choice: T, choices: &[(i32, T)]) -> i32 {
    choices.iter().find(|(_, listed)| *listed == choice).expect("every choice has a constant").0
}
