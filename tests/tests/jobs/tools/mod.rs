//! Stacks, debuggers, sanitizers and profilers.

mod checkers;
mod debuggers;
mod profilers;
mod stacks;

use std::path::PathBuf;

fn source(name: &str) -> PathBuf {
    ferrule_tests::root().join("tests/programs/tools").join(name)
}
