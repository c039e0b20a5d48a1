//! Which links keep their sockets, and how many may.
//!
//! A socket tells at once of its peer's death, but a rank cannot hold one for each of thousands of
//! peers. Within the own job, a link that needs no socket to carry frames gives it up, and a link that
//! does is *parked* when too many are open: it closes, and opens again for the next frame.

use ferrule_base::ProcessId;
use ferrule_transports::Capabilities;

use super::network::descriptor_limit;

/// For the library's other descriptors.
const RESERVE: usize = 16;

/// Parkable links that stay open however low the limit is.
const FEWEST_LINKS: usize = 4;

const MOST_HANDSHAKES: usize = 64;

/// What becomes of the socket of a link's handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketUse {
    Kept,
    Parkable,
    Closed,
}

/// Both ends of a link come to the same use.
#[derive(Clone, Copy)]
pub struct SocketRules {
    pub me: ProcessId,
    pub job_size: u32,
    pub tolerates_failures: bool,
}

impl SocketRules {
    pub fn use_for(&self, peer: ProcessId, link: Capabilities) -> SocketUse {
        // No launcher tells of another job's end, and shared memory passes descriptors.
        if peer.job != self.me.job || link.shares_memory || self.is_monitored(peer.rank) {
            SocketUse::Kept
        } else if link.is_resumable {
            SocketUse::Closed
        } else {
            SocketUse::Parkable
        }
    }

    /// A fault-tolerant job learns of deaths from the ranks that are a power of two apart.
    fn is_monitored(&self, rank: u32) -> bool {
        let distance = self.me.rank.abs_diff(rank);
        let is_power = distance.is_power_of_two() || (self.job_size - distance).is_power_of_two();
        self.tolerates_failures && is_power
    }
}

/// The sockets' part of the limit on descriptors. A quarter of that is left to the program.
#[derive(Clone, Copy)]
pub struct Budget {
    /// With more parkable links than this, the oldest are parked.
    pub links: usize,
    /// So many dials may be under way, and so many links may be open beyond `links`.
    pub handshakes: usize,
}

impl Budget {
    /// For a process that has so many sockets that it must keep.
    pub fn beside(kept: usize) -> Self {
        Self::within(descriptor_limit(), kept)
    }

    fn within(limit: usize, kept: usize) -> Self {
        let handshakes = (limit / 16).clamp(2, MOST_HANDSHAKES);
        let links = (limit / 4 * 3).saturating_sub(2 * handshakes + RESERVE + kept);
        Self { links: links.max(FEWEST_LINKS), handshakes }
    }

    /// How many more links may open while so many are parkable, or are about to be.
    pub fn room(self, parkable: usize) -> usize {
        (self.links + self.handshakes).saturating_sub(parkable)
    }
}

#[cfg(test)]
mod tests {
    use ferrule_base::JobId;

    use super::*;

    #[test]
    fn a_quarter_of_the_limit_is_left_to_the_program() {
        for (limit, kept) in [(200, 31), (256, 127), (1024, 127), (1 << 20, 0)] {
            let budget = Budget::within(limit, kept);
            assert!(kept + budget.room(0) + budget.handshakes + RESERVE <= limit / 4 * 3);
        }
        assert_eq!(Budget::within(64, 63).links, FEWEST_LINKS);
    }

    #[test]
    fn both_ends_keep_the_sockets_by_which_a_tolerant_job_hears_of_deaths() {
        let (job, link) =
            (JobId::random(), Capabilities { shares_memory: false, is_resumable: true });
        let is_kept = |rank, peer, tolerates_failures| {
            let rules =
                SocketRules { me: ProcessId { job, rank }, job_size: 1000, tolerates_failures };
            rules.use_for(ProcessId { job, rank: peer }, link) == SocketUse::Kept
        };
        for peer in (0..1000).filter(|&peer| peer != 990) {
            assert_eq!(is_kept(990, peer, true), is_kept(peer, 990, true));
            assert!(!is_kept(990, peer, false));
        }
        assert!((0..10).all(|power| is_kept(990, (990 + (1 << power)) % 1000, true)));
        assert_eq!((0..990).filter(|&peer| is_kept(990, peer, true)).count(), 16);
    }
}
