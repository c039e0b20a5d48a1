//! The matcher against two plain lists.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{Matcher, Pattern, Queues};

#[derive(Clone, Debug)]
enum Step {
    Arrive(u32, i32),
    Receive(Pattern),
    Probe(Pattern),
    Cancel(prop::sample::Index),
}

fn accepts(pattern: Pattern, source: u32, tag: i32) -> bool {
    pattern.source.is_none_or(|wanted| wanted == source)
        && pattern.tag.map_or(tag >= 0, |wanted| wanted == tag)
}

/// Runs of mostly arrivals or mostly receives, so that queues grow deep and empty again.
fn steps() -> impl Strategy<Value = Vec<Step>> {
    let run = (1..10_u32, prop_oneof![Just(3), Just(200)]).prop_flat_map(|(arrivals, tags)| {
        let pattern = (prop::option::weighted(0.8, 0..2_u32), prop::option::weighted(0.9, -2..tags))
            .prop_map(|(source, tag)| Pattern { source, tag });
        let step = prop_oneof![
            2 * arrivals => (0..2_u32, -2..tags).prop_map(|(source, tag)| Step::Arrive(source, tag)),
            2 * (10 - arrivals) => pattern.clone().prop_map(Step::Receive),
            1 => pattern.prop_map(Step::Probe),
            1 => any::<prop::sample::Index>().prop_map(Step::Cancel),
        ];
        prop::collection::vec(step, 0..200)
    });
    prop::collection::vec(run, 1..6).prop_map(|runs| runs.concat())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 200, ..Config::default() })]

    #[test]
    fn matches_like_a_search_of_plain_lists(steps in steps()) {
        let (mut matcher, mut queues) = (Matcher::new(), Queues::default());
        let (mut posted, mut waiting) = (Vec::new(), Vec::new());
        for (id, step) in steps.into_iter().enumerate() {
            let oldest_for = |waiting: &[(usize, u32, i32)], pattern| {
                waiting.iter().position(|&(_, source, tag)| accepts(pattern, source, tag))
            };
            match step {
                Step::Arrive(source, tag) => {
                    let oldest = posted.iter().position(|&(_, it, _)| accepts(it, source, tag));
                    let expected = oldest.map(|index| posted.remove(index).0);
                    prop_assert_eq!(matcher.take_receive(&mut queues, source, tag), expected);
                    if expected.is_none() {
                        matcher.keep(&mut queues, source, tag, id);
                        waiting.push((id, source, tag));
                    }
                }
                Step::Receive(pattern) => {
                    let expected = oldest_for(&waiting, pattern).map(|at| waiting.remove(at).0);
                    prop_assert_eq!(matcher.take_message(&mut queues, pattern), expected);
                    if expected.is_none() {
                        posted.push((id, pattern, matcher.post(&mut queues, pattern, id)));
                    }
                }
                Step::Probe(pattern) => {
                    let expected = oldest_for(&waiting, pattern).map(|at| waiting[at].0);
                    prop_assert_eq!(matcher.peek_message(&mut queues, pattern), expected);
                }
                Step::Cancel(_) if posted.is_empty() => {}
                Step::Cancel(which) => {
                    let (id, _, ticket) = posted.remove(which.index(posted.len()));
                    prop_assert_eq!(matcher.unpost(&mut queues, ticket), id);
                }
            }
            prop_assert_eq!(queues.has_posted(), !posted.is_empty());
        }
    }
}
