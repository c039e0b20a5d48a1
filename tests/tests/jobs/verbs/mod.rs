//! The verbs transport.

mod boot;
mod lab;

use ferrule_tests::*;

#[test]
fn the_check_runs_alone_and_in_a_job() {
    for job in [Job::new("ferrule-info"), mpiexec(3, "ferrule-info")] {
        assert_eq!(job.arg("--check").run().stdout.matches("problems found").count(), 1);
    }
}

#[test]
fn a_job_on_one_node_never_loads_libibverbs() {
    let job = mpiexec(2, compile("verbs/repeat.c")).args(["100000", "4"]).env("LD_DEBUG", "files");
    assert!(!job.succeeds().complains("libmpi").stderr.contains("libibverbs"));
}
