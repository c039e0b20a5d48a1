//! Lists of hosts, as command lines and hostfiles write them.

mod identity;
pub mod scheduler;

use std::io::Read;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ferrule_base::host_name;

pub use self::identity::{is_local, is_same};

/// No job has more ranks than this, and no list more hosts.
pub const MAX_RANKS: u32 = 1 << 20;
const MAX_FILE_LEN: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    /// How many ranks it takes in a row.
    pub slots: u32,
}

impl Host {
    /// This machine, with a slot for each processor that we may use.
    pub fn local() -> Self {
        let slots = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
        Self { name: host_name().to_owned(), slots }
    }

    pub fn is_among(&self, hosts: &[Self]) -> bool {
        hosts.iter().any(|host| is_same(&host.name, &self.name))
    }

    /// Parses `name`, `name:slots`, an IPv6 address, or `[address]:slots`.
    fn parse(word: &str) -> Result<Self> {
        let (name, slots) = match word.rsplit_once(':') {
            Some((name, slots)) if !word.ends_with(']') && word.parse::<IpAddr>().is_err() => {
                (name, parse_count(slots).with_context(|| format!("in {word:?}"))?)
            }
            _ => (word, 1),
        };
        let name = name.trim_start_matches('[').trim_end_matches(']');
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:@%".contains(c);
        ensure!(
            (1..256).contains(&name.len()) && !name.starts_with('-') && name.chars().all(is_plain),
            "{name:.80?} is not a host name"
        );
        Ok(Self { name: name.to_owned(), slots })
    }
}

/// A number of ranks or slots.
pub fn parse_count(text: &str) -> Result<u32> {
    let count = text.trim().parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
    count.with_context(|| format!("expected a number from 1 to {MAX_RANKS}, not {text:?}"))
}

/// Parses `a,b:4,c[1-3]`.
pub fn parse_list(text: &str) -> Result<Vec<Host>> {
    let words = expand_ranges(text)?;
    ensure!(!words.is_empty(), "the list of hosts is empty");
    words.iter().map(|word| Host::parse(word)).collect()
}

/// Parses a hostfile in the form of Hydra (`a:4`), Open MPI (`a slots=4`) or PBS (a line a slot).
pub fn parse_file(text: &str) -> Result<Vec<Host>> {
    parse_lines(text, parse_line)
}

/// `parse` gets each line that has more than blanks and a comment, without those.
fn parse_lines(text: &str, parse: impl Fn(&str) -> Result<Host>) -> Result<Vec<Host>> {
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    let lines = lines.map(|line| line.split('#').next().unwrap_or_default().trim()).zip(1..);
    let hosts = lines
        .filter(|(line, _)| !line.is_empty())
        .map(|(line, number)| parse(line).with_context(|| format!("line {number}")));
    let hosts: Vec<Host> = hosts.collect::<Result<_>>()?;
    ensure!(!hosts.is_empty(), "it names no host");
    Ok(hosts)
}

fn parse_line(line: &str) -> Result<Host> {
    let tighten =
        |text: &str, mark: &str| Vec::from_iter(text.split(mark).map(str::trim)).join(mark);
    let line = tighten(&tighten(line, "="), ":");
    let mut words = line.split_whitespace();
    let mut host = Host::parse(words.next().unwrap_or_default())?;
    let (mut slots, mut most_slots) = (None, None);
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or(("slots", word));
        match key.to_ascii_lowercase().as_str() {
            "slots" | "cpu" | "count" => slots = Some(parse_count(value)?),
            "max_slots" | "max-slots" => most_slots = Some(parse_count(value)?),
            "user" | "username" => {
                host = Host { name: Host::parse(&format!("{value}@{}", host.name))?.name, ..host }
            }
            // Hydra's hints, which Ferrule works out for itself.
            "ifhn" | "binding" => {}
            _ => bail!("unknown key {key:.80?}; expected slots=N"),
        }
    }
    Ok(Host { slots: slots.or(most_slots).unwrap_or(host.slots), ..host })
}

