//! Categories: one for each area of settings, and one for what a tool can watch.

use std::ffi::c_int;
use std::ops::Range;

use ferrule_base::counters::Counter;
use ferrule_base::settings;

use super::{Result, event, nth};

/// The ranges are of indices.
#[derive(Default)]
pub struct Category {
    pub name: &'static str,
    pub meaning: String,
    pub controls: Range<usize>,
    pub counters: Range<usize>,
    pub events: Range<usize>,
}

impl Category {
    pub fn all() -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for (index, (name, _)) in settings::all().enumerate() {
            match all.last_mut() {
                Some(last) if last.name == name => last.controls.end += 1,
                _ => {
                    let meaning = format!("Settings of the area \"{name}\".");
                    all.push(Self { name, meaning, controls: index..index + 1, ..Self::default() });
                }
            }
        }
        all.push(Self {
            name: "activity",
            meaning: "What this process has sent and received, and its errors.".to_owned(),
            controls: 0..0,
            counters: 0..Counter::ALL.len(),
            events: 0..event::TYPES.len(),
        });
        all
    }

    pub fn at(index: c_int) -> Result<Self> {
        nth(Self::all(), index)
    }
}
