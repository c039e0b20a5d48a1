//! Plans that come from another process. Their invariants are checked and their true bounds
//! recomputed, so that a range check on those bounds covers every byte that they touch.

use serde::{Deserialize, Serialize};

use super::walk::MOST_RECURSION;
use super::{Piece, Plan, Sequence, Shape};
use crate::{Bounds, MAX_DEPTH};

#[derive(Serialize, Deserialize)]
pub(super) struct Unchecked {
    root: Piece,
    pieces: Vec<Piece>,
    bounds: Bounds,
}

impl From<Plan> for Unchecked {
    fn from(Plan { root, pieces, bounds, .. }: Plan) -> Self {
        Self { root, pieces, bounds }
    }
}

impl TryFrom<Unchecked> for Plan {
    type Error = &'static str;

    fn try_from(Unchecked { root, pieces, bounds }: Unchecked) -> Result<Self, Self::Error> {
        let measure = measure(&root, &pieces).ok_or("inconsistent datatype plan")?;
        let (true_bounds, is_deep) = (measure.bounds, measure.is_deep());
        Ok(Self { root, pieces, bounds, true_bounds, is_deep, table: Default::default() })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Measure {
    pub bounds: Bounds,
    pub sequence: Sequence,
    /// Where the last run begins.
    last: isize,
    depth: usize,
}

impl Measure {
    pub fn is_deep(&self) -> bool {
        self.depth > MOST_RECURSION
    }

    /// The sequence once more data follows, whose lowest byte is at `lower`.
    fn followed_at(&self, lower: isize) -> Sequence {
        self.sequence.max(match lower {
            _ if lower >= self.bounds.upper => Sequence::Ascending,
            _ if lower >= self.last => Sequence::Overlapping,
            _ => Sequence::Unordered,
        })
    }
}

/// Measures `root`, or returns `None` if the pieces break an invariant.
pub(super) fn measure(root: &Piece, pieces: &[Piece]) -> Option<Measure> {
    let mut measures = Vec::with_capacity(pieces.len());
    for piece in pieces {
        measures.push(measure_piece(piece, pieces, &measures).filter(|_| piece.size > 0)?);
    }
    measure_piece(root, pieces, &measures)
}

fn measure_piece(piece: &Piece, pieces: &[Piece], earlier: &[Measure]) -> Option<Measure> {
    let inner = match piece.shape {
        Shape::Run => {
            let bounds = Bounds { lower: 0, upper: piece.size.try_into().ok()? };
            Measure { bounds, sequence: Sequence::Ascending, last: 0, depth: 0 }
        }
        Shape::Loop { body, stride } => {
            let (one, size) = (earlier.get(body as usize)?, pieces[body as usize].size);
            if piece.size == 0 || !piece.size.is_multiple_of(size) {
                return None;
            }
            let count = piece.size / size;
            Measure {
                bounds: one.bounds.repeated(0, count, stride)?,
                sequence: one.followed_at(one.bounds.lower.saturating_add(stride)),
                last: one.last.wrapping_add(stride.wrapping_mul(count as isize - 1)),
                depth: one.depth,
            }
        }
        Shape::List { first, end } => {
            let range = first as usize..end as usize;
            let measures = earlier.get(range.clone())?;
            let size = pieces[range].iter().try_fold(0usize, |start, part| {
                start.checked_add(part.size).filter(|_| part.start == start)
            });
            let all = measures.iter().copied().reduce(|before, next| Measure {
                bounds: before.bounds.union(next.bounds),
                sequence: before.followed_at(next.bounds.lower).max(next.sequence),
                last: next.last,
                depth: before.depth.max(next.depth),
            });
            all.filter(|_| size == Some(piece.size))?
        }
    };
    // A level of a layout is at most a list of loops.
    (inner.depth <= 2 * MAX_DEPTH).then_some(Measure {
        bounds: inner.bounds.repeated(piece.displacement, 1, 0)?,
        sequence: inner.sequence,
        last: inner.last.wrapping_add(piece.displacement),
        depth: inner.depth + 1,
    })
}
