//! mpiexec, the compiler wrappers and ferrule-info.
