//! `mpiexec --profile` on jobs with a planted cause. The judging has tests of its own, on made-up
//! records.

use std::fs;
use std::path::{Path, PathBuf};

use ferrule_generator::Abi;
use ferrule_tests::*;
use serde_json::{Value, json};

const PLANTED: &str = "profile/planted.c";

fn profiled(ranks: u32, program: &Path) -> Job {
    Job::new("mpiexec").args(["--profile", "-n", &ranks.to_string()]).arg(program)
}

/// The report in `folder`, where it and its page must be all that is left.
fn report_in(folder: &Path) -> Value {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths = Vec::from_iter(paths);
    paths.sort();
    let [page, json] = &paths[..] else { panic!("the job has left {paths:?}") };
    assert!(fs::read_to_string(page).unwrap().ends_with("</html>\n"));
    let report: Value = serde_json::from_slice(&fs::read(json).unwrap()).unwrap();
    assert_eq!(report["format"], 1);
    report
}

/// The ranks of each finding of that kind.
fn named(report: &Value, kind: &str) -> Value {
    let findings = report["findings"].as_array().unwrap().iter();
    findings.filter(|it| it["kind"] == kind).map(|it| it["ranks"].clone()).collect()
}

fn call<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut calls = report["calls"].as_array().unwrap().iter();
    calls.find(|call| call["name"] == name).unwrap_or(&Value::Null)
}

#[track_caller]
fn blames_rank_2(outcome: &Outcome) -> Value {
    let report = report_in(&outcome.folder());
    assert_eq!(named(&report, "late_rank"), json!([[2]]), "{outcome}");
    outcome.complains(&format!("rank 2 on {}", report["ranks"][2]["host"].as_str().unwrap()));
    report
}

/// The planted program in each ABI and in Fortran.
fn in_each_abi() -> Vec<PathBuf> {
    let prefix = prefix_with_all_abis();
    let in_c = Abi::ALL.map(|abi| {
        let (include, lib) = (prefix.join(abi.include_folder()), prefix.join("lib"));
        let flags = [include, lib.join(abi.sonames()[0]), lib].map(|it| it.display().to_string());
        let [include, library, lib] = flags;
        let flags = [format!("-I{include}"), library, format!("-Wl,-rpath,{lib}")];
        Program::new(PLANTED).compiler("cc").flags(flags).compile()
    });
    let in_fortran = Program::new("profile/planted.f90").compiler(prefix.join("bin/mpifort"));
    in_c.into_iter().chain([in_fortran.compile()]).collect()
}

#[test]
fn a_late_rank_is_named_in_each_abi_with_the_call_and_its_line() {
    let programs = in_each_abi();
    let jobs = programs.iter().enumerate().map(|(index, program)| {
        let arguments = (index < Abi::ALL.len()).then_some("allreduce");
        profiled(4, program).args(arguments).using(prefix_with_all_abis()).start()
    });
    let places = ["sum_up at planted.c:23"; 3].into_iter().chain([" at planted.f90:25"]);
    for (job, place) in Vec::from_iter(jobs).into_iter().zip(places) {
        let outcome = job.finish();
        let report = blames_rank_2(outcome.complains("MPI_Allreduce").complains(place));
        let sums = call(&report, "MPI_Allreduce");
        assert_eq!([&sums["count"], &sums["bytes"], &sums["largest_bytes"]], [40, 40 * 32, 32]);
        let seconds = |field: &str| sums[field].as_f64().unwrap();
        assert!(seconds("waiting_seconds") > seconds("seconds") / 2.0, "{outcome}");
        assert!(outcome.status.success() && outcome.stderr.lines().count() <= 24, "{outcome}");
    }
}

