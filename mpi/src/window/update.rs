//! What an accumulate does to its target's bytes.

use ferrule_datatype::{Buffer, Primitive};
use serde::{Deserialize, Serialize};

use crate::bail;
use crate::datatype::{Datatype, Family};
use crate::error::Result;
use crate::op::{Op, Operator, Reducer};

/// The bytes of a value of at most 128 bits, padded with zeros.
type Value = [u8; 16];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Update {
    Keep,
    Replace,
    Combine(Operator, Primitive),
    Swap { expected: Value, new: Value },
}

impl Update {
    #[inline]
    pub fn of(op: &Op, datatype: &Datatype) -> Result<Self> {
        match op.as_predefined() {
            Some(Operator::NoOp) => Ok(Self::Keep),
            Some(Operator::Replace) => Ok(Self::Replace),
            operator => {
                op.accumulator(datatype)?;
                let both = operator.zip(datatype.uniform());
                Ok(both.map_or(Self::Keep, |(it, named)| Self::Combine(it, named.primitive())))
            }
        }
    }

    /// Both values are read here, so the result may overwrite either.
    #[inline]
    pub fn swap(expected: &Buffer, new: &Buffer, datatype: &Datatype) -> Result<Self> {
        let comparable = datatype.as_predefined().is_some_and(|named| {
            !matches!(named.family(), Family::Float | Family::Complex | Family::Pair)
        });
        if !comparable {
            bail!(Type, "datatype is {datatype}, but must be an integer, logical or byte type");
        }
        let swap = Self::Swap { expected: value_of(expected), new: value_of(new) };
        expected.check_gpu().and(new.check_gpu())?;
        Ok(swap)
    }

    /// The caller keeps other updates out. `operand` is no longer than `target`.
    #[inline]
    pub fn apply(&self, operand: &Buffer, target: &Buffer) {
        match *self {
            Self::Keep => {}
            Self::Replace => operand.copy_to(target),
            Self::Combine(operator, primitive) => {
                if let Some(reducer) = Reducer::predefined(operator, primitive) {
                    reducer.combine(operand, target, &target.clone().truncated(operand.len()));
                }
            }
            Self::Swap { expected, new } => {
                if value_of(target) == expected {
                    target.unpack(0, &new[..target.len().min(new.len())]);
                }
            }
        }
    }
}

#[inline]
fn value_of(buffer: &Buffer) -> Value {
    let mut value = Value::default();
    buffer.pack(0, &mut value[..buffer.len().min(size_of::<Value>())]);
    value
}
