//! Tests that run real jobs: a module for each area, all in one binary so that it links once.

mod datatype;
mod failures;
mod launch;
mod objects;
mod file;
mod wrappers;
