//! The stacks of ranks that crash or hang.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use ferrule_generator::Abi;
use ferrule_tests::*;
use nix::sys::signal::Signal;

use super::source;

fn crash() -> PathBuf {
    compile("tools/crash.c")
}

/// "update_halo at crash.c:LINE"
fn fault() -> String {
    let text = std::fs::read_to_string(source("crash.c")).unwrap();
    let line = text.lines().position(|line| line.contains("/* the fault */")).unwrap();
    format!("\n    update_halo at crash.c:{}\n", line + 1)
}

/// Two ranks with the usual stack, and no core file.
fn crashing(program: PathBuf) -> Job {
    Job::shell(r#"ulimit -c 0 -s 8192 -n 512; mpiexec -n 2 "$@""#).arg(program)
}

#[test]
fn each_kind_of_crash_gets_its_stack_and_keeps_its_status() {
    let fault = fault();
    for (how, status, texts) in [
        ("segv", 139, ["SIGSEGV (Segmentation fault) at address 0x0, outside MPI", &fault]),
        ("abort", 134, ["SIGABRT (Aborted), outside MPI", "\n    crash at crash.c:"]),
        ("recursion", 139, ["the stack has overflowed", "(that call again and again)\n"]),
        ("heap", 134, ["SIGABRT", "\n    spoil_heap at crash.c:"]),
        ("jump", 139, ["outside MPI\n    0x0\n", "\n    crash at crash.c:"]),
        ("send", 139, [", in MPI_Send\n", "\n    MPI_Send\n    crash at crash.c:"]),
        ("callback", 139, [", in MPI_Reduce_local\n", &fault]),
        ("chained", 139, ["passing it on", &fault]),
        ("restored", 139, ["SIGSEGV", &fault]),
        ("threads", 139, ["\n    crash_in_thread at crash.c:", &fault]),
        ("stack", 139, ["SIGSEGV", &fault]),
    ] {
        let outcome = crashing(crash()).arg(how).fails();
        assert_eq!(outcome.status.code(), Some(status), "{outcome}");
        texts.iter().for_each(|text| _ = outcome.complains(text));
        assert_eq!(outcome.stderr.matches("mpiexec: rank 1 on ").count(), 2, "{outcome}");
        assert!(outcome.stderr.lines().last().unwrap().contains("was killed by"), "{outcome}");
        assert_eq!(outcome.stderr.contains("overflowed"), how == "recursion", "{outcome}");
        let reaches_main = outcome.stderr.contains("\n    main at crash.c:");
        assert_eq!(reaches_main, !["threads", "stack"].contains(&how), "{outcome}");
    }
}

#[test]
fn equal_stacks_are_printed_once() {
    // The shells keep one rank's death from ending the others.
    let job = mpiexec(3, "sh").args(["-c", r#"ulimit -c 0; "$0" segv all; touch $PMI_RANK; until [ -e 0 -a -e 1 -a -e 2 ]; do sleep 0.01; done"#]);
    let outcome = job.arg(crash()).fails();
    outcome.complains("mpiexec: ranks ");
    assert!(outcome.stderr.matches(&fault()).count() < 3, "{outcome}");
}

#[test]
fn a_crash_that_cannot_be_reported_still_ends_the_job() {
    let outcome = crashing(crash()).arg("no-descriptors").fails();
    outcome
        .complains("crashed with SIGSEGV; its stack could not be read")
        .complains("was killed by SIGSEGV");
    let alone = Job::new(crash()).args(["segv", "all"]).env("FERRULE_MPIEXEC", "/missing").fails();
    alone.complains("its stack could not be read");
    assert_eq!(alone.status.signal(), Some(Signal::SIGSEGV as i32));
}

#[test]
fn a_program_alone_prints_its_stack_unless_that_is_turned_off() {
    let job = || Job::new(crash()).args(["segv", "all"]);
    let outcome = job().fails();
    outcome.complains("ferrule: rank 0 on ").complains(&fault());
    assert_eq!(outcome.status.signal(), Some(Signal::SIGSEGV as i32));
    assert_eq!(job().env("FERRULE_CRASH_STACK", "0").fails().stderr, "");
}

#[test]
fn the_programs_own_handler_and_its_children_are_left_alone() {
    for how in ["recovered", "child"] {
        assert_eq!(crashing(crash()).arg(how).succeeds().stderr, "");
    }
}

#[test]
fn a_stripped_program_gets_addresses_or_its_separate_names() {
    let script = r#"objcopy --only-keep-debug --compress-debug-sections "$1" names; strip -o app "$1"
        ulimit -c 0; ! mpiexec -n 2 ./app send
        objcopy --add-gnu-debuglink=names app; ! mpiexec -n 2 ./app segv"#;
    let outcome = Job::shell(script).arg(crash()).succeeds();
    outcome.complains("\n    MPI_Send\n    app+0x").complains(&fault());
}

#[test]
fn every_abi_names_its_call() {
    for abi in Abi::ALL {
        let job = crashing(crate::abi::compile_for(abi, "tools/crash.c")).arg("send");
        job.using(prefix_with_all_abis()).fails().complains(", in MPI_Send\n");
    }
}

#[test]
fn cxx_and_fortran_names_are_readable_and_gfortran_still_reports() {
    crashing(compile("tools/crash.cpp")).fails().complains("Grid::update(int) at crash.cpp:");
    let program = Program::new("tools/crash.f90").flags(["-O0"]).compile();
    let outcome = crashing(program.clone()).fails();
    outcome.complains("solver::step at crash.f90:9").complains("Program received signal SIGSEGV");
    assert_eq!(outcome.status.code(), Some(139));
    crashing(program).arg("deep").fails().complains("the stack has overflowed");
}

fn waiting(how: &str) -> Job {
    mpiexec(2, compile("tools/waits.c")).arg(how)
}

#[test]
fn the_hang_report_shows_where_ranks_compute_and_wait() {
    let job = mpiexec(3, "sh").args(["-c", "\"$0\" compute; exit"]).arg(compile("tools/waits.c"));
    let mut job = job.env("FERRULE_HANG_REPORT", "1").start();
    job.line_with("computing");
    job.line_with("    main at waits.c:");
    job.signal(Signal::SIGQUIT);
    job.line_with("stack of rank 0:");
    job.signal(Signal::SIGTERM);
    let outcome = job.finish();
    outcome.complains("\n    compute at waits.c:");
    outcome.complains("stack of ranks 1-2:\n    MPI_Recv\n    receive at waits.c:");
    assert!(!outcome.stdout.contains("woken"), "{outcome}");
}

#[test]
fn ranks_that_take_turns_are_no_deadlock() {
    let job = Job::new("mpiexec").args(["--timeout", "2", "-n", "2"]);
    let outcome = job.arg(compile("tools/waits.c")).arg("turns").fails();
    outcome.complains("what each rank waits for");
    assert!(!outcome.stderr.contains("->"), "{outcome}");
}

#[test]
fn a_cycle_is_a_deadlock_only_without_other_threads() {
    for (how, transports, verdict) in [
        ("alone", "tcp", "deadlock: rank 0 -> rank 1 -> rank 0"),
        ("thread", "shm", "cycle: rank 0 -> rank 1 -> rank 0; another thread of rank 1 may end it"),
    ] {
        let mut job = waiting(how)
            .env("FERRULE_TRANSPORTS", transports)
            .env("FERRULE_HANG_REPORT", "1")
            .start();
        job.line_with("ferrule: rank 0 on ");
        job.line_with("ferrule: rank 1 on ");
        job.signal(Signal::SIGQUIT);
        assert_eq!(job.line_with(" -> ").trim(), verdict);
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_core_file_shows_the_fault() {
        let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
        let limit = Job::shell("ulimit -Hc").succeeds().stdout;
        if !pattern.starts_with("core") || limit.trim() != "unlimited" {
            skip!("core files are limited, or do not go to the working folder");
        }
        need(&["gdb"]);
        let script = r#"ulimit -c unlimited; ! mpiexec -n 2 "$1" segv
            gdb -nx -batch -ex 'frame 0' -ex 'print $_siginfo.si_code' "$1" core*"#;
        let outcome = Job::shell(script).arg(crash()).succeeds();
        outcome.complains("and dumped core").prints("update_halo () at").prints("$1 = 1\n");
    }

    #[test]
    fn a_jvm_keeps_its_use_of_signals() {
        if !Job::shell("command -v javac").run().status.success() {
            skip!("needs a JDK");
        }
        let methods = Program::new("tools/nulls.c").flags(["-shared", "-fPIC"]).compile();
        let outcome = mpiexec(1, "java").arg(source("Nulls.java")).arg(methods).succeeds();
        assert_eq!((&*outcome.stdout, &*outcome.stderr), ("caught 1001\n", ""));
    }
}

mod lab {
    use super::*;

    #[test]
    fn stacks_come_from_other_nodes_and_under_srun() {
        needs_root!();
        let script = r#"ulimit -c 0; ! mpiexec -hosts node0,node1 -n 2 "$1" segv
            for mpi in pmi2 pmix; do ! srun --mpi=$mpi -N2 -n2 "$1" segv; done
            ! srun --mpi=pmi2 -N1 -n4 "$1" abort all"#;
        let outcome = Job::shell(script).arg(crash()).in_slurm_lab(2).succeeds();
        outcome.complains("mpiexec: rank 1 on node1: SIGSEGV").complains("ferrule: ranks ");
        assert_eq!(
            outcome.stderr.matches("ferrule: rank 1 on node1: SIGSEGV").count(),
            2,
            "{outcome}"
        );
        assert_eq!(outcome.stderr.matches(&fault()).count(), 3, "{outcome}");
    }
}
