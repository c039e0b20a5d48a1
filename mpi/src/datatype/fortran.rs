//! Datatypes chosen by size, precision or range, as Fortran chooses kinds.

use ferrule_engine::Lock;

use super::{Constructor, CountWidth, Datatype, Predefined};
use crate::error::Result;
use crate::{bail, error};

/// A family of Fortran types whose members differ in size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeClass {
    /// `INTEGER`
    Integer,
    /// `REAL`
    Real,
    /// `COMPLEX`
    Complex,
}

/// The standard wants the same handle each time that the same kind is asked for.
static KINDS: Lock<Vec<Datatype>> = Lock::new(Vec::new());

impl TypeClass {
    /// The member that is `size` bytes large: `MPI_Type_match_size`.
    pub fn match_size(self, size: usize) -> Result<Predefined> {
        use Predefined::*;
        let members: &[Predefined] = match self {
            Self::Integer => &[Integer1, Integer2, Integer4, Integer8, Integer16],
            Self::Real => &[Real2, Real4, Real8, Real16],
            Self::Complex => &[Complex4, Complex8, Complex16, Complex32],
        };
        members.iter().copied().find(|member| member.size() == size).ok_or_else(|| {
            let sizes: Vec<_> = members.iter().map(|member| member.size()).collect();
            error!(Arg, "size is {size}, but the sizes of class {self:?} are {sizes:?}")
        })
    }

    /// The member that gfortran's `SELECTED_INT_KIND` or `SELECTED_REAL_KIND` picks.
    pub(super) fn select(self, precision: Option<i32>, range: Option<i32>) -> Result<Predefined> {
        use Predefined::*;
        // Decimal digits, decimal exponent range, type.
        let kinds: &[(i32, i32, Predefined)] = match self {
            Self::Integer => &[
                (0, 2, Integer1),
                (0, 4, Integer2),
                (0, 9, Integer4),
                (0, 18, Integer8),
                (0, 38, Integer16),
            ],
            Self::Real => {
                &[(6, 37, Real4), (15, 307, Real8), (18, 4931, LongDouble), (33, 4931, Real16)]
            }
            Self::Complex => &[
                (6, 37, Complex8),
                (15, 307, Complex16),
                (18, 4931, CLongDoubleComplex),
                (33, 4931, Complex32),
            ],
        };
        if (precision, range) == (None, None) {
            bail!(Arg, "neither a precision p nor a range r is given");
        }
        let (precision, range) = (precision.unwrap_or(0), range.unwrap_or(0));
        let kind = kinds.iter().find(|kind| precision <= kind.0 && range <= kind.1);
        kind.map(|kind| kind.2).ok_or_else(|| {
            error!(Arg, "no {self:?} kind has the precision p = {precision} and range r = {range}")
        })
    }
}

impl Datatype {
    /// The type of a Fortran variable of the selected kind: `MPI_Type_create_f90_real` and its
    /// siblings. It counts as predefined, and lives for good.
    pub fn fortran_kind(
        class: TypeClass,
        precision: Option<i32>,
        range: Option<i32>,
    ) -> Result<Self> {
        let constructor = Constructor::Fortran { class, precision, range };
        let mut kinds = KINDS.lock();
        if let Some(known) = kinds.iter().find(|kind| *kind.constructor() == constructor) {
            return Ok(known.clone());
        }
        Self::new(constructor, CountWidth::Int).inspect(|kind| kinds.push(kind.clone()))
    }

    /// Whether it is named or a Fortran kind. Programs may not free those.
    pub fn is_permanent(&self) -> bool {
        matches!(self.constructor(), Constructor::Named(_) | Constructor::Fortran { .. })
    }
}
