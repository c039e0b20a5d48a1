//! Datatypes, as C programs see them.

use ferrule_tests::{compile, mpiexec};

#[test]
fn datatype_calls_convert_and_check_their_arguments() {
    mpiexec(2, compile("datatype/calls.c")).succeeds();
}
