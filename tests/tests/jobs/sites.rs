//! Jobs as sites run them: behind wrappers, with GPUs, and with signals before their time is up.

use ferrule_tests::{Job, compile, mpiexec};
use nix::sys::signal::Signal;

/// A script that has the programs `$hello`, `$helper` and `$signalled`.
fn script(text: &str) -> Job {
    let start = r#"hello=$1 helper=$2 signalled=$3
        await() { until "$@" &>/dev/null; do sleep 0.05; done; }"#;
    let programs =
        ["hello", "helper", "signalled"].map(|name| compile(&format!("launch/{name}.c")));
    Job::shell(&format!("{start}\n{text}")).args(programs).timeout(120)
}

#[test]
fn a_rank_finds_mpiexec_through_a_wrapper_that_closes_or_reuses_descriptors() {
    let outcome = script(
        r#"mpiexec -n 2 bash -ec 'eval "$0 $PMI_FD>&-"; eval "$0 $PMI_FD>lock"; eval "$0 $PMI_FD</dev/null"
            "$0" 3>a 4>a 5>a 6>a 7>a 8>a 9>a' "$hello""#,
    )
    .succeeds();
    assert_eq!(outcome.stdout.matches("rank 1 of 2,").count(), 4, "{outcome}");
}

#[test]
fn a_program_that_a_rank_starts_is_a_world_of_one() {
    let outcome = script(r#"mpiexec -n 2 "$helper" "$hello""#).succeeds();
    assert_eq!(outcome.prints("world 2").stdout.matches("rank 0 of 1,").count(), 2, "{outcome}");
}

#[test]
fn a_second_signal_kills_ranks_that_outlast_the_first() {
    let stubborn = "trap 'echo heard' INT; echo up; while :; do sleep 0.1; done";
    let mut job = mpiexec(1, "env").args(["--default-signal", "sh", "-c", stubborn]).start();
    job.line_with("up");
    job.signal(Signal::SIGINT);
    job.line_with("heard");
    job.signal(Signal::SIGINT);
    assert_eq!(job.finish().status.code(), Some(130));
}

mod slow {
    use super::*;

    #[test]
    fn a_job_has_the_time_that_its_checkpoint_takes() {
        let outcome = script(
            r#"mpiexec -n 2 "$signalled" 15 8 & await test -e ready
            kill $!; wait $!"#,
        )
        .fails();
        assert_eq!(
            (outcome.status.code(), outcome.sorted_lines()),
            (Some(143), vec!["0:1", "1:1"])
        );
    }

    #[test]
    fn a_rank_that_dies_of_the_signal_ends_the_wait_for_the_others() {
        let outcome = script(
            r#"mpiexec -n 1 sh -c 'trap "" TERM; touch ready; sleep 600' : -n 1 sleep 600 &
            await test -e ready; kill $!; wait $!"#,
        );
        assert_eq!(outcome.fails().status.code(), Some(143));
    }
}

mod lab {
    use ferrule_tests::needs_root;

    use super::*;

    #[test]
    fn slurm_s_signal_reaches_every_rank_once() {
        needs_root!();
        // The lab's Slurm signals all processes of a step. With control groups it signals only the
        // step's own task, which the last line imitates.
        let outcome = script(
            r#"has_step() { squeue -hs | grep -q '\.0 '; }
            run() {
                rm -f ready
                id=$(sbatch --parsable -N"$1" -n2 -o log --wrap "exec mpiexec $signalled $2 1.5")
                await test -e ready
                await has_step
                await ssh "node$(($1 - 1))" 'pgrep -fP "$(pgrep -of "^[^ ]*mpiexec --internal-agent")" witness'
                eval "$3"
                while squeue -h | grep -q .; do sleep 0.1; done
                echo $(grep '^[01]:' log | sort)
            }
            run 2 10 'scancel --signal=USR1 $id'
            run 1 10 'scancel --signal=USR1 $id'
            run 2 15 'scancel --signal=TERM $id'
            run 2 10 'ssh node1 kill -USR1 "\$(pgrep -of \"^[^ ]*mpiexec --internal-agent\")"'"#,
        );
        assert_eq!(outcome.in_slurm_lab(2).succeeds().stdout, "0:1 1:1\n".repeat(4));
    }

    #[test]
    fn ranks_see_the_gpus_that_the_job_has_on_their_node() {
        needs_root!();
        let outcome = script(
            r#"echo 'echo $PMI_RANK:$CUDA_VISIBLE_DEVICES' >show
            for request in '-n4 --gpus=4' '--ntasks-per-node=2 --gpus-per-task=1' '-n2 --gres=gpu:2'; do
                salloc -Q -N2 $request mpiexec -n 2 -ppn 1 sh show | sort | xargs
            done
            CUDA_VISIBLE_DEVICES=1 salloc -Q -N2 -n2 --gpus=4 mpiexec sh show | sort | xargs
            # Another job holds the first GPU of node1.
            salloc -Q -w node1 --gres=gpu:1 --no-shell
            sbatch -Q -N2 -n2 --gpus=2 --gpus-per-node=1 -o log --wrap 'mpiexec sh show; touch done'
            await test -e done; grep '^[01]:' log | sort | xargs"#,
        );
        let expected = "0:0,1 1:0,1\n".repeat(3) + "0:1 1:1\n0:0 1:1\n";
        assert_eq!(outcome.in_slurm_lab(2).succeeds().stdout, expected);
    }

    #[test]
    fn the_universe_is_the_whole_allocation() {
        needs_root!();
        let outcome = script(
            r#"for mpi in pmi2 pmix none; do salloc -Q -N2 --ntasks-per-node=3 srun --mpi=$mpi -N1 -n1 "$helper"; done
            salloc -Q -N2 -n6 "$helper"
            salloc -Q -N2 -n6 -c2 srun --mpi=pmi2 -c2 -N1 -n1 "$helper"
            MPIEXEC_UNIVERSE_SIZE=6 srun --mpi=pmi2 -n1 "$helper""#,
        );
        assert_eq!(outcome.in_slurm_lab(2).succeeds().stdout, "world 1, universe 6\n".repeat(6));
    }

    #[test]
    fn a_job_spawns_after_mpiexec_was_installed_again() {
        needs_root!();
        let job = script(
            r#"mkdir bin; cp "$(command -v mpiexec)" bin; ln -s "$(dirname "$(command -v mpiexec)")/../lib" lib
            bin/mpiexec -hosts node1,node0 -n 1 -host node0 \
                sh -c 'cp bin/mpiexec new; mv new bin/mpiexec; exec "$0" "$1"' "$4" "$hello""#,
        );
        job.arg(compile("launch/parent.c"))
            .in_slurm_lab(2)
            .succeeds()
            .prints("rank 0 of 1,")
            .prints("node1");
    }
}
