//! `mpiexec`, and starting under other launchers.

use ferrule_tests::{Job, Outcome, compile, mpiexec, root};
use nix::sys::signal::Signal;

fn hello() -> std::path::PathBuf {
    compile("launch/hello.c")
}

/// Runs one case of `lab.sh` on two nodes.
pub fn in_lab(case: &str) -> Outcome {
    let script = Job::new(root().join("tests/programs/launch/lab.sh"));
    script.arg(case).arg(hello()).arg(compile("launch/fail.c")).in_slurm_lab(2).succeeds()
}

#[test]
fn programs_of_one_job_get_their_own_settings() {
    let line = r#"mkdir sub; show='echo $PMI_RANK $G $L ${PWD##*/}'
        mpirun --allow-run-as-root --oversubscribe -x G=g -np 2 L=a sh -c "$show" \
            : -n 1 -env L b -wdir sub sh -c "$show""#;
    assert_eq!(
        Job::shell(line).succeeds().sorted_lines(),
        ["0 g a work", "1 g a work", "2 g b sub"]
    );
    let job = mpiexec(2, hello()).args([":", "-n", "3"]).arg(hello());
    job.succeeds().prints("rank 1 of 5, program 0").prints("rank 2 of 5, program 1");
}

#[test]
fn a_program_alone_is_a_world_of_one_unless_it_is_one_of_several() {
    Job::new(hello()).succeeds().prints("rank 0 of 1,");
    Job::new(hello()).env("OMPI_COMM_WORLD_SIZE", "4").fails().complains("one of several tasks");
    Job::new(hello())
        .env("PMI_FD", "77")
        .fails()
        .complains("PMI_FD=77 does not lead to a launcher");
}

#[test]
fn lines_of_different_ranks_never_mix() {
    let pieces =
        "for i in $(seq 300); do printf $PMI_RANK; printf -- -$PMI_RANK-; echo $PMI_RANK; done";
    let outcome = Job::new("mpiexec").args(["-l", "-n", "4", "sh", "-c", pieces]).succeeds();
    let expected = (0..4).flat_map(|rank| vec![format!("[{rank}] {rank}-{rank}-{rank}"); 300]);
    assert_eq!(outcome.sorted_lines(), Vec::from_iter(expected));
}

#[test]
fn input_goes_to_one_rank_and_bytes_stay_as_they_are() {
    let script = r#"head -c 3000000 /dev/urandom >data; mpiexec -n 3 cat <data | cmp data
        echo text | mpiexec -n 2 -l --stdin 1 cat"#;
    assert_eq!(Job::shell(script).succeeds().stdout, "[1] text\n");
}

#[test]
fn on_a_terminal_ranks_read_it_and_write_by_lines() {
    let line = "mpiexec -n 1 sh -c 'test -t 1 && read -r word && echo \"got $word\"'";
    Job::new("script").args(["-qec", line, "/dev/null"]).stdin("it\n").succeeds().prints("got it");
}

#[test]
fn a_reader_that_leaves_ends_the_job_quietly() {
    let outcome = Job::shell("mpiexec -n 2 yes | head -n 1").fails();
    assert_eq!((outcome.status.code(), &outcome.stderr[..]), (Some(141), ""));
}

#[test]
fn signals_reach_the_ranks() {
    let script = "trap 'echo usr1' USR1; trap 'echo term; exit' TERM; echo up; while :; do sleep 9 & wait; done";
    let mut job = mpiexec(1, "sh").args(["-c", script]).start();
    job.line_with("up");
    job.signal(Signal::SIGUSR1);
    job.line_with("usr1");
    job.signal(Signal::SIGTERM);
    assert_eq!(job.finish().prints("term").status.code(), Some(143));
}