#[test]
fn a_late_rank_is_named_however_it_is_waited_for() {
    let program = compile(PLANTED);
    let everywhere = ["allreduce", "ring", "fence", "lock", "finalize"];
    let receives = ["receive wait", "receive probe", "receive test", "receive wildcard"];
    for (transports, cases) in [("shm", &everywhere[..]), ("tcp", &everywhere), ("shm", &receives)]
    {
        let jobs = cases.iter().map(|case| {
            profiled(4, &program)
                .args(case.split(' '))
                .env("FERRULE_TRANSPORTS", transports)
                .start()
        });
        for job in Vec::from_iter(jobs) {
            let report = blames_rank_2(&job.finish());
            let over_tcp = named(&report, "tcp_within_host") != json!([]);
            assert_eq!((over_tcp, named(&report, "slow_link")), (transports == "tcp", json!([])));
        }
    }
}

#[test]
fn a_balanced_job_blames_nobody() {
    for (transports, case) in [("shm", "balanced"), ("tcp", "balanced"), ("tcp", "stream")] {
        let job = profiled(4, &compile(PLANTED)).arg(case).env("FERRULE_TRANSPORTS", transports);
        let outcome = job.succeeds();
        let report = report_in(&outcome.folder());
        for kind in ["late_rank", "slow_link", "unexpected_queue"] {
            assert_eq!(named(&report, kind), json!([]), "{outcome}");
        }
    }
}

#[test]
fn two_ranks_on_one_core_are_named_in_each_abi() {
    let script = r#"core=$(awk -F '[-,\t]' '/^Cpus_allowed_list/ { print $2 }' /proc/self/status)
        mpiexec --profile -n 2 taskset -c "$core" "$1" stream"#;
    for program in in_each_abi() {
        let outcome = Job::shell(script).arg(program).using(prefix_with_all_abis()).succeeds();
        outcome.complains("rank 0 and rank 1 share core ");
        assert_eq!(named(&report_in(&outcome.folder()), "shared_core"), json!([[0, 1]]));
    }
}

#[test]
fn a_long_unexpected_queue_is_named() {
    let outcome = profiled(2, &compile(PLANTED)).arg("flood").succeeds();
    assert_eq!(named(&report_in(&outcome.folder()), "unexpected_queue"), json!([[0]]));
}

#[test]
fn calls_and_messages_are_counted_exactly_in_both_models() {
    for model in [None, Some("sessions")] {
        let outcome = profiled(2, &compile("profile/counts.c")).args(model).succeeds();
        let report = report_in(&outcome.folder());
        assert_eq!(report["complete"], true, "{outcome}");
        for name in ["MPI_Send", "MPI_Recv"] {
            assert_eq!(
                [&call(&report, name)["count"], &call(&report, name)["bytes"]],
                [6000, 600_000]
            );
        }
        assert_eq!(call(&report, "MPI_Rsend")["count"], 4);
        assert!(call(&report, "MPI_Ssend").is_null(), "a call within a call is part of that one");
        // Making the communicator takes a few bytes more.
        let cells = report["map"]["bytes"].as_array().unwrap().iter();
        let thousands =
            cells.map(|cell| json!([cell[0], cell[1], cell[2].as_u64().unwrap() / 1000]));
        assert_eq!(Value::from_iter(thousands), json!([[0, 1, 600], [1, 0, (3 << 20) / 1000]]));
    }
}

#[test]
fn sampling_loses_no_call_and_no_wait() {
    let outcome = profiled(2, &compile("profile/sampled.c")).succeeds();
    let report = report_in(&outcome.folder());
    let receives = call(&report, "MPI_Recv");
    assert_eq!(receives["count"], 40_010);
    assert!(receives["waiting_seconds"].as_f64().unwrap() > 0.3, "{outcome}");
}

#[test]
fn a_job_that_ends_badly_leaves_what_it_had() {
    let program = compile(PLANTED);
    let jobs =
        ["abort", "crash", "kill"].map(|how| profiled(4, &program).args(["end", how]).start());
    let timed_out = Job::new("mpiexec").args(["--profile", "--timeout", "8", "-n", "4"]);
    let timed_out = timed_out.arg(&program).args(["end", "hang"]).start();
    for (job, status) in jobs.into_iter().chain([timed_out]).zip([3, 139, 137, 124]) {
        let outcome = job.finish();
        assert_eq!(outcome.status.code(), Some(status), "{outcome}");
        // Where core files are on, one may lie there too.
        let files = fs::read_dir(outcome.folder()).unwrap().map(|entry| entry.unwrap());
        let cores = files.filter(|file| file.file_name().as_encoded_bytes().starts_with(b"core"));
        cores.for_each(|core| fs::remove_file(core.path()).unwrap());
        let report = blames_rank_2(outcome.complains("The job did not finish"));
        assert_eq!(
            (&report["complete"], &call(&report, "MPI_Allreduce")["count"]),
            (&json!(false), &json!(40))
        );
    }
}

