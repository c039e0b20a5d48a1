//! The Fortran libraries, `mpif.h` and the modules.
//!
//! The procedures are in each ABI's own library. A Fortran library adds the modules' code and
//! data, and is there under each name that binaries ask for, with or without gfortran.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use ferrule_generator::{Abi, Api, fortran};

use crate::build::Build;
use crate::library::{install_changed, modified, update};
use crate::shell;

/// `folder` has the ABI's own library.
pub fn install(build: &Build, api: &Api, abi: Abi, folder: &Path, prefix: &Path) -> Result<()> {
    let Some((soname, other_names)) = fortran::sonames(abi).split_first() else { return Ok(()) };
    let [source, object, library] =
        ["modules.f90", "modules.o", soname].map(|name| folder.join(name));
    update(&source, &fortran::modules(api, abi)?)?;
    if modified(&object) < modified(&source) {
        compile(&source, &object, folder)?;
    }
    if modified(&library) < modified(&object).max(modified(&source)) {
        let mut cc = build.cc_shared(&library);
        cc.arg("-nostdlib").args(object.exists().then_some(&object));
        cc.arg(format!("-Wl,-soname,{soname},-rpath,$ORIGIN,--no-as-needed"));
        shell::run(cc.arg(folder.join(abi.sonames()[0])))?;
    }

    install_changed(&library, &prefix.join("lib").join(soname))?;
    for name in other_names {
        shell::symlink(soname, prefix.join("lib").join(name))?;
    }
    install_status_blocks(build, abi, folder, prefix)?;
    if abi == Abi::Mpich {
        update(&prefix.join("include/mpif.h"), &fortran::header(api)?)?;
        for module in ["mpi.mod", "mpi_f08.mod"].into_iter().filter(|_| object.exists()) {
            install_changed(&folder.join(module), &prefix.join("include").join(module))?;
        }
    }
    Ok(())
}

fn install_status_blocks(build: &Build, abi: Abi, folder: &Path, prefix: &Path) -> Result<()> {
    let name = format!("status-blocks-{}.so", abi.name());
    let mut cc = build.cc_shared(&folder.join(&name));
    cc.arg(format!("-DABI_{}", abi.name())).args(["-nostdlib", "-Wl,-Bsymbolic"]);
    shell::run(cc.arg(build.root.join("ffi/fortran/status_blocks.c")))?;
    install_changed(&folder.join(&name), &prefix.join("lib/ferrule").join(&name))
}

fn compile(source: &Path, object: &Path, folder: &Path) -> Result<()> {
    let compiler = env::var_os("FC").unwrap_or(OsString::from("gfortran"));
    if Command::new(&compiler).arg("--version").output().is_err() {
        eprintln!("{} is missing, so there is no `use mpi` or `use mpi_f08`", compiler.display());
        return Ok(());
    }
    let mut gfortran = Command::new(compiler);
    gfortran.args(["-c", "-O2", "-fPIC", "-ffree-line-length-none"]).current_dir(folder);
    shell::run(gfortran.arg(source).arg("-o").arg(object))
}
