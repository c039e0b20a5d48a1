//! The real `libibverbs` and kernel, on Soft-RoCE. A boot is slow, so each runs many cases.

use std::path::PathBuf;

use ferrule_tests::*;

use super::boot::boot;
use crate::window::LOST_CLIENTS;

const MIB: u64 = 1 << 20;

/// The protocols' own frames are copied, but come to less than this.
const LITTLE: u64 = 4096;

fn programs() -> Vec<(&'static str, PathBuf)> {
    let sources = [
        ("confine", "launch/confine.c"),
        ("freed", "verbs/freed.c"),
        ("meet", "verbs/meet.c"),
        ("repeat", "verbs/repeat.c"),
        ("sniff", "verbs/sniff.c"),
        ("stale", "verbs/stale.c"),
        ("steady", "verbs/steady.c"),
        ("strided", "verbs/strided.c"),
        ("suite", "p2p/suite.c"),
    ];
    sources.map(|(name, source)| (name, compile(source))).into()
}

/// Intel's binary, as its MPI ships it.
fn imb() -> (&'static str, PathBuf) {
    let find = Job::new(root().join("tests/labs/peer")).args(["impi", "which", "IMB-MPI1"]);
    ("imb", find.timeout(600).succeeds().stdout.trim().into())
}

#[test]
fn two_nodes_with_no_setting() {
    let connect = r#"mpiexec -n 1 "$meet" server | { read -r port; mpiexec -hosts $host -n 1 "$meet" client "$port"; }"#;
    let cases = boot(
        2,
        &[],
        &[programs(), vec![imb(), ("cuda", simulated_cuda())]].concat(),
        &[
            ("check", "$pair ferrule-info --check --timeout 100"),
            ("suite", r#"$pair "$suite" 1 8400000 1"#),
            ("gpu", r#"LD_LIBRARY_PATH=$cuda TEST_MEMORY=host,device $pair "$suite" 1 300000 1"#),
            ("small", r#"$pair "$steady" 320"#),
            ("large", r#"$pair "$repeat" 65536 200"#),
            ("strided", r#"$pair "$strided" long"#),
            ("no-userfaultfd", r#"$pair "$confine" "$repeat" 1048576 22"#),
            (
                "no-userfaultfd-at-one-end",
                r#"mpiexec -hosts node0,node1 -ppn 1 -n 1 "$confine" "$repeat" 1048576 4 : -n 1 "$repeat" 1048576 4"#,
            ),
            ("freed", r#"$pair "$freed""#),
            ("stale", r#"$pair "$stale""#),
            ("stale-as-user", r#"$pair $nobody "$stale""#),
            (
                "imb",
                r#"printf '8\n1048576\n' >lengths
                sent() { rdma statistic show link rxe0/1 | sed 's/.*sent_pkts \([0-9]*\).*/\1/'; }
                before=$(sent)
                mpiexec -hosts node0,node1 -ppn 2 -n 4 "$imb" -npmin 4 -iter 2 -msglen lengths PingPong Allreduce Alltoall
                echo "packets=$(($(sent) - before))""#,
            ),
            ("connect-afar", &format!("share_key; host=node1; {connect}")),
            ("connect-nearby", &format!("host=node0; {connect}")),
            ("spawn-afar", r#"mpiexec -n 1 "$meet" spawn node1"#),
            ("spawn-nearby", r#"mpiexec -n 1 "$meet" spawn node0"#),
            ("memlock-8M", r#"$pair prlimit --memlock=8388608 $nobody "$repeat" 10000000 2"#),
            ("memlock-64K", r#"$pair prlimit --memlock=65536 $nobody "$repeat" 100000 2"#),
            ("memlock-check", "prlimit --memlock=65536 $nobody ferrule-info --check"),
            (
                "memlock-demanded",
                r#"FERRULE_TRANSPORTS=verbs $pair prlimit --memlock=65536 $nobody "$repeat" 8 2"#,
            ),
            ("unknown-device", r#"FERRULE_VERBS_DEVICES=mlx5_0 $pair "$repeat" 8 2"#),
            (
                "site",
                r#"export UCX_RC_VERBS_TRAFFIC_CLASS=96 UCX_IB_PATH_MTU=2048 FERRULE_VERBS_MTU=1024
                "$sniff" eth0 $pair "$repeat" 20000 2"#,
            ),
            (
                "defaults-with-a-shared-address",
                r#"for node in node0 node1; do ssh $node ip address add 10.200.0.1/32 dev eth0; done
                "$sniff" eth0 $pair "$repeat" 20000 2"#,
            ),
            (
                "exhausted",
                r#"mount -t cgroup -o rdma none /sys/fs/cgroup; mkdir /sys/fs/cgroup/job
                echo 'rxe0 hca_object=2' >/sys/fs/cgroup/job/rdma.max; echo $$ >/sys/fs/cgroup/job/tasks
                $pair "$repeat" 8 2"#,
            ),
        ],
    );
    cases["check"]
        .succeeds()
        .says("from node1: 1 MiB arrived by verbs")
        .says("GID 1 (10.77.0.1/24)");
    cases["check"].says("memlock: unlimited").says("registration cache: userfaultfd");
    cases["suite"].succeeds_on_verbs().says("ok");
    cases["gpu"].succeeds_on_verbs().says("ok");

    let small = cases["small"].succeeds_on_verbs().counts("verbs_ring_messages", 290..);
    small.counts("verbs_work_requests", 320..335).counts("verbs_send_completions", ..=320 / 32);
    let large = cases["large"].succeeds_on_verbs().counts("verbs_sent", 100 * 65536..);
    large.counts("cache_registrations", 1..=1).counts("verbs_copied", ..2 * LITTLE);
    cases["strided"].succeeds_on_verbs().says("ok").counts("verbs_copied", ..2 * LITTLE);

    cases["no-userfaultfd"].succeeds_on_verbs().counts("cache_registrations", ..=0);
    cases["no-userfaultfd-at-one-end"].succeeds_on_verbs().counts("cache_registrations", ..=1);
    cases["freed"].succeeds_on_verbs();

    for stale in [&cases["stale"], &cases["stale-as-user"]] {
        stale.succeeds_on_verbs().counts("cache_invalidations", stale.numbers("replaced")[0]..);
    }

    let imb = cases["imb"].succeeds_on_verbs().counts("packets", 4 * MIB / 4096..);
    imb.counts("shm_received", MIB..).counts("verbs_sent", MIB..).counts("verbs_copied", ..MIB / 4);

    for name in ["connect-afar", "spawn-afar"] {
        cases[name]
            .succeeds_on_verbs()
            .counts("verbs_sent", MIB..)
            .counts("verbs_copied", ..LITTLE);
    }
    for name in ["connect-nearby", "spawn-nearby"] {
        cases[name].succeeds().counts("shm_received", MIB / 2..).counts("verbs_sent", ..=0);
    }

    cases["memlock-8M"].succeeds_on_verbs().counts("verbs_received", 10_000_000..);
    let fallback =
        cases["memlock-64K"].succeeds().counts("tcp_sent", 100_000..).says_once("using TCP");
    for case in [fallback, cases["memlock-check"].fails(), cases["memlock-demanded"].fails()] {
        case.says("RLIMIT_MEMLOCK is 64 KiB").says("ulimit -l unlimited");
    }
    cases["unknown-device"].succeeds().says_once("names mlx5_0, but the active ports are: rxe0:1");

    cases["site"]
        .succeeds_on_verbs()
        .counts("traffic_class", 96..=96)
        .counts("longest", 1024..1100);
    let defaults = cases["defaults-with-a-shared-address"].succeeds_on_verbs();
    defaults.counts("traffic_class", 106..=106).counts("longest", 4096..);
    let exhausted = cases["exhausted"].succeeds().says_once("using TCP in place of RDMA: on node0");
    exhausted.says("on rxe0:1").says("RDMA cgroup has run out");
}

mod long {
    use super::*;

    #[test]
    fn four_nodes_with_two_rails() {
        let cases = boot(
            4,
            &["--rails", "2"],
            &programs(),
            &[
                (
                    "four-nodes",
                    r#"mpiexec -hosts node0,node1,node2,node3 -ppn 1 -n 4 "$suite" 2 40000 1"#,
                ),
                ("two-rails", r#"$pair "$suite" 3 1100000 4"#),
                ("no-rings", r#"FERRULE_VERBS_RINGS=0 $pair "$suite" 4 40000 4"#),
                (
                    "no-shared-receive-queue",
                    r#"$pair env FERRULE_INTERNAL_NO_SHARED_RECEIVES=1 "$suite" 4 40000 4"#,
                ),
                (
                    "huge",
                    r#"$pair "$repeat" 27000000 1
                for rail in 0 1; do echo "rail_bytes=$(</sys/class/net/eth$rail/statistics/tx_bytes)"; done"#,
                ),
                (
                    "check-with-faults",
                    r#"ssh node3 ip link set eth1 down
                trap 'ssh node3 ip link set eth1 up' EXIT
                FERRULE_INTERFACES=eth0 mpiexec -hosts node0,node1,node2,node3 -ppn 1 \
                    -n 1 env FERRULE_TRANSPORTS=tcp ferrule-info --check --timeout 60 : -n 3 ferrule-info --check --timeout 60"#,
                ),
                (
                    "loss",
                    r#"for node in node2 node3; do ssh $node tc qdisc add dev eth0 root netem loss 2%; done
                export FERRULE_VERBS_DEVICES=rxe0 FERRULE_VERBS_ACK_TIMEOUT=15
                mpiexec -hosts node2,node3 -ppn 1 -n 2 "$suite" 5 100000 2
                ssh node2 rdma statistic show link rxe0/1 | sed 's/.*completer_retry_err \([0-9]*\).*/retries=\1/'"#,
                ),
                (
                    "gid-tables-differ",
                    r#"ip address flush dev eth1; ip address add 10.66.0.1/24 dev eth1; ip address add 10.77.1.1/24 dev eth1
                FERRULE_VERBS_DEVICES=rxe1 $pair ferrule-info --check --timeout 100"#,
                ),
            ],
        );
        for name in ["four-nodes", "two-rails", "no-rings", "no-shared-receive-queue", "loss"] {
            cases[name].succeeds_on_verbs().says("ok");
        }
        cases["two-rails"]
            .holds(cases["two-rails"].numbers("verbs_ring_messages") != [0, 0], "rings are used");
        cases["no-rings"].counts("verbs_ring_messages", ..=0);
        cases["huge"]
            .succeeds_on_verbs()
            .counts("rail_bytes", 9_000_000..)
            .counts("verbs_copied", ..LITTLE);
        cases["check-with-faults"]
            .fails()
            .says("PROBLEM: node3: rxe1:1 is DOWN, but other nodes use theirs")
            .says(
                "PROBLEM: both links of node0: TCP is used and not RDMA, since FERRULE_TRANSPORTS",
            )
            .says("node1 <-> node2: verbs on rxe0:1 (RoCE, ")
            .says(") and rxe1:1 (RoCE, ");
        cases["loss"].counts("retries", 1..);
        cases["gid-tables-differ"]
            .succeeds()
            .says("(10.77.1.1/24) <- rxe1:1, RoCE, GID 1 (10.77.1.2/24)");
    }
}

#[test]
fn windows_on_two_rails() {
    let sources = [
        ("absent_target", "window/absent_target.c"),
        ("computing_target", "window/computing_target.c"),
        ("flushes", "window/flushes.c"),
        ("lost_client", "window/lost_client.c"),
        ("mixed_routes", "window/mixed_routes.c"),
        ("polling", "window/polling.c"),
        ("suite", "window/suite.c"),
    ];
    // Ranks 0 and 1 are on node0, and rank 2 is on node1. Each has its own setting.
    let with_settings = |[first, second, third]: [&str; 3]| {
        format!(
            r#"mpiexec -hosts node0,node1 -ppn 2 -n 1 env FERRULE_{first} "$mixed_routes" \
                : -n 1 env FERRULE_{second} "$mixed_routes" \
                : -n 1 env FERRULE_{third} "$mixed_routes""#
        )
    };
    let [first_rail, second_rail] = ["VERBS_DEVICES=rxe0", "VERBS_DEVICES=rxe1"];
    let cases = boot(
        3,
        &["--rails", "2"],
        &sources.map(|(name, source)| (name, compile(source))),
        &[
            ("suite", r#"$pair "$suite" 5"#),
            ("suite-with-neighbours", r#"mpiexec -hosts node0,node1 -ppn 2 -n 3 "$suite" 3"#),
            ("absent-target", r#"mpiexec -hosts node0,node1 -ppn 2 -n 4 "$absent_target""#),
            ("computing", r#"$pair "$computing_target""#),
            ("polling", r#"$pair "$polling""#),
            ("flushes", r#"FERRULE_VERBS_RINGS=0 $pair "$flushes" 25"#),
            (
                "lost-clients",
                &format!(
                    "share_key; server_hosts='-hosts node1,node2 -ppn 1' server=100000 clients=1{LOST_CLIENTS}"
                ),
            ),
            ("one-without-verbs", &with_settings([first_rail, "TRANSPORTS=shm,tcp", first_rail])),
            // node2 routes between the rails, so that node1's first port reaches both of node0's.
            (
                "router",
                "ssh node2 'echo 1 >/proc/sys/net/ipv4/ip_forward'
                ssh node1 ip route add 10.77.1.1 via 10.77.0.3
                ip route add 10.77.0.0/24 via 10.77.1.3 metric 9",
            ),
            ("two-adapters", &with_settings([first_rail, second_rail, first_rail])),
        ],
    );
    for name in
        ["suite", "suite-with-neighbours", "absent-target", "computing", "polling", "lost-clients"]
    {
        cases[name].succeeds_on_verbs().says("ok");
    }
    // Soft-RoCE never acknowledges early, so this counts the flushes.
    let requests = cases["flushes"].succeeds_on_verbs().says("ok").numbers("verbs_work_requests");
    let flushes = requests.into_iter().max().unwrap();
    cases["flushes"].holds((200..250).contains(&flushes), "one read follows each of 100 writes");
    cases["one-without-verbs"].succeeds().says("ok");
    cases["router"].succeeds();
    cases["two-adapters"].succeeds_on_verbs().says("ok");
}
