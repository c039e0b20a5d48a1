//! `mpiexec` takes the command lines of Hydra, Intel MPI and Open MPI.

use std::fs;

use ferrule_tests::{Job, root};

/// A script in which `mpiexec` reaches every other host on this machine.
fn with_hosts(script: &str) -> Job {
    let job = Job::shell(&format!("export FERRULE_SSH=\"sh $PWD/here\"\n{script}"));
    job.file(
        "here",
        r#"[ "$1" != absent ] || { echo no such host >&2; exit 255; }; shift; eval "$*""#,
    )
}

#[test]
fn ranks_run_where_each_launcher_puts_them() {
    let folder = root().join("tests/programs/placement");
    let cases = fs::read_to_string(folder.join("cases.txt")).unwrap();
    let count = cases.lines().filter(|line| line.contains(" | ")).count();
    let outcome = Job::new(folder.join("compare")).arg("ferrule").succeeds();
    assert_eq!(outcome.stdout, format!("{count} equal, 0 different\n"));
}

#[test]
fn every_option_of_the_other_launchers_runs_the_job_or_says_what_to_write() {
    let list = fs::read_to_string(root().join("tests/programs/placement/options.txt")).unwrap();
    let options = list.lines().filter(|line| line.starts_with('-')).flat_map(|it| it.split("; "));
    let script = r#"echo localhost >hosts; echo 'rank 0=localhost slot=0' >ranks
        echo '-n 1 touch ran' >programs; echo '-x A=1 --mca a b' >options; echo 'a = b' >parameters
        set -f
        for option; do
            case $option in
                *' programs') rest= ;;
                *nolocal | *skip-launch-node) rest='-host far touch ran' ;;
                *) rest='-n 1 touch ran' ;;
            esac
            rm -f ran
            if mpiexec $option $rest >said 2>&1; then
                [[ -e ran ]] || grep -qE '^Usage:|^mpiexec \(Ferrule|may use processors' said
            else
                grep -q "^mpiexec: ${option%% *}: not supported: .* .* " said
            fi || echo "$option: $(<said)"
        done"#;
    assert_eq!(with_hosts(script).args(options).succeeds().stdout, "");
}

#[test]
fn a_file_of_programs_reads_the_same_however_it_was_typed() {
    let show = "sh -c 'echo $PMI_RANK $G $0'";
    let clean = format!("-genv G g -n 1 {show} 'a #1'\n-n 2 {show} b\n");
    let untidy = format!(
        "\u{feff}# it's two\r\n-genv G g\r\n\r\n\t-n\t1 {show} \"a #1\"  # first\r\n  \r\n-n 2 \\\r\n {show} b"
    );
    for (option, text) in [("-configfile", &clean), ("-configfile", &untidy), ("--app", &untidy)] {
        let outcome =
            Job::new("mpiexec").args([option, "programs"]).file("programs", text).succeeds();
        assert_eq!(outcome.sorted_lines(), ["0 g a #1", "1 g b", "2 g b"]);
    }
}

#[test]
fn what_is_wrong_is_named_and_no_rank_starts() {
    let ranks = |second: &str| format!("# ranks\nrank 0=localhost slot=0\n{second}\n");
    for (options, file, message) in [
        ("--rankfile file", ranks("rank 1=far slot=8000"), "rank file \"file\": line 3: "),
        ("--rankfile file", ranks("rank 1=far slot=0:8000"), "has no core 8000 in that socket"),
        ("--rankfile file", ranks("rank 1=absent slot=0"), "cannot reach absent: no such host"),
        ("--rankfile file -n 2", ranks(""), "the job has 2 ranks, and the rank file places only 1"),
        ("-hosts localhost,absent", String::new(), "cannot reach absent"),
        ("-f file", "localhost\nfar binding=user:8000".into(), "has no processor 8000"),
        ("-f file", "localhost\nfar binding=cor".into(), "line 2: \"cor\" is no part of a node"),
        ("-n 2 -genv I_MPI_PIN_PROCESSOR_LIST 8000,0", String::new(), "_LIST: "),
        ("-n 1 --cpu-list 0,8000", String::new(), "has no core 8000"),
        ("-n 3 -H localhost:2 --nooversubscribe", String::new(), "3 ranks do not fit into 2 slots"),
        ("-n 1 --nolocal", String::new(), "there is no other"),
        ("-genv CUDA_VISIBLE_DEVICES 4,5,6 -n 2 -gpus-per-proc 2", String::new(), "need 4 GPUs"),
        (
            "--app file :",
            "touch ran\n\n-n x true".into(),
            "\"file\": line 3: -n: expected a number",
        ),
        ("--app file :", "touch ran\necho 'a".into(), "line 2: a quote is not closed"),
        ("--app file :", "touch ran\n-n 2".into(), "line 2: it has no program"),
        ("--app file :", "--app file".into(), "line 1: --app: one file cannot name another"),
        ("--app file :", "# nothing".into(), "it names no program"),
    ] {
        let outcome =
            with_hosts(&format!("mpiexec {options} touch ran")).file("file", file).fails();
        outcome.complains(message);
        assert!(
            outcome.stderr.lines().count() == 1 && !outcome.folder().join("ran").exists(),
            "{outcome}"
        );
    }
}

