//! Lists of hosts, as command lines and hostfiles write them.

mod identity;
pub mod rank_file;
pub mod scheduler;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ferrule_base::host_name;
use ferrule_base::text_file;

pub use self::identity::{is_local, is_same};
use super::binding::BindTo;

/// No job has more ranks than this, and no list more hosts.
pub const MAX_RANKS: u32 = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: String,
    /// How many ranks it takes in a row.
    pub slots: u32,
    /// Whether the list said so.
    has_count: bool,
    /// From Hydra's `binding=`.
    pub binding: Option<Box<BindTo>>,
}

impl Host {
    fn new(name: &str, slots: Option<u32>) -> Self {
        let (has_count, slots) = (slots.is_some(), slots.unwrap_or(1));
        Self { name: name.to_owned(), slots, has_count, binding: None }
    }

    /// This machine, with a slot for each processor that we may use.
    pub fn local() -> Self {
        let slots = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
        Self { slots, ..Self::new(host_name(), None) }
    }

    pub fn is_among(&self, hosts: &[Self]) -> bool {
        hosts.iter().any(|host| is_same(&host.name, &self.name))
    }

    /// Parses `name`, `name:slots`, an IPv6 address, or `[address]:slots`.
    fn parse(word: &str) -> Result<Self> {
        let (name, slots) = match word.rsplit_once(':') {
            Some((name, slots)) if !word.ends_with(']') && word.parse::<IpAddr>().is_err() => {
                (name, Some(parse_count(slots).with_context(|| format!("in {word:?}"))?))
            }
            _ => (word, None),
        };
        let name = name.trim_start_matches('[').trim_end_matches(']');
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:@%".contains(c);
        ensure!(
            (1..256).contains(&name.len()) && !name.starts_with('-') && name.chars().all(is_plain),
            "{name:.80?} is not a host name"
        );
        Ok(Self::new(name, slots))
    }
}

/// Gives `slots` to each host that is named once and without a count, as Open MPI does.
pub fn fill_uncounted(hosts: &mut [Host], slots: impl FnOnce() -> u32) {
    let is_uncounted = uncounted(hosts);
    if is_uncounted.contains(&true) {
        let slots = slots();
        hosts.iter_mut().zip(is_uncounted).filter(|it| it.1).for_each(|it| it.0.slots = slots);
    }
}

/// The same, but only if that is so for all hosts, as Intel MPI does.
pub fn fill_if_all_uncounted(hosts: &mut [Host], slots: impl FnOnce() -> u32) {
    if !uncounted(hosts).contains(&false) {
        fill_uncounted(hosts, slots);
    }
}

fn uncounted(hosts: &[Host]) -> Vec<bool> {
    let mut entries = HashMap::<&str, u32>::new();
    hosts.iter().for_each(|host| *entries.entry(&host.name).or_default() += 1);
    hosts.iter().map(|host| !host.has_count && entries[host.name.as_str()] == 1).collect()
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
    let hosts = text_file::entries(text)
        .map(|(number, line)| parse(line).with_context(|| format!("line {number}")));
    let hosts: Vec<Host> = hosts.collect::<Result<_>>()?;
    ensure!(!hosts.is_empty(), "it names no host");
    Ok(hosts)
}

fn parse_line(line: &str) -> Result<Host> {
    let line = text_file::tighten(line, &["=", ":"]);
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
            "binding" => host.binding = Some(BindTo::parse(value)?.into()),
            // Hydra's name for the host's interface, which Ferrule works out for itself.
            "ifhn" => {}
            _ => bail!("unknown key {key:.80?}; expected slots=N"),
        }
    }
    match slots.or(most_slots) {
        Some(slots) => Ok(Host { slots, has_count: true, ..host }),
        None => Ok(host),
    }
}

pub fn read_file(path: &Path) -> Result<Vec<Host>> {
    read_lines(path, parse_line)
}

fn read_lines(path: &Path, parse: impl Fn(&str) -> Result<Host>) -> Result<Vec<Host>> {
    let text = text_file::read(path).map_err(anyhow::Error::from);
    let hosts = text.and_then(|text| parse_lines(&text, parse));
    hosts.with_context(|| format!("hostfile {path:?}"))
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
