//! Jobs that outlive their links, on Soft-RoCE.

mod lab {
    use std::collections::HashMap;

    use ferrule_tests::*;

    use super::super::boot::{Case, boot};

    const WITH_FILTERS: &[&str] =
        &["--rails", "2", "--module", "sch_ingress", "--module", "cls_u32", "--module", "act_gact"];

    /// `./cut NODE...` drops the RoCE packets that reach those nodes, and lets TCP pass. Dropping
    /// them as they leave would lock up the sender's kernel.
    const SCRIPTS: &str = r#"
cat >cut <<'END'
#!/bin/sh -e
for node; do
    ssh $node 'for device in eth0 eth1; do
        tc filter add dev $device ingress protocol ip u32 match ip dport 4791 0xffff action drop
    done'
done
END
cat >restore <<'END'
#!/bin/sh -e
for node in node0 node1; do ssh $node 'tc filter del dev eth0 ingress; tc filter del dev eth1 ingress'; done
END
chmod +x cut restore
for node in node0 node1; do ssh $node 'tc qdisc add dev eth0 clsact; tc qdisc add dev eth1 clsact'; done"#;

    fn run(cases: &[(&str, &str)]) -> HashMap<String, Case> {
        let rounds = root().join("tests/programs/soak/rounds.c");
        let program = Program::new("verbs/failover.c").flags([rounds.to_string_lossy()]).compile();
        boot(2, WITH_FILTERS, &[("failover", program)], &[&[("scripts", SCRIPTS)], cases].concat())
    }

    #[track_caller]
    fn goes_on_over_tcp(case: &Case) {
        case.succeeds().says("all right").says("rxe").says_times("using TCP", 2);
        case.holds(case.numbers("tcp_received").iter().any(|&it| it > 0), "TCP takes over");
    }

    #[track_caller]
    fn goes_on_without(port: &str, case: &Case) {
        case.succeeds_on_verbs().says("all right").says(port).counts("failovers", 1..);
    }

    #[test]
    fn a_job_outlives_its_links() {
        let cases = run(&[
            (
                "cut",
                r#"mpiexec -hosts node0,node1 -ppn 2 -n 4 "$failover" traffic './cut node0 node1' ./restore"#,
            ),
            ("target", r#"$pair "$failover" target './cut node1' ./restore"#),
            // The links' sockets run over this rail too.
            (
                "first-rail",
                r#"$pair "$failover" traffic 'ip link set eth0 down' 'ip link set eth0 up'"#,
            ),
            (
                "fatal",
                r#"FERRULE_TRANSPORTS=shm,verbs $pair "$failover" traffic './cut node0 node1'"#,
            ),
        ]);
        goes_on_over_tcp(&cases["cut"]);
        goes_on_over_tcp(&cases["target"]);
        goes_on_without("rxe0:1", &cases["first-rail"]);
        cases["fatal"].fails().says("node0").says("node1").says("rxe").says("FERRULE_TRANSPORTS");
    }

    mod long {
        use super::*;

        #[test]
        fn a_job_outlives_further_kinds_of_cut() {
            let cases = run(&[
                ("blocked", r#"./cut node0 node1; $pair "$failover" traffic true ./restore"#),
                ("one-way", r#"$pair "$failover" traffic './cut node0' ./restore"#),
                ("sender", r#"$pair "$failover" sender './cut node0 node1' ./restore"#),
                (
                    "restored",
                    // It goes on until RoCE has carried data again.
                    r#"cat >flap <<'END'
                    sent() { rdma statistic show link | sed 's/.*rcvd_pkts \([0-9]*\).*/\1/' | paste -sd+; }
                    ./cut node0 node1
                    until grep -q 'using TCP' log; do sleep 0.2; done
                    ./restore
                    before=$(($(sent)))
                    until (($(sent) > before + 500)); do sleep 0.2; done
END
                    FERRULE_INTERNAL_RETRY_PERIOD_MS=2000 $pair "$failover" traffic 'bash -e flap' 2>&1 | tee log"#,
                ),
                (
                    "second-rail",
                    r#"$pair "$failover" traffic 'ip link set eth1 down' 'ip link set eth1 up'"#,
                ),
            ]);
            for name in ["blocked", "one-way", "sender", "restored"] {
                goes_on_over_tcp(&cases[name]);
            }
            goes_on_without("rxe1:1", &cases["second-rail"]);
        }
    }
}
