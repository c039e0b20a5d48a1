//! Rust types that can be sent as they are.

use super::{Buffer, Datatype, Predefined};

/// A Rust type with a matching datatype. The safe API moves slices of these.
///
/// # Safety
///
/// Every bit pattern must be a valid value, and the type must have no padding. The datatype must be
/// committed and cover each of its bytes once, with the type's size as its extent.
pub unsafe trait Equivalent: Copy + Send + Sync + 'static {
    /// The datatype of one value.
    fn datatype() -> Datatype;

    /// The bytes of `values`, to be read.
    ///
    /// # Safety
    ///
    /// The buffer must never be written, nor used after the borrow of `values` has ended.
    #[inline]
    unsafe fn source(values: &[Self]) -> Buffer {
        // SAFETY: the caller keeps the borrow's promise, and there is no padding to read.
        unsafe { Buffer::contiguous(values.as_ptr().cast_mut().cast(), size_of_val(values)) }
    }

    /// The bytes of `values`, to be read or written.
    ///
    /// # Safety
    ///
    /// The buffer must not be used after the borrow of `values` has ended.
    #[inline]
    unsafe fn target(values: &mut [Self]) -> Buffer {
        // SAFETY: the caller keeps the borrow's promise, and any bytes are valid values.
        unsafe { Buffer::contiguous(values.as_mut_ptr().cast(), size_of_val(values)) }
    }
}

macro_rules! equivalent {
    ($($rust:ty => $named:ident),*) => {$(
        const _: () = assert!(size_of::<$rust>() == Predefined::$named.size());

        // SAFETY: a number of the same size, for which any bits are valid.
        unsafe impl Equivalent for $rust {
            #[inline]
            fn datatype() -> Datatype {
                Datatype::predefined(Predefined::$named)
            }
        }
    )*};
}

equivalent! {
    i8 => Int8T, i16 => Int16T, i32 => Int32T, i64 => Int64T, i128 => Integer16, isize => Int64T,
    u8 => Uint8T, u16 => Uint16T, u32 => Uint32T, u64 => Uint64T, usize => Uint64T,
    f32 => Float, f64 => Double
}

// SAFETY: an array is its items, without padding between them.
unsafe impl<T: Equivalent, const N: usize> Equivalent for [T; N] {
    fn datatype() -> Datatype {
        T::datatype().contiguous(N).expect("an array's size fits in an isize")
    }
}
