//! Packing and unpacking 64 KiB in common shapes, in the pieces that a transport asks for.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ferrule_datatype::{Block, Buffer, Error, Layout, Plan, Primitive};

const MESSAGE_BYTES: usize = 64 << 10;
const PIECE_BYTES: usize = 8 << 10;

fn shapes() -> Result<Vec<(&'static str, Layout)>, Error> {
    let (int, double) = (Layout::element(Primitive::I32), Layout::element(Primitive::F64));
    let field =
        |displacement, count, of: &Layout| Block { displacement, count, layout: of.clone() };
    let irregular = (0..1024).map(|index| (index * 64 + index % 3 * 8, 1 + index as usize % 4));
    Ok(vec![
        ("contiguous", double.clone()),
        ("every second double", double.resized(0, 16)?),
        ("every second int", int.resized(0, 8)?),
        ("three doubles of four", double.contiguous(3)?.resized(0, 32)?),
        ("column of a matrix", double.resized(0, 520)?),
        ("struct with a hole", Layout::structure(vec![field(0, 1, &int), field(8, 3, &double)])?),
        ("irregular list", double.indexed(irregular)?),
    ])
}

fn packing(criterion: &mut Criterion) {
    for (name, layout) in shapes().expect("the shapes are valid") {
        let count = MESSAGE_BYTES / layout.size();
        let mut memory = vec![1; count * layout.extent() as usize];
        let plan = Arc::new(Plan::new(&layout));
        // SAFETY: `memory` holds `count` extents, and nothing else uses it.
        let buffer = unsafe { Buffer::typed(memory.as_mut_ptr(), count, &plan) };
        let pieces = || {
            let starts = (0..buffer.len()).step_by(PIECE_BYTES);
            starts.map(|start| (start, PIECE_BYTES.min(buffer.len() - start)))
        };
        let mut piece = [0; PIECE_BYTES];

        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Bytes(buffer.len() as u64));
        group.bench_function("pack", |bencher| {
            bencher.iter(|| {
                pieces().for_each(|(start, len)| buffer.pack(start, black_box(&mut piece[..len])));
            });
        });
        group.bench_function("unpack", |bencher| {
            bencher.iter(|| {
                pieces().for_each(|(start, len)| buffer.unpack(start, black_box(&piece[..len])));
            });
        });
    }
}

criterion_group!(benches, packing);
criterion_main!(benches);
