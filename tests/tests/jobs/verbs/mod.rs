//! The verbs transport.

mod boot;
mod lab;
mod ports;

use ferrule_tests::*;

#[test]
fn the_check_runs_alone_and_in_a_job() {
    let devices = std::fs::read_dir("/sys/class/infiniband");
    if devices.is_ok_and(|mut devices| devices.next().is_some()) {
        skip!("what it finds depends on this machine's RDMA devices");
    }
    for job in [Job::new("ferrule-info"), mpiexec(3, "ferrule-info")] {
        let outcome = job.arg("--check").timeout(60).succeeds();
        for line in ["no RDMA device", "problems found: 0\n"] {
            assert_eq!(outcome.stdout.matches(line).count(), 1, "{outcome}");
        }
    }
}

#[test]
fn a_job_on_one_node_never_loads_libibverbs() {
    let job = mpiexec(2, compile("verbs/repeat.c")).args(["100000", "4"]).env("LD_DEBUG", "files");
    assert!(!job.succeeds().complains("libmpi").stderr.contains("libibverbs"));
}
