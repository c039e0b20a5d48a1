//! Memory that could not be cached, so that not every transfer pays for finding that out.
//!
//! Nothing tells us when such memory is replaced by a kind that can be cached. So a refusal holds
//! for a number of transfers, which doubles each time that it is confirmed.

use std::collections::VecDeque;
use std::ops::Range;

const MOST_REFUSALS: usize = 256;
const LONGEST_TERM: u32 = 1024;

struct Refusal {
    pages: Range<usize>,
    /// For how many transfers it holds, and how many of those there have been.
    term: u32,
    served: u32,
}

/// The oldest is first.
#[derive(Default)]
pub struct Refusals(VecDeque<Refusal>);

impl Refusals {
    /// Whether a transfer of `pages` should do without the cache. It counts that transfer.
    pub fn holds_for(&mut self, pages: &Range<usize>) -> bool {
        let refusal = self.0.iter_mut().find(|it| it.overlaps(pages) && it.served < it.term);
        refusal.map(|it| it.served += 1).is_some()
    }

    pub fn add(&mut self, pages: Range<usize>) {
        let last_term = self.0.iter().find(|it| it.overlaps(&pages)).map_or(0, |it| it.term);
        self.remove(&pages);
        if self.0.len() == MOST_REFUSALS {
            self.0.pop_front();
        }
        self.0.push_back(Refusal {
            pages,
            term: (2 * last_term).clamp(1, LONGEST_TERM),
            served: 0,
        });
    }

    pub fn remove(&mut self, pages: &Range<usize>) {
        self.0.retain(|it| !it.overlaps(pages));
    }
}

impl Refusal {
    fn overlaps(&self, pages: &Range<usize>) -> bool {
        self.pages.start < pages.end && pages.start < self.pages.end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_looked_at_again_ever_more_rarely_but_not_never() {
        let (mut refusals, mut looks) = (Refusals::default(), Vec::new());
        for transfer in 0..5000 {
            if !refusals.holds_for(&(15..16)) {
                refusals.add(10..20);
                looks.push(transfer);
            }
            assert!(!refusals.holds_for(&(20..30)));
        }
        assert!(looks.len() < 20 && looks.last() > Some(&(5000 - 1025)), "{looks:?}");
    }
}
