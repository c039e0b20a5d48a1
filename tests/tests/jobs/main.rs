//! Tests that run real jobs: a module for each area, all in one binary so that it links once.

mod abi;
mod collective;
mod connections;
mod cost;
mod datatype;
mod dynamic;
mod failures;
mod file;
mod fortran;
mod hosts;
mod launch;
mod objects;
mod options;
mod p2p;
mod packaging;
mod profile;
mod runtime;
mod scale;
mod sites;
mod soak;
mod stress;
mod supervision;
mod tools;
mod verbs;
mod window;
mod wrappers;
