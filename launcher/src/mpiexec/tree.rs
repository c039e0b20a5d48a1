//! The shape of the launch tree: the head, *relays*, and the agents below those.
//!
//! A relay is an agent that also passes on the orders and reports of its *children*. With two levels
//! of about the square root of the nodes each, no process has more than 100 at 10,000 nodes.

/// So many agents need no relay.
const MOST_DIRECT: usize = 8;

/// Cuts nodes into branches. The first of each is its relay, if it has any others.
pub fn branches<T>(nodes: &[T]) -> impl Iterator<Item = &[T]> {
    nodes.chunks(if nodes.len() <= MOST_DIRECT { 1 } else { nodes.len().isqrt() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_levels_are_about_the_square_root() {
        let shape = |count| {
            let nodes = vec![(); count];
            (branches(&nodes).count(), branches(&nodes).map(<[()]>::len).max())
        };
        assert_eq!([8, 9, 1024].map(shape), [(8, Some(1)), (3, Some(3)), (32, Some(32))]);
    }
}