#[test]
fn what_cannot_start_gets_one_line() {
    for (line, status, message) in [
        ("mpiexec -n 9 absent", 127, "cannot run \"absent\""),
        ("touch plain; mpiexec -n 9 ./plain", 126, "Permission denied"),
        ("mpiexec -n 9 -wdir absent true", 1, "no working folder"),
        ("mpiexec -f absent true", 1, "hostfile \"absent\": No such file"),
        ("mpiexec -f /dev/zero true", 1, "longer than 64 MiB"),
        ("FERRULE_SSH=absent mpiexec -host far true", 1, "cannot reach far: cannot run \"absent\""),
        ("FERRULE_STATS=ture mpiexec -n 9 true", 1, "did you mean true?"),
        ("ulimit -n 40; mpiexec -n 99 sleep 9", 1, "raise `ulimit -Hn`"),
    ] {
        let outcome = Job::shell(line).fails();
        outcome.complains(message);
        assert_eq!(
            (outcome.status.code(), outcome.stderr.lines().count()),
            (Some(status), 1),
            "{outcome}"
        );
    }
}

#[test]
fn an_agent_of_another_version_is_refused() {
    let job = Job::shell("mpiexec -launcher-exec 'sh old' -host far true");
    job.file("old", "echo ferrule-agent 0.0.1; cat")
        .fails()
        .complains("has Ferrule 0.0.1, and this host has");
}

#[test]
fn ranks_stay_within_the_allowed_processors() {
    let script = r#"cpu=$(grep -oP 'Cpus_allowed_list:.*?\K\d+$' /proc/self/status)
        taskset -c "$cpu" mpiexec -n 3 --bind-to core grep -cP "Cpus_allowed_list:\t$cpu$" /proc/self/status
        taskset -c "$cpu" mpiexec -n 3 "$1""#;
    Job::shell(script).arg(hello()).succeeds().prints("1\n1\n1\n");
}

#[test]
fn a_program_loads_ferrule_against_its_rpath() {
    let script = r#"mkdir old
        cc -shared -fPIC -Wl,-soname,libmpi.so.12 -o old/libmpi.so.12 old.c
        cc -o program program.c old/libmpi.so.12 -Wl,--disable-new-dtags,-rpath,"$PWD/old"
        ./program; mpiexec -n 1 ./program; mpiexec -n 1 sh -c ./program
        FERRULE_REDIRECT=0 mpiexec -n 1 ./program"#;
    let old = r#"#include <string.h>
        int MPI_Get_library_version(char *text, int *length) { return !strcpy(text, "Old MPI"); }"#;
    let program = r#"#include <stdio.h>
        int MPI_Get_library_version(char *, int *), length; char text[8192];
        int main(void) { MPI_Get_library_version(text, &length); printf("%.7s\n", text); }"#;
    let outcome = Job::shell(script).file("old.c", old).file("program.c", program).succeeds();
    assert_eq!(outcome.stdout, "Old MPI\nFerrule\nFerrule\nOld MPI\n");
}

mod slow {
    use super::*;

    #[test]
    fn other_mpis_launchers_form_the_whole_world() {
        for (peer, flags) in [("mpich", ""), ("mpich", "-pmi-port"), ("openmpi", "")] {
            let job = Job::new(root().join("tests/labs/peer")).args([peer, "mpiexec", "-n", "3"]);
            let job = job.args(flags.split_whitespace()).arg(hello());
            job.timeout(600).succeeds().prints("rank 2 of 3,");
        }
    }
}

mod lab {
    use ferrule_tests::{Job, needs_root, prefix, root};

    #[test]
    fn all_scenarios_pass() {
        needs_root!();
        let job = Job::new(root().join("tests/scenarios/run")).arg(prefix());
        job.env("SCENARIO_DIR", ".").timeout(600).succeeds().prints("16 passed, 0 failed");
    }

    #[test]
    fn remote_ranks_get_all_that_local_ones_do() {
        needs_root!();
        super::in_lab("remote");
    }

    #[test]
    fn jobs_start_in_every_way_under_slurm() {
        needs_root!();
        super::in_lab("slurm");
    }

    #[test]
    fn awkward_networks_work() {
        needs_root!();
        super::in_lab("networks");
    }
}
