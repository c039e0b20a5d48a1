//! A user's operation, which wants its data in the datatype's own layout and overwrites its
//! right operand.

use std::sync::Arc;

use ferrule_datatype::{Buffer, Plan};

use super::{Line, STAGE_BYTES, with_stage};

/// Does `inout[i] = input[i] ∘ inout[i]`, given `input`, `inout`, a count that fits an `int`,
/// and the reducer's token.
pub type UserFunction = dyn Fn(*const u8, *mut u8, usize, usize) + Send + Sync;

#[derive(Clone)]
pub struct User {
    pub function: Arc<UserFunction>,
    pub commutative: bool,
    pub plan: Arc<Plan>,
    pub token: usize,
}

impl User {
    pub fn combine(&self, left: &Buffer, right: &Buffer, into: &Buffer) {
        let size = self.plan.size().max(1);
        let count = into.len() / size;
        let starts = [left, right, into].map(Buffer::as_contiguous);
        match (self.plan.as_run(count), starts) {
            _ if count == 0 => {}
            (Some(first), [Some(input), Some(old), Some(inout)]) if input != inout => {
                let base =
                    |start: *mut u8, done| start.wrapping_offset(-first).wrapping_add(done * size);
                if old != inout {
                    right.copy_to(into);
                }
                for done in (0..count).step_by(i32::MAX as usize) {
                    let count = (count - done).min(i32::MAX as usize);
                    (self.function)(base(input, done), base(inout, done), count, self.token);
                }
            }
            _ => self.combine_copies(left, right, into),
        }
    }

    /// Lays out a few elements of each operand at a time.
    fn combine_copies(&self, left: &Buffer, right: &Buffer, into: &Buffer) {
        let (plan, size) = (&self.plan, self.plan.size());
        let extent = plan.extent().unsigned_abs().max(size);
        let most = (STAGE_BYTES / extent).clamp(1, into.len() / size);
        let span = plan.span(most).expect("the caller's buffer has this many");
        // The data keeps its alignment, wherever in the type it starts.
        let skew = span.lower.rem_euclid(align_of::<Line>() as isize);
        let room = Line::count((skew + span.extent()) as usize) * size_of::<Line>();
        with_stage(2 * room, |memory| {
            let bases =
                [0, room].map(|at| memory.wrapping_add(at).wrapping_offset(skew - span.lower));
            for offset in (0..into.len()).step_by(most * size) {
                let count = most.min((into.len() - offset) / size);
                // SAFETY: each base has `room` bytes of ours around it, which cover the span.
                let [input, inout] = bases.map(|base| unsafe { Buffer::typed(base, count, plan) });
                left.part(offset, input.len()).copy_to(&input);
                right.part(offset, inout.len()).copy_to(&inout);
                (self.function)(bases[0], bases[1], count, self.token);
                inout.copy_to(&into.part(offset, inout.len()));
            }
        });
    }
}
