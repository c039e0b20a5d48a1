//! The `soft` info key: which numbers of processes a spawn may settle for.

use crate::error;
use crate::error::Result;

/// The largest number up to `most` that `soft` allows: a list of `a`, `a:b` and `a:b:stride`.
pub fn largest_allowed(soft: &str, most: u32) -> Result<u32> {
    let mut largest = None;
    for triplet in soft.split(',').filter(|triplet| !triplet.trim().is_empty()) {
        let numbers = triplet.split(':').map(|it| it.trim().parse::<i32>().ok().map(i64::from));
        let (first, last, stride) = match numbers.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[only]) => (only, only, 1),
            Some(&[first, last]) => (first, last, 1),
            Some(&[first, last, stride]) if stride != 0 => (first, last, stride),
            _ => return Err(error!(InfoValue, "soft={soft} is not a list such as 1,4:16:2")),
        };
        let (low, high) = if stride > 0 { (first, last) } else { (last, first) };
        let high = high.min(most.into());
        let candidate = high - (high - first).rem_euclid(stride);
        largest = largest.max(u32::try_from(candidate).ok().filter(|_| candidate >= low));
    }
    largest.ok_or_else(|| error!(Spawn, "soft={soft} allows no number from 0 to maxprocs, {most}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_allowed_number_is_chosen() {
        for (soft, most, expected) in [
            ("1:4", 9, Some(4)),
            ("1:4", 3, Some(3)),
            ("2:10:2, 7", 7, Some(7)),
            ("2:10:2,7", 9, Some(8)),
            ("10:1:-3", 6, Some(4)),
            ("-5:0", 6, Some(0)),
            ("8:16", 4, None),
            ("1:4:0", 4, None),
            ("many", 4, None),
        ] {
            assert_eq!(largest_allowed(soft, most).ok(), expected, "{soft} up to {most}");
        }
    }
}
