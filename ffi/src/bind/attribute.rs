//! Attributes, whose keys a program knows by number.

use std::ffi::c_int;
use std::sync::Arc;

use ferrule::attribute::Value;
use ferrule::comm::Comm;
use ferrule::datatype::Datatype;
use ferrule::error::Result;
use ferrule::runtime;
use ferrule::window::Window;

use super::info::with_flag;
use crate::abi::{Abi, Raw};
use crate::callback::{CopyFunction, DeleteFunction};
use crate::code::{self, check_returned};
use crate::keyval::{Cache, Functions, Keyvals, create, delete, free, get, set};

entry_points!("attribute");

/// The functions of a key that was created in C.
struct InC<A: Abi> {
    copy: Option<CopyFunction<A>>,
    delete: Option<DeleteFunction<A>>,
    extra_state: usize,
}

impl<A: Abi> Functions for InC<A> {
    fn copy(&self, object: usize, keyval: c_int, value: &Value) -> Result<Option<Value>> {
        let Some(function) = self.copy else { return Ok(None) };
        let (object, old, mut new, mut flag) = (Raw::from_bits(object), value.as_pointer(), 0, 0);
        // SAFETY: the program gave us a function of this type.
        let code = unsafe { function(object, keyval, self.extra_state, old, &mut new, &mut flag) };
        check_returned(code, "attribute's copy function")?;
        // The old pointer may be to an integer of Fortran's, which the copy must keep alive.
        Ok((flag != 0).then(|| if new == old { value.clone() } else { Value::Pointer(new) }))
    }

    fn delete(&self, object: usize, keyval: c_int, value: &Value) -> Result<()> {
        let Some(function) = self.delete else { return Ok(()) };
        let object = Raw::from_bits(object);
        // SAFETY: the program gave us a function of this type.
        let code = unsafe { function(object, keyval, value.as_pointer(), self.extra_state) };
        check_returned(code, "attribute's delete function")
    }
}

fn integer(value: c_int) -> Value {
    Value::Integer(Arc::new(value))
}

impl Cache for Comm {
    fn keyvals() -> &'static Keyvals<Self> {
        static KEYVALS: Keyvals<Comm> = Keyvals::new();
        &KEYVALS
    }

    fn builtin<A: Abi>(&self, keyval: c_int) -> Option<Value> {
        Some(integer(match keyval {
            _ if keyval == A::TAG_UB => c_int::MAX,
            _ if keyval == A::HOST => A::PROC_NULL,
            _ if keyval == A::IO => A::ANY_SOURCE,
            _ if keyval == A::WTIME_IS_GLOBAL => 0,
            _ if keyval == A::APPNUM => runtime::launcher().app_num().cast_signed(),
            _ if keyval == A::UNIVERSE_SIZE => runtime::launcher().universe_size().cast_signed(),
            _ if keyval == A::FT => ferrule::ulfm::is_on().into(),
            _ if keyval == A::LASTUSEDCODE => code::last_used::<A>(),
            _ => return None,
        }))
    }
}

impl Cache for Datatype {
    fn keyvals() -> &'static Keyvals<Self> {
        static KEYVALS: Keyvals<Datatype> = Keyvals::new();
        &KEYVALS
    }
}
