//! `ferrule-info --check` on clusters without RDMA. The tests in `lab` run it with RDMA.

use ferrule_tests::*;

fn has_rdma_device() -> bool {
    std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}

#[test]
fn the_check_runs_alone_and_in_a_job() {
    if has_rdma_device() {
        skip!("what it finds depends on this machine's RDMA devices");
    }
    for job in [Job::new("ferrule-info"), mpiexec(3, "ferrule-info")] {
        let outcome = job.arg("--check").timeout(60).succeeds();
        for line in ["no RDMA device", "problems found: 0\n"] {
            assert_eq!(outcome.stdout.matches(line).count(), 1, "{outcome}");
        }
    }
}

#[test]
fn mistaken_options_are_refused() {
    for options in ["--strict", "--check --timeout 0", "--check --settings", "--missing --all"] {
        let outcome = Job::new("ferrule-info").args(options.split(' ')).fails();
        assert_eq!(outcome.status.code(), Some(2), "{outcome}");
    }
}

mod lab {
    use super::*;

    #[test]
    fn a_ring_of_nodes_is_measured_under_either_launcher() {
        needs_root!();
        if has_rdma_device() {
            skip!("what it finds depends on this machine's RDMA devices");
        }
        // On a busy machine a link may be slow enough to be a problem.
        let script =
            "mpiexec -hosts node0,node1,node2,node3,node4 -ppn 2 -n 10 ferrule-info --check || true
            srun --mpi=pmi2 -N5 -n10 ferrule-info --check || true
            srun --mpi=pmi2 -N2 ferrule-info --check";
        let outcome = Job::shell(script).in_slurm_lab(5).timeout(200).succeeds();
        for line in ["checked 5 nodes and 5 pairs", "  5 pairs: TCP\n", "  node[0-4]\n"] {
            assert_eq!(outcome.stdout.matches(line).count(), 2, "{outcome}");
        }
        outcome.prints("from node1: 1 MiB arrived by TCP");
    }

    #[test]
    fn a_pair_that_hangs_and_a_node_without_a_network_are_reported() {
        needs_root!();
        // node4 reports through node3, unless it takes the detour.
        let script = "ssh node3 ip neighbour replace 10.77.0.14 lladdr 2:0:0:0:0:1 dev eth0
            ssh node1 ip link set eth0 down
            mpiexec -hosts node0,node1,node2,node3,node4,node5 -ppn 1 ferrule-info --check --all --timeout 5";
        let outcome = Job::shell(script).in_slurm_lab(6).timeout(100).fails();
        assert_eq!(outcome.status.code(), Some(1), "{outcome}");
        outcome.prints("node3 <-> node4: no answer in time").prints("the link is dead or hangs");
        outcome.prints("PROBLEM: the node of rank 1: no report came");
        outcome.complains("rank 1 on node1: cannot bring this node's report");
    }
}
