//! Every sample of a run, and the file that keeps them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// Goes up when a field changes its meaning. Files of every earlier format must still load.
const FORMAT: u32 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Results {
    format: u32,
    pub ferrule: String,
    /// Ferrule comes first.
    pub mpis: Vec<String>,
    pub cases: Vec<Measured>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    pub name: String,
    pub size: usize,
    pub ranks: u32,
    /// In the order of [`Results::mpis`].
    pub series: Vec<Series>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub samples: Vec<Sample>,
    pub failure: Option<String>,
}

/// One batch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// For each operation.
    pub seconds: f64,
    /// A cache line's crossing time before and after, where ranks 0 and 1 could measure it.
    pub crossing: Option<[f64; 2]>,
}

impl Results {
    pub fn new(mpis: Vec<String>, cases: Vec<Measured>) -> Self {
        Self { format: FORMAT, ferrule: ferrule_base::VERSION.to_owned(), mpis, cases }
    }

    pub fn load(path: &Path) -> Result<Self> {
        let load = || Self::decode(&std::fs::read_to_string(path)?);
        load().with_context(|| format!("cannot load results from {}", path.display()))
    }

    fn decode(text: &str) -> Result<Self> {
        let value: serde_json::Value = serde_json::from_str(text)?;
        let format = &value["format"];
        ensure!(format == FORMAT, "its format is {format}, and this release reads {FORMAT}");
        let results: Self = serde_json::from_value(value)?;
        let is_whole = |case: &Measured| case.series.len() == results.mpis.len();
        ensure!(
            !results.mpis.is_empty() && results.cases.iter().all(is_whole),
            "it lacks a series"
        );
        Ok(results)
    }

    pub fn encode(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"format":1,"ferrule":"0.1.0","mpis":["Ferrule"],"cases":[{"name":"latency","size":8,"ranks":2,"series":[{"samples":[{"seconds":0.5,"crossing":[0.25,0.125]}],"failure":null}]}]}"#;

    #[test]
    fn format_1_loads_whole() {
        assert_eq!(Results::decode(FORMAT_1).unwrap().encode().unwrap(), FORMAT_1);
    }

    #[test]
    fn a_later_format_is_refused_by_number() {
        let later = FORMAT_1.replace(r#""format":1"#, r#""format":7"#);
        assert!(Results::decode(&later).unwrap_err().to_string().contains("format is 7"));
    }
}
