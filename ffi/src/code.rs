//! Error codes, classes and their strings.
//!
//! The code of an error of ours is its class, since many programs compare codes with classes. The
//! string of a class therefore ends with the details of the latest error of that class.

use std::collections::BTreeMap;
use std::ffi::c_int;

use ferrule::error::{Class, Error, Result};
use ferrule::{bail, error};
use parking_lot::Mutex;

use crate::abi::Abi;

/// A code that the program has added. A class is a code that is its own class.
struct Added {
    class: c_int,
    string: Option<String>,
}

static ADDED: Mutex<BTreeMap<c_int, Added>> = Mutex::new(BTreeMap::new());
static LATEST: Mutex<BTreeMap<c_int, String>> = Mutex::new(BTreeMap::new());

pub fn of<A: Abi>(error: &Error) -> c_int {
    error.user_code().unwrap_or_else(|| of_class::<A>(error.class()))
}

pub fn of_class<A: Abi>(class: Class) -> c_int {
    let found = A::CLASSES.iter().find(|(name, _)| *name == class.name());
    found.map_or(A::ERR_UNKNOWN, |&(_, code)| code)
}

/// Turns what the program's `callback` returned into a result.
pub fn check_returned(code: c_int, callback: &str) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::from_callback(code, callback)) }
}

/// Keeps `detail` for `MPI_Error_string`.
pub fn remember(code: c_int, detail: &str) {
    LATEST.lock().insert(code, detail.to_owned());
}

fn name<A: Abi>(code: c_int) -> Option<&'static str> {
    match code {
        _ if code == A::SUCCESS => Some("MPI_SUCCESS"),
        _ if code == A::ERR_LASTCODE => Some("MPI_ERR_LASTCODE"),
        _ => A::CLASSES.iter().find(|&&(_, class)| class == code).map(|&(name, _)| name),
    }
}

/// What to call `code` in a message.
pub fn label<A: Abi>(code: c_int) -> String {
    let added = || ADDED.lock().get(&code)?.string.clone();
    name::<A>(code).map(str::to_owned).or_else(added).unwrap_or_else(|| format!("code {code}"))
}

fn unknown(code: c_int) -> Error {
    error!(Arg, "errorcode is {code}, which is neither predefined nor added by the program")
}

pub fn class<A: Abi>(code: c_int) -> Result<c_int> {
    let added = || ADDED.lock().get(&code).map(|added| added.class);
    name::<A>(code).map(|_| code).or_else(added).ok_or_else(|| unknown(code))
}

pub fn string<A: Abi>(code: c_int) -> Result<String> {
    let Some(name) = name::<A>(code) else {
        let added = ADDED.lock().get(&code).map(|added| added.string.clone().unwrap_or_default());
        return added.ok_or_else(|| unknown(code));
    };
    let class = Class::ALL.iter().find(|class| class.name() == name);
    let meaning = if code == A::SUCCESS { Some("no error") } else { class.map(|c| c.meaning()) };
    let latest = LATEST.lock().get(&code).cloned();
    let parts = [Some(name), meaning, latest.as_deref()];
    Ok(parts.into_iter().flatten().collect::<Vec<_>>().join(": "))
}

/// The value of the attribute `MPI_LASTUSEDCODE`: the largest class.
pub fn last_used<A: Abi>() -> c_int {
    let added = ADDED.lock();
    let last = added.iter().rfind(|&(&code, added)| code == added.class);
    last.map_or(A::ERR_LASTCODE, |(&code, _)| code)
}

/// Adds a code of `class`, or else a new class.
pub fn add<A: Abi>(class: Option<c_int>) -> Result<c_int> {
    if let Some(class) = class.filter(|&class| self::class::<A>(class).ok() != Some(class)) {
        bail!(Arg, "errorclass is {class}, which is no error class");
    }
    let mut added = ADDED.lock();
    let code = added.last_key_value().map_or(A::ERR_LASTCODE, |(&last, _)| last) + 1;
    added.insert(code, Added { class: class.unwrap_or(code), string: None });
    Ok(code)
}

fn not_added(code: c_int) -> Error {
    error!(Arg, "{code} is no error code or class that the program has added")
}

pub fn set_string<A: Abi>(code: c_int, string: String) -> Result<()> {
    if string.len() >= A::MAX_ERROR_STRING as usize {
        bail!(
            Arg,
            "string has {} bytes, but the limit is {}",
            string.len(),
            A::MAX_ERROR_STRING - 1
        );
    }
    ADDED.lock().get_mut(&code).ok_or_else(|| not_added(code))?.string = Some(string);
    Ok(())
}

pub fn remove_string(code: c_int) -> Result<()> {
    let string = ADDED.lock().get_mut(&code).ok_or_else(|| not_added(code))?.string.take();
    string.map(drop).ok_or_else(|| error!(Arg, "error code {code} has no string"))
}

/// Removes a code, or a class if `is_class`.
pub fn remove(code: c_int, is_class: bool) -> Result<()> {
    let mut added = ADDED.lock();
    let Added { class, string } = added.get(&code).ok_or_else(|| not_added(code))?;
    if is_class != (*class == code) {
        bail!(Arg, "{code} is an error {}", if is_class { "code" } else { "class" });
    }
    if string.is_some() {
        bail!(Arg, "{code} still has a string; call MPI_Remove_error_string first");
    }
    if let Some((member, _)) = added.iter().find(|&(&other, a)| a.class == code && other != code) {
        bail!(Arg, "error class {code} still has the code {member}; remove that first");
    }
    added.remove(&code);
    Ok(())
}
