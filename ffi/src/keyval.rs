//! The numbers by which programs know attribute keys.
//!
//! Numbers are never reused, and each belongs to one kind of object. A number stays valid after it
//! is freed for as long as an attribute has it, since delete functions are still called with it.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use ferrule::attribute::{Attributed, Callbacks, Keyval, Value, WeakKeyval};
use ferrule::error::Result;
use ferrule::{bail, error};
use parking_lot::Mutex;

use crate::abi::Abi;
use crate::handle::{Object, lend};

/// No ABI has a predefined key, or its invalid one, in this range.
const NUMBERS: std::ops::Range<c_int> = 1000..0x2000_0000;

static NEXT_NUMBER: AtomicI32 = AtomicI32::new(NUMBERS.start);

/// A kind of object that has attributes.
pub trait Cache: Object + Attributed + Clone {
    fn keyvals() -> &'static Keyvals<Self>;

    /// The value under a predefined key, if `keyval` is one.
    fn builtin<A: Abi>(&self, _keyval: c_int) -> Option<Value> {
        None
    }
}

/// The program's copy and delete functions, in some language. `object` is the bits of a handle.
pub trait Functions: Send + Sync + 'static {
    fn copy(&self, object: usize, keyval: c_int, value: &Value) -> Result<Option<Value>>;
    fn delete(&self, object: usize, keyval: c_int, value: &Value) -> Result<()>;
}

pub struct Keyvals<T> {
    created: Mutex<BTreeMap<c_int, Entry<T>>>,
    /// Keys under which objects keep the predefined values that C has pointers to.
    builtin: Mutex<BTreeMap<c_int, Keyval<T>>>,
}

struct Entry<T> {
    key: WeakKeyval<T>,
    /// The program's hold on it.
    held: Option<Keyval<T>>,
}

impl<T> Keyvals<T> {
    pub(crate) const fn new() -> Self {
        Self { created: Mutex::new(BTreeMap::new()), builtin: Mutex::new(BTreeMap::new()) }
    }

    fn find(&self, keyval: c_int) -> Result<Keyval<T>> {
        let key = self.created.lock().get(&keyval).and_then(|entry| entry.key.upgrade());
        key.ok_or_else(|| {
            error!(Keyval, "keyval is {keyval}, which is freed, or not for this kind of object")
        })
    }
}

struct Created<A, T: Cache, F> {
    number: c_int,
    functions: F,
    marker: PhantomData<fn(A, T)>,
}

impl<A: Abi, T: Cache, F: Functions> Callbacks<T> for Created<A, T, F> {
    fn copy(&self, object: &T, value: &Value) -> Result<Option<Value>> {
        lend::<A, T, _>(object, |handle| self.functions.copy(handle, self.number, value))?
    }

    fn delete(&self, object: &T, value: &Value) -> Result<()> {
        lend::<A, T, _>(object, |handle| self.functions.delete(handle, self.number, value))?
    }
}

impl<A, T: Cache, F> Drop for Created<A, T, F> {
    fn drop(&mut self) {
        T::keyvals().created.lock().remove(&self.number);
    }
}

struct Builtin;

impl<T> Callbacks<T> for Builtin {
    fn copy(&self, _: &T, _: &Value) -> Result<Option<Value>> {
        Ok(None)
    }

    fn delete(&self, _: &T, _: &Value) -> Result<()> {
        Ok(())
    }
}

pub fn create<A: Abi, T: Cache>(functions: impl Functions) -> Result<c_int> {
    let next = |number| Some(number + 1).filter(|next| NUMBERS.contains(next));
    let Ok(number) = NEXT_NUMBER.try_update(Relaxed, Relaxed, next) else {
        bail!(Other, "the program has created {} keyvals, and there are no more", NUMBERS.len());
    };
    let key = Keyval::new(Created::<A, T, _> { number, functions, marker: PhantomData });
    T::keyvals().created.lock().insert(number, Entry { key: key.downgrade(), held: Some(key) });
    Ok(number)
}

/// Returns what the program's variable is set to.
pub fn free<A: Abi, T: Cache>(keyval: c_int) -> Result<c_int> {
    // Ending a key takes the lock, so this clone must outlive the guard below.
    let _key = T::keyvals().find(keyval)?;
    T::keyvals().created.lock().entry(keyval).and_modify(|entry| entry.held = None);
    Ok(A::KEYVAL_INVALID)
}

pub fn get<A: Abi, T: Cache>(object: &T, keyval: c_int) -> Result<Option<Value>> {
    let Some(value) = object.builtin::<A>(keyval) else {
        return Ok(object.attribute(&T::keyvals().find(keyval)?));
    };
    let mut builtin = T::keyvals().builtin.lock();
    let key = builtin.entry(keyval).or_insert_with(|| Keyval::new(Builtin));
    match object.attribute(key) {
        Some(kept) if kept == value => Ok(Some(kept)),
        outdated => {
            // The program may still have a pointer to it.
            std::mem::forget(outdated);
            object.set_attribute(key, value.clone())?;
            Ok(Some(value))
        }
    }
}

pub fn set<A: Abi, T: Cache>(object: &T, keyval: c_int, value: Value) -> Result<()> {
    object.set_attribute(&changeable::<A, T>(object, keyval)?, value)
}

pub fn delete<A: Abi, T: Cache>(object: &T, keyval: c_int) -> Result<()> {
    object.delete_attribute(&changeable::<A, T>(object, keyval)?)
}

fn changeable<A: Abi, T: Cache>(object: &T, keyval: c_int) -> Result<Keyval<T>> {
    if object.builtin::<A>(keyval).is_some() {
        bail!(Keyval, "keyval is {keyval}, a predefined key whose value cannot be changed");
    }
    T::keyvals().find(keyval)
}
