//! Finds the mappings that hold a buffer, and whether the kernel tells of every change to them.
//!
//! It does for private anonymous memory. The pages of a file or of shared memory can be replaced
//! from elsewhere, as by truncation, which nobody does to our own segments.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

/// The whole mappings under `pages`, if all can be watched. Watching only a part would split a
/// mapping in two, and the program's `mremap` of it would fail.
///
/// The error is the mapping that cannot be watched, or else `pages`.
pub fn around(pages: &Range<usize>) -> Result<Vec<Range<usize>>, Range<usize>> {
    search(BufReader::new(File::open("/proc/self/maps").map_err(|_| pages.clone())?), pages)
}

fn search(maps: impl BufRead, pages: &Range<usize>) -> Result<Vec<Range<usize>>, Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    let lines = maps.split(b'\n').map_while(|line| parse(&String::from_utf8_lossy(&line.ok()?)));
    for (mapping, watchable) in lines {
        let needed = found.last().map_or(pages.start, |last| last.end);
        if mapping.end <= needed {
            continue;
        }
        if mapping.start > needed {
            break;
        }
        if !watchable {
            return Err(mapping);
        }
        found.push(mapping.clone());
        if mapping.end >= pages.end {
            return Ok(found);
        }
    }
    Err(pages.clone())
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
d000-e000 rw-p 00000000 00:0f 9    /anon_hugepage (deleted)
";

    #[test]
    fn only_whole_mappings_of_our_own_are_watched() {
        assert_eq!(search(MAPS, &(0x4000..0x6000)), Ok(vec![0x3000..0x5000, 0x5000..0x8000]));
        assert_eq!(search(MAPS, &(0xb000..0xc000)).unwrap().pop(), Some(0xb000..0xc000));
        for (pages, refused) in [
            (0x2000..0x4000, 0x1000..0x3000),
            (0x7000..0xa000, 0x7000..0xa000),
            (0x9000..0xb000, 0xa000..0xb000),
            (0xc000..0xd000, 0xc000..0xd000),
            (0xd000..0xe000, 0xd000..0xe000),
            (0xe000..0xf000, 0xe000..0xf000),
        ] {
            assert_eq!(search(MAPS, &pages), Err(refused), "{pages:x?}");
        }
    }
}
