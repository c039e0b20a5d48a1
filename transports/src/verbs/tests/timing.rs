//! What the registration cache costs, apart from pinning: the device here is the simulated one.

use crate::verbs::Options;
use std::time::Instant;

use super::cluster::{Cluster, OPTIONS, link};
use super::fabric::Model;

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
        let verbs = &mut cluster.processes[0].verbs;
        let mut buffers = memory.chunks(BUFFER).take(buffers).cycle();
        let start = Instant::now();
        for _ in 0..ROUNDS {
            let exposure = verbs.expose(link(1), buffers.next().unwrap());
            verbs.retire(exposure.unwrap());
        }
        println!("{name}: {:?}", start.elapsed() / ROUNDS);
    }
}
