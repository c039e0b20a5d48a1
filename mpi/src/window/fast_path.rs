//! The fast path: consecutive values of a named type, in a mapped target, within an open epoch.
//!
//! It refuses nothing. Whatever it does not recognise takes the general path in `access`, which
//! would do the same, and which has the error messages and makes progress.

use std::cell::RefCell;

use ferrule_datatype::Buffer;
use ferrule_engine::Stores;

use super::control::Control;
use super::{Place, Target, Window};
use crate::datatype::{Datatype, Family};
use crate::op::{Op, Operator};
use crate::request::Peer;

/// A shorter copy is likely to be read from the cache.
const WORTH_STREAMING: usize = 1 << 20;

/// For two buffers of one length.
#[inline(always)]
pub(super) fn copy_mapped(from: &Buffer, to: &Buffer) {
    if from.len() < WORTH_STREAMING {
        from.copy_to(to)
    } else {
        copy_long(from.clone(), to.clone())
    }
}

#[inline(never)]
fn copy_long(from: Buffer, mut to: Buffer) {
    thread_local!(static STORES: RefCell<Stores> = RefCell::default());
    let is_apart = from.as_contiguous().zip(to.as_contiguous());
    match is_apart.is_some_and(|(a, b)| a.addr().abs_diff(b.addr()) >= from.len()) {
        true => {
            _ = STORES
                .with_borrow_mut(|it| it.pack(&from, 0, to.bytes_mut().expect("it is contiguous")))
        }
        false => from.copy_to(&to),
    }
}

impl Window {
    /// The memory of `place`, if it has `len` bytes.
    #[inline(always)]
    pub(super) fn fast_path(&self, place: &Place, len: usize) -> Option<(&Target, Buffer)> {
        let Peer::Rank(rank) = place.rank else { return None };
        let target = self.0.targets.get(rank as usize)?;
        let base = target.mapped()?;
        let size = place.datatype.as_predefined()?.dense_size()?;
        let start = usize::try_from(place.displacement).ok()?.checked_mul(target.unit)?;
        let fits =
            place.count.checked_mul(size)? == len && start.checked_add(len)? <= target.host_size;
        if !fits || !self.0.epochs.lock().admits_fast_path(rank) {
            return None;
        }
        let first = std::ptr::with_exposed_provenance_mut(base + start);
        // SAFETY: the bytes are within the target's part, which is mapped while the window lives.
        Some((target, unsafe { Buffer::contiguous(first, len) }))
    }

    /// An accumulate whose buffers are all alike. On `None`, nothing has happened.
    #[inline(always)]
    pub(super) fn update_by_fast_path(
        &self,
        (operand, datatype): &(Buffer, &Datatype),
        result: &Option<(Buffer, &Datatype)>,
        at: &Place,
        op: &Op,
    ) -> Option<()> {
        let named = at.datatype.as_predefined()?;
        let is_alike = |buffer: &Buffer, datatype: &Datatype| {
            datatype.as_predefined() == Some(named) && buffer.len() == operand.len()
        };
        let applies = is_alike(operand, datatype)
            && result.as_ref().is_none_or(|(buffer, datatype)| is_alike(buffer, datatype));
        let (target, there) = self.fast_path(at, operand.len()).filter(|_| applies)?;
        let (control, there, operand) =
            (target.control()?, there.as_contiguous()?, operand.bytes()?);
        let result = match result {
            Some((buffer, _)) => Some(buffer.as_contiguous()?),
            None => None,
        };
        // Counters and queues add to one integer.
        let is_count = at.count == 1
            && op.as_predefined() == Some(Operator::Sum)
            && matches!(named.family(), Family::CInteger | Family::FortranInteger);
        macro_rules! add {
            ($integer:ty) => {{
                let (addend, there) =
                    (<$integer>::from_ne_bytes(*operand.first_chunk()?), there.cast::<$integer>());
                // SAFETY: `there` is as long as the operand, and the guard keeps other updates out.
                let old = self.guarded(control, || unsafe {
                    let old = there.read_unaligned();
                    there.write_unaligned(old.wrapping_add(addend));
                    old
                });
                if let Some(result) = result {
                    // SAFETY: it is the caller's buffer for the result, as long as the operand.
                    unsafe { result.cast::<$integer>().write_unaligned(old) };
                }
            }};
        }
        match operand.len() {
            8 if is_count => add!(u64),
            4 if is_count => add!(u32),
            _ => {
                return self.combine_in_place(control, (operand, result, there), (op, at.datatype));
            }
        }
        Some(())
    }

    /// `result` and `there` are as long as the operand.
    #[inline(never)]
    fn combine_in_place(
        &self,
        control: &Control,
        (operand, result, there): (&[u8], Option<*mut u8>, *mut u8),
        (op, datatype): (&Op, &Datatype),
    ) -> Option<()> {
        let reducer =
            op.accumulator(datatype).ok().filter(|_| op.as_predefined() != Some(Operator::NoOp))?;
        // SAFETY: each is one of the call's buffers, and the operand is only read.
        let buffer = |first| unsafe { Buffer::contiguous(first, operand.len()) };
        let there = buffer(there);
        self.guarded(control, || {
            result.inspect(|&result| there.copy_to(&buffer(result)));
            reducer.combine(&buffer(operand.as_ptr().cast_mut()), &there, &there);
        });
        Some(())
    }
}
