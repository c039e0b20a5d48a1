//! Visits the memory behind any range of packed bytes. It keeps no state between calls.

use super::{Piece, Plan, Shape};

/// With fewer copies of a list than this, taking it field by field does not pay.
const MANY_RECORDS: usize = 4;

/// Deeper plans are walked with a stack on the heap.
pub(super) const MOST_RECURSION: usize = 16;

/// The runs of one record, each an address and a length.
pub(crate) trait Fields: Iterator<Item = (isize, usize)> + Clone {}

impl<T: Iterator<Item = (isize, usize)> + Clone> Fields for T {}

/// Receives runs of bytes in packed order. `at` is the walk's origin plus a displacement.
pub(crate) trait Visitor {
    fn run(&mut self, at: isize, len: usize);

    /// `count` runs of `len` bytes, `stride` apart.
    fn strided(&mut self, at: isize, len: usize, count: usize, stride: isize) {
        for index in 0..count {
            self.run(step(at, index, stride), len);
        }
    }

    /// `count` records of `size` packed bytes, `stride` apart. `fields` are those of the first.
    fn records(&mut self, fields: impl Fields, _size: usize, count: usize, stride: isize) {
        for index in 0..count {
            fields.clone().for_each(|(at, len)| self.run(step(at, index, stride), len));
        }
    }
}

impl Plan {
    /// Visits the packed bytes `skip..skip + take` of an endless array of copies at `origin`.
    pub(crate) fn walk(&self, origin: isize, skip: usize, take: usize, visitor: &mut impl Visitor) {
        if take == 0 || self.size() == 0 {
            return;
        }
        match self.as_run(usize::MAX) {
            Some(first) => {
                visitor.run(origin.wrapping_add(first).wrapping_add_unsigned(skip), take)
            }
            None if self.is_deep => self.walk_deep(origin, skip, take, visitor),
            None => self.walk_loop(&self.root, self.extent(), origin, skip, take, visitor),
        }
    }

    /// As [`Self::walk`], one run at a time and with no recursion.
    #[cold]
    #[inline(never)]
    fn walk_deep(&self, origin: isize, skip: usize, take: usize, visitor: &mut impl Visitor) {
        let body = |index: u32| &self.pieces[index as usize];
        // What is left of each piece that we are in. `None` is the array of copies.
        let mut path = vec![(None::<&Piece>, origin, skip, take)];
        while let Some((piece, origin, skip, take)) = path.pop() {
            let copy_of = |body: &Piece, stride| step(origin, skip / body.size, stride);
            let (part, at, within) = match piece.map(|piece| piece.shape) {
                Some(Shape::Run) => {
                    visitor.run(origin.wrapping_add_unsigned(skip), take);
                    continue;
                }
                None => (&self.root, copy_of(&self.root, self.extent()), skip % self.root.size),
                Some(Shape::Loop { body: index, stride }) => {
                    (body(index), copy_of(body(index), stride), skip % body(index).size)
                }
                Some(Shape::List { first, end }) => {
                    let list = &self.pieces[first as usize..end as usize];
                    let part = &list[list.partition_point(|piece| piece.start <= skip) - 1];
                    (part, origin, skip - part.start)
                }
            };
            let head = take.min(part.size - within);
            if head < take {
                path.push((piece, origin, skip + head, take - head));
            }
            path.push((Some(part), at.wrapping_add(part.displacement), within, head));
        }
    }

    /// A partial copy of `body`, whole copies, and another partial one.
    fn walk_loop(
        &self,
        body: &Piece,
        stride: isize,
        mut origin: isize,
        skip: usize,
        mut take: usize,
        visitor: &mut impl Visitor,
    ) {
        if skip > 0 {
            origin = step(origin, skip / body.size, stride);
            let within = skip % body.size;
            if within > 0 {
                let head = take.min(body.size - within);
                self.walk_piece(body, origin, within, head, visitor);
                origin = origin.wrapping_add(stride);
                take -= head;
            }
        }
        let (whole, tail) = (take / body.size, take % body.size);
        self.walk_copies(body, origin, whole, stride, visitor);
        if tail > 0 {
            self.walk_piece(body, step(origin, whole, stride), 0, tail, visitor);
        }
    }

