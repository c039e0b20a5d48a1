//! What the registration cache costs, apart from pinning: the device here is the simulated one.

use crate::verbs::Options;
use std::time::Instant;

use super::cluster::{Cluster, OPTIONS};
use super::fabric::Model;
use crate::transport::Rma;

const ROUNDS: u32 = 100_000;
const BUFFER: usize = 64 << 10;

#[test]
#[ignore = "a benchmark: run it with --release, --ignored and --nocapture"]
fn registration() {
    let memory = vec![0_u8; 1000 * BUFFER];
    let forgetful = Options { cache_limit: 0, ..OPTIONS };
    for (name, buffers, options) in
        [("hit", 1, OPTIONS), ("hit among 1000", 1000, OPTIONS), ("miss", 1, forgetful)]
    {
        let mut cluster = Cluster::star(0, 1, 1, Model::default(), options);
        let process = &mut cluster.processes[0];
        let mut buffers = memory.chunks(BUFFER).take(buffers).cycle();
        let start = Instant::now();
        for _ in 0..ROUNDS {
            let exposure = process.expose(buffers.next().unwrap());
            process.verbs.retire(exposure.unwrap(), 0);
        }
        println!("{name}: {:?}", start.elapsed() / ROUNDS);
    }
}
