//! One rank's arguments to a collective.

use ferrule_datatype::{Buffer, OnGpu};

use crate::pool::Pool;
use crate::schedule::{Blocks, Space, Span};
use crate::{Collective, Reducer, Root, Shape, Sizes};

static LISTS: Pool<Box<List>> = Pool::new();

#[derive(Default)]
struct List {
    ends: Vec<usize>,
    /// Empty if the blocks are parts of one buffer.
    buffers: Vec<Buffer>,
}

/// A call's input or output: packed bytes, in blocks that are alike unless they are listed.
#[derive(Default)]
pub struct Data {
    whole: Buffer,
    list: Option<Box<List>>,
}

impl From<Buffer> for Data {
    #[inline]
    fn from(whole: Buffer) -> Self {
        Self { whole, list: None }
    }
}

impl Data {
    /// Blocks that lie anywhere.
    pub fn of_blocks<E>(blocks: impl Iterator<Item = Result<Buffer, E>>) -> Result<Self, E> {
        let (mut list, mut end) = (LISTS.take(), 0_usize);
        for block in blocks {
            let block = block?;
            end = end.saturating_add(block.len());
            list.ends.push(end);
            list.buffers.push(block);
        }
        Ok(Self { whole: Buffer::EMPTY, list: Some(list) })
    }

    /// One buffer in blocks of `lens` bytes, which must add up to its length.
    pub fn divided(whole: Buffer, lens: impl Iterator<Item = usize>) -> Self {
        let mut list = LISTS.take();
        list.ends.extend(lens.scan(0, |end, len| {
            *end += len;
            Some(*end)
        }));
        Self { whole, list: Some(list) }
    }

    #[inline]
    pub(crate) fn ends(&self) -> &[usize] {
        self.list.as_ref().map_or(&[], |list| &list.ends)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.ends().last().copied().unwrap_or(self.whole.len())
    }

    /// For data whose blocks are not listed.
    #[inline]
    pub(crate) fn whole(&self) -> &Buffer {
        &self.whole
    }

    /// Bytes of one listed buffer, or of the whole.
    #[inline]
    pub(crate) fn part(&self, start: usize, len: usize) -> Buffer {
        match &self.list {
            _ if len == 0 => Buffer::EMPTY,
            Some(list) if !list.buffers.is_empty() => {
                let index = list.ends.partition_point(|&end| end <= start);
                let buffer = &list.buffers[index];
                buffer.part(start - (list.ends[index] - buffer.len()), len)
            }
            _ => self.whole.part(start, len),
        }
    }

    /// Copies all its packed bytes to `target`, which has room for them.
    pub(crate) fn copy_to(&self, target: &Buffer) {
        self.whole.copy_to(target);
        if let Some(list) = &self.list {
            for (block, end) in list.buffers.iter().zip(&list.ends) {
                block.copy_to(&target.part(end - block.len(), block.len()));
            }
        }
    }

    /// Block `index`, of `count`.
    #[inline]
    pub fn block(&self, index: u32, count: u32) -> Buffer {
        let all = Span::whole(Space::Input, self.len());
        let blocks = match self.ends() {
            [] => Blocks::even(all, count, 1),
            ends => Blocks::ending_at(all, ends),
        };
        let Span { start, len, .. } = blocks.get(index);
        self.part(start, len)
    }

    fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        [&self.whole].into_iter().chain(self.list.iter().flat_map(|list| &list.buffers))
    }

    fn sizes(&self) -> Sizes {
        Sizes { len: self.len(), ends: self.ends().to_vec() }
    }

    #[inline]
    fn has(&self, sizes: &Sizes) -> bool {
        match &self.list {
            None => sizes.len == self.whole.len() && sizes.ends.is_empty(),
            Some(list) => sizes.ends == list.ends && sizes.len == self.len(),
        }
    }
}

impl Drop for Data {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn recycle(mut list: Box<List>) {
            list.ends.clear();
            list.buffers.clear();
            LISTS.give_back(list);
        }
        if let Some(list) = self.list.take() {
            recycle(list);
        }
    }
}

/// Data that is not significant at this rank is empty. See [`Shape`] for the fields.
pub struct Call {
    pub collective: Collective,
    pub root: Root,
    pub in_place: bool,
    pub input: Data,
    pub output: Data,
    pub reducer: Option<Reducer>,
}

impl Call {
    /// With no data, and rank 0 as the root.
    #[inline]
    pub fn new(collective: Collective) -> Self {
        let (input, output) = Default::default();
        Self { collective, root: Root::Rank(0), in_place: false, input, output, reducer: None }
    }

    /// The length of its input, or of its output where it has no input of its own.
    pub fn bytes(&self) -> usize {
        if self.input.len() > 0 { self.input.len() } else { self.output.len() }
    }

    /// Those of its buffers that are on a GPU.
    pub(crate) fn on_gpus(&self) -> impl Iterator<Item = OnGpu<'_>> {
        self.output.buffers().chain(self.input.buffers()).filter_map(Buffer::on_gpu)
    }

    /// The unit, and whether the operation is commutative.
    #[inline]
    fn arithmetic(&self) -> (usize, bool) {
        self.reducer.as_ref().map_or((1, true), |it| (it.unit(), it.is_commutative()))
    }

    pub(crate) fn shape(&self) -> Shape {
        let Self { collective, root, in_place, .. } = *self;
        let (unit, commutative) = self.arithmetic();
        let (input, output) = (self.input.sizes(), self.output.sizes());
        Shape { collective, root, in_place, commutative, unit, input, output }
    }

    #[inline]
    pub(crate) fn has(&self, shape: &Shape) -> bool {
        self.collective == shape.collective
            && self.output.has(&shape.output)
            && self.input.has(&shape.input)
            && self.root == shape.root
            && self.in_place == shape.in_place
            && self.arithmetic() == (shape.unit, shape.commutative)
    }

    #[inline]
    pub(crate) fn reducer(&self) -> &Reducer {
        self.reducer.as_ref().expect("a call that reduces has an operation")
    }
}
