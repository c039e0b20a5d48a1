//! The named datatypes of every ABI, and what each one is.

use ferrule_datatype::{Block, Element, Layout, Primitive};

/// The standard's groups of types, which decide the reductions that apply to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// C's integers.
    CInteger,
    /// Fortran's integers.
    FortranInteger,
    /// `MPI_AINT`, `MPI_OFFSET` and `MPI_COUNT`.
    MultiLanguage,
    /// Real numbers.
    Float,
    /// Complex numbers.
    Complex,
    /// Truth values.
    Logical,
    /// `MPI_BYTE`.
    Byte,
    /// A value and an index, for `MPI_MINLOC` and `MPI_MAXLOC`.
    Pair,
    /// Text.
    Character,
    /// Packed data and bound markers, on which nothing is computed.
    Opaque,
}

macro_rules! predefined {
    ($($variant:ident $name:literal $family:ident $primitive:ident;)*) => {
        /// A named datatype.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[repr(u8)]
        pub enum Predefined {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Predefined {
            /// Every one, so that `ALL[p as usize] == p`.
            pub const ALL: [Self; Self::COUNT] = [$(Self::$variant),*];
            /// How many there are.
            pub const COUNT: usize = [$($name),*].len();

            /// Its name in C.
            pub const fn name(self) -> &'static str {
                (const { &[$($name),*] })[self as usize]
            }

            /// Its group, for reductions.
            #[inline]
            pub const fn family(self) -> Family {
                (const { &[$(Family::$family),*] })[self as usize]
            }

            /// How its values are represented.
            #[inline]
            pub const fn primitive(self) -> Primitive {
                (const { &[$(Primitive::$primitive),*] })[self as usize]
            }
        }
    };
}

predefined! {
    Char "MPI_CHAR" Character CHAR;
    SignedChar "MPI_SIGNED_CHAR" CInteger I8;
    UnsignedChar "MPI_UNSIGNED_CHAR" CInteger U8;
    Wchar "MPI_WCHAR" Character U32;
    Short "MPI_SHORT" CInteger I16;
    UnsignedShort "MPI_UNSIGNED_SHORT" CInteger U16;
    Int "MPI_INT" CInteger I32;
    Unsigned "MPI_UNSIGNED" CInteger U32;
    Long "MPI_LONG" CInteger I64;
    UnsignedLong "MPI_UNSIGNED_LONG" CInteger U64;
    LongLong "MPI_LONG_LONG_INT" CInteger I64;
    UnsignedLongLong "MPI_UNSIGNED_LONG_LONG" CInteger U64;
    Int8T "MPI_INT8_T" CInteger I8;
    Int16T "MPI_INT16_T" CInteger I16;
    Int32T "MPI_INT32_T" CInteger I32;
    Int64T "MPI_INT64_T" CInteger I64;
    Uint8T "MPI_UINT8_T" CInteger U8;
    Uint16T "MPI_UINT16_T" CInteger U16;
    Uint32T "MPI_UINT32_T" CInteger U32;
    Uint64T "MPI_UINT64_T" CInteger U64;
    Float "MPI_FLOAT" Float F32;
    Double "MPI_DOUBLE" Float F64;
    LongDouble "MPI_LONG_DOUBLE" Float LONG_DOUBLE;
    CBool "MPI_C_BOOL" Logical Bool;
    CFloatComplex "MPI_C_COMPLEX" Complex ComplexF32;
    CDoubleComplex "MPI_C_DOUBLE_COMPLEX" Complex ComplexF64;
    CLongDoubleComplex "MPI_C_LONG_DOUBLE_COMPLEX" Complex LONG_DOUBLE_COMPLEX;

    Byte "MPI_BYTE" Byte Byte;
    Packed "MPI_PACKED" Opaque Byte;
    Aint "MPI_AINT" MultiLanguage I64;
    Offset "MPI_OFFSET" MultiLanguage I64;
    Count "MPI_COUNT" MultiLanguage I64;

    CxxBool "MPI_CXX_BOOL" Logical Bool;
    CxxFloatComplex "MPI_CXX_FLOAT_COMPLEX" Complex ComplexF32;
    CxxDoubleComplex "MPI_CXX_DOUBLE_COMPLEX" Complex ComplexF64;
    CxxLongDoubleComplex "MPI_CXX_LONG_DOUBLE_COMPLEX" Complex LONG_DOUBLE_COMPLEX;

    Character "MPI_CHARACTER" Character I8;
    Logical "MPI_LOGICAL" Logical Logical32;
    Integer "MPI_INTEGER" FortranInteger I32;
    Real "MPI_REAL" Float F32;
    DoublePrecision "MPI_DOUBLE_PRECISION" Float F64;
    Complex "MPI_COMPLEX" Complex ComplexF32;
    DoubleComplex "MPI_DOUBLE_COMPLEX" Complex ComplexF64;
    Logical1 "MPI_LOGICAL1" Logical Logical8;
    Logical2 "MPI_LOGICAL2" Logical Logical16;
    Logical4 "MPI_LOGICAL4" Logical Logical32;
    Logical8 "MPI_LOGICAL8" Logical Logical64;
    Logical16 "MPI_LOGICAL16" Logical Logical128;
    Integer1 "MPI_INTEGER1" FortranInteger I8;
    Integer2 "MPI_INTEGER2" FortranInteger I16;
    Integer4 "MPI_INTEGER4" FortranInteger I32;
    Integer8 "MPI_INTEGER8" FortranInteger I64;
    Integer16 "MPI_INTEGER16" FortranInteger I128;
    Real2 "MPI_REAL2" Float F16;
    Real4 "MPI_REAL4" Float F32;
    Real8 "MPI_REAL8" Float F64;
    Real16 "MPI_REAL16" Float F128;
    Complex4 "MPI_COMPLEX4" Complex ComplexF16;
    Complex8 "MPI_COMPLEX8" Complex ComplexF32;
    Complex16 "MPI_COMPLEX16" Complex ComplexF64;
    Complex32 "MPI_COMPLEX32" Complex ComplexF128;

    FloatInt "MPI_FLOAT_INT" Pair PairF32I32;
    DoubleInt "MPI_DOUBLE_INT" Pair PairF64I32;
    LongInt "MPI_LONG_INT" Pair PairI64I32;
    TwoInt "MPI_2INT" Pair PairI32I32;
    ShortInt "MPI_SHORT_INT" Pair PairI16I32;
    LongDoubleInt "MPI_LONG_DOUBLE_INT" Pair PairF80I32;
    TwoReal "MPI_2REAL" Pair PairF32F32;
    TwoDoublePrecision "MPI_2DOUBLE_PRECISION" Pair PairF64F64;
    TwoInteger "MPI_2INTEGER" Pair PairI32I32;

    // Removed from the standard, or vendors' extensions, but still in their ABIs.
    Lb "MPI_LB" Opaque Byte;
    Ub "MPI_UB" Opaque Byte;
    TwoComplex "MPI_2COMPLEX" Opaque ComplexF64;
    TwoDoubleComplex "MPI_2DOUBLE_COMPLEX" Opaque ComplexF128;
    Float16 "MPIX_C_FLOAT16" Float F16;
    Bfloat16 "MPIX_BFLOAT16" Opaque U16;
}

