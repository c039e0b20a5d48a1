//! Build systems find an install, and the packages work away from the checkout.

use ferrule_tests::{Job, need, prefix, root};

/// A script that starts with a copy of the install in `$moved`, whose name has a space in it.
/// `$hello` is a program that checks the size of its world against its argument.
fn with_moved_install(script: &str) -> Job {
    let start = r#"moved="$PWD/moved here"; cp -a "$1" "$moved"; PATH=$moved/bin:$PATH
        project=$2/tests/projects hello=$2/tests/scenarios/hello.c"#;
    Job::shell(&format!("{start}\n{script}")).arg(prefix()).arg(root())
}

#[test]
fn the_wrappers_follow_a_moved_install() {
    let script = r#"mpicc "$hello" -o hello; ldd hello; ./hello 1; mpirun -np 2 ./hello 2"#;
    with_moved_install(script).succeeds().prints("moved here/lib/libmpi.so.12");
}

#[test]
fn pkg_config_finds_it() {
    let script = r#"eval "flags=($(PKG_CONFIG_PATH=$moved/lib/pkgconfig pkg-config --cflags --libs mpi))"
        cc "$hello" "${flags[@]}" -o hello; ldd hello; ./hello 1"#;
    with_moved_install(script).succeeds().prints("moved here/lib/");
}

mod slow {
    use super::*;

    #[test]
    fn man_has_a_page_for_each_command() {
        need(&["man-db"]);
        let script = r#"unset MANPATH; export MANWIDTH=200
            for command in "$moved"/bin/*; do
                [[ $(man -w "${command##*/}") == "$moved"/* ]]
                man --warnings "${command##*/}" | tr -s ' \n' ' '
            done"#;
        let outcome = with_moved_install(script).succeeds();
        outcome.prints("mpiexec, mpirun - Starts an MPI job SYNOPSIS mpiexec [OPTION...]");
        outcome.prints("--rankfile, -rf FILE each rank's host").prints("--settings Show every");
        outcome.prints("-cc=COMPILER").prints("--against <NAME=WHERE> Another MPI");
        assert_eq!(outcome.stderr, "");
    }

    #[test]
    fn cmake_finds_it() {
        let script = r#"cmake "$project" && make && ldd hello && mpiexec -n 2 ./hello 2"#;
        with_moved_install(script).succeeds().prints("moved here/lib/libmpi.so.12");
    }

    #[test]
    fn meson_finds_it() {
        need(&["meson"]);
        // Meson asks pkg-config first, which may know of Open MPI, and then `mpicc`.
        for setting in ["PKG_CONFIG_PATH=$moved/lib/pkgconfig", "PKG_CONFIG_LIBDIR=$PWD"] {
            let script = r#"meson setup . "$project"; ninja; ldd hello; mpiexec -n 2 ./hello 2"#;
            let job = with_moved_install(&format!("{setting} {script}"));
            job.succeeds().prints("moved here/lib/").prints("world of 2");
        }
    }

    #[test]
    fn the_module_makes_a_foreign_binary_load_it() {
        need(&["environment-modules"]);
        let script = r#"mkdir old; cp "$moved/lib/libmpi.so.12" old
            cc "$hello" -I"$moved/include" old/* -Wl,--disable-new-dtags,-rpath,"$PWD/old" -o hello
            eval "$(MODULEPATH=$moved/share/modulefiles modulecmd bash load ferrule)"
            ldd hello; ./hello 1"#;
        with_moved_install(script).succeeds().prints("moved here/lib/libmpi.so.12");
    }

    #[test]
    fn the_tarball_and_the_wheel_run_jobs() {
        let script = r#""$2/packaging/dist" "$moved" dist; rm -r "$moved"; PATH=/usr/bin:/bin
            tar -xf dist/*.tar.gz; test -s ferrule-*/share/man/man1/mpiexec.1
            ferrule-*/bin/mpicc "$hello" -o hello; ferrule-*/bin/mpirun -n 2 ./hello 2

            python3 -m venv venv; . venv/bin/activate; pip install --quiet dist/*.whl mpi4py
            test -s venv/share/man/man1/mpiexec.1
            mpiexec -n 2 python -m mpi4py.bench helloworld
            python -m mpi4py --mpi-lib-version
            mpicc "$hello" -o hello; ./hello 1
            python -c 'import ctypes; print("alias", ctypes.CDLL("venv/lib/libmpich.so.12").MPI_Init)'"#;
        let outcome = with_moved_install(script).succeeds();
        outcome.prints("world of 2").prints("I am process 1 of 2").prints("\nFerrule");
        outcome.prints("world of 1").prints("alias");
    }
}
