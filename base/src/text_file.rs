//! Reading the files that users write: of hosts, ranks, programs and hints.

use std::io::{self, Read};
use std::path::Path;

const MAX_LEN: u64 = 64 << 20;

pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if std::fs::File::open(path)?.take(MAX_LEN + 1).read_to_end(&mut bytes)? as u64 > MAX_LEN {
        return Err(io::Error::other(format!("it is longer than {} MiB", MAX_LEN >> 20)));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Each line with its number, whichever system's line ends it has.
pub fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')))
}

/// The same for the lines that have more than blanks and a comment, without those.
pub fn entries(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let content = |(number, line)| (number, str::split(line, '#').next().unwrap_or(line).trim());
    numbered_lines(text).map(content).filter(|(_, line)| !line.is_empty())
}

/// Removes the blanks around each of `marks`.
pub fn tighten(line: &str, marks: &[&str]) -> String {
    marks.iter().fold(line.to_owned(), |line, mark| {
        Vec::from_iter(line.split(mark).map(str::trim)).join(mark)
    })
}
