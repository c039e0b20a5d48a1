//! Reductions in which some operand is on a GPU.

use ferrule_cuda::kernels::Direction::{Pack, Unpack};
use ferrule_cuda::kernels::{Combiner, Number, Operation};
use ferrule_cuda::{Block, Context, Lane, Result};
use ferrule_datatype::{Buffer, OnGpu, Primitive};

use super::{Line, Operator, Reducer};

/// What has no kernel is reduced by the CPU, this much at a time.
const HOST_PIECE: usize = 1 << 20;

/// `None` for what no GPU computes on: pairs, and numbers of more than 64 bits.
fn kernel_for(operator: Operator, primitive: Primitive) -> Option<(Operation, Number)> {
    use Primitive::*;
    let operation = match operator {
        Operator::Max => Operation::Max,
        Operator::Min => Operation::Min,
        Operator::Sum => Operation::Sum,
        Operator::Prod => Operation::Product,
        Operator::Land => Operation::LogicalAnd,
        Operator::Lor => Operation::LogicalOr,
        Operator::Lxor => Operation::LogicalXor,
        Operator::Band => Operation::BitAnd,
        Operator::Bor => Operation::BitOr,
        Operator::Bxor => Operation::BitXor,
        Operator::Minloc | Operator::Maxloc | Operator::Replace | Operator::NoOp => return None,
    };
    let number = match primitive {
        I8 | I16 | I32 | I64 => Number::Signed,
        U8 | U16 | U32 | U64 | Bool | Byte | Logical8 | Logical16 | Logical32 | Logical64 => {
            Number::Unsigned
        }
        F16 | F32 | F64 => Number::Real,
        ComplexF16 | ComplexF32 | ComplexF64 => Number::Complex,
        _ => return None,
    };
    Some((operation, number(8 * primitive.component().size())))
}

impl Reducer {
    pub(crate) fn has_gpu_kernel(&self) -> bool {
        self.definition()
            .and_then(|(operator, primitive)| kernel_for(operator, primitive))
            .is_some()
    }

    /// As [`Self::combine`]. A failure stays with each of the three that is on a GPU.
    pub(super) fn combine_with_gpu(&self, left: &Buffer, right: &Buffer, into: &Buffer) {
        let len = into.len() / self.unit() * self.unit();
        let all = [left, right, into].map(|buffer| buffer.part(0, len));
        let outcome = self.combine_by_kernel(&all).unwrap_or_else(|| self.combine_on_host(&all));
        all.iter().filter_map(Buffer::on_gpu).for_each(|data| data.note(outcome.clone()));
    }

    /// `None`, with nothing changed, if the result is for the host or there is no kernel or no room.
    fn combine_by_kernel(&self, all: &[Buffer; 3]) -> Option<Result<()>> {
        let (context, len) = (all[2].on_gpu()?.context(), all[2].len());
        let (operation, number) = self.definition().and_then(|(it, of)| kernel_for(it, of))?;
        let combiner = context.combiner(operation, number)?;
        let usable = |data: OnGpu| {
            let first = data.first_in_allocation().filter(|_| data.context() == context);
            first.filter(|first| first.is_multiple_of(combiner.alignment()))
        };
        let firsts = all.each_ref().map(|buffer| buffer.on_gpu().and_then(usable));
        let most =
            if firsts.contains(&None) { len.min(Context::longest_block()) } else { len }.max(1);
        let mut places = Vec::with_capacity(all.len());
        for first in firsts {
            places.push(first.map(Place::Own).or_else(|| context.block(most).map(Place::Staged))?);
        }
        Some((0..len).step_by(most).try_for_each(|offset| {
            let pieces = all.each_ref().map(|buffer| buffer.part(offset, most.min(len - offset)));
            combine_piece(context, combiner, &pieces, &places, offset)
        }))
    }

    /// A user's function gets these copies too.
    fn combine_on_host(&self, [left, right, into]: &[Buffer; 3]) -> Result<()> {
        let most = (HOST_PIECE / self.unit()).max(1) * self.unit();
        let mut stages = [(); 2].map(|()| vec![Line::ZERO; Line::count(most.min(into.len()))]);
        (0..into.len()).step_by(most).try_for_each(|offset| {
            let len = most.min(into.len() - offset);
            // SAFETY: each stage has that many bytes, and outlives this closure.
            let [incoming, target] = stages
                .each_mut()
                .map(|it| unsafe { Buffer::contiguous(it.as_mut_ptr().cast(), len) });
            left.part(offset, len).copy_to(&incoming);
            right.part(offset, len).copy_to(&target);
            left.check_gpu().and(right.check_gpu())?;
            self.combine(&incoming, &target, &target);
            target.copy_to(&into.part(offset, len));
            into.check_gpu()
        })
    }
}

/// Where the kernel finds one of its three buffers.
enum Place {
    /// The address of its first byte.
    Own(usize),
    Staged(Block),
}

fn combine_piece(
    context: &'static Context,
    combiner: Combiner,
    pieces: &[Buffer; 3],
    places: &[Place],
    offset: usize,
) -> Result<()> {
    let (len, mut queue) = (pieces[2].len(), context.queue(Lane::Blocking)?);
    let addresses = [0, 1, 2].map(|index| match &places[index] {
        Place::Own(first) => first + offset,
        Place::Staged(block) => block.address(),
    });
    // SAFETY: the blocks have room for a piece, and outlive the queue, which runs one thing at a time.
    unsafe {
        for (operand, place) in pieces[..2].iter().zip(places) {
            let Place::Staged(block) = place else { continue };
            match operand.on_gpu().filter(|data| data.context() == context) {
                Some(data) => data.start(&mut queue, Pack, block.address())?,
                None => {
                    let stage = Buffer::of_block(block, len);
                    operand.copy_to(&stage);
                    stage.check_gpu()?;
                }
            }
        }
        queue.combine(combiner, addresses, len)?;
        if let (Place::Staged(block), Some(result)) = (&places[2], pieces[2].on_gpu()) {
            result.start(&mut queue, Unpack, block.address())?;
        }
    }
    queue.finish()
}
