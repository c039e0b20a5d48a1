//! The hints that a site or a job script gives to every file, in ROMIO's form.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ferrule_base::{log, text_file};

use crate::info::Info;

const SYSTEM_FILE: &str = "/etc/romio-hints";

/// The site's hints, overridden by the program's.
pub(super) fn under(info: &Info) -> Info {
    static HINTS: LazyLock<Vec<(String, String)>> = LazyLock::new(read);
    Info::from_iter(HINTS.iter().cloned().chain(info.entries()))
}

fn read() -> Vec<(String, String)> {
    let named = std::env::var_os("ROMIO_HINTS").filter(|name| !name.is_empty()).map(PathBuf::from);
    let Some(path) = named.or_else(|| Path::new(SYSTEM_FILE).exists().then(|| SYSTEM_FILE.into()))
    else {
        return Vec::new();
    };
    let complain = |what: &str| log::tell(format_args!("the hints in {}: {what}", path.display()));
    let text = text_file::read(&path).unwrap_or_else(|error| {
        complain(&format!("{error}. Files get none of them; name another file in ROMIO_HINTS"));
        String::new()
    });
    let (hints, bad_lines) = parse(&text);
    if let Some(first) = bad_lines.first() {
        let count = bad_lines.len();
        complain(&format!("{count} ignored, first line {first}. Write KEY VALUE on each line"));
    }
    hints
}

/// The hints, and the numbers of the lines that are none. As in ROMIO, a key's first value counts.
fn parse(text: &str) -> (Vec<(String, String)>, Vec<usize>) {
    let (mut hints, mut bad_lines) = (Vec::new(), Vec::new());
    for (number, line) in text_file::entries(text) {
        let mut words = line.split([' ', '\t', '=']).filter(|word| !word.is_empty());
        match (words.next(), words.next(), words.next()) {
            (Some(key), Some(value), None) => hints.push((key.to_ascii_lowercase(), value.into())),
            _ => bad_lines.push(number),
        }
    }
    hints.reverse();
    (hints, bad_lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_people_type_it_reads_like_a_clean_one() {
        let text = "\u{feff}# tuned\r\n\r\n\tCB_Nodes\t4 # racks\r\nlonely\nstriping_unit = 65536\n\
            cb_nodes 2";
        let (hints, bad_lines) = parse(text);
        let info = Info::from_iter(hints);
        assert_eq!(info.get("cb_nodes").unwrap(), "4");
        assert_eq!(info.get("striping_unit").unwrap(), "65536");
        assert_eq!((info.len(), bad_lines), (2, vec![4]));
    }
}
