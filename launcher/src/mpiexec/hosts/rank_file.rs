//! Open MPI's rank file, which gives each rank its host and processors: `rank 0=a slot=1:0-2`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ferrule_base::text_file;

use super::Host;
use crate::mpiexec::binding::{Level, Numbers, Selection, Term};

/// What the numbers after `slot=` count.
#[derive(Clone, Copy)]
pub enum Slots {
    Logical(Level),
    /// Hardware threads by the kernel's numbers.
    Physical,
}

/// The host and processors of ranks 0, 1 and so on. `+n2` stands for the third of `hosts`.
pub fn read(path: &Path, slots: Slots, hosts: &[&str]) -> Result<Vec<(String, Selection)>> {
    let file = format!("rank file {path:?}");
    let text = text_file::read(path).context(file.clone())?;
    parse(&text, &file, slots, hosts).context(file)
}

fn parse(text: &str, file: &str, slots: Slots, hosts: &[&str]) -> Result<Vec<(String, Selection)>> {
    let mut ranks = BTreeMap::new();
    for (number, line) in text_file::entries(text) {
        let (rank, host, terms) =
            parse_line(line, slots, hosts).with_context(|| format!("line {number}"))?;
        let selection = Selection { source: format!("{file}: line {number}"), terms };
        if let Some((first, _)) = ranks.insert(rank, (number, (host, selection))) {
            bail!("line {number}: line {first} has placed rank {rank} already");
        }
    }
    if let Some(missing) = (0..ranks.len().max(1)).find(|rank| !ranks.contains_key(rank)) {
        bail!("it has no line for rank {missing}");
    }
    Ok(ranks.into_values().map(|(_, place)| place).collect())
}

fn parse_line(line: &str, slots: Slots, hosts: &[&str]) -> Result<(usize, String, Vec<Term>)> {
    let tight = text_file::tighten(line, &["=", ":", ",", ";"]);
    let fields = || {
        let [word, place, list] = Vec::from_iter(tight.split_whitespace()).try_into().ok()?;
        let ((rank, host), (key, list)) = (place.split_once('=')?, list.split_once('=')?);
        let is_slot = ["slot", "slots"].iter().any(|slot| key.eq_ignore_ascii_case(slot));
        (word.eq_ignore_ascii_case("rank") && is_slot).then_some((rank.parse().ok()?, host, list))
    };
    let (rank, host, list) =
        fields().with_context(|| format!("expected `rank N=HOST slot=LIST`, not {line:.80?}"))?;
    let host = match host.to_ascii_lowercase().strip_prefix("+n") {
        Some(index) => {
            let found = index.parse().ok().and_then(|index: usize| hosts.get(index));
            let last = hosts.len().saturating_sub(1);
            found.with_context(|| format!("{host:.80?} is not among +n0 to +n{last}"))?.to_string()
        }
        None => Host::parse(host)?.name,
    };
    Ok((rank, host, parse_slots(list, slots)?))
}

/// Parses `3,5`, `1:0-2`, `0:*`, `0:1:1` or `0:1,1:2;1:3`.
fn parse_slots(list: &str, slots: Slots) -> Result<Vec<Term>> {
    let mut terms = Vec::new();
    for group in list.split(';') {
        // After `1:0`, a bare number is another core of socket 1.
        let mut outer = Vec::new();
        for item in group.split(',') {
            let mut fields = Vec::from_iter(item.split(':'));
            let last = fields.pop().unwrap_or_default();
            if !fields.is_empty() {
                outer = fields;
            }
            terms.push(parse_term(&[&outer[..], &[last]].concat(), slots)?);
        }
    }
    Ok(terms)
}

fn parse_term(fields: &[&str], slots: Slots) -> Result<Term> {
    ensure!(fields.len() <= 3, "expected at most SOCKET:CORE:THREAD");
    let levels = match (fields, slots) {
        (["*"], _) => vec![],
        ([list], Slots::Physical) => return Numbers::parse(list).map(Term::Kernel),
        (_, Slots::Physical) => bail!("a physical rank file names processors, and not sockets"),
        ([_], Slots::Logical(unit)) => vec![unit],
        ([_, _], Slots::Logical(unit)) => vec![Level::Package, unit],
        _ => vec![Level::Package, Level::Core, Level::Thread],
    };
    let steps = levels.into_iter().zip(fields).take_while(|(_, list)| **list != "*");
    let steps = steps.map(|(level, list)| Ok((level, Numbers::parse(list)?)));
    steps.collect::<Result<_>>().map(Term::Path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<Vec<(String, Vec<Term>)>> {
        let ranks = parse(text, "file", Slots::Logical(Level::Core), &["a", "b"])?;
        Ok(ranks.into_iter().map(|(host, selection)| (host, selection.terms)).collect())
    }

    #[test]
    fn an_untidy_file_reads_like_a_clean_one() {
        let untidy =
            "\u{feff}# two\r\n\r\n\tRank\t1 = +N1  SLOT = 1 : 0, 2 # last\r\nrank 0=a slot=3";
        let clean = "rank 0=a slot=3\nrank 1=b slot=1:0;1:2\n";
        assert_eq!(parsed(untidy).unwrap(), parsed(clean).unwrap());
    }

    #[test]
    fn a_bad_line_is_named() {
        for (line, message) in [
            ("rank 1=a", "line 2: expected `rank N=HOST slot=LIST`"),
            ("rank one=a slot=0", "line 2: expected `rank N=HOST slot=LIST`"),
            ("rank 0=b slot=1", "line 2: line 1 has placed rank 0 already"),
            ("rank 1=+n2 slot=0", "line 2: \"+n2\" is not among +n0 to +n1"),
            ("rank 1=-x slot=0", "line 2: \"-x\" is not a host name"),
            ("rank 1=a slot=3-1", "line 2: expected a list like 0,4-7"),
            ("rank 1=a slot=0-99999999999", "line 2: \"0-99999999999\" goes past the limit"),
            ("rank 2=a slot=0", "it has no line for rank 1"),
        ] {
            let error = format!("{:#}", parsed(&format!("rank 0=a slot=0\n{line}")).unwrap_err());
            assert!(error.starts_with(message), "{line}: {error}");
        }
    }
}
