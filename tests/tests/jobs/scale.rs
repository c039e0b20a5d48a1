//! What a rank holds as the job and the node grow.

use ferrule_tests::*;

#[test]
fn blocks_in_cells_may_be_shorter_or_longer_than_expected() {
    for choice in ["gatherv=linear", "gatherv=knomial,scatterv=knomial,alltoallv=bruck"] {
        mpiexec(5, compile("scale/unequal_blocks.c")).env("FERRULE_ALGORITHMS", choice).succeeds();
    }
}

#[test]
fn a_communicator_costs_each_rank_few_page_tables() {
    mpiexec(64, compile("scale/node_memory.c")).succeeds().prints("ok");
}

#[test]
fn a_limit_on_the_size_of_files_is_kept_or_named() {
    let limited = |window: &str| {
        let job = Job::shell(r#"ulimit -f 2048; mpiexec -n 4 "$@""#);
        job.arg(compile("scale/node_memory.c")).arg(window)
    };
    limited("4096").succeeds().prints("ok");
    limited("4000000").fails().complains("`ulimit -f` is 2048 KiB");
}

#[test]
fn a_look_at_a_long_list_of_requests_takes_all_that_has_arrived() {
    mpiexec(2, compile("scale/long_list.c")).succeeds();
}

/// Forty ranks that talk over TCP, with descriptors for less than half of their peers.
fn short_of_descriptors(launcher: &str, program: &str) -> Job {
    let script = format!(r#"{launcher} -n 40 sh -c 'ulimit -n 48; exec "$@"' - "$@""#);
    Job::shell(&script).arg(compile(program)).env("FERRULE_TRANSPORTS", "tcp").timeout(120)
}

#[test]
fn all_pairs_talk_within_a_low_limit_on_descriptors() {
    let job = short_of_descriptors("mpiexec", "scale/all_pairs.c").env("FERRULE_STATS", "1");
    let outcome = job.args(["8", "300000", "window"]).succeeds();
    assert!(!outcome.prints("40 ranks").stderr.contains("parked_links=0"));
}

mod lab {
    use super::*;

    /// `srun` does not end a step when one of its tasks dies.
    fn under_srun(case: &[&str]) -> Job {
        let job = short_of_descriptors("srun --overcommit --mpi=pmi2", "scale/absent.c");
        job.args(case).in_slurm_lab(1)
    }

    #[test]
    fn the_death_of_a_peer_whose_link_is_parked_is_noticed_and_its_exit_is_none() {
        needs_root!();
        for source in ["named", "any"] {
            under_srun(&["death", source]).fails().complains("lost rank 1");
        }
        under_srun(&["session"]).succeeds().prints("session: done");
    }
}

mod slow {
    use super::*;

    #[test]
    fn short_blocks_and_graphs_connect_few_ranks() {
        let job = mpiexec(160, compile("scale/few_peers.c")).env("FERRULE_TRANSPORTS", "tcp");
        job.timeout(180).succeeds();
    }
}
