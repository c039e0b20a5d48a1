//! The verdicts on made-up fabrics.

use std::time::Duration;

use ferrule_transports::diagnostics::{Facts, Rail, UsablePort};

use super::survey::{Link, Node, NodeReport, Pair, Speed, Survey};
use super::{judge, report, schedule};

const PORTS: [&str; 2] = ["mlx5_0:1", "mlx5_1:1"];

fn node(place: usize) -> Node {
    let port = |name: &str| UsablePort {
        name: name.to_owned(),
        description: format!("{name}, InfiniBand, LID {place}"),
        gigabits: 200,
        mtu: 4096,
        partitions: vec![0x7fff],
    };
    let facts = Facts {
        lines: vec!["memlock: unlimited".to_owned()],
        has_device: true,
        allows_rdma: true,
        ports: PORTS.map(port).into(),
        ..Facts::default()
    };
    Node { host: format!("n{place:03}"), facts, warnings: Vec::new() }
}

/// Its speeds vary as those of a healthy fabric do.
fn link(place: usize) -> Link {
    let rail = |name: &str| Rail {
        names: [name; 2].map(str::to_owned),
        addresses: [name; 2].map(str::to_owned),
        network: "InfiniBand".to_owned(),
        gigabits: 200,
        mtu: 4096,
    };
    let latency = Duration::from_nanos(1000 + 60 * (place as u64 % 11));
    let speed = Speed { first: latency, latency, bandwidth: 48e9 - 1e9 * (place % 7) as f64 };
    let (transport, rails) = ("verbs".to_owned(), PORTS.map(rail).into());
    Link { transport, rails, possible_rails: Ok(2), speeds: [speed; 2], is_intact: true }
}

fn reports(count: usize) -> Vec<NodeReport> {
    let mut reports = Vec::from_iter((0..count).map(|place| NodeReport {
        place,
        node: node(place),
        pairs: Vec::new(),
        took_detour: false,
    }));
    for ends in schedule::pairs(count) {
        for (place, peer) in [(ends[0], ends[1]), (ends[1], ends[0])] {
            reports[place].pairs.push(Pair {
                ends,
                peer: Some(node(peer)),
                link: Ok(link(ends[0])),
            });
        }
    }
    reports
}

fn healthy(count: usize) -> Survey {
    Survey::new(&Vec::from_iter(0..count as u32), reports(count))
}

fn facts(survey: &mut Survey, place: usize) -> &mut Facts {
    &mut survey.nodes[place].as_mut().unwrap().facts
}

fn links_of(survey: &mut Survey, place: usize) -> impl Iterator<Item = &mut Link> {
    let links = survey.links.iter_mut().filter(move |(ends, _)| ends.contains(&place));
    links.map(|(_, link)| link.as_mut().unwrap())
}

fn fall_to_tcp(link: &mut Link) {
    (link.transport, link.rails) = ("tcp".to_owned(), Vec::new());
}

#[track_caller]
fn says(survey: &Survey, texts: &[&str]) -> String {
    let report = report::write(survey, &judge::judge(survey, false), false);
    let mut rest = &report[..];
    for text in texts {
        rest =
            rest.split_once(text).unwrap_or_else(|| panic!("{text:?} is not next in\n{report}")).1;
    }
    report
}

#[test]
fn a_thousand_healthy_nodes_take_a_few_lines() {
    let kind = "1000 pairs: verbs on mlx5_0:1 (InfiniBand, 200 Gb/s, MTU 4096) and mlx5_1:1";
    let speeds = "latency 1.3 µs (1.0 µs to 1.6 µs), bandwidth 45.0 GB/s (42.0 GB/s to 48.0 GB/s)";
    let report = says(&healthy(1000), &[kind, speeds, "n[000-999]", "problems found: 0\n"]);
    assert!(report.lines().count() < 15 && !report.contains("SLOW"), "{report}");
}

#[test]
fn a_port_that_differs_from_the_others_is_named() {
    for count in [4, 1000] {
        let mut survey = healthy(count);
        facts(&mut survey, 0).ports[1].gigabits = 100;
        facts(&mut survey, 1).ports[0].mtu = 1024;
        facts(&mut survey, 2).ports[0].partitions = vec![1];
        facts(&mut survey, 3).ports.pop();
        facts(&mut survey, 3).idle_ports.push((PORTS[1].to_owned(), "DOWN".to_owned()));
        for text in [
            "PROBLEM: n000: mlx5_1:1 runs at 100 Gb/s, not the usual 200",
            "PROBLEM: n001: mlx5_0:1 has an MTU of 1024, not the usual 4096",
            "PROBLEM: n002: mlx5_0:1 is not in the usual partition 0x7fff",
            "PROBLEM: n003: mlx5_1:1 is DOWN, but other nodes use theirs",
        ] {
            says(&survey, &[text, "problems found: 4\n"]);
        }
    }
}

