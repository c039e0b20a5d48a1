//! What the registration cache costs, apart from pinning: the device here is the simulated one.

#![allow(dead_code, reason = "the simulation has more than this needs")]

#[path = "../tests/verbs/cluster.rs"]
mod cluster;
#[path = "../tests/verbs/device.rs"]
mod device;
#[path = "../tests/verbs/fabric.rs"]
mod fabric;
#[path = "../tests/verbs/heap.rs"]
mod heap;

use criterion::{Criterion, criterion_group, criterion_main};
use ferrule_transports::verbs::Options;

use crate::cluster::{Cluster, OPTIONS, link};
use crate::fabric::Model;

const BUFFER: usize = 64 << 10;

fn registration(criterion: &mut Criterion) {
    let memory = vec![0_u8; 1000 * BUFFER];
    let forgetful = Options { cache_limit: 0, ..OPTIONS };
    for (name, buffers, options) in
        [("hit", 1, OPTIONS), ("hit among 1000", 1000, OPTIONS), ("miss", 1, forgetful)]
    {
        let mut cluster = Cluster::star(0, 1, 1, Model::default(), options);
        let verbs = &mut cluster.processes[0].verbs;
        let mut buffers = memory.chunks(BUFFER).take(buffers).cycle();
        criterion.bench_function(&format!("registration/{name}"), |bencher| {
            bencher.iter(|| {
                let exposure = verbs.expose(link(1), buffers.next().unwrap());
                verbs.retire(exposure.unwrap());
            });
        });
    }
}

criterion_group!(benches, registration);
criterion_main!(benches);
