//! Collectives in real jobs. The simulator's tests cover larger numbers of ranks.

use ferrule_tests::*;

/// From nothing to more than one of the segments in `SMALL_SEGMENTS`.
const COUNTS: [&str; 3] = ["0", "3", "301"];
const SMALL_SEGMENTS: (&str, &str) = ("FERRULE_COLLECTIVE_SEGMENT", "512");

/// Values of `FERRULE_ALGORITHMS` that between them force every algorithm that is a schedule.
fn every_choice() -> Vec<&'static str> {
    include_str!("../../programs/collective/choices.txt").lines().collect()
}

fn data(ranks: u32) -> Job {
    mpiexec(ranks, compile("collective/data.c"))
}

#[test]
fn the_default_choices_give_right_data() {
    data(5).args(["0", "1", "12", "13", "700", "20011", "150001"]).succeeds().prints("ok");
    data(3).args(COUNTS).env("FERRULE_TRANSPORTS", "tcp").succeeds().prints("ok");
}

#[test]
fn every_algorithm_gives_right_data_on_one_node() {
    for choice in every_choice() {
        let job = data(9).args(COUNTS).env(SMALL_SEGMENTS.0, SMALL_SEGMENTS.1);
        job.env("FERRULE_ALGORITHMS", choice).succeeds().prints("ok");
    }
}

#[test]
fn shared_memory_gives_right_data_at_any_size() {
    let all = ["barrier", "bcast", "reduce", "allreduce", "allgather", "alltoall"];
    let choice = all.map(|collective| format!("{collective}=shared")).join(",");
    data(4).args(["5", "4099", "50003"]).env("FERRULE_ALGORITHMS", choice).succeeds().prints("ok");
}

#[test]
fn sleepers_in_shared_memory_are_woken_with_no_link() {
    mpiexec(7, compile("collective/sleepers.c")).succeeds().prints("ok");
}

#[test]
fn an_allreduce_has_the_same_bits_on_all_ranks_and_in_every_run() {
    for transports in ["shm", "tcp"] {
        let job =
            || mpiexec(5, compile("collective/same_bits.c")).env("FERRULE_TRANSPORTS", transports);
        assert_eq!(job().succeeds().stdout, job().succeeds().stdout);
    }
}

#[test]
fn predefined_operations_agree_with_c() {
    mpiexec(1, compile("collective/operations.c")).succeeds();
}

#[test]
fn calls_progress_reuse_memory_and_refuse_bad_arguments() {
    for ranks in [2, 4] {
        mpiexec(ranks, compile("collective/behaviour.c")).succeeds();
    }
}

#[test]
fn checking_names_both_ranks_and_both_calls() {
    let outcome = mpiexec(3, compile("collective/disagree.c")).env("FERRULE_CHECK", "1").succeeds();
    for message in [
        "the collective: rank 0 calls MPI_Bcast (root 0, 4 bytes), but rank 2 calls MPI_Barrier",
        "the root: rank 0 calls MPI_Bcast (root 0, 4 bytes), but rank 2 calls MPI_Bcast (root 1,",
        "the operation: rank 0 calls MPI_Allreduce (MPI_SUM on I32, 4 bytes), but rank 2 calls MPI_Allreduce (MPI_MAX",
        "the size: rank 0 calls MPI_Allgather (4 bytes), but rank 2 calls MPI_Allgather (sending 8 bytes,",
        "but rank 2 calls MPI_Iallreduce (MPI_SUM on I32, 8 bytes)",
        "(root MPI_PROC_NULL), but remote rank 0 calls MPI_Gather (root 0,",
    ] {
        assert!(outcome.stdout.contains(message), "no {message:?} in {outcome}");
    }
}

#[test]
fn checking_passes_correct_calls() {
    data(4).args(COUNTS).env("FERRULE_CHECK", "1").succeeds().prints("ok");
}

#[test]
fn a_bad_table_or_choice_stops_the_start() {
    let with_table = |text| data(1).file("table", text).env("FERRULE_COLLECTIVE_TABLE", "table");
    with_table("# mine\r\nAllreduce * * -4k RING\r\n").succeeds();
    with_table("\nallreduce * * * rign")
        .fails()
        .complains("line 2")
        .complains("did you mean ring?");
    data(1).env("FERRULE_COLLECTIVE_TABLE", "/dev/zero").fails().complains("longer than 1 MiB");
    data(1).env("FERRULE_ALGORITHMS", "ring").fails().complains("such as allreduce=ring");
}

#[test]
fn a_short_allreduce_connects_few_ranks() {
    let job = mpiexec(32, compile("collective/scale.c")).env("FERRULE_TRANSPORTS", "tcp");
    let outcome = job.succeeds();
    let mean = |line: &str| line.split_whitespace().nth(2)?.parse::<f64>().ok();
    let sockets = Vec::from_iter(outcome.stdout.lines().filter_map(mean));
    assert!(sockets[1] - sockets[0] < 12.0, "{outcome}");
}

mod slow {
    use super::*;

    #[test]
    fn more_than_4_gib_arrive_whole() {
        if nix::sys::sysinfo::sysinfo().unwrap().ram_total() < 12 << 30 {
            skip!("it needs 12 GiB of memory");
        }
        mpiexec(2, compile("collective/huge.c")).succeeds();
    }
}

mod lab {
    use super::*;

    #[test]
    fn every_algorithm_gives_right_data_on_two_nodes() {
        needs_root!();
        let script = format!(
            r#"data=$1 bits=$2; shift 2
            run() {{ mpiexec -n 9 -hosts node0,node1 -ppn 5 "$@"; }}
            run "$data" 1 700 20011 70001
            [[ $(run "$bits") == "$(run "$bits")" ]]
            for choice; do FERRULE_ALGORITHMS=$choice {}={} run "$data" {}; done"#,
            SMALL_SEGMENTS.0,
            SMALL_SEGMENTS.1,
            COUNTS.join(" ")
        );
        let programs = ["collective/data.c", "collective/same_bits.c"].map(compile);
        let outcome =
            Job::shell(&script).args(programs).args(every_choice()).in_slurm_lab(2).succeeds();
        assert_eq!(outcome.stdout.matches("ok").count(), 1 + every_choice().len(), "{outcome}");
    }
}
