//! Chores: building the installed tree, running the tests.
