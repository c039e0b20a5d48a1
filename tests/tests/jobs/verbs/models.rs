//! Jobs on the models of three adapters. Verbs is the only transport, so every rank is a node.

use ferrule_tests::*;

fn job(adapter: &str, ranks: u32, program: &str) -> Job {
    let job = mpiexec(ranks, compile(program)).on_adapter(adapter).timeout(120);
    job.env("FERRULE_TRANSPORTS", "verbs").env("FERRULE_SECOND_LOOK", "0")
}

/// A model prints what it refuses, and Ferrule prints a link that it has had to replace.
#[track_caller]
fn passes_in_silence(job: Job) {
    let outcome = job.succeeds();
    assert!(outcome.prints("ok").stderr.is_empty(), "{outcome}");
}

mod slow {
    use super::*;

    #[test]
    fn the_point_to_point_tests_pass() {
        for adapter in ADAPTERS {
            passes_in_silence(job(adapter, 3, "p2p/suite.c").args(["7", "100000"]));
            let throttled = job(adapter, 2, "p2p/suite.c").args(["8", "100000"]);
            passes_in_silence(throttled.env("FERRULE_UNEXPECTED_LIMIT", "16K"));
            passes_in_silence(job(adapter, 2, "p2p/requests.c"));
            passes_in_silence(job(adapter, 2, "p2p/buffer_reuse.c"));
        }
    }

    #[test]
    fn the_window_tests_pass() {
        for adapter in ADAPTERS {
            for program in ["window/suite.c", "window/polling.c", "window/absent_target.c"] {
                passes_in_silence(job(adapter, 3, program));
            }
            passes_in_silence(job(adapter, 2, "window/merged.c"));
        }
    }

    #[test]
    fn strided_data_arrives_whole_and_long_runs_are_not_copied() {
        for adapter in ADAPTERS {
            passes_in_silence(job(adapter, 2, "verbs/strided.c").arg("any"));
            let job = job(adapter, 2, "verbs/strided.c").arg("long").env("FERRULE_STATS", "1");
            let outcome = job.succeeds();
            let words = outcome.prints("ok").stderr.split_whitespace();
            let copied = words.filter_map(|word| word.strip_prefix("verbs_copied="));
            let is_little =
                Vec::from_iter(copied.map(|bytes| bytes.parse::<u64>().unwrap() < 8192));
            assert_eq!(is_little, [true; 2], "{outcome}");
        }
    }

    #[test]
    fn a_job_outlives_the_loss_of_one_rail_or_both() {
        let mut cuts = [("next", "verbs", "after a failover"), ("3", "verbs,tcp", "using TCP")];
        for adapter in ADAPTERS {
            let messages = job(adapter, 3, "p2p/suite.c").args(["7", "100000", "2"]);
            let jobs = [messages, job(adapter, 3, "window/suite.c")];
            for (job, (rails, transports, report)) in jobs.into_iter().zip(cuts) {
                let job = job.env("ADAPTER_CUT_RAILS", rails).env("ADAPTER_CUT_AFTER", "1000");
                let job = job.env("FERRULE_TRANSPORTS", transports);
                let outcome = job.env("FERRULE_VERBS_ACK_TIMEOUT", "12").succeeds();
                outcome.prints("ok").complains(report);
                assert!(!outcome.stderr.contains("model of"), "{outcome}");
            }
            cuts.reverse();
        }
    }

    #[test]
    fn queue_pairs_get_thread_domains_where_the_adapter_has_them() {
        for adapter in ADAPTERS {
            let job = job(adapter, 2, "p2p/requests.c").env("ADAPTER_TELL_THREAD_DOMAINS", "1");
            let outcome = job.succeeds();
            assert_eq!(outcome.stdout.contains("a thread domain"), adapter == "mlx5", "{outcome}");
        }
    }

    #[test]
    fn on_demand_paging_is_used_where_the_adapter_has_it() {
        for adapter in ADAPTERS {
            let job = job(adapter, 2, "p2p/buffer_reuse.c").env("FERRULE_VERBS_CACHE", "odp");
            let outcome = job.succeeds();
            let is_ignored = outcome.prints("ok").stderr.contains("has no on-demand paging");
            assert_eq!(is_ignored, adapter != "mlx5", "{outcome}");
        }
    }
}