#[test]
fn a_link_that_could_be_better_has_its_cause() {
    let mut survey = healthy(100);
    *facts(&mut survey, 10) = Facts { allows_rdma: true, ..Facts::default() };
    for link in links_of(&mut survey, 10) {
        fall_to_tcp(link);
        link.possible_rails = Err("one end has no usable port".to_owned());
    }
    links_of(&mut survey, 20).for_each(fall_to_tcp);
    survey.nodes[20].as_mut().unwrap().warnings.push("the proof failed".to_owned());
    links_of(&mut survey, 30).next().unwrap().rails.pop();
    survey.nodes[40].as_mut().unwrap().warnings.push("a spare took over".to_owned());
    links_of(&mut survey, 50).next().unwrap().is_intact = false;
    for texts in [
        [
            "n010: it has no RDMA device",
            "both links of n010: TCP is used and not RDMA, since one end",
        ],
        [
            "both links of n020: TCP is used and not RDMA, since RDMA failed",
            "n020 says: the proof failed",
        ],
        ["n029 <-> n030: it uses 1 of 2 rails", "n029 <-> n030: verbs on mlx5_0:1"],
        ["n040: the library warns", "a spare took over"],
        ["n049 <-> n050: wrong bytes", "problems found: 6\n"],
    ] {
        says(&survey, &texts);
    }
}

#[test]
fn a_cluster_without_rdma_has_no_problem() {
    let mut survey = healthy(8);
    for place in 0..8 {
        *facts(&mut survey, place) = Facts::default();
        links_of(&mut survey, place).for_each(fall_to_tcp);
    }
    says(&survey, &["8 pairs: TCP\n", "problems found: 0\n"]);
}

#[test]
fn a_slow_node_stands_out_even_in_a_small_ring_and_is_a_problem_only_if_it_crawls() {
    for count in [3, 4, 1000] {
        let mut survey = healthy(count);
        links_of(&mut survey, 1).for_each(|link| link.speeds[0].bandwidth = 24e9);
        says(
            &survey,
            &["SLOW: both links of n001: the bandwidth is below", "24.0 GB/s", "found: 0"],
        );
        assert!(judge::judge(&survey, true)[0].is_problem);
        for link in links_of(&mut survey, 1) {
            link.speeds =
                [Speed { bandwidth: 1e9, latency: Duration::from_micros(9), ..link.speeds[0] }; 2];
        }
        let latency = "SLOW: both links of n001: the latency is above";
        says(&survey, &["PROBLEM: both links of n001: the bandwidth is far", latency, "found: 1"]);
    }
}

#[test]
fn a_node_that_hangs_goes_by_its_name_if_a_neighbour_has_heard_it() {
    for (has_met, name) in [(true, "n005"), (false, "the node of rank 10")] {
        let mut reports = reports(9);
        reports.remove(5);
        for pair in
            reports.iter_mut().flat_map(|it| &mut it.pairs).filter(|it| it.ends.contains(&5))
        {
            pair.link = Err("no answer".to_owned());
            pair.peer.take_if(|_| !has_met);
        }
        let survey = Survey::new(&Vec::from_iter((0..18).step_by(2)), reports);
        assert!(!survey.is_whole());
        says(
            &survey,
            &[&format!("{name}: no report"), &format!("links of {name}: the link is dead")],
        );
    }
}

#[test]
fn a_fabric_full_of_faults_fits_a_screen_with_the_rare_ones_first() {
    let mut survey = healthy(1000);
    for place in 0..1000 {
        let facts = facts(&mut survey, place);
        facts.problems.push(format!("fault {}", if place == 777 { 99 } else { place % 30 }));
        facts.lines.push(format!("Linux 6.{}", place % 50));
        survey.links[place].1.as_mut().unwrap().rails[0].mtu = place as u32 % 20;
    }
    let report =
        says(&survey, &["neighbours.\n\nPROBLEM: n777: fault 99", "21 more findings", "found: 31"]);
    assert!(report.lines().count() <= 50 && report.lines().all(|it| it.len() < 200), "{report}");
    let all = report::write(&survey, &judge::judge(&survey, false), true);
    assert_eq!(all.matches("1 MiB arrived by verbs").count(), 2000);
}
