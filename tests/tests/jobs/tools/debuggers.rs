//! Debuggers find the ranks by the MPIR process acquisition interface.

mod slow {
    use ferrule_tests::*;

    /// The release build's link-time optimisation, and then `strip`, must leave the interface.
    #[test]
    fn a_stripped_mpiexec_has_the_symbols() {
        let job = Job::shell(r#"strip -o stripped "$1"/bin/mpiexec; nm -D stripped"#);
        let outcome = job.arg(optimised_prefix()).succeeds();
        let names = "Breakpoint being_debugged debug_state i_am_starter partial_attach_ok proctable proctable_size";
        names.split(' ').for_each(|name| _ = outcome.prints(&format!(" MPIR_{name}\n")));
    }
}

mod lab {
    use ferrule_tests::*;

    use crate::tools::source;

    /// Runs a script with the program as `$1`, and the folder of the gdb scripts as `$2`.
    fn debugging(script: &str) -> Outcome {
        need(&["gdb"]);
        let job = Job::shell(script).arg(compile("tools/first_message.c")).arg(source(""));
        let outcome = job.using(optimised_prefix()).in_slurm_lab(2).succeeds();
        for rank in 0..2 {
            let start = format!("entry {rank} node{rank} ");
            let line = outcome.stdout.lines().find(|line| line.starts_with(&start));
            assert!(line.is_some_and(|line| line.ends_with("/first_message")), "{outcome}");
        }
        outcome
    }

    #[test]
    fn gdb_starts_a_job_and_stops_a_remote_rank_before_its_first_message() {
        needs_root!();
        let outcome = debugging(
            r#"cp "$2"/attach .
            gdb -nx -batch -x "$2"/table.gdb -x "$2"/launch.gdb \
                --args mpiexec -hosts node0,node1 -n 2 sh -c '"$0"; exit' "$1"
            cat rank.log"#,
        );
        outcome
            .prints("state 1")
            .prints("in main (")
            .prints("received 42")
            .prints("exited normally");
    }

    #[test]
    fn gdb_finds_the_ranks_of_a_running_job() {
        needs_root!();
        let outcome = debugging(
            r#"mpiexec -hosts node0,node1 -n 2 "$1" stay >out & job=$!
            until [[ -s out ]]; do sleep 0.05; done
            gdb -nx -batch -p $job -x "$2"/table.gdb -ex table | tee table
            read -r _ _ host pid _ < <(grep '^entry 1 ' table)
            ssh "$host" grep -az ^PMI_RANK= /proc/"$pid"/environ
            kill $job; wait $job || true"#,
        );
        outcome.prints("PMI_RANK=1");
    }
}
