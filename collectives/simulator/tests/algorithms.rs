//! Every algorithm under the checker, and the checker under broken schedules.

use ferrule_collectives::Collective::{self, *};
use ferrule_collectives::schedule::{Schedule, Step};
use ferrule_collectives::{Algorithm, Placement, Table, Tuning};
use ferrule_simulator::suite::{self, VARIATIONS};
use ferrule_simulator::{Machine, Scenario, check_schedules, estimate};

fn forcing(collective: Collective, algorithm: &str) -> Tuning {
    let algorithm = Algorithm::parse(collective, algorithm).unwrap();
    Tuning { table: Table::forcing(collective, algorithm), segment: 1 << 19 }
}

#[test]
fn every_algorithm_holds_in_every_variation_up_to_18_ranks() {
    for (collective, algorithm) in suite::algorithms(&[1, 2, 3, 4, 8, 16]) {
        for (ranks, variation) in
            (1..=18).flat_map(|ranks| (0..VARIATIONS).map(move |it| (ranks, it)))
        {
            suite::check_algorithm(collective, algorithm, ranks, variation).unwrap();
        }
    }
}

#[test]
fn every_algorithm_holds_up_to_130_ranks() {
    for ranks in 19..=130 {
        // The radices and variations take turns.
        let radix = [2, 3, 4, 8, 5, 16, 1][ranks as usize % 7];
        for (collective, algorithm) in suite::algorithms(&[2]) {
            let fits =
                algorithm.family.radices(collective).is_some_and(|range| range.contains(&radix));
            let algorithm = if fits { Algorithm { radix, ..algorithm } } else { algorithm };
            suite::check_algorithm(collective, algorithm, ranks, ranks + ranks / VARIATIONS)
                .unwrap();
        }
    }
}

#[test]
fn collectives_hold_between_groups_of_any_sizes() {
    let sizes = [1, 2, 3, 4, 7, 20, 45];
    for (ranks, remote_ranks) in sizes.into_iter().flat_map(|ranks| sizes.map(|it| (ranks, it))) {
        suite::check_intercommunicator(ranks, remote_ranks).unwrap();
    }
}

#[test]
fn the_tests_in_real_jobs_force_every_algorithm() {
    let choices = include_str!("../../../tests/programs/collective/choices.txt");
    for collective in Collective::SELECTABLE {
        for algorithm in Algorithm::variants(collective, &[2]) {
            let choice = format!("{collective}={}", algorithm.family.name());
            assert!(choices.split([',', '\n', ':']).any(|it| it == choice), "{choice} is missing");
        }
    }
}

mod slow {
    use super::*;

    #[test]
    fn every_algorithm_holds_for_1000_ranks() {
        for (collective, algorithm) in suite::algorithms(&[3]) {
            suite::check_algorithm(collective, algorithm, 1000, 6).unwrap();
        }
    }
}

#[test]
fn a_schedule_for_a_million_ranks_is_short() {
    const RANKS: u32 = 1 << 20;
    let tuning = Tuning { table: Table::built_in(), segment: 1 << 19 };
    for per_node in [1, 128] {
        let mut scenario = Scenario {
            root: 12_345,
            ..Scenario::new(Barrier, Placement::in_blocks(RANKS, per_node), 8)
        };
        for collective in [Barrier, Bcast, Allreduce] {
            scenario.collective = collective;
            for rank in [0, 1, scenario.root, RANKS / 2, RANKS - 1] {
                let Schedule { steps, scratch, .. } = scenario.schedule(rank, &tuning);
                let bound = 20 * RANKS.ilog2() as usize;
                assert!(
                    steps.len() <= bound && scratch <= 2048,
                    "{scenario}: {} steps",
                    steps.len()
                );
            }
        }
    }
}

#[test]
fn scratch_does_not_grow_with_the_data() {
    let tuning = Tuning { table: Table::built_in(), segment: 1 << 19 };
    for collective in Collective::SELECTABLE {
        for (per_node, in_place) in [(1, false), (4, true), (13, false), (13, true)] {
            let scenario = Scenario {
                in_place,
                ..Scenario::new(collective, Placement::in_blocks(13, per_node), 64 << 20)
            };
            let most = (0..13).map(|rank| scenario.schedule(rank, &tuning).scratch).max();
            assert!(most <= Some(4 * tuning.segment), "{scenario}: {most:?}");
        }
    }
}

/// What the checker says once rank 1's steps have been changed.
fn complaint(collective: Collective, algorithm: &str, change: impl Fn(&mut Vec<Step>)) -> String {
    let scenario =
        Scenario { commutative: false, ..Scenario::new(collective, Placement::in_blocks(4, 1), 4) };
    let broken = |process| {
        let mut schedule = scenario.schedule(process, &forcing(collective, algorithm));
        if process == 1 {
            change(&mut schedule.steps);
        }
        schedule
    };
    format!("{:#}", check_schedules(&scenario, broken).unwrap_err())
}

#[test]
fn the_checker_catches_broken_schedules() {
    let is_reduce = |step: &Step| matches!(step, Step::Reduce { .. });
    let is_wait = |step: &Step| matches!(step, Step::Wait(_));
    let swap_operands = |steps: &mut Vec<Step>| {
        if let Some(Step::Reduce { left, right, .. }) =
            steps.iter_mut().find(|step| is_reduce(step))
        {
            std::mem::swap(left, right);
        }
    };
    let skip_last_reduce =
        |steps: &mut Vec<Step>| _ = steps.remove(steps.iter().rposition(is_reduce).unwrap());
    let skip_first_wait =
        |steps: &mut Vec<Step>| _ = steps.remove(steps.iter().position(is_wait).unwrap());
    let wait_last = |steps: &mut Vec<Step>| {
        steps.retain(|step| !is_wait(step));
        steps.extend([0, 1].map(Step::Wait));
    };
    for (complaint, expected) in [
        (complaint(Allreduce, "recursive", swap_operands), "not in rank order"),
        (complaint(Allreduce, "recursive", skip_last_reduce), "byte 0 of process 1 is"),
        (complaint(Allreduce, "recursive", skip_first_wait), "in use by a transfer"),
        (complaint(Bcast, "knomial", Vec::clear), "deadlock"),
        (complaint(Barrier, "dissemination", wait_last), "can leave when only"),
    ] {
        assert!(complaint.contains(expected), "{complaint}");
    }
}

#[test]
fn the_model_counts_the_rounds_of_a_barrier() {
    let (machine, scenario) =
        (Machine::default(), Scenario::new(Barrier, Placement::in_blocks(64, 1), 0));
    let time = estimate(&scenario, &forcing(Barrier, "dissemination:2"), &machine).unwrap();
    let round = machine.overhead + machine.network.gap + machine.network.latency;
    assert!((time - 6.0 * round).abs() < 1e-9, "{time}");
}
