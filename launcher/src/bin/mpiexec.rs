//! `mpiexec`, also installed as `mpirun`.

use ferrule_launcher::mpiexec;

// SAFETY: the section holds pointers to C functions, and this one needs nothing of Rust's start-up.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = mpiexec::keep_closed_streams_closed;

fn main() -> std::process::ExitCode {
    mpiexec::main()
}
