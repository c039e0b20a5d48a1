//! Agents that start agents, and agents that share a Slurm step.

use ferrule_tests::*;

/// Runs `script` with an `ssh` that stays on this machine, and notes who has called it.
fn by_ssh(script: &str) -> Job {
    let ssh = r#"echo "${NODE:-head}" >>"$CALLS"
        [ "$1" != "$DOWN" ] && { [ -z "$NODE" ] || [ -z "$NO_KEYS" ]; } || { echo refused >&2; exit 255; }
        export NODE=$1; shift; exec sh -c "$*""#;
    let setup =
        r#"export FERRULE_SSH="sh $PWD/ssh" CALLS=$PWD/calls; hosts=$(seq -s, -f far%g 16)"#;
    let script =
        format!("{setup}\n{script}\necho \"$(grep -c head calls) of $(wc -l <calls) calls\"");
    Job::shell(&script).file("ssh", ssh).arg(compile("launch/hello.c"))
}

#[test]
fn over_ssh_the_head_starts_only_the_relays() {
    let job = by_ssh(r#"mpiexec -hosts $hosts -ppn 2 sh -c '"$0" && "$0"' "$1" | grep -c 'of 32'"#);
    job.succeeds().prints("64\n4 of 16 calls");
}

#[test]
fn the_head_starts_the_agents_that_a_relay_cannot() {
    let job = by_ssh(r#"NO_KEYS=1 mpiexec -hosts $hosts -ppn 1 "$1" | grep -c 'of 16'"#);
    job.succeeds().prints("16\n16 of 28 calls");
    for down in ["far1", "far2"] {
        let job = by_ssh(r#"mpiexec -hosts $hosts -ppn 1 "$1" || exit"#).env("DOWN", down);
        job.fails().complains(&format!("cannot reach {down}: refused"));
    }
}

#[test]
fn a_fault_tolerant_job_has_no_relay() {
    by_ssh(r#"mpiexec --with-ft ulfm -hosts $hosts -ppn 1 "$1""#)
        .succeeds()
        .prints("16 of 16 calls");
}

#[test]
fn input_output_and_failures_pass_the_relays() {
    let job = by_ssh("seq 200000 | mpiexec -hosts $hosts -ppn 1 --stdin 6 cat | tail -n 1");
    job.succeeds().prints("200000");
    for (action, cause) in [("exit 3", "rank 6 on far7 exited"), ("kill -9 $PPID", "lost far7")] {
        let script = format!(
            "mpiexec -hosts $hosts -ppn 1 sh -c '[ $PMI_RANK != 6 ] || {action}; exec sleep 100' || exit"
        );
        by_ssh(&script).fails().complains(cause);
    }
    let kill_relay = "mpiexec -hosts $hosts -ppn 1 sh -c '[ $PMI_RANK != 4 ] || kill -9 $PPID; exec sleep 100' || exit";
    by_ssh(kill_relay).fails().complains("lost far5");
}

mod lab {
    use super::*;

    /// Runs the program on ten nodes, and prints how many steps that takes.
    fn steps(before: &str) -> Outcome {
        let count = r#"mpiexec -ppn 2 sh -c '"$0" | grep -c "of 20"; echo step $(tr "\0" "\n" </proc/$PPID/environ | grep SLURM_STEP_ID)' "$1""#;
        let script = format!(
            r#"{before}; salloc -Q -N10 -n20 sh count "$1" >out; grep -cx 1 out; grep 'step .' out | sort -u | wc -l"#
        );
        let job = Job::shell(&script).file("count", count);
        job.arg(compile("launch/hello.c")).in_slurm_lab(10).timeout(120).succeeds()
    }

    #[test]
    fn one_step_starts_all_agents_but_those_that_do_not_turn_up() {
        needs_root!();
        assert_eq!(steps("true").stdout, "20\n1\n");
        // The agent of node3 cannot find itself in the plan. The others still share a step.
        let wrapper = r#"mkdir bin; PATH=$PWD/bin:$PATH
            echo 'exec /usr/bin/srun --task-prolog=$PWD/bin/rename "$@"' >bin/srun
            echo '[ $SLURMD_NODENAME != node3 ] || echo export SLURMD_NODENAME=other' >bin/rename
            sed -i '1i #!/bin/sh' bin/*; chmod +x bin/*"#;
        assert_eq!(steps(wrapper).stdout, "20\n2\n");
    }
}
