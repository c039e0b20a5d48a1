//! The values that kernels compute on, in their packed form. Any bits are a valid value.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

use rustc_apfloat::Float;
use rustc_apfloat::ieee::{Half, Quad, X87DoubleExtended};

pub trait Real:
    Copy + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
}

impl<T: Copy + PartialOrd + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Real for T {}

/// The floating-point formats that Rust has no type for. They are computed in software.
macro_rules! soft_floats {
    ($($name:ident($bits:ty) as $format:ty;)*) => {$(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name($bits);

        impl $name {
            fn value(self) -> $format {
                let padding = u128::BITS as usize - <$format>::BITS;
                <$format>::from_bits(u128::from(self.0) << padding >> padding)
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.value() == other.value()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.value().partial_cmp(&other.value())
            }
        }

        soft_floats!(@arithmetic $name $bits: Add add, Sub sub, Mul mul);
    )*};
    (@arithmetic $name:ident $bits:ty: $($trait:ident $method:ident),*) => {$(
        impl $trait for $name {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self(self.value().$method(other.value()).value.to_bits() as $bits)
            }
        }
    )*};
}

soft_floats! {
    F16(u16) as Half;
    F80(u128) as X87DoubleExtended;
    F128(u128) as Quad;
}

#[cfg(target_arch = "x86_64")]
pub type LongDouble = F80;
#[cfg(not(target_arch = "x86_64"))]
pub type LongDouble = F128;

/// A value and an index, with no padding between or after them.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Pair<V, I> {
    value: V,
    index: I,
}

impl<V: Copy + PartialOrd, I: Copy + PartialOrd> Pair<V, I> {
    /// The pair whose value is ordered `wanted` against the other's; of equals, the lower index.
    #[inline(always)]
    pub fn extreme(self, other: Self, wanted: Ordering) -> Self {
        // The braces copy the fields, which may not be borrowed where they are.
        let wins = match { self.value }.partial_cmp(&{ other.value }) {
            Some(Ordering::Equal) => { self.index }.lt(&{ other.index }),
            order => order == Some(wanted),
        };
        if wins { self } else { other }
    }
}
