//! mpiexec, the compiler wrappers and ferrule-info.

pub mod mpiexec;
