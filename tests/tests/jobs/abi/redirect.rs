//! Programs load Ferrule and not the MPI that they were built with, and `ferrule-info` knows it.

use ferrule_tests::{Job, Outcome, need, prefix, root};

/// A script that starts with `old/libmpi.so.12` and `old/libmpifort.so.12`, which end any process
/// that loads them. `$rpath` names their folder in the way that beats `LD_LIBRARY_PATH`, and
/// `program` is built with it. `tls NAME BYTES ALIGNMENT` makes a library with static TLS.
fn beside_an_old_mpi(script: &str) -> Job {
    let start = r#"sources=$1/tests/programs/abi/redirect rpath=-Wl,--disable-new-dtags,-rpath,$PWD/old
        cc() { command cc -w -fPIC -Wl,--no-as-needed "$@"; }
        old() { cc -shared "$sources/old.c" -Wl,-soname,"$1" -o "old/$1"; }
        tls() { cc -shared "$sources/tls.c" -DBYTES="$2" -DALIGNMENT="$3" -o "$1"; }
        build() { cc "$sources/program.c" -pthread -ldl -o "$@"; }
        mkdir old; old libmpi.so.12; old libmpifort.so.12
        build program old/libmpi.so.12 "$rpath""#;
    Job::shell(&format!("{start}\n{script}")).arg(root())
}

#[track_caller]
fn all_load_ferrule(script: &str) -> Outcome {
    let outcome = beside_an_old_mpi(script).succeeds();
    assert_eq!(outcome.stdout, "Ferrule\n".repeat(script.matches("mpiexec").count()), "{outcome}");
    outcome
}

#[test]
fn wrappers_and_their_arguments_keep_the_redirection() {
    all_load_ferrule(
        r#"build plain old/libmpi.so.12
        mpiexec -n 1 sh -c ./program ./plain
        mpiexec -n 1 env LD_LIBRARY_PATH="$PWD/old" ./plain"#,
    );
}

#[test]
fn no_library_brings_in_the_old_mpi() {
    all_load_ferrule(
        r#"cc -shared -xc /dev/null -xnone old/libmpifort.so.12 "$rpath" -o below.so
        build linked ./below.so old/libmpi.so.12; build plain old/libmpi.so.12
        mpiexec -n 1 ./linked
        mpiexec -n 1 ./plain ./below.so"#,
    );
}

#[test]
fn no_other_name_brings_in_the_old_mpi() {
    all_load_ferrule(
        r#"ln -s libmpi.so.12 old/libmpi.so; old libmpi.so.12.4.1; old libmpi-1a2b3c4d.so.12.4.1
        cc -shared "$sources/old.c" -o old/libmpich.so.12; build by_path "$PWD/old/libmpich.so.12"
        mpiexec -n 1 ./by_path
        mpiexec -n 1 ./program libmpi.so "$PWD/old/libmpi.so" old/libmpi.so.12.4.1 old/libmpi-*"#,
    );
}

#[test]
fn programs_with_much_static_tls_load() {
    all_load_ferrule(
        r#"tls a.so 3000 8; tls b.so 4000000 64; tls aligned.so 100 4096
        build large ./a.so ./b.so old/libmpi.so.12 "$rpath" -fopenmp
        build aligned ./aligned.so old/libmpi.so.12 "$rpath"
        cc -shared -xc /dev/null -xnone old/libmpifort.so.12 "$rpath" -o later.so
        mpiexec -n 1 ./large ./later.so
        mpiexec -n 1 "$(ldd large | grep -o '/[^ ]*/ld-[^ ]*')" ./large
        mpiexec -n 1 env LD_PRELOAD="$PWD/b.so" sh -c ./program
        mpiexec -n 1 ./aligned"#,
    );
}

#[test]
fn a_restart_for_static_tls_leaves_no_trace() {
    let script = r#"tls big.so 100000 8; printf '#!/bin/sh\ncat; echo "$0 $2 $GLIBC_TUNABLES"' >script
        chmod +x script; echo input | GLIBC_TUNABLES=glibc.malloc.perturb=0 \
            mpiexec -n 1 env LD_PRELOAD=./big.so ./script '' 'a b'"#;
    let outcome = beside_an_old_mpi(script).succeeds();
    assert_eq!(outcome.stdout, "input\n./script a b glibc.malloc.perturb=0\n");
}

#[test]
fn a_preloaded_profiler_may_free_the_memory_of_libc() {
    all_load_ferrule(
        r#"echo '__attribute__((destructor)) void end() { __libc_freeres(); }' >end.c
        cc -shared -std=gnu89 end.c -o end.so
        mpiexec -n 1 env LD_PRELOAD="$PWD/end.so" ./program"#,
    );
}

#[test]
fn the_auditor_needs_no_library() {
    let auditor = prefix().join("lib/libferrule-redirect.so");
    let listing = Job::new("readelf").arg("-d").arg(auditor).succeeds();
    assert!(!listing.stdout.contains("NEEDED"), "{listing}");
}

#[test]
fn info_follows_the_redirection() {
    let script = r#"cc -shared -xc /dev/null -xnone old/libmpifort.so.12 "$rpath" -o below.so
        build linked ./below.so old/libmpi.so.12
        ferrule-info linked; ! FERRULE_REDIRECT=0 ferrule-info program"#;
    let outcome = beside_an_old_mpi(script).succeeds();
    let ours = prefix().join("lib/libmpifort.so.12");
    outcome.prints(&format!(
        "old/libmpifort.so.12\n  under Ferrule's mpiexec it loads {}",
        ours.display()
    ));
    outcome.prints("It would load parts of another MPI");
}

#[test]
fn info_refuses_any_part_of_another_mpi() {
    for library in ["libmpi_java.so.12", "libopen-pal.so.40", "libsolver.so.1"] {
        let script = r#"old "$2"; cc -shared -xc /dev/null -xnone "old/$2" "$rpath" -o below.so
            build linked ./below.so old/libmpi.so.12; ferrule-info linked"#;
        let report = beside_an_old_mpi(script).arg(library).fails();
        report.prints("It would load parts of another MPI").prints(&format!("old/{library}\n"));
    }
}

mod slow {
    use super::*;

    #[test]
    fn valgrind_runs_programs_and_finds_only_their_errors() {
        need(&["valgrind"]);
        let outcome = all_load_ferrule(
            r#"tls big.so 100000 8; build large ./big.so old/libmpi.so.12 "$rpath"
            mpiexec -n 1 sh -c 'valgrind -q --error-exitcode=9 ./program'
            mpiexec -n 1 valgrind --error-exitcode=9 ./large"#,
        );
        outcome.complains("ERROR SUMMARY: 0 errors");
    }

    #[test]
    fn sanitizers_and_jemalloc_load() {
        need(&["libjemalloc2"]);
        // ThreadSanitizer fails on kernels that randomise addresses widely.
        all_load_ferrule(
            r#"build thread old/libmpi.so.12 "$rpath" -fsanitize=thread
            build address old/libmpi.so.12 "$rpath" -fsanitize=address
            mpiexec -n 1 sh -c 'setarch -R ./thread || ./thread'
            mpiexec -n 1 env ASAN_OPTIONS=detect_leaks=0 ./address
            mpiexec -n 1 env LD_PRELOAD=libjemalloc.so.2 ./program"#,
        );
    }
}
