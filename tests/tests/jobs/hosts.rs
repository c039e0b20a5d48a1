//! Where `mpiexec` finds its hosts. The nodes of the Slurm lab stand for those of any scheduler.

mod lab {
    use ferrule_tests::*;

    /// `runs_on HOSTS COMMAND...` checks the host of each rank.
    const RUNS_ON: &str = r#"
        runs_on() {
            hosts=$(env "${@:2}" sh -c 'echo $PMI_RANK $(hostname)' | sort -n | cut -d' ' -f2 | xargs)
            [[ $hosts == "$1" ]] || { echo "${*:2}: ran on $hosts, not $1" >&2; exit 1; }
        }"#;

    fn check(script: &str) -> Outcome {
        Job::shell(&format!("{RUNS_ON}\n{script}")).in_slurm_lab(2).succeeds()
    }

    #[test]
    fn each_scheduler_gives_its_hosts() {
        needs_root!();
        check(
            r#"printf 'node1\nnode1\nnode0\n' >slots
            printf 'node1 2 all.q@node1 UNDEFINED\nnode0 1 all.q@node0 0,0\n' >pe
            for variable in {PBS_NODEFILE,LSB_DJOB_HOSTFILE,LOADL_HOSTFILE,COBALT_NODEFILE}=slots \
                LSB_MCPU_HOSTS='node1 2 node0 1' LSB_HOSTS='node1 node1 node0' PE_HOSTFILE=pe \
                {HYDRA_HOST_FILE,I_MPI_HYDRA_HOST_FILE,OMPI_MCA_orte_default_hostfile}=slots; do
                runs_on 'node1 node1 node0' SLURM_JOB_NODELIST= "$variable" mpiexec
            done
            runs_on node0 PE_HOSTFILE=pe mpiexec -host node0
            runs_on node1 LSB_HOSTS=node1 mpiexec --mca prte_default_hostfile slots
            ! LSB_MCPU_HOSTS='node0 1 node1' mpiexec true || exit"#,
        )
        .complains("LSB_MCPU_HOSTS: expected a host and its slots");
    }

    #[test]
    fn intels_variables_place_ranks() {
        needs_root!();
        check(
            r#"printf 'node0\nnode1\n' >both; printf 'node0:1\nnode1:3\n' >counts; echo node1 >one
            runs_on 'node0 node0 node0 node1' I_MPI_HYDRA_HOST_FILE=both I_MPI_PERHOST=3 mpiexec -n 4
            runs_on 'node0 node1' I_MPI_HYDRA_HOSTS_GROUP='node[0-1]' taskset -c 0 mpiexec
            runs_on 'node0 node1' I_MPI_PERHOST=AllCores taskset -c 0 mpiexec -f counts
            runs_on 'node0 node1' I_MPI_PERHOST=3 mpiexec -ppn 1 -f both
            runs_on 'node0 node1 node1 node1' I_MPI_PERHOST=2 mpiexec -machinefile counts
            runs_on 'node0 node1' I_MPI_PERHOST=1 salloc -Q -N2 -n6 mpiexec
            runs_on 'node1 node1' I_MPI_HYDRA_HOST_FILE=one salloc -Q -N2 mpiexec -n 2
            runs_on 'node0' HYDRA_HOST_FILE=one salloc -Q -N1 -w node0 mpiexec -n 1
            ! I_MPI_PERHOST=some mpiexec true || exit"#,
        )
        .complains("ignoring HYDRA_HOST_FILE, since node1 is not in this Slurm job")
        .complains("I_MPI_PERHOST: expected a number");
    }

    #[test]
    fn a_first_label_does_not_make_a_host_ours() {
        needs_root!();
        check(
            r#"echo "$(getent hosts node0 | cut -d' ' -f1) node0.lab.invalid" >>/etc/hosts
            echo "$(getent hosts node1 | cut -d' ' -f1) node0.other.invalid" >>/etc/hosts
            echo "$(getent hosts node1 | cut -d' ' -f1) node1.lab.invalid" >>/etc/hosts
            printf '#!/bin/sh\necho "ssh to $1" >&2; exit 255\n' >refuse; chmod +x refuse
            export FERRULE_SSH=$PWD/refuse
            runs_on 'node0 node0 node0' mpiexec -hosts node0.lab.invalid,NODE0,localhost.localdomain
            runs_on node1 salloc -Q -N2 mpiexec -host node1.lab.invalid
            ! mpiexec -host node0.other.invalid true || exit
            ! salloc -Q -N2 mpiexec -host node1.other.invalid true || exit"#,
        )
        .complains("ssh to node0.other.invalid")
        .complains("ssh to node1.other.invalid");
    }
}
