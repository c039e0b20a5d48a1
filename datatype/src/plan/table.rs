//! A plan in the form that a GPU's packing kernel walks.

use ferrule_cuda::kernels::{Node, Table};

use super::{Piece, Plan, Shape};

/// The endless array of copies and the root come before the pieces.
const FIRST_PIECE: usize = 2;

impl Plan {
    pub(crate) fn table(&self) -> &Table {
        self.table.get_or_init(|| {
            let (period, stride) = (self.size(), self.extent());
            let copies = Node { period, stride, parts: [1, 2], ..Node::default() };
            let pieces = [&self.root].into_iter().chain(&self.pieces).map(|piece| self.node(piece));
            Table::new([copies].into_iter().chain(pieces).collect()).into()
        })
    }

    fn node(&self, &Piece { displacement, start, shape, .. }: &Piece) -> Node {
        let run = Node { start, displacement, ..Node::default() };
        let parts = |indices: [u32; 2]| indices.map(|index| FIRST_PIECE + index as usize);
        match shape {
            Shape::Run => run,
            Shape::Loop { body, stride } => {
                let period = self.pieces[body as usize].size;
                Node { period, stride, parts: parts([body, body + 1]), ..run }
            }
            Shape::List { first, end } => Node { parts: parts([first, end]), ..run },
        }
    }
}
