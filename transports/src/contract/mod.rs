//! What every transport promises. Each test runs on all of them, through the public seam.

mod frames;
mod pair;
mod paths;

mod lab {
    #[test]
    fn the_contract_holds_on_the_real_libibverbs() {
        let job = ferrule_tests::Job::new("env").arg("FERRULE_TRANSPORTS=verbs");
        let job = job.arg(std::env::current_exe().unwrap());
        let job = job.args(["contract::frames", "contract::paths", "--nocapture"]);
        job.in_rdma_lab(1).timeout(600).succeeds().complains("testing verbs");
    }
}