    fn walk_copies(
        &self,
        body: &Piece,
        origin: isize,
        count: usize,
        stride: isize,
        visitor: &mut impl Visitor,
    ) {
        let origin = origin.wrapping_add(body.displacement);
        let origins = (0..count).map(|index| step(origin, index, stride));
        match body.shape {
            Shape::Run => visitor.strided(origin, body.size, count, stride),
            Shape::Loop { body: inner, stride } => {
                let inner = &self.pieces[inner as usize];
                let count = body.size / inner.size;
                origins.for_each(|origin| self.walk_copies(inner, origin, count, stride, visitor));
            }
            Shape::List { first, end } => {
                let list = &self.pieces[first as usize..end as usize];
                if count >= MANY_RECORDS && list.iter().all(|piece| piece.shape == Shape::Run) {
                    let field = |run: &Piece| (origin.wrapping_add(run.displacement), run.size);
                    visitor.records(list.iter().map(field), body.size, count, stride);
                } else {
                    origins.for_each(|origin| self.walk_list(list, origin, visitor));
                }
            }
        }
    }

    #[inline]
    fn walk_list(&self, list: &[Piece], origin: isize, visitor: &mut impl Visitor) {
        for piece in list {
            match piece.shape {
                Shape::Run => visitor.run(origin.wrapping_add(piece.displacement), piece.size),
                _ => self.walk_copies(piece, origin, 1, 0, visitor),
            }
        }
    }

    /// Part of one piece: `0 < take` and `skip + take <= piece.size`.
    fn walk_piece(
        &self,
        piece: &Piece,
        origin: isize,
        skip: usize,
        take: usize,
        visitor: &mut impl Visitor,
    ) {
        let origin = origin.wrapping_add(piece.displacement);
        match piece.shape {
            Shape::Run => visitor.run(origin.wrapping_add_unsigned(skip), take),
            Shape::Loop { body, stride } => {
                self.walk_loop(&self.pieces[body as usize], stride, origin, skip, take, visitor);
            }
            Shape::List { first, end } => {
                let list = &self.pieces[first as usize..end as usize];
                let holding = |byte| list.partition_point(|piece| piece.start <= byte) - 1;
                let (head, tail) = (holding(skip), holding(skip + take - 1));
                let within = skip - list[head].start;
                let head_len = take.min(list[head].size - within);
                self.walk_piece(&list[head], origin, within, head_len, visitor);
                if tail > head {
                    self.walk_list(&list[head + 1..tail], origin, visitor);
                    self.walk_piece(
                        &list[tail],
                        origin,
                        0,
                        skip + take - list[tail].start,
                        visitor,
                    );
                }
            }
        }
    }
}

#[inline]
fn step(origin: isize, steps: usize, stride: isize) -> isize {
    origin.wrapping_add((steps as isize).wrapping_mul(stride))
}

/// Joins runs that touch before it hands them on.
pub(super) struct Coalescer<F> {
    at: isize,
    len: usize,
    emit: F,
}

impl<F: FnMut(isize, usize)> Coalescer<F> {
    pub fn new(emit: F) -> Self {
        Self { at: 0, len: 0, emit }
    }

    pub fn flush(&mut self) {
        if self.len > 0 {
            (self.emit)(self.at, self.len);
        }
    }
}

impl<F: FnMut(isize, usize)> Visitor for Coalescer<F> {
    fn run(&mut self, at: isize, len: usize) {
        if self.at.wrapping_add_unsigned(self.len) == at {
            self.len += len;
        } else {
            self.flush();
            (self.at, self.len) = (at, len);
        }
    }
}
