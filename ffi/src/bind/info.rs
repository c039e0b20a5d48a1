//! Info objects, and memory that is allocated with hints.

use std::ptr::NonNull;

use ferrule::error::{Class, Result};
use ferrule::info::Info;
use ferrule::{bail, memory};

use crate::abi::Abi;
use crate::argument::number::not_negative;
use crate::handle::Object;
use crate::kind;

entry_points!("info");

impl Object for Info {
    kind!(Info, Info);

    fn predefined(_: &'static str) -> Result<Self> {
        Ok(Self::environment().clone())
    }

    fn name(&self) -> Option<&'static str> {
        self.is_environment().then_some("MPI_INFO_ENV")
    }
}

/// `MPI_INFO_NULL` means the same as no keys.
pub fn hints(info: Option<&Info>) -> Info {
    info.cloned().unwrap_or_default()
}

/// For a result that is followed by a flag that says whether there is one.
pub fn with_flag<T>(found: Option<T>) -> (Option<T>, bool) {
    let flag = found.is_some();
    (found, flag)
}

pub fn checked<A: Abi>(key: &str) -> Result<&str> {
    let (len, limit) = (key.len(), A::MAX_INFO_KEY as usize);
    if !(1..limit).contains(&len) {
        bail!(InfoKey, "key has {len} bytes, but must have 1 to {}", limit - 1);
    }
    Ok(key)
}

fn set<A: Abi>(info: &Info, key: &str, value: String) -> Result<()> {
    let (key, len) = (checked::<A>(key)?, value.len());
    if len > A::MAX_INFO_VAL as usize {
        bail!(
            InfoValue,
            "the value for {key} has {len} bytes, but the limit is {}",
            A::MAX_INFO_VAL
        );
    }
    info.set(key, value);
    Ok(())
}

fn allocate(size: isize, info: &Info) -> Result<usize> {
    let base = memory::allocate(not_negative(Class::Arg, "size", size as i64)?, info)?;
    Ok(base.expose_provenance().get())
}
