//! Values that libraries cache on communicators, datatypes and windows.
//!
//! Callbacks run with no lock held, so they may use the attributes of any object, their own too.

use std::sync::{Arc, Weak};

use ferrule_engine::Lock;

use crate::error::Result;

/// An attribute keeps the form in which it was set, because C reads an integer that Fortran set
/// through a pointer, which must stay valid for as long as the attribute does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// Set from C.
    Pointer(usize),
    /// A default `INTEGER` of Fortran's.
    Integer(Arc<i32>),
    /// An `INTEGER(KIND=MPI_ADDRESS_KIND)`.
    Address(Arc<isize>),
}

impl Value {
    /// As C sees it.
    pub fn as_pointer(&self) -> usize {
        match self {
            Self::Pointer(pointer) => *pointer,
            Self::Integer(integer) => Arc::as_ptr(integer).expose_provenance(),
            Self::Address(address) => Arc::as_ptr(address).expose_provenance(),
        }
    }

    /// As Fortran sees it.
    pub fn as_integer(&self) -> isize {
        match self {
            Self::Pointer(pointer) => pointer.cast_signed(),
            Self::Integer(integer) => **integer as isize,
            Self::Address(address) => **address,
        }
    }
}

/// What happens to the attributes of one key, on objects of type `O`.
pub trait Callbacks<O>: Send + Sync {
    /// The value for a duplicate of `object`, if it is to have one.
    fn copy(&self, object: &O, value: &Value) -> Result<Option<Value>>;

    /// The value is about to go. After an error it stays.
    fn delete(&self, object: &O, value: &Value) -> Result<()>;
}

/// The key of an attribute. It lives for as long as any attribute uses it.
pub struct Keyval<O>(Arc<dyn Callbacks<O>>);

/// A key that does not keep itself alive.
pub struct WeakKeyval<O>(Weak<dyn Callbacks<O>>);

impl<O> Keyval<O> {
    /// A key unlike any other.
    pub fn new(callbacks: impl Callbacks<O> + 'static) -> Self {
        Self(Arc::new(callbacks))
    }

    /// For finding the key again after its owner has let go of it.
    pub fn downgrade(&self) -> WeakKeyval<O> {
        WeakKeyval(Arc::downgrade(&self.0))
    }
}

impl<O> WeakKeyval<O> {
    /// `None` once the last attribute of this key has gone.
    pub fn upgrade(&self) -> Option<Keyval<O>> {
        self.0.upgrade().map(Keyval)
    }
}

impl<O> Clone for Keyval<O> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<O> PartialEq for Keyval<O> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// One object's attributes, oldest first.
pub struct Attributes<O>(Lock<Vec<(Keyval<O>, Value)>>);

impl<O> Attributes<O> {
    /// None.
    pub const fn new() -> Self {
        Self(Lock::new(Vec::new()))
    }

    fn keys(&self) -> Vec<Keyval<O>> {
        self.0.lock().iter().map(|(key, _)| key.clone()).collect()
    }

    fn put(&self, key: &Keyval<O>, value: Value) {
        let mut entries = self.0.lock();
        match entries.iter_mut().find(|(other, _)| other == key) {
            Some((_, old)) => *old = value,
            None => entries.push((key.clone(), value)),
        }
    }
}

impl<O> Default for Attributes<O> {
    fn default() -> Self {
        Self::new()
    }
}

/// An object that can have attributes.
pub trait Attributed: Sized {
    /// Where they are kept.
    fn attributes(&self) -> &Attributes<Self>;

    /// The value under `key`.
    fn attribute(&self, key: &Keyval<Self>) -> Option<Value> {
        let entries = self.attributes().0.lock();
        entries.iter().find(|(other, _)| other == key).map(|(_, value)| value.clone())
    }

    /// Deletes the old value first.
    fn set_attribute(&self, key: &Keyval<Self>, value: Value) -> Result<()> {
        if let Some(old) = self.attribute(key) {
            key.0.delete(self, &old)?;
        }
        self.attributes().put(key, value);
        Ok(())
    }

    /// Does nothing if there is none.
    fn delete_attribute(&self, key: &Keyval<Self>) -> Result<()> {
        if let Some(value) = self.attribute(key) {
            key.0.delete(self, &value)?;
            self.attributes().0.lock().retain(|(other, _)| other != key);
        }
        Ok(())
    }

    /// Newest first, as the standard demands of `MPI_COMM_SELF`. To be called before the object
    /// is freed, which must not happen after an error.
    fn delete_attributes(&self) -> Result<()> {
        while let Some(newest) = self.attributes().keys().pop() {
            self.delete_attribute(&newest)?;
        }
        Ok(())
    }

    /// Runs the copy callbacks. After an error, `duplicate` keeps what was copied so far.
    fn copy_attributes_to(&self, duplicate: &Self) -> Result<()> {
        for key in self.attributes().keys() {
            if let Some(value) = self.attribute(&key)
                && let Some(copy) = key.0.copy(self, &value)?
            {
                duplicate.attributes().put(&key, copy);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::bail;

    #[derive(Default)]
    struct Thing(Attributes<Thing>);

    impl Attributed for Thing {
        fn attributes(&self) -> &Attributes<Self> {
            &self.0
        }
    }

    /// Copies even values, and refuses to delete 13.
    #[derive(Clone, Default)]
    struct Recorder(Arc<Mutex<Vec<isize>>>);

    impl Callbacks<Thing> for Recorder {
        fn copy(&self, _: &Thing, value: &Value) -> Result<Option<Value>> {
            Ok((value.as_integer() % 2 == 0).then(|| value.clone()))
        }

        fn delete(&self, _: &Thing, value: &Value) -> Result<()> {
            if value.as_integer() == 13 {
                bail!(Other, "refused");
            }
            self.0.lock().push(value.as_integer());
            Ok(())
        }
    }

    fn thing_with(values: &[usize], deleted: &Recorder) -> (Thing, Vec<Keyval<Thing>>) {
        let thing = Thing::default();
        for &value in values {
            thing.set_attribute(&Keyval::new(deleted.clone()), Value::Pointer(value)).unwrap();
        }
        let keys = thing.0.keys();
        (thing, keys)
    }

    #[test]
    fn deletion_goes_from_the_newest_and_stops_at_an_error() {
        let deleted = Recorder::default();
        let (thing, keys) = thing_with(&[1, 13, 2, 3], &deleted);
        assert!(thing.delete_attributes().is_err());
        assert_eq!(*deleted.0.lock(), [3, 2]);
        assert_eq!(thing.attribute(&keys[1]), Some(Value::Pointer(13)));
    }

    #[test]
    fn a_duplicate_gets_what_the_callbacks_choose() {
        let (thing, keys) = thing_with(&[1, 2], &Recorder::default());
        let duplicate = Thing::default();
        thing.copy_attributes_to(&duplicate).unwrap();
        let copied = Vec::from_iter(keys.iter().map(|key| duplicate.attribute(key)));
        assert_eq!(copied, [None, Some(Value::Pointer(2))]);
    }
}
