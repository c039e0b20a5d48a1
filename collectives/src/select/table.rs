//! The selection table, and its text form.

use std::ops::RangeInclusive;

use ferrule_base::settings::{Bytes, Value};

use super::{Algorithm, Family, Query};
use crate::Collective;

type Interval = RangeInclusive<usize>;

const ANY: Interval = 0..=usize::MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Row {
    collective: Collective,
    ranks: Interval,
    nodes: Interval,
    bytes: Interval,
    algorithm: Algorithm,
}

/// A call gets the first row that matches it and whose algorithm can do it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table(Vec<Row>);

impl Table {
    /// The first half of the default table.
    pub const FOR_ONE_NODE: &str = include_str!("../../tables/node.txt");
    const FOR_MANY_NODES: &str = include_str!("../../tables/cluster.txt");

    pub fn built_in() -> Self {
        let parse = |text| Self::parse(text).expect("the built-in table parses");
        parse(Self::FOR_ONE_NODE).or(parse(Self::FOR_MANY_NODES))
    }

    /// One algorithm, wherever it can be used.
    pub fn forcing(collective: Collective, algorithm: Algorithm) -> Self {
        Self(vec![Row { collective, ranks: ANY, nodes: ANY, bytes: ANY, algorithm }])
    }

    /// Our rows, and then those of `fallback`.
    pub fn or(mut self, fallback: Self) -> Self {
        self.0.extend(fallback.0);
        self
    }

    pub fn choose(&self, query: &Query) -> Algorithm {
        let fits = |row: &&Row| {
            row.collective == query.collective
                && row.ranks.contains(&(query.ranks as usize))
                && row.nodes.contains(&(query.nodes as usize))
                && row.bytes.contains(&query.bytes)
                && row.algorithm.can_do(query)
        };
        let general = || Algorithm::new(query.collective, Family::all_for(query.collective)[0]);
        self.0.iter().find(fits).map_or_else(general, |row| row.algorithm)
    }

    /// Lines of `collective ranks nodes bytes algorithm`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut rows = Vec::new();
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let row = line.split_once('#').map_or(line, |(row, _)| row);
            let fields = Vec::from_iter(row.split_whitespace());
            if !fields.is_empty() {
                rows.push(parse_row(&fields).map_err(|cause| format!("line {number}: {cause}"))?);
            }
        }
        Ok(Self(rows))
    }

    /// Items of `collective=algorithm`.
    pub fn parse_choices(choices: &[String]) -> Result<Self, String> {
        let row = |choice: &String| match choice.split_once('=') {
            Some((collective, algorithm)) => parse_row(&[collective, "*", "*", "*", algorithm]),
            None => Err(format!("expected a choice such as allreduce=ring, not {choice:?}")),
        };
        choices.iter().map(row).collect::<Result<_, _>>().map(Self)
    }
}

fn parse_row(fields: &[&str]) -> Result<Row, String> {
    let &[collective, ranks, nodes, bytes, algorithm] = fields else {
        let found = fields.len();
        return Err(format!(
            "expected collective, ranks, nodes, bytes and algorithm, but found {found} fields"
        ));
    };
    let collective = Collective::parse(collective)?;
    Ok(Row {
        collective,
        ranks: parse_interval(ranks)?,
        nodes: parse_interval(nodes)?,
        bytes: parse_interval(bytes)?,
        algorithm: Algorithm::parse(collective, algorithm)?,
    })
}

fn parse_interval(text: &str) -> Result<Interval, String> {
    let bound = |text: &str, open| match text {
        "" | "*" => Some(open),
        _ => Bytes::parse(text).ok().map(|bytes| bytes.0),
    };
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    match (bound(low, *ANY.start()), bound(high, *ANY.end())) {
        (Some(low), Some(high)) if low <= high => Ok(low..=high),
        _ => Err(format!("expected a range such as *, 4, 2-8, -64K or 1M-, not {text:?}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUERY: Query = Query {
        collective: Collective::Allreduce,
        ranks: 8,
        nodes: 2,
        bytes: 4096,
        commutative: true,
        consecutive: true,
        may_share: true,
    };

    #[test]
    fn the_first_row_that_matches_and_can_do_the_call_wins() {
        let text = "allreduce * * * shared\nallreduce 2-8 * -4K ring\nallreduce * 2 * knomial:4";
        let choice = |query| Table::parse(text).unwrap().choose(&query).to_string();
        assert_eq!(choice(QUERY), "ring");
        assert_eq!(choice(Query { nodes: 1, ..QUERY }), "shared");
        assert_eq!(choice(Query { bytes: 4097, ..QUERY }), "knomial:4");
        assert_eq!(choice(Query { commutative: false, ..QUERY }), "knomial:4");
        assert_eq!(choice(Query { ranks: 9, nodes: 3, ..QUERY }), "recursive:2");
    }

    #[test]
    fn an_untidy_table_reads_like_a_clean_one() {
        let untidy = "\u{feff}# mine\r\n\r\n\tBCast  *\t2- -1kib  Two_Level # why\r\n";
        assert_eq!(Table::parse(untidy), Table::parse("bcast * 2- 0-1024 two-level"));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (row, expected) in [
            ("bcast * * ring", "found 4 fields"),
            ("bcats * * * knomial", "did you mean bcast?"),
            ("bcast * * * pipline", "did you mean pipeline?"),
            ("bcast 8-2 * * knomial", "not \"8-2\""),
            ("bcast * * * knomial:1", "takes 2 to 16"),
            ("allreduce * * * ring:2", "takes no number"),
        ] {
            let error = Table::parse(&format!("\n{row}")).unwrap_err();
            assert!(error.starts_with("line 2: ") && error.contains(expected), "{error}");
        }
    }
}
