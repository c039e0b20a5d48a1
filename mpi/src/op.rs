//! The operations of reductions and of one-sided accumulation.

use std::fmt;
use std::sync::Arc;

use ferrule_collectives::UserFunction;
pub use ferrule_collectives::{Operator, Reducer};
use ferrule_datatype::Primitive;

use crate::datatype::{Datatype, Equivalent, Family, Predefined};
use crate::error::{Error, Result};
use crate::{bail, error};

/// An associative operation on two values.
#[derive(Clone)]
pub struct Op(Kind);

#[derive(Clone)]
enum Kind {
    Predefined(Operator),
    User {
        function: Arc<UserFunction>,
        commutative: bool,
        /// What a Rust closure is good for. A type such as an array makes a new one each time.
        only: Option<Datatype>,
    },
}

impl Op {
    /// The larger value.
    pub const MAX: Self = Self::predefined(Operator::Max);
    /// The smaller value.
    pub const MIN: Self = Self::predefined(Operator::Min);
    /// The sum. Integers wrap around.
    pub const SUM: Self = Self::predefined(Operator::Sum);
    /// The product. Integers wrap around.
    pub const PROD: Self = Self::predefined(Operator::Prod);

    /// One of MPI's own.
    pub const fn predefined(operator: Operator) -> Self {
        Self(Kind::Predefined(operator))
    }

    /// An operation on values of `T`. The left operand comes from the lower ranks. If it panics
    /// in a collective, the job ends.
    pub fn new<T: Equivalent>(
        commutative: bool,
        operation: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Self {
        let function = Arc::new(move |input: *const u8, inout: *mut u8, count, _| {
            for index in 0..count {
                // SAFETY: `reducer` admits only datatypes that take the bytes of a `T`, for which
                // any bits are valid. So both hold `count` values.
                unsafe {
                    let (left, right) =
                        (input.cast::<T>().add(index), inout.cast::<T>().add(index));
                    right.write_unaligned(operation(left.read_unaligned(), right.read_unaligned()));
                }
            }
        });
        Self(Kind::User { function, commutative, only: Some(T::datatype()) })
    }

    /// An operation on any datatype, in the manner of `MPI_User_function`. The last argument of
    /// `function` is the token that was given to [`Self::reducer_with_token`].
    pub fn user(
        commutative: bool,
        function: impl Fn(*const u8, *mut u8, usize, usize) + Send + Sync + 'static,
    ) -> Self {
        Self(Kind::User { function: Arc::new(function), commutative, only: None })
    }

    /// `None` for a user's operation.
    #[inline]
    pub fn as_predefined(&self) -> Option<Operator> {
        match self.0 {
            Kind::Predefined(operator) => Some(operator),
            Kind::User { .. } => None,
        }
    }

    /// Whether the order of its operands does not matter.
    pub fn is_commutative(&self) -> bool {
        match self.0 {
            Kind::Predefined(operator) => !is_one_sided(operator),
            Kind::User { commutative, .. } => commutative,
        }
    }

    /// The operation as it applies to `datatype` in a reduction. Fails if it does not.
    #[inline]
    pub fn reducer(&self, datatype: &Datatype) -> Result<Reducer> {
        self.reducer_with_token(datatype, 0)
    }

    /// As [`Self::reducer`]. A user's function will be passed `token`.
    #[inline]
    pub fn reducer_with_token(&self, datatype: &Datatype, token: usize) -> Result<Reducer> {
        match &self.0 {
            Kind::Predefined(operator) if is_one_sided(*operator) => {
                bail!(Op, "op is {self}, which is only for one-sided accumulation")
            }
            Kind::Predefined(operator) => predefined_reducer(*operator, datatype),
            Kind::User { only: Some(only), .. } if !only.is_like(datatype) => {
                bail!(Op, "op was made for {only}, but the datatype is {datatype}")
            }
            Kind::User { function, commutative, .. } => {
                Ok(Reducer::user(function.clone(), *commutative, datatype.plan().clone(), token))
            }
        }
    }

    /// A slice travels in the order of its bytes, whatever the order of the datatype's fields.
    pub(crate) fn reducer_for_slices<T: Equivalent>(&self) -> Result<Reducer> {
        let datatype = T::datatype();
        let reducer = self.reducer(&datatype)?;
        match &self.0 {
            Kind::User { function, commutative, .. } if datatype.plan().as_run(1).is_none() => {
                let bytes = Datatype::BYTE.contiguous(size_of::<T>())?;
                Ok(Reducer::user(function.clone(), *commutative, bytes.plan().clone(), 0))
            }
            _ => Ok(reducer),
        }
    }

    /// The operation as it applies to `datatype` in one-sided accumulation, which also has
    /// `MPI_REPLACE` and `MPI_NO_OP`, but no users' operations.
    #[inline]
    pub fn accumulator(&self, datatype: &Datatype) -> Result<Reducer> {
        match self.as_predefined() {
            // Other MPIs do arithmetic on bytes here, and programs count on it.
            Some(operator) if datatype.uniform() == Some(Predefined::Byte) => {
                predefined_reducer(operator, &u8::datatype())
            }
            Some(operator) => predefined_reducer(operator, datatype),
            None => bail!(Op, "op is a user's operation, but accumulation takes only MPI's own"),
        }
    }

    /// `inout[i] = input[i] ∘ inout[i]`, in this process alone.
    pub fn reduce_local<T: Equivalent>(&self, input: &[T], inout: &mut [T]) -> Result<()> {
        if input.len() != inout.len() {
            bail!(Count, "input has {} values, but inout has {}", input.len(), inout.len());
        }
        // SAFETY: both buffers end with this call, and only `inout` is written.
        let (input, inout) = unsafe { (T::source(input), T::target(inout)) };
        self.reducer_for_slices::<T>()?.combine(&input, &inout, &inout);
        Ok(())
    }
}

#[inline]
fn is_one_sided(operator: Operator) -> bool {
    matches!(operator, Operator::Replace | Operator::NoOp)
}

/// The standard's table, with characters and Fortran's integers admitted as widely as C's
/// integers, as other MPIs do.
#[inline]
fn applies(operator: Operator, family: Family) -> bool {
    use {Family::*, Operator::*};
    let integer = matches!(family, CInteger | FortranInteger | MultiLanguage | Character);
    match operator {
        Max | Min => integer || family == Float,
        Sum | Prod => integer || matches!(family, Float | Complex),
        Land | Lor | Lxor => integer || family == Logical,
        Band | Bor | Bxor => integer || family == Byte,
        Minloc | Maxloc => family == Pair,
        Replace | NoOp => true,
    }
}

#[inline]
fn predefined_reducer(operator: Operator, datatype: &Datatype) -> Result<Reducer> {
    let reducer = match datatype.uniform() {
        Some(named) if applies(operator, named.family()) => {
            Reducer::predefined(operator, named.primitive())
        }
        None if datatype.size() == 0 => Reducer::predefined(Operator::NoOp, Primitive::Byte),
        _ => None,
    };
    reducer.ok_or_else(|| undefined(operator, datatype))
}

#[cold]
fn undefined(operator: Operator, datatype: &Datatype) -> Error {
    let name = operator.name();
    error!(
        Op,
        "op is {name}, which is not defined for {datatype}; MPI_Op_create can make one that is"
    )
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_predefined().map_or("a user's operation", Operator::name))
    }
}
