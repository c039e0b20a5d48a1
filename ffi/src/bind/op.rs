//! Reduction operations.

use std::ffi::c_int;

use ferrule::datatype::{Buffer, Datatype};
use ferrule::error::Result;
use ferrule::op::{Op, Operator, Reducer};
use ferrule::{bail, error};

use crate::abi::{Abi, Raw};
use crate::callback::UserFunction;
use crate::handle::{self, Object};
use crate::kind;

entry_points!("op");

impl Object for Op {
    kind!(Op, Op);

    fn predefined(name: &'static str) -> Result<Self> {
        let found = Operator::ALL.iter().find(|operator| operator.name() == name);
        found
            .map(|&operator| Self::predefined(operator))
            .ok_or_else(|| error!(Op, "Ferrule does not have {name}"))
    }

    fn name(&self) -> Option<&'static str> {
        self.as_predefined().map(Operator::name)
    }
}

fn create<A: Abi, Count: From<c_int> + 'static>(
    function: UserFunction<A, Count>,
    commutative: bool,
) -> Op {
    Op::user(commutative, move |input, inout, count, datatype| {
        let (mut count, mut datatype) = (Count::from(count as c_int), Raw::from_bits(datatype));
        // SAFETY: both buffers hold `count` of the datatype that the program named in its call.
        unsafe { function(input.cast_mut(), inout, &raw mut count, &raw mut datatype) }
    })
}

/// A user's function will be passed the datatype's handle.
#[inline(always)]
pub fn reducer<A: Abi>(op: &Op, datatype: &Datatype) -> Result<Reducer> {
    let token = match op.as_predefined() {
        Some(_) => 0,
        None => handle::lend::<A, _, _>(datatype, |bits| bits)?,
    };
    op.reducer_with_token(datatype, token)
}

/// Whether two buffers start with the same byte.
#[inline(always)]
pub fn are_aliased(one: &Buffer, other: &Buffer) -> bool {
    let start = |buffer: &Buffer| buffer.first_address().filter(|_| !buffer.is_empty());
    start(one).is_some() && start(one) == start(other)
}

fn reduce_local<A: Abi>(input: Buffer, inout: Buffer, datatype: &Datatype, op: &Op) -> Result<()> {
    let reducer = reducer::<A>(op, datatype)?;
    if are_aliased(&input, &inout) && !A::TOLERATES_ALIASES {
        bail!(Buffer, "inbuf and inoutbuf are the same memory, but must not overlap");
    }
    reducer.combine(&input, &inout, &inout);
    Ok(input.check_gpu().and(inout.check_gpu())?)
}
