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

#[test]
fn a_wrapper_that_is_named_as_its_own_compiler_uses_a_real_one() {
    let script = r#"mkdir link script; ln -s "$(command -v mpicc)" link/cc
        printf '#!/bin/sh\nexec mpicc "$@"\n' >script/cc; chmod +x script/cc
        builds() { env "$@" a.c -o a; ./a; rm a; }
        builds MPICH_CC=mpicc mpicc
        builds OMPI_CC="$(command -v mpicc) -O2" mpicc
        builds I_MPI_CC='env mpicc' mpicc -cc=link/cc
        builds MPICH_CC=mpicxx MPICH_CXX=mpicc mpicc
        builds PATH="$PWD/link:$PWD/script:$PATH" mpicc
        MPICH_FC=mpif90 mpifort a.f90 -o a; ./a"#;
    let in_c = "#include <mpi.h>\nint main(void) { int flag; return MPI_Initialized(&flag); }";
    let in_fortran = "logical flag; call MPI_Initialized(flag, ierror); end";
    Job::shell(script).file("a.c", in_c).file("a.f90", in_fortran).succeeds();
}

#[test]
fn an_inner_wrapper_adds_no_flags() {
    let script = r#"MPICH_CC=echo mpicc_abi -cc=mpicc -c a.c"#;
    assert_eq!(shown(Job::shell(script)), "-I@/include/abi -c a.c");
}

#[test]
fn a_wrapper_that_finds_only_itself_says_so() {
    let only_a_link = r#"ln -s "$(command -v mpicc)" cc; PATH=$PWD ./cc a.c"#;
    let cleared = r#"printf '#!/bin/sh\nexec env -i PATH="$PATH" mpicc "$@"\n' >cc; chmod +x cc
        PATH=$PWD:$PATH mpicc a.c"#;
    for script in [only_a_link, cleared] {
        Job::shell(script).fails().complains("cc leads back to this wrapper");
    }
}
