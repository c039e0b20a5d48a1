//! A site's variables and its bad ports, on the models of adapters. Every rank is a node.

use ferrule_tests::*;

/// Runs `before` in the folder of the devices, and then a job that sends 100 kB each way.
fn job(adapter: &str, before: &str) -> Job {
    let script = format!(
        r#"(cd "$ADAPTER_FOLDER/sys/class/infiniband"; {before}); mpiexec -n 2 "$1" 100000 2"#
    );
    let job = Job::shell(&script).arg(compile("verbs/repeat.c")).on_adapter(adapter).timeout(60);
    job.env("FERRULE_TRANSPORTS", "verbs,tcp").env("FERRULE_STATS", "1")
}

#[track_caller]
fn says_once(outcome: &Outcome, text: &str) {
    assert_eq!(outcome.stderr.matches(text).count(), 1, "{text:?} in {outcome}");
}

#[track_caller]
fn stays_on_rdma(job: Job) -> Outcome {
    let outcome = job.succeeds();
    assert_eq!(outcome.stderr.matches(" tcp_sent=0 ").count(), 2, "{outcome}");
    outcome
}

/// The job warns once and takes TCP, or fails with the same words where it may not.
#[track_caller]
fn has_no_rdma(job: impl Fn() -> Job, cause: &str) {
    says_once(job().succeeds().complains("using TCP in place of RDMA: on "), cause);
    job().env("FERRULE_TRANSPORTS", "verbs").fails().complains(cause);
}

mod slow {
    use super::*;

    #[test]
    fn a_variable_that_cannot_be_read_gets_one_line() {
        let outcome = stays_on_rdma(job("mlx5", ":").env("UCX_IB_SL", "16"));
        says_once(&outcome, "UCX_IB_SL=16 is ignored: expected a whole number from 0 to 15");
    }

    #[test]
    fn a_missing_partition_is_named_with_its_variable() {
        let job = |adapter, key| job(adapter, ":").env("UCX_IB_PKEY", key);
        let cause = "mlx5_0:1 has no partition key 0x0005; correct or unset UCX_IB_PKEY";
        has_no_rdma(|| job("mlx5", "0x5"), cause);
        stays_on_rdma(job("mlx5", "0x7fff"));
        stays_on_rdma(job("mlx5", "0x5").env("FERRULE_VERBS_PKEY", "0xffff"));
        says_once(&stays_on_rdma(job("bnxt_re", "0x5")), "UCX_IB_PKEY is ignored: bnxt_re0:1");
    }

    #[test]
    fn a_port_that_is_not_active_is_named_with_the_fix() {
        stays_on_rdma(job("mlx5", "echo 1: DOWN >mlx5_0/ports/1/state"));
        let all = |state| job("mlx5", &format!("echo 1: {state} | tee */ports/1/state"));
        has_no_rdma(|| all("INIT"), "is INIT. It waits for a subnet manager");
        assert!(!all("DOWN").succeeds().stderr.contains("RDMA"));
        let demanding = all("DOWN").env("FERRULE_TRANSPORTS", "verbs");
        demanding.fails().complains("mlx5_0:1 of ").complains("is DOWN. Check its cable");
    }

    #[test]
    fn a_port_that_cannot_be_opened_costs_only_its_own_rail() {
        let outcome = stays_on_rdma(job("mlx5", "cp -r mlx5_0 hfi1_0"));
        says_once(
            &outcome,
            "leaving a port out: hfi1_0:1 is active, but libibverbs cannot drive it",
        );
    }

    #[test]
    fn rails_and_queue_pairs_are_as_many_as_the_site_asks_for() {
        let ndr = "echo '400 Gb/sec (4X NDR)' | tee */ports/1/rate";
        for (before, (name, value), count) in [
            (":", ("UCX_MAX_RNDV_RAILS", "1"), 1),
            (":", ("UCX_NET_DEVICES", "mlx5_1:1"), 1),
            (":", ("UCX_IB_NUM_PATHS", "3"), 6),
            (ndr, ("UCX_IB_NUM_PATHS", "auto"), 4),
        ] {
            let outcome =
                stays_on_rdma(job("mlx5", before).env(name, value).env("FERRULE_LOG", "info"));
            let connected = outcome.stderr.matches("connecting a queue pair").count();
            assert_eq!(connected, 2 * count, "{outcome}");
        }
    }
}
