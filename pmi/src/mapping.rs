//! `PMI_process_mapping`: which ranks share a node.
//!
//! `(vector,(0,2,4),(2,1,1))` reads: from node 0, two nodes take four ranks each; from node 2, one
//! node takes one. The list repeats until all ranks are placed.

use std::collections::HashMap;

/// The key under which launchers store the mapping.
pub const KEY: &str = "PMI_process_mapping";

/// The mapping for ranks on `nodes`.
pub fn format(nodes: &[u32]) -> String {
    let mut blocks: Vec<[u32; 3]> = Vec::new();
    for run in nodes.chunk_by(PartialEq::eq) {
        let (node, ranks) = (run[0], run.len() as u32);
        match blocks.last_mut() {
            Some([first, count, each]) if *first + *count == node && *each == ranks => *count += 1,
            _ => blocks.push([node, 1, ranks]),
        }
    }
    let blocks = blocks.iter().map(|[first, count, each]| format!(",({first},{count},{each})"));
    format!("(vector{})", String::from_iter(blocks))
}

/// The node of each of `size` ranks, or `None` if `text` is no mapping.
pub fn parse(text: &str, size: u32) -> Option<Vec<u32>> {
    let numbers = text.strip_prefix("(vector")?.split(['(', ')', ',', ' ']);
    let numbers = numbers.filter(|number| !number.is_empty()).map(|number| number.parse().ok());
    let numbers: Vec<u32> = numbers.collect::<Option<_>>()?;
    let (blocks @ [_, ..], []) = numbers.as_chunks::<3>() else { return None };
    if blocks.iter().any(|&[_, count, each]| count == 0 || each == 0) {
        return None;
    }
    let nodes = blocks.iter().cycle().flat_map(|&[first, count, each]| {
        (0..count).flat_map(move |i| std::iter::repeat_n(first.wrapping_add(i), each as usize))
    });
    Some(nodes.take(size as usize).collect())
}

/// For each rank, the lowest rank on the same node.
pub(crate) fn leaders(nodes: &[u32]) -> Vec<u32> {
    let mut lowest = HashMap::new();
    (0..).zip(nodes).map(|(rank, node)| *lowest.entry(node).or_insert(rank)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_short_mapping_repeats() {
        let nodes = parse("(vector,(0,2,1))", 5).unwrap();
        assert_eq!(nodes, [0, 1, 0, 1, 0]);
        assert_eq!(leaders(&[7, 7, 3, 7, 3]), [0, 0, 2, 0, 2]);
    }

    #[test]
    fn a_mapping_that_places_nobody_is_refused() {
        for text in ["", "(vector)", "(vector,(0,0,1))", "(vector,(0,1))", "(vector,(0,1,x))"] {
            assert_eq!(parse(text, 2), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]
        #[test]
        fn any_placement_survives(nodes in prop::collection::vec(0..4_u32, 1..40)) {
            prop_assert_eq!(parse(&format(&nodes), nodes.len() as u32), Some(nodes));
        }
    }
}
