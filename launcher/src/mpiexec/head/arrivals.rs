//! Telling a new signal from another copy of the last. A batch system sends one to `mpiexec`, to
//! each of its agents, or to both.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use nix::sys::signal::Signal;

use super::node::NodeIndex;
use crate::mpiexec::clock::Time;
use crate::mpiexec::signals::LONGEST_SPREAD;

/// `timeout` sends `SIGTERM` twice in a row, and `srun` repeats what Slurm also sends itself.
const SHORTEST_REPEAT: Duration = Duration::from_secs(1);

/// For each signal, when it was last new, and where it has arrived since.
#[derive(Default)]
pub struct Arrivals(HashMap<Signal, (Time, HashSet<Option<NodeIndex>>)>);

impl Arrivals {
    /// Notes that `signal` has reached the agent of `node`, or else the head.
    pub fn is_new(&mut self, signal: Signal, node: Option<NodeIndex>, now: Time) -> bool {
        let is_copy = self.0.get_mut(&signal).is_some_and(|(since, places)| {
            let may_repeat = node.is_some() || signal == Signal::SIGTERM;
            let age = now - *since;
            if places.insert(node) {
                age < LONGEST_SPREAD
            } else {
                may_repeat && age < SHORTEST_REPEAT
            }
        });
        if !is_copy {
            self.0.insert(signal, (now, HashSet::from([node])));
        }
        !is_copy
    }
}

#[cfg(test)]
mod tests {
    use Signal::{SIGINT, SIGTERM, SIGUSR1};

    use super::*;

    #[test]
    fn each_sending_counts_once() {
        let mut arrivals = Arrivals::default();
        for (milliseconds, signal, node, is_new) in [
            (0, SIGUSR1, Some(1), true),
            (10, SIGUSR1, Some(1), false),
            (2000, SIGUSR1, Some(2), false),
            (2000, SIGUSR1, None, false),
            (3000, SIGUSR1, Some(2), true),
            (3000, SIGUSR1, Some(1), false),
            (60000, SIGUSR1, None, true),
            (60010, SIGUSR1, None, true),
            (60020, SIGTERM, None, true),
            (60030, SIGTERM, None, false),
            (62000, SIGTERM, None, true),
            (62010, SIGINT, None, true),
            (62020, SIGINT, None, true),
        ] {
            let now = Duration::from_millis(milliseconds);
            assert_eq!(arrivals.is_new(signal, node, now), is_new, "at {milliseconds} ms");
        }
    }
}
