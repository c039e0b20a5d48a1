//! Groups, communicators, topologies, sessions, and what can be set on them.

use ferrule_tests::{compile, mpiexec};

#[test]
fn every_constructor_gives_a_working_communicator() {
    let program = compile("objects/communicators.c");
    for ranks in [4, 7] {
        mpiexec(ranks, &program).succeeds();
    }
}

#[test]
fn groups_of_three_launches_that_never_met_are_joined() {
    mpiexec(1, compile("objects/strangers.c")).succeeds();
}

#[test]
fn topologies_know_their_neighbours() {
    mpiexec(5, compile("objects/topologies.c")).succeeds();
}

#[test]
fn attributes_hints_names_and_handlers_follow_the_standard() {
    mpiexec(2, compile("objects/properties.c")).succeeds();
}

#[test]
fn sessions_work_with_and_without_the_world_model() {
    let program = compile("objects/sessions.c");
    mpiexec(3, &program).succeeds();
    mpiexec(3, &program).arg("world").succeeds();
}

mod slow {
    use ferrule_tests::optimised_prefix;

    use super::*;

    #[test]
    fn a_million_communicators_live_at_once() {
        mpiexec(2, compile("objects/many_communicators.c")).using(optimised_prefix()).succeeds();
    }
}