#[test]
fn a_dry_run_reports_and_starts_nothing() {
    let line = "HWLOC_SYNTHETIC='pack:2 core:8 pu:1' mpiexec --do-not-launch --map-by socket -H localhost,far:2 touch ran";
    let outcome = with_hosts(line).succeeds();
    outcome.complains("may use processors 8-15");
    assert!(
        outcome.stderr.lines().count() == 3 && !outcome.folder().join("ran").exists(),
        "{outcome}"
    );
}

#[test]
fn output_goes_to_the_files_that_the_options_name() {
    let script = r#"job() { mpiexec -hosts localhost,far "$@" sh -c 'echo o$PMI_RANK; printf e$PMI_RANK >&2'; }
        echo stale >out.0.0
        job -outfile-pattern out.%g.%r -errfile-pattern 'err%%%p'
        job -outfile both -errfile both -prepend-pattern '%r: '
        job --output-filename '100%r' >copy 2>/dev/null
        job --output file=logs/five:nocopy,merge,tag
        job -output-from 1 --merge-stderr-to-stdout --tag-output >one
        job -prepend-timestamp --merge-stderr-to-stdout | grep -cE '^[0-9]{4}-[0-9-]{5} [0-9:]{8} : [oe][01]$' >times
        for file in out.* err* both 100*/1/*/* copy logs/* one times; do echo "$file" $(sort "$file"); done"#;
    let outcome = with_hosts(script).env("LC_ALL", "C").succeeds();
    let expected = "out.0.0 o0\nout.0.1 o1\nerr%0 e0\nerr%1 e1\n";
    assert!(outcome.stdout.starts_with(expected) && outcome.stderr.is_empty(), "{outcome}");
    for line in [
        "100%r/1/rank.0/stderr e0\n100%r/1/rank.0/stdout o0\n100%r/1/rank.1/stderr e1\n",
        "logs/five.1.1.err\nlogs/five.1.1.out [1,1]<stdout>: e1 [1,1]<stdout>: o1\n",
        "one [1,1]<stdout>:e1 [1,1]<stdout>:o1\n",
        "both 0: e0 0: o0 1: e1 1: o1\n",
        "copy o0 o1\n",
        "times 4\n",
    ] {
        outcome.prints(line);
    }
}

#[test]
fn an_output_file_that_cannot_be_written_ends_the_job() {
    for (line, message) in [
        ("mpiexec -n 2 -errfile-pattern absent/%r sleep 200", "\"absent/0\": No such file"),
        ("mpiexec -n 2 -outfile-pattern /dev/full yes", "\"/dev/full\": No space left"),
    ] {
        Job::shell(line).timeout(100).fails().complains(message);
    }
}

#[test]
fn input_reaches_every_rank_that_is_to_read_it() {
    let script = r#"head -c 1000000 /dev/urandom >data
        mpiexec -hosts localhost:2,far:2 --stdin all sh -c '[ $PMI_RANK = 1 ] || cmp data' <data
        echo word | mpiexec -hosts localhost:2,far:2 -l -s 1-2 cat
        mpiexec -hosts localhost,far -s all head -n 1 < <(yes)"#;
    assert_eq!(with_hosts(script).succeeds().sorted_lines(), ["[1] word", "[2] word", "y", "y"]);
}

#[test]
fn lists_of_variables_are_followed() {
    let script = r#"export A=a B1=b B2=b; show='echo $PMI_RANK $A $B1 $B2 ${CUDA_VISIBLE_DEVICES-}'
        echo 'shift; exec env -i sh -c "$*"' >here
        mpiexec -host far -genvlist A /bin/sh -c "$show" : -envlist B1 /bin/sh -c "$show" : -envall /bin/sh -c "$show"
        mpiexec -n 1 --unset-env 'B*' --prepend-env 'A[:]' first --append-env 'A[,]' last sh -c "$show"
        A= B1= CUDA_VISIBLE_DEVICES=7,5,3,1 mpiexec -n 2 -genvexcl B2 -gpus-per-proc 2 sh -c "$show""#;
    let expected = ["0 7,5", "0 a", "0 first:a,last", "1 3,1", "1 b", "2 a b b"];
    assert_eq!(with_hosts(script).succeeds().sorted_lines(), expected);
}

#[test]
fn a_deleted_folder_matters_only_without_wdir() {
    let script = "mkdir gone; cd gone; rmdir ../gone; mpiexec -n 1 -wdir / /bin/pwd; mpiexec true";
    Job::shell(script).fails().prints("/\n").complains("name one with -wdir");
}
