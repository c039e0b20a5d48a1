//! The kinds of values that data is made of, told apart by representation.

use serde::{Deserialize, Serialize};

/// How a value is represented, whatever its name in C or Fortran.
///
/// `F80` is the x87 `long double`, stored in 16 bytes. A `LogicalN` is a Fortran `LOGICAL` of N
/// bits. A `Pair` is a value and an index, for `MPI_MINLOC` and `MPI_MAXLOC`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Primitive {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    U128,
    F16,
    F32,
    F64,
    F80,
    F128,
    ComplexF16,
    ComplexF32,
    ComplexF64,
    ComplexF80,
    ComplexF128,
    Bool,
    Logical8,
    Logical16,
    Logical32,
    Logical64,
    Logical128,
    PairI16I32,
    PairI32I32,
    PairI64I32,
    PairF32I32,
    PairF64I32,
    PairF80I32,
    PairF32F32,
    PairF64F64,
    Byte,
}

impl Primitive {
    /// The representation of C's `char` on this machine.
    pub const CHAR: Self = if std::ffi::c_char::MIN == 0 { Self::U8 } else { Self::I8 };

    /// The representation of C's `long double` on this machine.
    pub const LONG_DOUBLE: Self = if cfg!(target_arch = "x86_64") { Self::F80 } else { Self::F128 };

    /// The representation of C's `long double _Complex` on this machine.
    pub const LONG_DOUBLE_COMPLEX: Self =
        if cfg!(target_arch = "x86_64") { Self::ComplexF80 } else { Self::ComplexF128 };

    /// The packed size in bytes. A packed pair has no padding: `PairF64I32` takes 12 bytes.
    pub const fn size(self) -> usize {
        use Primitive::*;
        match self {
            I8 | U8 | Bool | Logical8 | Byte => 1,
            I16 | U16 | F16 | Logical16 => 2,
            I32 | U32 | F32 | ComplexF16 | Logical32 => 4,
            PairI16I32 => 6,
            I64 | U64 | F64 | ComplexF32 | Logical64 | PairI32I32 | PairF32I32 | PairF32F32 => 8,
            PairI64I32 | PairF64I32 => 12,
            I128 | U128 | F80 | F128 | ComplexF64 | Logical128 | PairF64F64 => 16,
            PairF80I32 => 20,
            ComplexF80 | ComplexF128 => 32,
        }
    }

    /// The distance between neighbours in an array: the size and any padding.
    pub const fn extent(self) -> usize {
        self.size().next_multiple_of(self.alignment())
    }

    /// The alignment that C gives it in a struct.
    pub const fn alignment(self) -> usize {
        match self.pair() {
            Some((value, index)) if value.size() < index.size() => index.size(),
            Some((value, _)) => value.size(),
            None => self.component().size(),
        }
    }

    /// The value and the index of a pair.
    pub const fn pair(self) -> Option<(Self, Self)> {
        use Primitive::*;
        Some(match self {
            PairI16I32 => (I16, I32),
            PairI32I32 => (I32, I32),
            PairI64I32 => (I64, I32),
            PairF32I32 => (F32, I32),
            PairF64I32 => (F64, I32),
            PairF80I32 => (Self::LONG_DOUBLE, I32),
            PairF32F32 => (F32, F32),
            PairF64F64 => (F64, F64),
            _ => return None,
        })
    }

    /// The real part of a complex number; anything else is its own component.
    pub const fn component(self) -> Self {
        use Primitive::*;
        match self {
            ComplexF16 => F16,
            ComplexF32 => F32,
            ComplexF64 => F64,
            ComplexF80 => F80,
            ComplexF128 => F128,
            other => other,
        }
    }
}

/// One entry of a type map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    /// Its representation in memory.
    pub primitive: Primitive,
    /// Its bytes in external32, which for `long` and `wchar_t` are fewer than in memory.
    pub external_size: u8,
    /// Tells apart types of one representation, such as `int` and `INTEGER`. The caller's choice.
    pub label: u8,
}

impl From<Primitive> for Element {
    fn from(primitive: Primitive) -> Self {
        Self { primitive, external_size: primitive.size() as u8, label: 0 }
    }
}
