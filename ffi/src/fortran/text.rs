//! Fortran's strings, which have a length and are padded with blanks, as C's.

use std::ffi::c_char;
use std::ptr::null_mut;

use super::special::{Fortran, is_no_arguments};

/// A string for C to read.
pub struct Text(Vec<u8>);

impl Text {
    /// Blanks at the start count only if `keeps_indent`, as they do in the name of an object.
    ///
    /// # Safety
    /// `first` is readable for `len` bytes.
    pub unsafe fn new(first: *const u8, len: usize, keeps_indent: bool) -> Self {
        // SAFETY: the caller promised.
        let padded = if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, len) } };
        let text = if keeps_indent { padded.trim_ascii_end() } else { padded.trim_ascii() };
        Self([text, b"\0"].concat())
    }

    pub fn pointer(&mut self) -> *mut c_char {
        self.0.as_mut_ptr().cast()
    }
}

/// A string for C to write.
pub struct TextOut<'a> {
    variable: &'a mut [u8],
    written: Vec<u8>,
}

impl TextOut<'_> {
    /// No UTF-8 has this byte.
    const UNTOUCHED: u8 = 0xff;

    /// C may write `room` bytes.
    ///
    /// # Safety
    /// `first` is writable for `len` bytes until [`Self::store`].
    pub unsafe fn new(first: *mut u8, len: usize, room: usize) -> Self {
        let mut written = vec![0; room + 1];
        written[0] = Self::UNTOUCHED;
        let variable = match len {
            0 => &mut [],
            // SAFETY: the caller promised.
            _ => unsafe { std::slice::from_raw_parts_mut(first, len) },
        };
        Self { variable, written }
    }

    pub fn pointer(&mut self) -> *mut c_char {
        self.written.as_mut_ptr().cast()
    }

    pub fn store(self) {
        if self.written[0] != Self::UNTOUCHED {
            let mut text = self.written.into_iter().take_while(|&byte| byte != 0).fuse();
            self.variable.fill_with(|| text.next().unwrap_or(b' '));
        }
    }
}

/// A list of pointers that ends with a null one, and what they point to.
pub struct List<T, P> {
    _items: Vec<T>,
    pointers: Vec<*mut P>,
}

/// An array of strings for C to read.
pub type Words = List<Text, c_char>;
/// An array of such arrays.
pub type Rows = List<Words, *mut c_char>;

impl<T, P> List<T, P> {
    fn of(items: impl Iterator<Item = T>, pointer: impl FnMut(&mut T) -> *mut P) -> Self {
        let mut items = Vec::from_iter(items);
        let pointers = items.iter_mut().map(pointer).chain([null_mut()]).collect();
        Self { _items: items, pointers }
    }

    pub fn pointer(&mut self) -> *mut *mut P {
        self.pointers.as_mut_ptr()
    }
}

impl Words {
    /// # Safety
    /// `first` is readable for `count` strings of `len` bytes.
    pub unsafe fn counted(first: *const u8, len: usize, count: usize) -> Self {
        // SAFETY: the caller promised.
        let word = |index| unsafe { Text::new(first.add(index * len), len, false) };
        Self::of((0..count).map(word), Text::pointer)
    }

    /// One of the `rows` of a table, up to its first blank string. It is empty if there is none.
    ///
    /// # Safety
    /// `first` is `MPI_ARGV_NULL`, `MPI_ARGVS_NULL`, or such a table of strings of `len` bytes.
    pub unsafe fn row<A: Fortran>(first: *const u8, len: usize, row: usize, rows: usize) -> Self {
        let exists = row < rows && !is_no_arguments::<A>(first);
        // SAFETY: the caller promised, and Fortran stores a table column by column.
        let word =
            |column| unsafe { Text::new(first.add((column * rows + row) * len), len, false) };
        let words = (0..).take_while(|_| exists).map(word).take_while(|word| word.0 != b"\0");
        Self::of(words, Text::pointer)
    }
}

impl Rows {
    /// # Safety
    /// As for [`Words::row`].
    pub unsafe fn new<A: Fortran>(first: *const u8, len: usize, rows: usize) -> Self {
        // SAFETY: the caller promised.
        Self::of(
            (0..rows).map(|row| unsafe { Words::row::<A>(first, len, row, rows) }),
            Words::pointer,
        )
    }
}
