//! One module for each table in `api`: its entry points, and what its rows call besides `ferrule`.

/// Includes the entry points of a table. Its rows see all that the including module does.
macro_rules! entry_points {
    ($table:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $table, ".rs"));
    };
}

mod attribute;
mod collective;
mod comm;
mod datatype;
mod dynamic;
mod environment;
mod errhandler;
mod file;
mod fortran;
mod group;
mod info;
mod interoperation;
mod op;
mod p2p;
mod request;
mod session;
pub mod tool;
mod topology;
mod ulfm;
mod vendor;
mod window;
