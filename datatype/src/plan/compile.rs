//! Turns a layout into pieces, joining whatever is adjacent and finding loops in regular lists.

use std::collections::HashMap;

use super::{Piece, Shape};
use crate::layout::{Block, Layout, Structure};
use crate::post_order;

/// A list within a list is spliced in up to this length, so that its runs can join their neighbours.
const SPLICE_LIMIT: u32 = 8;

pub(super) fn compile(layout: &Layout) -> (Piece, Vec<Piece>) {
    let mut compiler = Compiler::default();
    let to_compile = |layout: &&Layout| !is_run(layout);
    let order = post_order(layout, Layout::identity, |layout| layout.parts().filter(to_compile));
    order.into_iter().filter(to_compile).for_each(|layout| compiler.add(layout));
    (compiler.piece(layout), compiler.pieces)
}

fn is_run(layout: &Layout) -> bool {
    layout.size() == 0 || matches!(layout.shape(), Structure::Element(_))
}

#[derive(Default)]
struct Compiler {
    pieces: Vec<Piece>,
    /// A layout that is used in many places is compiled once.
    compiled: HashMap<usize, Piece>,
}

impl Compiler {
    /// For a run, or a layout that has been added.
    fn piece(&self, layout: &Layout) -> Piece {
        match is_run(layout) {
            true => Piece::new(0, layout.size(), Shape::Run),
            false => self.compiled[&layout.identity()],
        }
    }

    /// Compiles a layout whose parts have been added.
    fn add(&mut self, layout: &Layout) {
        let piece = match layout.shape() {
            Structure::Element(_) => unreachable!("an element is a run"),
            Structure::Repeat { count, stride, body } => {
                self.repeat(self.piece(body), *count, *stride)
            }
            Structure::Blocks(blocks) => self.blocks(blocks),
        };
        self.compiled.insert(layout.identity(), piece);
    }

    fn repeat(&mut self, body: Piece, count: usize, stride: isize) -> Piece {
        let shape = match body.shape {
            _ if count == 1 => body.shape,
            Shape::Run if stride == body.size as isize => Shape::Run,
            // The outer loop goes on where the inner one stops.
            Shape::Loop { body: inner, stride: step }
                if step.checked_mul((body.size / self.pieces[inner as usize].size) as isize)
                    == Some(stride) =>
            {
                body.shape
            }
            _ => Shape::Loop { body: self.store(&[Piece::new(0, body.size, body.shape)]), stride },
        };
        Piece::new(body.displacement, body.size * count, shape)
    }

    fn blocks(&mut self, blocks: &[Block]) -> Piece {
        let mut list = Vec::new();
        for block in blocks {
            let item = self.piece(&block.layout);
            let piece = self.repeat(item, block.count, block.layout.extent());
            let piece = piece.shifted(block.displacement);
            match piece.shape {
                Shape::List { first, end } if end - first <= SPLICE_LIMIT => {
                    for part in &self.pieces[first as usize..end as usize] {
                        append(&mut list, part.shifted(piece.displacement));
                    }
                }
                _ => append(&mut list, piece),
            }
        }
        if let Some(stride) = regular_stride(&list) {
            return self.repeat(list[0], list.len(), stride);
        }
        let size = list.iter().map(|piece| piece.size).sum();
        let first = self.store(&list);
        Piece::new(0, size, Shape::List { first, end: self.next_index() })
    }

    fn store(&mut self, pieces: &[Piece]) -> u32 {
        let first = self.next_index();
        self.pieces.extend_from_slice(pieces);
        first
    }

    fn next_index(&self) -> u32 {
        self.pieces.len().try_into().expect("2^32 pieces would take 160 GiB")
    }
}

fn append(list: &mut Vec<Piece>, piece: Piece) {
    match list.last_mut() {
        Some(last)
            if (last.shape, piece.shape) == (Shape::Run, Shape::Run)
                && last.displacement.wrapping_add_unsigned(last.size) == piece.displacement =>
        {
            last.size += piece.size;
        }
        last => {
            let start = last.map_or(0, |last| last.start + last.size);
            list.push(Piece { start, ..piece });
        }
    }
}

/// The stride of a list of equal, evenly spaced pieces.
fn regular_stride(list: &[Piece]) -> Option<isize> {
    let mut steps = list.windows(2).map(|pair| {
        let equal = (pair[0].size, pair[0].shape) == (pair[1].size, pair[1].shape);
        equal.then(|| pair[1].displacement.wrapping_sub(pair[0].displacement))
    });
    let stride = steps.next().unwrap_or(Some(0))?;
    steps.all(|step| step == Some(stride)).then_some(stride)
}

impl Piece {
    fn new(displacement: isize, size: usize, shape: Shape) -> Self {
        Self { displacement, size, start: 0, shape }
    }

    fn shifted(self, by: isize) -> Self {
        Self { displacement: self.displacement.wrapping_add(by), ..self }
    }
}
