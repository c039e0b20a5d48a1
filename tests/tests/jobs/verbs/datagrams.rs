//! Peers beyond the budget of queue pairs, on Soft-RoCE's unreliable datagrams.

mod lab {
    use ferrule_tests::*;

    use crate::verbs::boot::boot;

    #[test]
    fn a_small_budget_loses_nothing() {
        let programs = [
            ("all_pairs", compile("scale/all_pairs.c")),
            ("absent", compile("scale/absent.c")),
            ("suite", compile("p2p/suite.c")),
        ];
        let cases = boot(
            2,
            &[],
            &programs,
            &[
                (
                    "all-pairs",
                    r#"for node in node0 node1; do ssh $node tc qdisc add dev eth0 root netem loss 2%; done
                    trap 'for node in node0 node1; do ssh $node tc qdisc del dev eth0 root; done' EXIT
                    export FERRULE_VERBS_RC_BUDGET=2 FERRULE_VERBS_ACK_TIMEOUT=16 AWAIT_NO_SOCKET=1
                    mpiexec -hosts node0,node1 -ppn 3 -n 6 "$all_pairs" 0 8 5000 window 600000 20000 1"#,
                ),
                ("suite", r#"FERRULE_VERBS_RC_BUDGET=0 $pair $nobody "$suite" 1 100000 1"#),
                (
                    "sender",
                    r#"echo 'on() { tc qdisc add dev eth0 root netem loss 100%; }
                    off() { sleep 1; tc qdisc del dev eth0 root; }; $1' >cut.sh
                    FERRULE_VERBS_RC_BUDGET=0 $pair "$absent" sender 'sh cut.sh'"#,
                ),
                (
                    "receiver",
                    r#"FERRULE_VERBS_RC_BUDGET=0 FERRULE_PEER_TIMEOUT=3 $pair "$absent" receiver 9"#,
                ),
            ],
        );
        let all_pairs = cases["all-pairs"].succeeds_on_verbs().says(" 0 TCP connections");
        all_pairs.counts("verbs_sockets", ..=0).counts("verbs_datagrams", 1..);
        for counter in ["verbs_retransmissions", "verbs_promotions"] {
            all_pairs.holds(all_pairs.numbers(counter).iter().any(|&count| count > 0), counter);
        }
        all_pairs.counts("verbs_queue_pairs", ..=2);
        for name in ["suite", "sender", "receiver"] {
            cases[name]
                .succeeds_on_verbs()
                .counts("verbs_queue_pairs", ..=0)
                .counts("failovers", ..=0);
        }
        cases["sender"]
            .holds(cases["sender"].numbers("verbs_retransmissions") != [0, 0], "it resends");
    }
}
