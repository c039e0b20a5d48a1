//! What every transport promises. Each test runs on all of them, through the public seam.

mod frames;
mod pair;
mod paths;

mod lab {
    #[test]
    fn the_contract_holds_on_the_real_libibverbs() {
        // The second run is as on an adapter that has no shared receive queue.
        let script = r#"export FERRULE_TRANSPORTS=verbs
            "$@" && FERRULE_INTERNAL_NO_SHARED_RECEIVES=1 "$@""#;
        let job = ferrule_tests::Job::shell(script).arg(std::env::current_exe().unwrap());
        let job = job.args(["contract::frames", "contract::paths", "--nocapture"]);
        job.in_rdma_lab(1).timeout(900).succeeds().complains("testing verbs");
    }
}
