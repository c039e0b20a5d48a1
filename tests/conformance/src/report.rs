//! Failures as they happen, then the table of counts.

use std::fs;
use std::process::ExitCode;

use anyhow::Result;
use ferrule_tests::root;

use crate::case::{Case, Counts, Verdict};

/// Where the output of each failed job is kept, under its test's name.
const LOGS: &str = "target/conformance";

pub struct Report {
    areas: Vec<(String, Counts)>,
    verbose: bool,
}

impl Report {
    pub fn new(verbose: bool) -> Self {
        Self { areas: Vec::new(), verbose }
    }

    pub fn is_empty(&self) -> bool {
        self.areas.is_empty()
    }

    pub fn add(&mut self, case: &Case, verdict: &Verdict) -> Result<()> {
        let Verdict { counts, reason, outcome } = verdict;
        if !self.areas.iter().any(|(area, _)| *area == case.area) {
            self.areas.push((case.area.clone(), Counts::default()));
        }
        let (_, sum) = self.areas.iter_mut().find(|(area, _)| *area == case.area).expect("added");
        let was_within = sum.skipped <= case.most_skips;
        *sum += *counts;
        if was_within && sum.skipped > case.most_skips {
            println!("FAILED {}: it skips more than {} tests", case.area, case.most_skips);
            sum.failed += 1;
        }
        let title = format!("{} {}", case.name, case.variant);
        let title = title.trim_end();
        let output = outcome.as_ref().map(ToString::to_string).unwrap_or_default();
        if counts.failed > 0 {
            println!("FAILED {title}: {reason}");
            let log = root().join(LOGS).join(&case.name).with_added_extension("log");
            fs::create_dir_all(log.parent().expect("it is in a folder"))?;
            fs::write(log, &output)?;
            if self.verbose {
                println!("{output}");
            }
        } else if counts.excluded > 0 && counts.passed == 0 {
            if self.verbose {
                println!("EXCLUDED {title}: {reason}\n{output}");
            }
        } else if !reason.is_empty() {
            println!("SKIPPED {title}: {reason}");
        } else if let (true, Some(outcome)) = (self.verbose, outcome) {
            println!("ok {:6.2} s {title}", outcome.elapsed.as_secs_f64());
        }
        Ok(())
    }

    pub fn finish(self) -> ExitCode {
        let mut total = Counts::default();
        println!("\n{:32}  passed  failed skipped excluded", "area");
        for (area, counts) in self.areas {
            let Counts { passed, failed, skipped, excluded } = counts;
            println!("{area:32} {passed:7} {failed:7} {skipped:7} {excluded:8}");
            total += counts;
        }
        if total.failed > 0 {
            println!("The output of the failures is in {LOGS}.");
        }
        println!("{} passed, {} failed", total.passed, total.failed);
        ExitCode::from(u8::from(total.failed > 0))
    }
}
