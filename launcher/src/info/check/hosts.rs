//! Lists of hosts, written briefly and as Slurm reads them.

use super::survey::group;

/// "node[1-3,7],login". Only the first `most` ranges are named.
pub fn fold<'a>(hosts: impl IntoIterator<Item = &'a str>, most: usize) -> String {
    let mut hosts = Vec::from_iter(hosts.into_iter().map(split));
    hosts.sort_by_key(|&(before, digits, after)| (before, after, digits.len(), digits));
    hosts.dedup();
    let ranges = Vec::from_iter(hosts.chunk_by(|one, next| {
        (one.0, one.2) == (next.0, next.2) && successor(one.1).as_deref() == Some(next.1)
    }));
    let (named, rest) = ranges.split_at(most.min(ranges.len()));
    let patterns =
        group(named.iter().map(|range| ((range[0].0, range[0].2, range[0].1.is_empty()), *range)));
    let patterns = patterns.into_iter().map(|((before, after, _), ranges)| {
        let numbers = Vec::from_iter(ranges.iter().map(|range| match range {
            [first, .., last] => format!("{}-{}", first.1, last.1),
            _ => range[0].1.to_owned(),
        }));
        match ranges[..] {
            [[_]] => format!("{before}{}{after}", numbers[0]),
            _ => format!("{before}[{}]{after}", numbers.join(",")),
        }
    });
    let text = Vec::from_iter(patterns).join(",");
    match rest.iter().map(|range| range.len()).sum() {
        0_usize => text,
        more => format!("{text} and {more} more"),
    }
}

/// Around the last number before the domain.
fn split(host: &str) -> (&str, &str, &str) {
    let label = host.split('.').next().unwrap_or(host);
    let end = label.trim_end_matches(|c: char| !c.is_ascii_digit()).len();
    let start = label[..end].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    (&host[..start], &host[start..end], &host[end..])
}

/// With as many leading zeros as keep its width.
fn successor(digits: &str) -> Option<String> {
    Some(format!("{:01$}", digits.parse::<u64>().ok()?.checked_add(1)?, digits.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_folded_with_their_zeros_and_domains() {
        assert_eq!(fold(["n10", "n9", "n8", "n12", "n9", "login"], 9), "n[8-10,12],login");
        assert_eq!(fold(["r1n009.c2", "r1n010.c2", "r2n011.c2"], 9), "r1n[009-010].c2,r2n011.c2");
        assert_eq!(fold(["a1", "a3", "a5", "a6", "a8"], 2), "a[1,3] and 3 more");
    }
}
