//! The verbs transport.

mod boot;
mod check;
mod datagrams;
mod failover;
mod lab;
mod models;
mod ports;

use ferrule_tests::*;

#[test]
fn a_job_on_one_node_never_loads_libibverbs() {
    let job = mpiexec(2, compile("verbs/repeat.c")).args(["100000", "4"]).env("LD_DEBUG", "files");
    assert!(!job.succeeds().complains("libmpi").stderr.contains("libibverbs"));
}
