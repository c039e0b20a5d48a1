//! mpiexec, the compiler wrappers and ferrule-info.

pub mod info;
pub mod mpiexec;
mod redirect;
