//! The cost of one message as queues grow deep, with no transport in the way.

use std::collections::HashMap;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ferrule_base::JobId;
use ferrule_datatype::Buffer;
use ferrule_engine::{
    Binding, Connector, Engine, Job, Listener, Members, Options, Pattern, SendMode, Slots,
};

fn matching(criterion: &mut Criterion) {
    let job = Job::new(JobId::random(), 1, HashMap::new());
    let listener = Listener::bind().expect("the machine has sockets");
    let connector = Connector::new().expect("it has memory");
    let engine =
        Engine::start(listener, connector, job.clone(), 0, Options::default()).expect("it starts");
    let context = engine.open_context();
    let (peers, slots) = (Members::whole(&job), Slots::Same(context));
    engine.bind_context(context, Binding { my_rank: 0, peers, slots });

    let send = |tag| engine.send(context, 0, tag, Buffer::EMPTY, SendMode::Standard).unwrap();
    let post = |tag| {
        engine.start_receive(context, Pattern { source: Some(0), tag: Some(tag) }, Buffer::EMPTY)
    };
    let mut group = criterion.benchmark_group("matched in reverse");
    for depth in [1, 100, 100_000] {
        group.throughput(Throughput::Elements(depth as u64));
        group.bench_function(BenchmarkId::new("posted", depth), |bencher| {
            bencher.iter(|| {
                let receives = Vec::from_iter((0..depth).map(post));
                (0..depth).rev().for_each(send);
                receives.into_iter().for_each(|receive| drop(engine.finish(receive)));
            });
        });
        group.bench_function(BenchmarkId::new("unexpected", depth), |bencher| {
            bencher.iter(|| {
                (0..depth).for_each(send);
                (0..depth).rev().for_each(|tag| drop(engine.finish(post(tag))));
            });
        });
    }
}

criterion_group!(benches, matching);
criterion_main!(benches);
