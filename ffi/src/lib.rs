//! MPI's C interface, in three ABIs.
//!
//! The entry points are generated from the tables in `api`. They check and convert arguments with
//! [`argument`], [`handle`] and [`status`], call `ferrule` directly or through [`bind`], and report
//! errors with [`failure`]. CONTRIBUTING.md says how to add one.
//!
//! Invariant: a pointer is used only as the MPI standard obliges the caller to allow. Handles,
//! counts and null pointers are checked; whether any other pointer is valid cannot be.

pub mod abi;
pub mod argument;
mod bind;
pub mod callback;
pub mod code;
mod cxx;
pub mod failure;
pub mod fortran;
pub mod handle;
pub mod keyval;
mod profile;
pub mod status;
