//! Reduction kernels on data that stays in the first-level cache, and on data that does not.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ferrule_collectives::{Operator, Reducer};
use ferrule_datatype::Primitive;

const CASES: [(Operator, Primitive); 8] = [
    (Operator::Sum, Primitive::F64),
    (Operator::Max, Primitive::F32),
    (Operator::Sum, Primitive::I32),
    (Operator::Land, Primitive::I32),
    (Operator::Bor, Primitive::Byte),
    (Operator::Prod, Primitive::ComplexF64),
    (Operator::Maxloc, Primitive::PairF64I32),
    (Operator::Sum, Primitive::LONG_DOUBLE),
];

fn reductions(criterion: &mut Criterion) {
    for (operator, primitive) in CASES {
        let reducer = Reducer::predefined(operator, primitive).expect("the case is valid");
        let mut group = criterion.benchmark_group(format!("{} on {primitive:?}", operator.name()));
        for len in [12 << 10, 3 << 20] {
            // Zeroes stay zeroes, so no repetition meets a slow denormal.
            let (incoming, mut target) = (vec![0; len], vec![0; len]);
            group.throughput(Throughput::Bytes(len as u64));
            group.bench_function(BenchmarkId::from_parameter(len), |bencher| {
                bencher.iter(|| reducer.apply(black_box(&incoming), black_box(&mut target)));
            });
        }
    }
}

criterion_group!(benches, reductions);
criterion_main!(benches);