/// The size of each type whose arrays are one run of bytes, and 0 for the others.
static DENSE_SIZES: [u8; Predefined::COUNT] = {
    let mut sizes = [0; Predefined::COUNT];
    let mut index = 0;
    while index < sizes.len() {
        let named = Predefined::ALL[index];
        if named.size() == named.primitive().extent() {
            sizes[index] = named.size() as u8;
        }
        index += 1;
    }
    sizes
};

impl Predefined {
    /// The bytes of data in one value.
    #[inline]
    pub const fn size(self) -> usize {
        if matches!(self, Self::Lb | Self::Ub) { 0 } else { self.primitive().size() }
    }

    /// The size of one value, if an array of them has no gaps.
    #[inline]
    pub fn dense_size(self) -> Option<usize> {
        Some(usize::from(DENSE_SIZES[self as usize])).filter(|&size| size > 0)
    }

    /// The two halves of a pair.
    pub const fn halves(self) -> Option<(Self, Self)> {
        use Predefined::*;
        Some(match self {
            FloatInt => (Float, Int),
            DoubleInt => (Double, Int),
            LongInt => (Long, Int),
            TwoInt => (Int, Int),
            ShortInt => (Short, Int),
            LongDoubleInt => (LongDouble, Int),
            TwoReal => (Real, Real),
            TwoDoublePrecision => (DoublePrecision, DoublePrecision),
            TwoInteger => (Integer, Integer),
            TwoComplex => (Complex, Complex),
            TwoDoubleComplex => (DoubleComplex, DoubleComplex),
            _ => return None,
        })
    }

    /// The pair of `value` and `index` that `MPI_MINLOC` and `MPI_MAXLOC` accept, if there is one.
    pub fn pair(value: Self, index: Self) -> Option<Self> {
        let mut pairs = Self::ALL.into_iter().filter(|named| named.family() == Family::Pair);
        pairs.find(|pair| pair.halves() == Some((value, index)))
    }

    /// The type that an element of one of this module's layouts stands for.
    pub fn of_element(element: Element) -> Self {
        Self::ALL[usize::from(element.label)]
    }

    pub(super) fn layout(self) -> Layout {
        match (self, self.halves()) {
            (Self::Lb, _) => Layout::lower_marker(),
            (Self::Ub, _) => Layout::upper_marker(),
            (_, None) => Layout::element(Element {
                primitive: self.primitive(),
                external_size: self.external_size(),
                label: self as u8,
            }),
            (_, Some((first, second))) => {
                let offset = first.size().next_multiple_of(second.primitive().alignment());
                let block = |(displacement, half): (isize, Self)| Block {
                    displacement,
                    count: 1,
                    layout: half.layout(),
                };
                let blocks = [(0, first), (offset as isize, second)].map(block);
                Layout::structure(blocks.into()).expect("a pair is small and shallow")
            }
        }
    }

    /// The standard fixes these whatever the machine's sizes are.
    fn external_size(self) -> u8 {
        match self {
            Self::Long | Self::UnsignedLong => 4,
            Self::Wchar => 2,
            _ => self.size() as u8,
        }
    }
}
