//! The compiler wrappers' command lines.

use ferrule_tests::{Job, prefix};

/// What a wrapper prints, with `@` for the prefix.
fn shown(job: Job) -> String {
    job.succeeds().stdout.trim_end().replace('"', "").replace(prefix().to_str().unwrap(), "@")
}

#[test]
fn queries_of_both_families_are_answered() {
    let link = "-L@/lib -Wl,-rpath -Wl,@/lib";
    for (line, expected) in [
        ("mpicc -show", format!("cc -I@/include {link} -lmpi")),
        ("mpicxx --showme a.cpp", format!("c++ -I@/include a.cpp {link} -lmpi")),
        ("mpifort -link-info", format!("gfortran -I@/include {link} -lmpifort -lmpi")),
        ("mpicc_abi -show", format!("cc -I@/include/abi {link} -lmpi_abi")),
        ("mpicc -show -c a.c", "cc -I@/include -c a.c".into()),
        ("mpicc --showme:compile", "-I@/include".into()),
        ("mpicc -showme:link", format!("{link} -lmpi")),
        ("mpicc --showme:libs", "mpi".into()),
    ] {
        assert_eq!(shown(Job::shell(line)), expected, "{line}");
    }
    Job::shell("mpicc --showme:colour").fails().complains("--showme:colour is unknown");
}

#[test]
fn the_compiler_can_be_chosen() {
    for line in [
        "MPICH_CC='ccache clang' mpicc --showme:command",
        "MPICH_CXX= OMPI_CXX='ccache clang' mpicxx --showme:command",
        "MPICH_FC=other mpif90 -fc='ccache clang' --showme:command",
    ] {
        assert_eq!(shown(Job::shell(line)), "ccache clang", "{line}");
    }
    Job::shell("mpicc -cc=no-such-cc a.c").fails().complains("mpicc: cannot run no-such-cc");
}

#[test]
fn nothing_is_linked_without_a_file() {
    Job::shell("mpicc -v").succeeds();
}

#[test]
fn a_shown_line_survives_a_shell() {
    let word = r#"-DTEXT="a b" $(c) `d` \/e;"#;
    let script = r#"eval "$(mpicc -cc='printf %s\n' -show -c "$1")""#;
    Job::shell(script).arg(word).succeeds().prints(&format!("\n{word}\n"));
}
