//! The shared libraries and their headers.
//!
//! A `cdylib` can export neither aliases nor C's data. So `ffi` is a static library, and each ABI's
//! shared library is linked from it and a little C.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
pub use ferrule_generator::Abi;
use ferrule_generator::{Api, header, symbols};

use crate::build::Build;
use crate::{cxx, fortran, shell};

/// The static library is built already.
pub fn install(build: &Build, abis: &[Abi], prefix: &Path) -> Result<()> {
    let api = Api::load(&build.root.join("ffi"))?;
    update(&prefix.join("share/ferrule/missing"), &symbols::missing(&api))?;
    for &abi in abis {
        let folder = build.artifacts().join("abi").join(abi.name());
        let (soname, other_names) = abi.sonames().split_first().expect("it has a name");
        link(build, &api, abi, &folder, soname)?;

        let more_names: &[&str] = match abi {
            Abi::Mpich => &["libmpi.so"],
            Abi::Standard => &["libmpi_abi.so"],
            Abi::OpenMpi => &[],
        };
        // An unchanged header keeps its date, so that programs are not rebuilt.
        update(&prefix.join(abi.include_folder()).join("mpi.h"), &header::header(&api, abi)?)?;
        update(&prefix.join(abi.include_folder()).join("mpi-ext.h"), &api.fragment("mpi-ext.h")?)?;
        install_changed(&folder.join(soname), &prefix.join("lib").join(soname))?;
        for name in other_names.iter().chain(more_names) {
            shell::symlink(soname, prefix.join("lib").join(name))?;
        }
        fortran::install(build, &api, abi, &folder, prefix)?;
        cxx::install(build, abi, &folder, prefix)?;
    }
    Ok(())
}

fn link(build: &Build, api: &Api, abi: Abi, folder: &Path, soname: &str) -> Result<()> {
    let [header, source, script] = ["mpi.h", "data.c", "names.ld"].map(|name| folder.join(name));
    update(&header, &header::header(api, abi)?)?;
    update(&source, &symbols::c_source(api, abi)?)?;
    update(&script, &symbols::linker_script(api, abi))?;
    let archive = build.artifacts().join("libferrule_ffi.a");
    let exports = build.root.join("ffi/abi/exports.map");
    let library = folder.join(soname);
    let inputs = [&header, &source, &script, &archive, &exports];
    if inputs.into_iter().all(|input| modified(input) < modified(&library)) {
        return Ok(());
    }
    let mut cc = build.cc_shared(&library);
    cc.arg("-I").arg(folder).args([&source, &script, &archive]).args(["-lpthread", "-ldl", "-lm"]);
    cc.args(["-Xlinker", "--version-script", "-Xlinker"]).arg(&exports);
    // Plain -Bsymbolic would miss the copies that executables make of our data. Our threads may
    // outlive a `dlclose`, hence `nodelete`.
    cc.arg(format!("-Wl,-soname,{soname},-z,nodelete,-z,defs,-Bsymbolic-functions,--gc-sections"));
    shell::run(&mut cc)
}

pub fn install_changed(built: &Path, installed: &Path) -> Result<()> {
    if fs::read(installed).is_ok_and(|old| fs::read(built).is_ok_and(|new| new == old)) {
        return Ok(());
    }
    shell::copy(built, installed)
}

pub fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

pub fn update(path: &Path, text: &str) -> Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    shell::write(path, text)
}
