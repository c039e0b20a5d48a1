//! Random nested datatypes, small enough to be listed byte by byte.

use ferrule::datatype::{Constructor, Datatype, Distribution, Order, Predefined, Share, Slice};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

pub fn datatype() -> impl Strategy<Value = Datatype> {
    let named = select(&Predefined::ALL[..]).prop_map(Datatype::predefined);
    named.prop_recursive(4, 12, 2, |item| {
        let derived = constructor(item).prop_map(|constructor| constructor.commit().unwrap());
        derived.prop_filter("too large to list", |datatype| {
            let spans = [datatype.extent().abs(), datatype.plan().true_bounds().extent()];
            datatype.size() < 1 << 13 && spans.iter().all(|&span| span < 1 << 17)
        })
    })
}

fn constructor(item: BoxedStrategy<Datatype>) -> impl Strategy<Value = Constructor> {
    use Constructor::*;
    let (len, steps, bytes) = (|| 0..5usize, || -6..9isize, || -70..200isize);
    let order = || select(&[Order::C, Order::Fortran][..]);
    let item = || item.clone();
    prop_oneof![
        item().prop_map(Dup),
        (item(), 0..9usize).prop_map(|(item, count)| Contiguous { item, count }),
        (item(), 0..40usize, len(), steps()).prop_map(|(item, count, block_len, stride)| Vector {
            item,
            count,
            block_len,
            stride
        }),
        (item(), 0..12usize, 0..20usize, bytes()).prop_map(|(item, count, block_len, stride)| {
            HVector { item, count, block_len, stride }
        }),
        (item(), vec((steps(), len()), 0..12)).prop_map(|(item, blocks)| Indexed { item, blocks }),
        (item(), vec((bytes(), len()), 0..5)).prop_map(|(item, blocks)| HIndexed { item, blocks }),
        (item(), len(), vec(steps(), 0..5)).prop_map(|(item, block_len, displacements)| {
            IndexedBlock { item, block_len, displacements }
        }),
        (item(), len(), vec(bytes(), 0..5)).prop_map(|(item, block_len, displacements)| {
            HIndexedBlock { item, block_len, displacements }
        }),
        vec((bytes(), len(), item()), 0..5).prop_map(|fields| Struct { fields }),
        (item(), bytes(), bytes()).prop_map(|(item, lower, extent)| Resized {
            item,
            lower,
            extent
        }),
        (item(), vec(slice(), 1..4), order()).prop_map(|(item, slices, order)| Subarray {
            item,
            slices,
            order
        }),
        (item(), vec(share(), 1..3), 0..36usize, order()).prop_map(
            |(item, shares, rank, order)| {
                let processes = shares.iter().map(|share| share.processes).product();
                Darray { item, shares, processes, rank: rank % processes, order }
            }
        ),
    ]
}

fn slice() -> impl Strategy<Value = Slice> {
    (0..3usize, 1..4usize, 0..2usize).prop_map(|(start, len, after)| Slice {
        size: start + len + after,
        start,
        len,
    })
}

fn share() -> impl Strategy<Value = Share> {
    (1..14usize, 1..4usize, 0..3usize).prop_flat_map(|(size, processes, extra)| {
        let share = |distribution, processes| Share { size, distribution, processes };
        select(vec![
            share(Distribution::Whole(None), 1),
            share(Distribution::Block(None), processes),
            share(Distribution::Block(Some(size.div_ceil(processes) + extra)), processes),
            share(Distribution::Cyclic(None), processes),
            share(Distribution::Cyclic(Some(2 + extra)), processes),
        ])
    })
}
