//! Finds the mappings that hold a buffer, and whether the kernel tells of every change to them.
//!
//! It does for private anonymous memory. The pages of a file or of shared memory can be replaced
//! from elsewhere, as by truncation, which nobody does to our own segments.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

/// The whole mappings under `pages`, if all can be watched. Watching only a part would split a
/// mapping in two, and the program's `mremap` of it would fail.
pub fn around(pages: &Range<usize>) -> Option<Vec<Range<usize>>> {
    search(BufReader::new(File::open("/proc/self/maps").ok()?), pages)
}

fn search(maps: impl BufRead, pages: &Range<usize>) -> Option<Vec<Range<usize>>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    for line in maps.split(b'\n') {
        let (mapping, watchable) = parse(&String::from_utf8_lossy(&line.ok()?))?;
        let needed = found.last().map_or(pages.start, |last| last.end);
        if mapping.end <= needed {
            continue;
        }
        if mapping.start > needed || !watchable {
            return None;
        }
        found.push(mapping.clone());
        if mapping.end >= pages.end {
            return Some(found);
        }
    }
    None
}

fn parse(line: &str) -> Option<(Range<usize>, bool)> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let (permissions, inode, name) = (fields.next()?, fields.nth(2)?, fields.next());
    let anonymous = permissions.ends_with('p') && inode == "0";
    let watchable = permissions.starts_with("rw") && (anonymous || name == Some("/memfd:ferrule"));
    Some((usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?, watchable))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPS: &[u8] = b"\
1000-3000 rw-p 00002000 fe:00 77   /bin/caf\xe9
3000-5000 rw-p 00000000 00:00 0
5000-8000 rw-p 00000000 00:00 0    [heap]
9000-a000 rw-p 00000000 00:00 0
a000-b000 rw-s 00000000 00:01 5    /dev/zero (deleted)
b000-c000 rw-s 00000000 00:01 6    /memfd:ferrule (deleted)
c000-d000 r--p 00000000 00:00 0
";

    #[test]
    fn only_whole_mappings_of_our_own_are_watched() {
        assert_eq!(search(MAPS, &(0x4000..0x6000)), Some(vec![0x3000..0x5000, 0x5000..0x8000]));
        assert_eq!(search(MAPS, &(0xb000..0xc000)).unwrap().pop(), Some(0xb000..0xc000));
        for pages in
            [0x2000..0x4000, 0x7000..0xa000, 0x9000..0xb000, 0xc000..0xd000, 0xe000..0xf000]
        {
            assert_eq!(search(MAPS, &pages), None, "{pages:x?}");
        }
    }
}
