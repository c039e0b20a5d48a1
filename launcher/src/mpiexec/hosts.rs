//! Lists of hosts: from the command line, from hostfiles, and from a batch system.

use std::io::Read;
use std::net::{IpAddr, UdpSocket};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ferrule_base::host_name;
use ferrule_pmi::environment::read;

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

/// Whether `name` means this machine. It asks no name server.
pub fn is_local(name: &str) -> bool {
    if let Ok(address) = name.parse::<IpAddr>() {
        return address.is_loopback() || UdpSocket::bind((address, 0)).is_ok();
    }
    let shortens = |long: &str, short: &str| {
        long.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
    };
    name.eq_ignore_ascii_case(host_name())
        || shortens(name, "localhost")
        || shortens(name, host_name())
        || shortens(host_name(), name)
        || read::<String>("SLURMD_NODENAME").is_some_and(|node| node == name)
}

/// Parses `a,b:4,c[1-3]`.
pub fn parse_list(text: &str) -> Result<Vec<Host>> {
    let words = expand_ranges(text)?;
    ensure!(!words.is_empty(), "the list of hosts is empty");
    words.iter().map(|word| Host::parse(word)).collect()
}

/// Parses a hostfile in the form of Hydra (`a:4`), Open MPI (`a slots=4`) or PBS (a line a slot).
pub fn parse_file(text: &str) -> Result<Vec<Host>> {
    let lines =
        text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')).zip(1..);
    let hosts = lines.filter_map(|(line, number)| {
        parse_line(line).with_context(|| format!("line {number}")).transpose()
    });
    let hosts: Vec<Host> = hosts.collect::<Result<_>>()?;
    ensure!(!hosts.is_empty(), "it names no host");
    Ok(hosts)
}

fn parse_line(line: &str) -> Result<Option<Host>> {
    let line = line.split('#').next().unwrap_or_default();
    let tighten =
        |text: &str, mark: &str| Vec::from_iter(text.split(mark).map(str::trim)).join(mark);
    let line = tighten(&tighten(line, "="), ":");
    let mut words = line.split_whitespace();
    let Some(mut host) = words.next().map(Host::parse).transpose()? else { return Ok(None) };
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
    Ok(Some(Host { slots: slots.or(most_slots).unwrap_or(host.slots), ..host }))
}

pub fn read_file(path: &Path) -> Result<Vec<Host>> {
    let read = || {
        let mut bytes = Vec::new();
        let len = std::fs::File::open(path)?.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes)?;
        ensure!(len as u64 <= MAX_FILE_LEN, "it is longer than {} MiB", MAX_FILE_LEN >> 20);
        parse_file(&String::from_utf8_lossy(&bytes))
    };
    read().with_context(|| format!("hostfile {path:?}"))
}

/// The nodes of the Slurm job that we run in.
pub fn slurm_allocation() -> Result<Option<Vec<Host>>> {
    let Some(nodes) = read::<String>("SLURM_JOB_NODELIST") else { return Ok(None) };
    let names = expand_ranges(&nodes).context("SLURM_JOB_NODELIST")?;
    // Inside a step, the first describes that step, which may have fewer nodes.
    let counts = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"].into_iter();
    let mut counts = counts.filter_map(|name| expand_repeats(&read::<String>(name)?));
    let slots = counts.find(|slots| slots.len() == names.len()).unwrap_or(vec![1; names.len()]);
    Ok(Some(names.into_iter().zip(slots).map(|(name, slots)| Host { name, slots }).collect()))
}

/// The hosts that a variable names, outside Slurm.
pub fn from_environment() -> Result<Option<Vec<Host>>> {
    let file = ["HYDRA_HOST_FILE", "PBS_NODEFILE"].into_iter().find_map(read::<PathBuf>);
    file.map(|path| read_file(&path)).transpose()
}

/// Expands Slurm's `4(x2),1`.
fn expand_repeats(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for item in text.split(',') {
        let (count, times) = item.trim_end_matches(')').split_once("(x").unwrap_or((item, "1"));
        counts.extend(vec![parse_count(count).ok()?; parse_count(times).ok()? as usize]);
    }
    Some(counts)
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
        assert_eq!(expand_repeats("4(x2),1"), Some(vec![4, 4, 1]));
        for list in ["", "n[1-", "n[2-1]", "n[0-4000000000]", "n[0-9999]m[0-9999]"] {
            assert!(parse_list(list).is_err(), "{list}");
        }
    }
}
