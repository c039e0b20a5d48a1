//! Choosing the sides of a grid.

use crate::bail;
use crate::error::Result;

/// Replaces the zeros in `dims` so that the product is `size`. The new entries are in falling
/// order, and their largest and smallest are as close as can be. Of two such grids it takes
/// the one with the longer short sides.
pub fn balance_dims(size: u32, dims: &mut [u32]) -> Result<()> {
    let given =
        dims.iter().filter(|&&len| len > 0).fold(1_u32, |all, &len| all.saturating_mul(len));
    let free = dims.iter().filter(|&&len| len == 0).count();
    if size == 0 || !size.is_multiple_of(given) || free == 0 && given != size {
        bail!(Dims, "nnodes is {size}, which no grid with dims {dims:?} has");
    }
    let rest = size / given;
    let small = (1..=rest.isqrt()).filter(|&divisor| rest.is_multiple_of(divisor));
    let mut divisors = Vec::from_iter(small.flat_map(|divisor| [divisor, rest / divisor]));
    divisors.sort_unstable();
    divisors.dedup();

    let mut search = Search { divisors: &divisors[1..], free, chosen: Vec::new(), best: None };
    search.extend(rest);
    let mut sides = search.best.unwrap_or_default().1.into_iter();
    dims.iter_mut().filter(|len| **len == 0).for_each(|len| *len = sides.next().unwrap_or(1));
    Ok(())
}

/// Goes through the falling sequences of factors above one, the evenest first.
struct Search<'a> {
    divisors: &'a [u32],
    free: usize,
    chosen: Vec<u32>,
    /// With the distance from its largest side to its smallest.
    best: Option<(u32, Vec<u32>)>,
}

impl Search<'_> {
    fn extend(&mut self, rest: u32) {
        let left = (self.free - self.chosen.len()) as u32;
        let smallest = match (rest, left) {
            (_, 0) => self.chosen.last().copied().unwrap_or(1),
            (1, _) => 1,
            // It is at most this; the margin is for rounding.
            _ => (f64::from(rest).powf(f64::from(left).recip()) + 1e-6) as u32,
        };
        let spread = self.chosen.first().map_or(0, |largest| largest.saturating_sub(smallest));
        if self.best.as_ref().is_some_and(|&(best, _)| best < spread) {
            return;
        }
        if rest == 1 {
            // Sides of one are left out, so the longer list has fewer of them.
            let is_better = |(best, sides): &(u32, Vec<u32>)| {
                let longer = self.chosen.len().cmp(&sides.len());
                let ends = self.chosen.iter().rev().cmp(sides.iter().rev());
                spread < *best || longer.then(ends).is_gt()
            };
            if self.best.as_ref().is_none_or(is_better) {
                self.best = Some((spread, self.chosen.clone()));
            }
            return;
        }
        let limit = self.chosen.last().map_or(rest, |&last| last.min(rest));
        for &side in self.divisors.iter().take_while(|&&side| side <= limit) {
            if rest.is_multiple_of(side) && side.saturating_pow(left) >= rest {
                self.chosen.push(side);
                self.extend(rest / side);
                self.chosen.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn balanced<const N: usize>(size: u32, mut dims: [u32; N]) -> Option<[u32; N]> {
        balance_dims(size, &mut dims).ok().map(|()| dims)
    }

    #[test]
    fn given_sides_stay_and_must_fit() {
        assert_eq!(balanced(6, [0, 3, 0]), Some([2, 3, 1]));
        assert_eq!(balanced(98_784, [0; 5]), Some([14, 14, 9, 8, 7]));
        assert_eq!(balanced(7, [0, 3, 0]), None);
        assert_eq!(balanced(6, [2, 2]), None);
        assert_eq!(balanced(1, []), Some([]));
        assert_eq!(balanced(2_147_483_647, [0, 0]), Some([2_147_483_647, 1]));
    }

    #[test]
    fn no_three_sides_are_closer() {
        for size in 1..400 {
            let [a, b, c] = balanced(size, [0; 3]).unwrap();
            assert!(a >= b && b >= c && a * b * c == size);
            let pairs = (1..=size).flat_map(|x| (1..=x).map(move |z| (x, z)));
            let fits =
                |&(x, z): &(u32, u32)| size % (x * z) == 0 && (z..=x).contains(&(size / x / z));
            assert_eq!(pairs.filter(fits).map(|(x, z)| x - z).min(), Some(a - c), "{size}");
        }
    }
}
