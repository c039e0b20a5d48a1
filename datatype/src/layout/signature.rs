//! Questions about the sequence of elements in a layout, whatever their displacements.

use super::{Layout, Structure};
use crate::Element;

impl Layout {
    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.0.summary.elements
    }

    /// The element that all the data consists of, if there is such a one.
    pub fn uniform_element(&self) -> Option<Element> {
        self.0.summary.uniform
    }

    /// How many elements the first `bytes` packed bytes of an array of this layout hold, or `None`
    /// if they end inside an element.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, Self::size, Self::elements)
    }

    /// The packed size of the first `elements` elements of an array of this layout, or `None` if it
    /// has no elements or the size overflows.
    pub fn bytes_of(&self, elements: usize) -> Option<usize> {
        self.convert(elements, Self::elements, Self::size)
    }

    /// Calls `visit` with each run of equal elements in `count` copies, in order.
    pub fn for_each_element(&self, count: usize, visit: &mut impl FnMut(Element, usize)) {
        // For each list that we are in, the blocks that are left of all its copies.
        let mut lists = Vec::new();
        let mut next = Some((self, count));
        while let Some((layout, count)) = next.take() {
            match (layout.uniform_element(), layout.shape()) {
                _ if count == 0 || layout.size() == 0 => {}
                (Some(element), _) | (_, &Structure::Element(element)) => {
                    visit(element, count * layout.elements());
                }
                (None, Structure::Repeat { count: inner, body, .. }) => {
                    next = Some((body, count * inner));
                }
                (None, Structure::Blocks(blocks)) => {
                    lists.push(std::iter::repeat_n(blocks, count).flatten());
                }
            }
            while let (None, Some(blocks)) = (next, lists.last_mut()) {
                next = blocks.next().map(|block| (&block.layout, block.count));
                lists.pop_if(|_| next.is_none());
            }
        }
    }

    /// Measures by `to` the prefix of an array of this layout that measures `amount` by `from`.
    fn convert(
        &self,
        mut amount: usize,
        from: fn(&Self) -> usize,
        to: fn(&Self) -> usize,
    ) -> Option<usize> {
        let mut layout = self;
        let mut total = 0usize;
        while amount > 0 {
            let whole = amount.checked_div(from(layout))?;
            total = total.checked_add(whole.checked_mul(to(layout))?)?;
            amount %= from(layout);
            match layout.shape() {
                Structure::Element(_) => return (amount == 0).then_some(total),
                Structure::Repeat { body, .. } => layout = body,
                Structure::Blocks(blocks) => {
                    for block in blocks {
                        layout = &block.layout;
                        let Some(rest) = amount.checked_sub(block.count * from(layout)) else {
                            break;
                        };
                        amount = rest;
                        total = total.checked_add(block.count * to(layout))?;
                    }
                }
            }
        }
        Some(total)
    }
}
