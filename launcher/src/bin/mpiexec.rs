//! `mpiexec`, also installed as `mpirun`.

fn main() -> std::process::ExitCode {
    ferrule_launcher::mpiexec::main()
}
