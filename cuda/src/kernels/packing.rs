//! Copies between scattered and packed data. Each thread finds the place of its own word, so any
//! layout and any part of it takes one launch.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::Name;
use crate::driver::Handle;
use crate::{Block, Context, Queue, Result};

const WIDTHS: [usize; 5] = [1, 2, 4, 8, 16];

/// A context keeps this many tables on its GPU.
const MOST_TABLES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Pack,
    Unpack,
}

/// A run of bytes if it has no parts, else a loop over its one part if it has a period, else a list.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Node {
    /// The packed bytes before it in its list.
    pub start: usize,
    pub displacement: isize,
    /// The packed bytes of a loop's body.
    pub period: usize,
    pub stride: isize,
    /// The indices of its first part, and past its last.
    pub parts: [usize; 2],
}

/// A layout, as a tree whose root comes first.
#[derive(Debug)]
pub struct Table {
    id: u64,
    nodes: Vec<Node>,
    /// Has a bit wherever any of its numbers of bytes has one.
    offsets: usize,
}

impl Table {
    pub fn new(nodes: Vec<Node>) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let offsets = nodes.iter().fold(0, |bits, node| {
            bits | node.start | node.period | (node.displacement | node.stride) as usize
        });
        Self { id: IDS.fetch_add(1, Relaxed), nodes, offsets }
    }
}

/// Each table's id and copy, the least recently used first.
#[derive(Default)]
pub struct Tables(Mutex<VecDeque<(u64, Arc<Block>, usize)>>);

/// One copy, which can be started.
pub struct Packer {
    kernel: Handle,
    table: Arc<Block>,
    count: usize,
    arguments: [usize; 4],
}

impl Queue {
    /// For the `len` packed bytes from `skip` on, of data at `base`. `None` if it takes other means.
    pub fn packer(
        &mut self,
        direction: Direction,
        (table, base): (&Table, usize),
        (skip, len): (usize, usize),
        packed: usize,
    ) -> Option<Packer> {
        let offsets = table.offsets | base | skip | len | packed | WIDTHS[WIDTHS.len() - 1];
        let width = 1 << offsets.trailing_zeros();
        let kernel = self.context().kernel(Name::Pack(direction, width))?;
        let table = self.upload(table)?;
        let arguments = [table.address(), base, skip, packed];
        Some(Packer { kernel, table, count: len / width, arguments })
    }

    /// # Safety
    ///
    /// Until the work is done, both sides are valid, this context's kernels can reach them, and
    /// nothing else writes them.
    pub unsafe fn pack(&mut self, packer: Packer) -> Result<()> {
        self.keep(packer.table);
        // SAFETY: the caller's promise.
        unsafe { self.launch(packer.kernel, packer.count, packer.arguments) }
    }

    fn upload(&mut self, table: &Table) -> Option<Arc<Block>> {
        let context = self.context();
        let mut tables = context.kernels.tables.0.lock();
        let entry = match tables.iter().rposition(|(id, ..)| *id == table.id) {
            Some(at) => tables.remove(at)?,
            None => {
                let (len, room) = (size_of_val(&table.nodes[..]), Context::longest_block());
                let held =
                    |tables: &VecDeque<(_, _, usize)>| tables.iter().map(|it| it.2).sum::<usize>();
                let in_arena = if len <= room / 2 { len } else { 0 };
                while tables.len() >= MOST_TABLES || held(&tables) + in_arena > room {
                    tables.pop_front();
                }
                let block = (in_arena > 0).then(|| context.block(len)).flatten();
                let block = block.or_else(|| context.block_outside_arena(len))?;
                // SAFETY: both have that length, and we wait. Then any stream may use the copy.
                unsafe {
                    self.copy(table.nodes.as_ptr().expose_provenance(), block.address(), len)
                }
                .ok()?;
                self.synchronize().ok()?;
                (table.id, Arc::new(block), in_arena)
            }
        };
        let block = entry.1.clone();
        tables.push_back(entry);
        Some(block)
    }
}

pub(super) fn names() -> impl Iterator<Item = Name> {
    WIDTHS
        .into_iter()
        .flat_map(|width| [Direction::Pack, Direction::Unpack].map(|it| Name::Pack(it, width)))
}

pub(super) fn body(direction: Direction, width: usize) -> String {
    let [from, to] = match direction {
        Direction::Pack => ["%place", "%packed"],
        Direction::Unpack => ["%packed", "%place"],
    };
    let (word, registers) = match width {
        16 => ("v2.u64".to_owned(), "{%value, %copies}"),
        _ => (format!("u{}", 8 * width), "%value"),
    };
    include_str!("packing.ptx").replace("@WIDTH@", &width.to_string())
        + &format!("    ld.global.{word} {registers}, [{from}];\n")
        + &format!("    st.global.{word} [{to}], {registers};\n")
}
