//! Reduction operations.

use std::ffi::c_int;

use ferrule::datatype::{Buffer, Datatype};
use ferrule::error::Result;
use ferrule::op::{Op, Operator, Reducer};
use ferrule::{bail, error};

use super::p2p::direct::bytes;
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

/// The shortcut for a predefined operation on a named type. On `None` nothing has happened.
#[inline(always)]
unsafe fn reduce_named<A: Abi>(
    input: *mut u8,
    inout: *mut u8,
    count: impl Into<i64>,
    datatype: A::Handle,
    op: A::Handle,
) -> Option<()> {
    let count = count.into();
    let (input, inout) = (bytes::<A>(input, count, datatype)?, bytes::<A>(inout, count, datatype)?);
    let op = handle::find::<Op>(op.bits()).filter(|op| op.as_predefined().is_some())?;
    let reducer = op.reducer(handle::find(datatype.bits())?).ok()?;
    // SAFETY: the program has described these bytes, and they do not overlap.
    (input.addr().abs_diff(inout.addr()) >= inout.len())
        .then(|| unsafe { reducer.apply(&*input, &mut *inout) })
}

fn reduce_local<A: Abi>(input: Buffer, inout: Buffer, datatype: &Datatype, op: &Op) -> Result<()> {
    let reducer = reducer::<A>(op, datatype)?;
    if are_aliased(&input, &inout) && !A::TOLERATES_ALIASES {
        bail!(Buffer, "inbuf and inoutbuf are the same memory, but must not overlap");
    }
    reducer.combine(&input, &inout, &inout);
    Ok(input.check_gpu().and(inout.check_gpu())?)
}
