//! Attributes, whose values in Fortran are integers.

use std::ffi::c_int;
use std::sync::Arc;

use ferrule::attribute::Value;
use ferrule::error::Result;

use crate::abi::Abi;
use crate::bind::info::with_flag;
use crate::code::check_returned;
use crate::fortran::special::Fortran;
use crate::handle::to_integer;
use crate::keyval::{self, Cache, Functions};

/// The type of an attribute's value: address-sized, or a default integer in the deprecated calls.
pub trait Word: Copy + Send + Sync + 'static {
    fn of(value: &Value) -> Self;
    fn into_value(self) -> Value;
}

impl Word for isize {
    fn of(value: &Value) -> Self {
        value.as_integer()
    }

    fn into_value(self) -> Value {
        Value::Address(Arc::new(self))
    }
}

impl Word for i32 {
    fn of(value: &Value) -> Self {
        value.as_integer() as Self
    }

    fn into_value(self) -> Value {
        Value::Integer(Arc::new(self))
    }
}

type CopyFunction<W> =
    unsafe extern "C" fn(&mut c_int, &mut c_int, &mut W, &mut W, &mut W, &mut c_int, &mut c_int);
type DeleteFunction<W> = unsafe extern "C" fn(&mut c_int, &mut c_int, &mut W, &mut W, &mut c_int);

struct InFortran<W> {
    copy: CopyFunction<W>,
    delete: DeleteFunction<W>,
    extra_state: W,
    to_integer: fn(usize) -> c_int,
}

impl<W: Word> Functions for InFortran<W> {
    fn copy(&self, object: usize, mut keyval: c_int, value: &Value) -> Result<Option<Value>> {
        let (mut object, mut extra) = ((self.to_integer)(object), self.extra_state);
        let (mut old, mut new, mut flag, mut code) = (W::of(value), W::of(value), 0, 0);
        // SAFETY: the program gave us a subroutine of this type.
        unsafe {
            (self.copy)(
                &mut object,
                &mut keyval,
                &mut extra,
                &mut old,
                &mut new,
                &mut flag,
                &mut code,
            )
        };
        check_returned(code, "attribute's copy function")?;
        // A pointer that C has set stays one.
        let is_same = new.into_value().as_integer() == value.as_integer();
        Ok((flag != 0).then(|| if is_same { value.clone() } else { new.into_value() }))
    }

    fn delete(&self, object: usize, mut keyval: c_int, value: &Value) -> Result<()> {
        let (mut object, mut extra, mut code) = ((self.to_integer)(object), self.extra_state, 0);
        // SAFETY: the program gave us a subroutine of this type.
        unsafe {
            (self.delete)(&mut object, &mut keyval, &mut W::of(value), &mut extra, &mut code)
        };
        check_returned(code, "attribute's delete function")
    }
}

pub fn create_keyval<A: Abi, T: Cache, W: Word>(
    copy: CopyFunction<W>,
    delete: DeleteFunction<W>,
    extra_state: W,
) -> Result<c_int> {
    let to_integer = |bits| to_integer::<A>(T::KIND, bits);
    keyval::create::<A, T>(InFortran { copy, delete, extra_state, to_integer })
}

pub fn get_attribute<A: Fortran, T: Cache, W: Word>(
    object: &T,
    keyval: c_int,
) -> Result<(Option<W>, bool)> {
    Ok(with_flag(keyval::get::<A, T>(object, A::keyval(keyval))?.as_ref().map(W::of)))
}
