//! Strings.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ferrule::error::Result;

use super::check_pointer;

/// # Safety
/// Unless it is null, `pointer` is a C string that lives for `'a`.
unsafe fn bytes<'a>(name: &str, pointer: *const c_char) -> Result<&'a [u8]> {
    check_pointer(name, pointer)?;
    // SAFETY: the caller promised.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_bytes())
}

/// Bytes that are not UTF-8 are replaced.
///
/// # Safety
/// Unless it is null, `pointer` is a C string.
pub unsafe fn string(name: &str, pointer: *const c_char) -> Result<String> {
    // SAFETY: the caller promised.
    Ok(String::from_utf8_lossy(unsafe { bytes(name, pointer) }?).into_owned())
}

/// # Safety
/// Unless it is null, `pointer` is a C string that lives for `'a`.
pub unsafe fn path<'a>(name: &str, pointer: *const c_char) -> Result<&'a Path> {
    // SAFETY: the caller promised.
    Ok(Path::new(OsStr::from_bytes(unsafe { bytes(name, pointer) }?)))
}

/// What [`store`] keeps of `text` in a buffer of `size` bytes, and its length.
pub fn with_length(text: impl Into<String>, size: i32) -> (String, usize) {
    let mut text = text.into();
    text.truncate(text.floor_char_boundary(size as usize - 1));
    let len = text.len();
    (text, len)
}

/// Stores as much of `text` as fits in `size` bytes along with a NUL.
///
/// # Safety
/// Unless it is null, `buffer` is writable for that much.
pub unsafe fn store(name: &str, buffer: *mut c_char, size: usize, text: &str) -> Result<()> {
    let Some(room) = size.checked_sub(1) else { return Ok(()) };
    check_pointer(name, buffer)?;
    let len = text.floor_char_boundary(room);
    // SAFETY: `len` is below `size`, and the caller promised the rest.
    unsafe {
        buffer.copy_from_nonoverlapping(text.as_ptr().cast(), len);
        buffer.add(len).write(0);
    }
    Ok(())
}
