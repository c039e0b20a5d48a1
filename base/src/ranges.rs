//! Sets of numbers, written briefly.

/// "0-3,8". Each run of consecutive numbers is folded.
pub fn fold_ranges(numbers: impl IntoIterator<Item = u32>) -> String {
    let numbers = Vec::from_iter(numbers);
    let runs = numbers.chunk_by(|&a, &b| a.checked_add(1) == Some(b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(",")
}
