//! Which tests run. A name is a path, such as `mpich/pt2pt/bsend1`, and a pattern that matches a
//! folder covers all that is in it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use ferrule_tests::root;
use glob::{MatchOptions, Pattern};

pub struct Selection {
    wanted: Vec<Pattern>,
    unwanted: Vec<Pattern>,
    pub ranks: Option<u32>,
}

impl Selection {
    pub fn new(wanted: Vec<Pattern>, unwanted: Vec<Pattern>, ranks: Option<u32>) -> Self {
        Self { wanted, unwanted, ranks }
    }

    pub fn has(&self, name: &str) -> bool {
        (self.wanted.is_empty() || covers(&self.wanted, name)) && !covers(&self.unwanted, name)
    }

    /// Whether anything in `folder` may be wanted. Otherwise it need not be fetched or built.
    pub fn reaches(&self, folder: &str) -> bool {
        let leads_inside = |pattern: &Pattern| {
            let mut steps = pattern.as_str().split('/').zip(folder.split('/'));
            steps.all(|(step, name)| Pattern::new(step).is_ok_and(|step| step.matches(name)))
        };
        (self.wanted.is_empty() || self.wanted.iter().any(leads_inside))
            && !covers(&self.unwanted, folder)
    }
}

/// The checked-in list of tests that do not count.
pub struct Exclusions {
    all: Vec<Pattern>,
    /// Those marked `sometimes`, which pass or fail by timing or by transport.
    unsteady: Vec<Pattern>,
}

impl Exclusions {
    pub fn load() -> Result<Self> {
        Self::parse(&fs::read_to_string(root().join("tests/conformance/exclusions.txt"))?)
    }

    fn parse(text: &str) -> Result<Self> {
        let lines = text.lines().map(str::trim);
        let mut exclusions = Self { all: Vec::new(), unsteady: Vec::new() };
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let unsteady = line.strip_prefix("sometimes ");
            let (name, _reason) = unsteady
                .unwrap_or(line)
                .split_once(char::is_whitespace)
                .with_context(|| format!("exclusions.txt gives no reason for {line}"))?;
            let pattern = Pattern::new(name)?;
            exclusions.unsteady.extend(unsteady.map(|_| pattern.clone()));
            exclusions.all.push(pattern);
        }
        Ok(exclusions)
    }

    pub fn has(&self, name: &str) -> bool {
        covers_variant(&self.all, name)
    }

    pub fn may_pass(&self, name: &str) -> bool {
        covers_variant(&self.unsteady, name)
    }
}

/// An entry for a suite also holds for its variants: `mpich/x` for `mpich-tcp/x`.
fn covers_variant(patterns: &[Pattern], name: &str) -> bool {
    let (variant, test) = name.split_once('/').unwrap_or((name, ""));
    let suite = variant.split_once('-').map_or(variant, |(suite, _)| suite);
    covers(patterns, name) || covers(patterns, &format!("{suite}/{test}"))
}

fn covers(patterns: &[Pattern], name: &str) -> bool {
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let matches = |path| patterns.iter().any(|pattern| pattern.matches_path_with(path, options));
    Path::new(name).ancestors().any(matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_a_folder_and_reaches_through_its_parents() {
        let patterns = |text| vec![Pattern::new(text).unwrap()];
        let selection = Selection::new(patterns("mpich/f*/io"), patterns("*/f08"), None);
        assert!(selection.has("mpich/f77/io/iwritef") && !selection.has("mpich/f77"));
        assert!(selection.reaches("mpich") && selection.reaches("mpich/f90"));
        assert!(!selection.reaches("mpich-tcp") && !selection.reaches("mpich/f08"));
    }

    #[test]
    fn an_exclusion_needs_a_reason_and_holds_for_variants() {
        let exclusions = Exclusions::parse("# note\r\n\r\nmpich/a/b\tneeds a GPU\r\n").unwrap();
        assert!(exclusions.has("mpich-tcp/a/b") && !exclusions.has("mpich/a/bc"));
        assert!(Exclusions::parse("mpich/a/b\n").is_err());
        assert!(!exclusions.may_pass("mpich/a/b"));
        assert!(Exclusions::parse("sometimes mpich/a races").unwrap().may_pass("mpich/a/b"));
    }
}
