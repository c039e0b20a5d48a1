//! MPI-IO.

use std::path::PathBuf;

use ferrule_tests::{Job, Program, compile, mpiexec, needs_root};

const FUSE: &str = "65735546";
const LUSTRE: &str = "0bd00bd0";

/// To be preloaded. The head of its source lists its variables.
fn mock() -> PathBuf {
    Program::new("file/mock.c").flags(["-shared", "-fPIC"]).compile()
}

/// Three ranks run `network.c` on the mock, and must leave no file.
fn on_mock(locks: &str) -> Job {
    let script = r#"mpiexec -n 3 env LD_PRELOAD="$1" "$2" "$3" . .; test -z "$(ls -A)""#;
    Job::shell(script).args([mock(), compile("file/network.c")]).arg(locks).timeout(120)
}

#[test]
fn independent_writes_of_interleaved_numbers_leave_each_other_whole() {
    mpiexec(3, compile("file/interleaved.c")).succeeds();
}

#[test]
fn a_strided_write_to_a_full_disk_is_an_error() {
    needs_root!();
    let script = r#"mkdir small; unshare -m sh -c 'mount -t tmpfs -o size=1M none small && mpiexec -n 3 "$0" small/file' "$1""#;
    Job::shell(script).arg(compile("file/interleaved.c")).succeeds();
}

/// A server of two ranks outlives clients that `$CLIENT` starts, each of which dies one step later.
fn dying_clients() -> Job {
    let script = r#"for last in 0 1; do
            rm -f port
            mpiexec -n 2 "$2" server $last &
            until [[ -e port ]]; do kill -0 $!; sleep 0.05; done
            for ((step = 1; ; step++)); do
                kill -0 $!
                $CLIENT env LD_PRELOAD="$1" MOCK_KILL_AT=$step "$2" client $((1 - last)) && break
            done
            wait $!
        done
        test "$(ls -A)" = port"#;
    Job::shell(script).args([mock(), compile("file/dead_client.c")]).timeout(200)
}

#[test]
fn random_views_agree_with_a_model() {
    let program = compile("file/views.c");
    for ranks in [1, 2, 5] {
        mpiexec(ranks, &program).succeeds();
    }
    mpiexec(3, &program).env("FERRULE_TRANSPORTS", "tcp").succeeds();
}

#[test]
fn pointers_representations_and_errors_work_and_leave_no_files() {
    for ranks in ["1", "3"] {
        let job = Job::shell(r#"mpiexec -n "$1" "$2"; ls -A"#).arg(ranks);
        assert_eq!(job.arg(compile("file/features.c")).succeeds().stdout, "");
    }
}

#[test]
fn no_failure_of_a_write_is_lost() {
    for ranks in [1, 3] {
        mpiexec(ranks, compile("file/errors.c")).timeout(60).succeeds();
    }
}

#[test]
fn a_failure_of_a_file_that_is_never_closed_fails_the_job() {
    for (case, cause) in [("freed", "No space"), ("split", "No space"), ("sync", "quota")] {
        let outcome = mpiexec(2, compile("file/errors.c")).arg(case).timeout(60).fails();
        outcome.complains("MPI_Finalize").complains(cause);
    }
}

#[test]
fn the_hints_of_a_site_stripe_a_new_file_and_no_two_hosts_write_to_one_stripe() {
    let script = r#"mock=$1 program=$2
        printf '# ours\r\nstriping_unit 1000000\r\nSTRIPING_FACTOR\t8\r\nlonely\r\n' >hints
        export ROMIO_HINTS=hints MOCK_LAYOUT=layout MOCK_WRITES=writes
        run() {
            mpiexec -n 3 sh -c 'MOCK_HOST=host$PMI_RANK LD_PRELOAD="$0" exec "$@"' \
                "$mock" "$program" "$@"
        }
        run striping_factor 2
        run striping_unit 65536
        awk '$2 % 1048576 { exit 1 }' writes
        test "$(wc -l <writes)" = 12"#;
    let job =
        Job::shell(script).args([mock(), compile("file/stripes.c")]).env("MOCK_MAGIC", LUSTRE);
    let outcome = job.succeeds();
    assert_eq!(outcome.stdout, "1048576 2 1048576 2\n".repeat(2));
    outcome.complains("the hints in hints: 1 ignored, first line 4");
}

#[test]
fn locks_keep_apart_ranks_threads_and_opens() {
    on_mock("hold").succeeds();
}

#[test]
fn an_unknown_file_system_works_without_unaligned_direct_access() {
    on_mock("hold").env("MOCK_MAGIC", FUSE).succeeds();
    on_mock("hold").env("MOCK_MAGIC", FUSE).env("MOCK_DIRECT", "refused").succeeds();
}

#[test]
fn without_working_locks_only_atomic_mode_is_refused_on_one_node() {
    for locks in ["refused", "local"] {
        on_mock("fail").env("MOCK_MAGIC", LUSTRE).env("MOCK_LOCKS", locks).succeeds();
    }
}

#[test]
fn a_write_fails_where_neither_direct_access_nor_locks_make_it_safe() {
    let job = on_mock("fail").env("MOCK_MAGIC", FUSE).env("MOCK_DIRECT", "refused");
    job.env("MOCK_LOCKS", "refused").fails().complains("mount it with locks");
}

mod slow {
    use super::*;

    #[test]
    fn a_server_lets_go_of_a_file_whenever_its_client_dies() {
        dying_clients().env("CLIENT", "").succeeds();
    }
}

mod lab {
    use super::*;

    /// There the shared pointer is counted in a hidden file.
    #[test]
    fn a_server_lets_go_of_a_file_whenever_its_client_on_another_node_dies() {
        needs_root!();
        dying_clients().env("CLIENT", "mpiexec -host node1 -n 1").in_slurm_lab(2).succeeds();
    }

    #[test]
    fn files_are_right_on_nfs() {
        let script = r#"mock=$1 network=$2
            export FERRULE_TRANSPORTS=shm,tcp
            run() {
                echo "$*" >&2
                mpiexec -hosts node0,node1 -n 2 "$@"
                test -z "$(ls -A /run/export | tee /dev/stderr)"
            }
            run "$network" hold /run/export /run/nfs
            run "$network" hold /run/export /run/export /run/nfs
            run "$network" fail /run/export /run/nfs-nolock
            run "$network" fail /run/export /run/nfs-nostatd
            unknown=(env LD_PRELOAD="$mock" MOCK_MAGIC="$3")
            run "${unknown[@]}" "$network" fail /run/export /run/nfs-nolock
            run "${unknown[@]}" MOCK_DIRECT=refused "$network" hold /run/export /run/nfs
            mpiexec -hosts node0,node1 -n 2 "${unknown[@]}" MOCK_DIRECT=refused \
                "$network" fail /run/export /run/nfs-nolock || true"#;
        let job = Job::shell(script).args([mock(), compile("file/network.c")]).arg(FUSE);
        job.in_nfs_lab(2).timeout(900).succeeds().complains("does not see rank 0's lock");
    }
}
