//! Type maps as the standard defines them: every entry is listed, and nothing is clever.

use ferrule::datatype::{Constructor, Datatype, Distribution, Order, Predefined, Share};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Entry {
    Data(Predefined),
    LowerMarker,
    UpperMarker,
    /// The end of a struct's padding.
    PaddingEnd,
}

#[derive(Clone, Debug, Default)]
pub struct TypeMap(Vec<(Entry, isize)>);

impl TypeMap {
    pub fn of(datatype: &Datatype) -> Self {
        use Constructor::*;
        let constructor = datatype.constructor();
        let item = constructor.datatypes().next().map(Self::of).unwrap_or_default();
        let extent = item.extent();
        let strided = |count, len, stride| (0..count as isize).map(move |i| (i * stride, len));
        match *constructor {
            Named(named) => Self::named(named),
            Dup(_) => item,
            Contiguous { count, .. } => item.blocks([(0, count)]),
            Vector { count, block_len, stride, .. } => {
                item.blocks(strided(count, block_len, stride * extent))
            }
            HVector { count, block_len, stride, .. } => {
                item.blocks(strided(count, block_len, stride))
            }
            Indexed { ref blocks, .. } => item.blocks(blocks.iter().map(|b| (b.0 * extent, b.1))),
            HIndexed { ref blocks, .. } => item.blocks(blocks.clone()),
            IndexedBlock { block_len, ref displacements, .. } => {
                item.blocks(displacements.iter().map(|at| (at * extent, block_len)))
            }
            HIndexedBlock { block_len, ref displacements, .. } => {
                item.blocks(displacements.iter().map(|&at| (at, block_len)))
            }
            Struct { ref fields } => Self::structure(fields),
            Resized { lower, extent, .. } => item.resized(lower, extent),
            Subarray { ref slices, order, .. } => {
                let sizes = slices.iter().map(|slice| slice.size).collect();
                item.array(sizes, order, |dimension, index| {
                    let slice = slices[dimension];
                    (slice.start..slice.start + slice.len).contains(&index)
                })
            }
            Darray { ref shares, rank, order, .. } => {
                let sizes = shares.iter().map(|share| share.size).collect();
                item.array(sizes, order, |dimension, index| {
                    let later: usize =
                        shares[dimension + 1..].iter().map(|s| s.processes).product();
                    owner(shares[dimension], index) == rank / later % shares[dimension].processes
                })
            }
            Fortran { .. } => unreachable!("the strategies make no Fortran kinds"),
        }
    }

    /// Copies, each block given by its displacement in bytes and its length.
    pub fn blocks(&self, blocks: impl IntoIterator<Item = (isize, usize)>) -> Self {
        let extent = self.extent();
        let mut entries = Vec::new();
        for (start, len) in blocks {
            for copy in 0..len as isize {
                entries.extend(self.0.iter().map(|&(e, at)| (e, start + copy * extent + at)));
            }
        }
        Self(entries)
    }

    pub fn elements(&self) -> impl Iterator<Item = (Predefined, isize)> {
        self.0.iter().filter_map(|&(entry, at)| match entry {
            Entry::Data(named) => Some((named, at)),
            _ => None,
        })
    }

    /// The displacement of each packed byte.
    pub fn bytes(&self) -> Vec<isize> {
        self.elements().flat_map(|(named, at)| at..at + named.size() as isize).collect()
    }

    pub fn lower(&self) -> isize {
        let any = self.0.iter().map(|&(_, at)| at).min();
        self.markers(Entry::LowerMarker).min().or(any).unwrap_or(0)
    }

    pub fn extent(&self) -> isize {
        self.upper() - self.lower()
    }

    fn upper(&self) -> isize {
        let ends = self.elements().map(|(named, at)| at + named.size() as isize);
        let any = ends.chain(self.0.iter().map(|&(_, at)| at)).max();
        self.markers(Entry::UpperMarker).max().or(any).unwrap_or(0)
    }

    fn markers(&self, kind: Entry) -> impl Iterator<Item = isize> {
        self.0.iter().filter(move |(entry, _)| *entry == kind).map(|&(_, at)| at)
    }

    fn named(named: Predefined) -> Self {
        match (named, named.halves()) {
            (Predefined::Lb, _) => Self(vec![(Entry::LowerMarker, 0)]),
            (Predefined::Ub, _) => Self(vec![(Entry::UpperMarker, 0)]),
            (_, None) => Self(vec![(Entry::Data(named), 0)]),
            (_, Some((value, index))) => {
                let offset = value.size().max(index.size()) as isize;
                Self::structure(&[(0, 1, value.into()), (offset, 1, index.into())])
            }
        }
    }

    fn structure(fields: &[(isize, usize, Datatype)]) -> Self {
        let parts =
            fields.iter().flat_map(|(at, len, item)| Self::of(item).blocks([(*at, *len)]).0);
        let mut map = Self(parts.collect());
        let alignment = map.elements().map(|(named, _)| named.primitive().alignment()).max();
        if let (Some(alignment), None) = (alignment, map.markers(Entry::UpperMarker).max()) {
            let padding = (-map.extent()).rem_euclid(alignment as isize);
            map.0.push((Entry::PaddingEnd, map.upper() + padding));
        }
        map
    }

    fn resized(mut self, lower: isize, extent: isize) -> Self {
        self.0.retain(|(entry, _)| matches!(entry, Entry::Data(_)));
        self.0.extend([(Entry::LowerMarker, lower), (Entry::UpperMarker, lower + extent)]);
        self
    }

    /// The items of an array whose index is `chosen` in every dimension, in memory order.
    fn array(
        &self,
        sizes: Vec<usize>,
        order: Order,
        chosen: impl Fn(usize, usize) -> bool,
    ) -> Self {
        let total: usize = sizes.iter().product();
        let items = (0..total).filter(|linear| {
            (0..sizes.len()).all(|dimension| {
                let faster = match order {
                    Order::C => &sizes[dimension + 1..],
                    Order::Fortran => &sizes[..dimension],
                };
                chosen(dimension, linear / faster.iter().product::<usize>() % sizes[dimension])
            })
        });
        let extent = self.extent();
        let blocks = items.map(|linear| (linear as isize * extent, 1));
        self.blocks(blocks).resized(0, total as isize * extent)
    }
}

fn owner(Share { size, distribution, processes }: Share, index: usize) -> usize {
    match distribution {
        Distribution::Block(block) => index / block.unwrap_or(size.div_ceil(processes)),
        Distribution::Cyclic(block) => index / block.unwrap_or(1) % processes,
        Distribution::Whole(_) => 0,
    }
}
