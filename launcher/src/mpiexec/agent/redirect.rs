//! Making a rank load Ferrule in place of the MPI that it was built with.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

pub fn to_ferrule(_: impl Iterator<Item = PathBuf>, env: &mut BTreeMap<OsString, OsString>) {
    crate::redirect::to_ferrule(env);
}
