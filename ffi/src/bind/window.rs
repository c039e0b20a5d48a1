//! One-sided communication.

use std::ffi::c_int;
use std::sync::Arc;

use ferrule::attribute::Value;
use ferrule::bail;
use ferrule::datatype::{Buffer, Datatype};
use ferrule::errhandler::ErrorHandler;
use ferrule::error::{Class, Result};
use ferrule::object::Alias;
use ferrule::op::{Op, Operator};
use ferrule::request::Peer;
use ferrule::window::{Flavor, LockKind, Place, Window};

use super::info::hints;
use crate::abi::Abi;
use crate::argument::number::not_negative;
use crate::argument::text::with_length;
use crate::argument::{Address, choose};
use crate::handle::Object;
use crate::keyval::{Cache, Keyvals};
use crate::kind;

entry_points!("window");

impl Object for Window {
    kind!(Win, Window);

    fn alias(&self) -> Option<&Alias> {
        Some(self.alias())
    }

    fn error_handler(&self) -> Option<ErrorHandler> {
        Some(self.error_handler())
    }
}

impl Cache for Window {
    fn keyvals() -> &'static Keyvals<Self> {
        static KEYVALS: Keyvals<Window> = Keyvals::new();
        &KEYVALS
    }

    fn builtin<A: Abi>(&self, keyval: c_int) -> Option<Value> {
        let (part, integer) = (self.own_part(), |value| Value::Integer(Arc::new(value)));
        Some(match keyval {
            _ if keyval == A::WIN_BASE => Value::Pointer(part.base.expose_provenance()),
            _ if keyval == A::WIN_SIZE => Value::Address(Arc::new(part.size.cast_signed())),
            _ if keyval == A::WIN_DISP_UNIT => {
                integer(part.unit.try_into().unwrap_or(A::UNDEFINED))
            }
            _ if keyval == A::WIN_MODEL => integer(A::WIN_UNIFIED),
            _ if keyval == A::WIN_CREATE_FLAVOR => integer(match self.flavor() {
                Flavor::Create => A::WIN_FLAVOR_CREATE,
                Flavor::Allocate => A::WIN_FLAVOR_ALLOCATE,
                Flavor::Shared => A::WIN_FLAVOR_SHARED,
                Flavor::Dynamic => A::WIN_FLAVOR_DYNAMIC,
            }),
            _ => return None,
        })
    }
}

fn bytes(size: isize) -> Result<usize> {
    not_negative(Class::Size, "size", size as i64)
}

fn unit(disp_unit: isize) -> Result<usize> {
    not_negative(Class::Disp, "disp_unit", disp_unit as i64)
}

fn with_base(window: Window) -> (usize, Window) {
    (window.own_part().base.expose_provenance(), window)
}

#[inline(always)]
fn place(rank: Peer, displacement: isize, count: usize, datatype: &Datatype) -> Place<'_> {
    Place { rank, displacement, count, datatype }
}

/// With `MPI_NO_OP`, the origin's arguments may be anything.
#[inline(always)]
fn operand<'a>(
    op: &Op,
    address: Address,
    count: impl FnOnce() -> Result<usize>,
    datatype: impl FnOnce() -> Result<&'a Datatype>,
) -> Result<Option<(Buffer, &'a Datatype)>> {
    if op.as_predefined() == Some(Operator::NoOp) {
        return Ok(None);
    }
    let datatype = datatype()?;
    Ok(Some((address.buffer(count()?, datatype)?, datatype)))
}

#[inline(always)]
fn fetch_and_op(
    window: &Window,
    origin: Address,
    result: Address,
    at: Place,
    op: &Op,
) -> Result<()> {
    if at.rank == Peer::Null {
        return Ok(());
    }
    let operand = operand(op, origin, || Ok(1), || Ok(at.datatype))?;
    window
        .accumulate(operand, Some((result.buffer(1, at.datatype)?, at.datatype)), at, op)
        .map(drop)
}

#[inline(always)]
fn compare_and_swap(
    window: &Window,
    [expected, new, result]: [Address; 3],
    at: Place,
) -> Result<()> {
    if at.rank == Peer::Null {
        return Ok(());
    }
    let one = |address: Address| address.buffer(1, at.datatype);
    window.compare_and_swap(one(expected)?, one(new)?, one(result)?, at).map(drop)
}

fn lock_kind<A: Abi>(lock_type: c_int) -> Result<LockKind> {
    let kinds = [(A::LOCK_SHARED, LockKind::Shared), (A::LOCK_EXCLUSIVE, LockKind::Exclusive)];
    choose("lock_type", lock_type, Class::Locktype, &kinds)
}

fn check_assert<A: Abi>(assert: c_int) -> Result<()> {
    let all =
        A::MODE_NOCHECK | A::MODE_NOSTORE | A::MODE_NOPUT | A::MODE_NOPRECEDE | A::MODE_NOSUCCEED;
    if assert & !all != 0 {
        bail!(Assert, "assert is {assert:#x}, which is not made of the MPI_MODE_NO* constants");
    }
    Ok(())
}

fn asserts<A: Abi>(assert: c_int, mode: c_int) -> Result<bool> {
    check_assert::<A>(assert).map(|()| assert & mode != 0)
}
