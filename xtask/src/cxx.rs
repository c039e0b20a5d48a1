//! The libraries of the C++ bindings.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::build::Build;
use crate::library::{Abi, install_changed, modified};
use crate::shell;

/// `folder` has the ABI's own header and library.
pub fn install(build: &Build, abi: Abi, folder: &Path, prefix: &Path) -> Result<()> {
    let (soname, other_names): (_, &[&str]) = match abi {
        Abi::Mpich => ("libmpicxx.so.12", &["libmpichcxx.so.12", "libmpicxx.so.0"]),
        Abi::OpenMpi => ("libmpi_cxx.so.40", &[]),
        Abi::Standard => return Ok(()),
    };
    let (sources, library) = (build.root.join("ffi/cxx"), folder.join(soname));
    let inputs = fs::read_dir(&sources)?.flatten().map(|entry| entry.path());
    if inputs.chain([folder.join("mpi.h")]).any(|input| modified(&input) >= modified(&library)) {
        let mut cxx = build.cxx_shared(&library);
        cxx.args(["-std=c++17", "-fvisibility-inlines-hidden", "-I"]).arg(folder);
        cxx.arg(format!("-DABI_{}", abi.name()));
        cxx.arg(sources.join(abi.name()).with_extension("cpp")).arg(folder.join(abi.sonames()[0]));
        shell::run(cxx.arg(format!("-Wl,-soname,{soname},-rpath,$ORIGIN,-z,nodelete,-z,defs")))?;
    }
    install_changed(&library, &prefix.join("lib").join(soname))?;
    other_names.iter().try_for_each(|name| shell::symlink(soname, prefix.join("lib").join(name)))
}