#[test]
fn ranks_without_the_setting_hold_nobody_up() {
    let script = r#"on="env FERRULE_PROFILE=1"
        mpiexec -n 2 $on "$1" stream : -n 1 "$1" stream : -n 1 $on "$1" stream
        ferrule-info --profile ferrule-profile-*.ranks"#;
    let outcome = Job::shell(script).arg(compile(PLANTED)).succeeds();
    outcome
        .complains("FERRULE_PROFILE is not set on every rank")
        .complains("ferrule-info --profile");
    outcome.prints("No record was found of 1 rank.");
    assert_eq!(call(&report_in(&outcome.folder()), "MPI_Sendrecv")["count"], 30);
}

#[test]
fn names_stay_text_and_a_bad_folder_loses_only_the_files() {
    let script = r#"name=$'<b>\e[2J$(x)'; cp "$1" "$name"
        mpiexec --profile-dir 'new folder/a.b' -n 2 "./$name" stream
        mpiexec --profile-dir "$name/below" -n 2 "./$name" stream"#;
    let outcome = Job::shell(script).arg(compile(PLANTED)).succeeds();
    assert_eq!(outcome.stderr.matches("profile of <b>?[2J$(x): 2 ranks").count(), 2, "{outcome}");
    assert!(!outcome.complains("Set FERRULE_PROFILE_DIR").stderr.contains('\u{1b}'), "{outcome}");
    assert_eq!(
        report_in(&outcome.folder().join("new folder/a.b"))["programs"],
        json!(["<b>?[2J$(x)"])
    );
}

#[test]
fn the_profile_is_off_unless_it_is_asked_for() {
    let outcome = mpiexec(2, compile(PLANTED)).arg("stream").succeeds();
    assert_eq!((&*outcome.stderr, fs::read_dir(outcome.folder()).unwrap().count()), ("", 0));
}

mod lab {
    use super::*;

    /// Only what node1 sends to node2 is held to 4 MB/s.
    const SLOW_LINK: &str = r#"export FERRULE_PROFILE=1
        ssh node1 "tc qdisc add dev eth0 root handle 1: htb
            tc class add dev eth0 parent 1: classid 1:1 htb rate 32mbit quantum 1514
            tc filter add dev eth0 parent 1: protocol ip u32 match ip dst $(getent ahostsv4 node2 | awk '{ print $1; exit }') flowid 1:1"
        for index in 1 2 3 4; do
            FERRULE_PROFILE_DIR=$index srun --mpi=pmi2 -N 4 "${!index}" stream
        done
        FERRULE_PROFILE_DIR=aborted srun --mpi=pmi2 -N 4 "$1" end abort && exit 1
        ferrule-info --profile aborted/*.ranks"#;

    #[test]
    fn under_srun_a_slow_link_is_named_in_each_abi_and_an_abort_leaves_records() {
        needs_root!();
        let job = Job::shell(SLOW_LINK).args(in_each_abi()).using(prefix_with_all_abis());
        let outcome = job.in_slurm_lab(4).succeeds();
        for index in 1..=4 {
            let report = report_in(&outcome.folder().join(index.to_string()));
            assert_eq!(named(&report, "slow_link"), json!([[1, 2]]), "{outcome}");
            assert_eq!(named(&report, "late_rank"), json!([]), "{outcome}");
        }
        outcome.complains("link between rank 1 on node1 and rank 2 on node2 is slow");
        outcome.complains("ferrule-info --profile").prints("waited for rank 2 on node2");
    }
}
