//! The C boundary in each ABI, the tool interface, and `ferrule-info`.

mod redirect;
mod slow;

use std::path::{Path, PathBuf};

use ferrule_generator::Abi;
use ferrule_tests::*;

fn library(abi: Abi) -> PathBuf {
    prefix_with_all_abis().join("lib").join(abi.sonames()[0])
}

/// The flags that build a program on our library of `abi`.
pub fn flags(abi: Abi) -> [String; 3] {
    let prefix = prefix_with_all_abis().display();
    let include = format!("-I{prefix}/{}", abi.include_folder());
    [include, library(abi).display().to_string(), format!("-Wl,-rpath,{prefix}/lib")]
}

pub fn compile_for(abi: Abi, source: &str) -> PathBuf {
    Program::new(source).compiler("cc").flags(flags(abi)).compile()
}

fn launch(ranks: u32, program: &Path) -> Job {
    mpiexec(ranks, program).using(prefix_with_all_abis())
}

fn ferrule_info() -> Job {
    Job::new(prefix_with_all_abis().join("bin/ferrule-info"))
}

#[test]
fn bad_arguments_are_errors_in_every_abi() {
    for abi in Abi::ALL {
        let program = compile_for(abi, "abi/boundary.c");
        launch(1, &program).succeeds().prints("ok");
        let fatal = launch(1, &program).arg("fatal").fails();
        fatal.complains("MPI_Send: count is -5, but must not be negative (MPI_ERR_COUNT)");
        launch(1, &program).arg("early").fails().complains("MPI_Comm_size").complains("MPI_Init");
        launch(1, &program)
            .arg("late")
            .fails()
            .complains("MPI_Comm_size")
            .complains("MPI_Finalize");
    }
}

#[test]
fn one_profiled_job_has_ranks_of_all_abis() {
    let [first, others @ ..] = Abi::ALL.map(|abi| compile_for(abi, "abi/profiled.c"));
    let job =
        others.iter().fold(launch(1, &first), |job, next| job.args([":", "-n", "1"]).arg(next));
    assert_eq!(job.succeeds().sorted_lines(), ["ok"; 3]);
}

#[test]
fn jobs_of_different_abis_connect() {
    let programs = Abi::ALL.map(|abi| compile_for(abi, "abi/meet.c"));
    for (parent, child) in [(0, 1), (1, 2), (2, 0)] {
        launch(1, &programs[parent]).arg(&programs[child]).succeeds().prints("ok");
    }
}

#[test]
fn the_tool_interface_works_in_every_abi() {
    for abi in Abi::ALL {
        let job = launch(2, &compile_for(abi, "abi/tool.c"));
        job.env("FERRULE_UNEXPECTED_LIMIT", "3M").succeeds().prints("ok");
    }
}

#[test]
fn only_vendors_extensions_are_missing() {
    let missing = ferrule_info().arg("--missing").succeeds();
    missing.prints("MPIX_Stream_create");
    let standard: Vec<_> = missing.stdout.lines().filter(|line| line.starts_with("MPI_")).collect();
    assert!(standard.is_empty(), "{standard:?}");
}

#[test]
fn info_tells_what_a_program_needs() {
    for (abi, name) in Abi::ALL.into_iter().zip(["MPICH's ABI", "standard ABI", "Open MPI's ABI"]) {
        let report = ferrule_info().arg(compile_for(abi, "abi/tool.c")).succeeds();
        report.prints(name).prints("on its own it loads Ferrule's").prints("Ferrule has all");
    }
    let source = "int MPI_Teleport(void); int jump(void) { return MPI_Teleport(); }";
    let script = r#"cc -shared -fPIC x.c -Wl,--no-as-needed "$1" -o x.so && ferrule-info x.so"#;
    let job = Job::shell(script).arg(library(Abi::Mpich)).file("x.c", source);
    job.using(prefix_with_all_abis()).fails().prints("lacks 1 of the 1").prints("MPI_Teleport");
}

#[test]
fn info_refuses_a_program_of_two_abis() {
    let script = r#"cc -shared -fPIC x.c -Wl,--no-as-needed "$1" -o x.so
        cc -shared -fPIC x.c -Wl,--no-as-needed ./x.so "$2" -o y.so; ferrule-info y.so"#;
    let job = Job::shell(script).args([Abi::Mpich, Abi::OpenMpi].map(library)).file("x.c", "");
    job.using(prefix_with_all_abis()).fails().prints("cannot use two ABIs");
}

#[test]
fn info_refuses_what_is_no_mpi_program() {
    ferrule_info().arg("sh").fails().prints("linked with no MPI library");
    ferrule_info().arg("absent").fails().complains("cannot read absent");
    ferrule_info().arg(".").fails().complains(". is no file");
    ferrule_info().file("x.py", "import mpi4py\n").arg("x.py").fails().complains("for a script");
}

#[test]
fn info_shows_settings_and_their_mistakes() {
    let job = ferrule_info().arg("--settings").env("FERRULE_TRANSPORTS", "tcp");
    job.succeeds().prints("FERRULE_TRANSPORTS=tcp  (default: shm,verbs,tcp)");
    ferrule_info().env("FERRULE_STAT", "1").succeeds().prints("did you mean FERRULE_STATS?");
}