pub fn read_file(path: &Path) -> Result<Vec<Host>> {
    read_lines(path, parse_line)
}

fn read_lines(path: &Path, parse: impl Fn(&str) -> Result<Host>) -> Result<Vec<Host>> {
    let read = || {
        let mut bytes = Vec::new();
        let len = std::fs::File::open(path)?.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes)?;
        ensure!(len as u64 <= MAX_FILE_LEN, "it is longer than {} MiB", MAX_FILE_LEN >> 20);
        parse_lines(&String::from_utf8_lossy(&bytes), &parse)
    };
    read().with_context(|| format!("hostfile {path:?}"))
}

/// Expands Slurm's `a[08-10,12]b,c`.
fn expand_ranges(text: &str) -> Result<Vec<String>> {
    let mut in_brackets = false;
    let separates = |c: char| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        !in_brackets && (c == ',' || c.is_whitespace())
    };
    let mut names = Vec::new();
    for pattern in text.split(separates).filter(|pattern| !pattern.is_empty()) {
        names.extend(expand_pattern(pattern).with_context(|| format!("in {pattern:.80?}"))?);
        ensure!(names.len() <= MAX_RANKS as usize, "more than {MAX_RANKS} hosts");
    }
    Ok(names)
}

fn expand_pattern(mut pattern: &str) -> Result<Vec<String>> {
    let mut names = vec![String::new()];
    // A bracket that comes first holds an IPv6 address.
    while let Some((stem, rest)) =
        pattern.split_once('[').filter(|_| !pattern.starts_with("[") || !names[0].is_empty())
    {
        let (ranges, rest) = rest.split_once(']').context("a `]` is missing")?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (width, first, last) =
                (first.len().min(16), first.parse::<u32>()?, last.parse::<u32>()?);
            ensure!(first <= last, "the range {range} runs backwards");
            let total = (numbers.len() + (last - first) as usize + 1) * names.len();
            ensure!(total <= MAX_RANKS as usize, "more than {MAX_RANKS} hosts");
            numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
        }
        let extend = |name| numbers.iter().map(move |number| format!("{name}{stem}{number}"));
        (names, pattern) = (names.iter().flat_map(extend).collect(), rest);
    }
    Ok(names.into_iter().map(|name| name + pattern).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn short(hosts: Result<Vec<Host>>) -> String {
        let hosts = hosts.unwrap().into_iter().map(|host| format!("{}*{}", host.name, host.slots));
        Vec::from_iter(hosts).join(" ")
    }

    #[test]
    fn hostfiles_of_every_form_and_untidiness_are_read() {
        let text = "\u{feff}# rack 1\r\na:4 ifhn=x\r\n\r\n\tb  SLOTS = 2 max_slots=8 # new\nc\rc\n\
                    d max-slots=3\ne : 2\n[fd00::1]:2\nfd00::2\nf 3 user=me";
        assert_eq!(short(parse_file(text)), "a*4 b*2 c*1 c*1 d*3 e*2 fd00::1*2 fd00::2*1 me@f*3");
    }

    #[test]
    fn a_bad_line_is_named() {
        for line in ["a slots=0", "a:x", "a slot=2", "-oProxyCommand=x", "a;b", "a:99999999999"] {
            let error = parse_file(&format!("good\n{line}")).unwrap_err();
            assert_eq!(error.to_string(), "line 2", "{line}");
        }
        assert!(parse_file("# nothing\n").is_err());
    }

    #[test]
    fn lists_take_slots_and_ranges() {
        assert_eq!(short(parse_list("a, b:2,n[09-10,12]:3")), "a*1 b*2 n09*3 n10*3 n12*3");
        assert_eq!(short(parse_list("r[1-2]n[0-1],[::1]:2")), "r1n0*1 r1n1*1 r2n0*1 r2n1*1 ::1*2");
        for list in ["", "n[1-", "n[2-1]", "n[0-4000000000]", "n[0-9999]m[0-9999]"] {
            assert!(parse_list(list).is_err(), "{list}");
        }
    }
}
