//! MPI-IO.

use ferrule_tests::{Job, compile, mpiexec};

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
