//! A profiler sees each of Fortran's calls once, whichever names it wraps.

use ferrule_tests::*;

use super::source;

const CALLS: [&str; 7] = [
    "Allreduce",
    "Comm_create_keyval",
    "Comm_dup",
    "Comm_get_attr",
    "Comm_set_attr",
    "Finalize",
    "Init",
];

/// Builds the program in each of `styles` and the profiler in each form, and checks what rank 0 sees.
/// `job` gives the script the folder of sources, and then any words that go before a compiler.
fn sees_each_call_once(job: impl Fn(&str) -> Job, styles: &[&str]) {
    let script = r#"sources=$1; shift
        for style in $STYLES; do "$@" mpifort -DSTYLE=$style "$sources"/calls.F90 -o calls$style; done
        tool() { "${compiler[@]}" -fPIC -I"$sources"/.. "$sources"/wrappers.c -o "$@"; }
        compiler=("$@" mpicc)
        tool c -shared -DIN_C; tool fortran -shared -DIN_FORTRAN; tool both -shared -DIN_C -DIN_FORTRAN
        tool next -shared -DIN_C -DIN_FORTRAN -DBY_DLSYM; tool linked.o -c -DIN_C
        for style in $STYLES; do
            for tool in c fortran both next; do
                mpiexec -n 1 env LD_PRELOAD=./$tool ./calls$style : -n 1 ./calls$style >$tool$style
            done
        done
        "$@" mpifort -DSTYLE=$style "$sources"/calls.F90 linked.o -o linked
        mpiexec -n 1 ./linked : -n 1 ./calls$style >linked$style"#;
    let outcome = job(script).env("STYLES", styles.join(" ")).succeeds();
    let check = |name: String, others: &[&str], barrier: &str| {
        let text = std::fs::read_to_string(outcome.folder().join(&name)).unwrap();
        let mut seen = Vec::from_iter(text.lines());
        let mut expected = Vec::from_iter(others.iter().map(|call| format!("C {call}")));
        expected.push(format!("{barrier} Barrier"));
        seen.sort_unstable();
        expected.sort_unstable();
        assert_eq!(seen, expected, "{name}");
    };
    for style in styles {
        check(format!("c{style}"), &CALLS, "C");
        check(format!("fortran{style}"), &[], "Fortran");
        check(format!("both{style}"), &CALLS, "Fortran");
        check(format!("next{style}"), &CALLS, "Fortran");
    }
    check(format!("linked{}", styles.last().unwrap()), &CALLS, "C");
}

#[test]
fn in_every_style_of_fortran() {
    sees_each_call_once(|script| Job::shell(script).arg(source("")), &["77", "90", "8"]);
}

mod slow {
    use super::*;

    fn with_peer(peer: &str, script: &str) -> Job {
        let job = Job::shell(script).arg(source("")).arg(root().join("tests/labs/peer")).arg(peer);
        job.using(prefix_with_all_abis()).timeout(600)
    }

    #[test]
    fn built_with_other_mpis() {
        sees_each_call_once(|script| with_peer("mpich", script), &["77"]);
        sees_each_call_once(|script| with_peer("openmpi", script), &["77", "8"]);
    }

    #[test]
    fn eztrace_records_a_job() {
        need(&["eztrace"]);
        let script = r#""$2" "$3" mpicc -I"$1"/.. "$1"/first_message.c -o program
            mpiexec -n 2 eztrace -t openmpi ./program
            test -s program_trace/eztrace_log.otf2; grep -ac MPI_Send program_trace/eztrace_log.def"#;
        with_peer("openmpi", script).succeeds().prints("received 1");
    }
}
