//! Generates the constants, and the entry points of the ABIs whose features are on.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use ferrule_generator::{Abi, Api, entry, fortran, profile, rust_constants};

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=api");
    println!("cargo::rerun-if-changed=abi/constants.txt");
    println!("cargo::rerun-if-changed=fortran/functions.api");
    let api = Api::load(Path::new("."))?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("constants.rs"), rust_constants::module(&api))?;
    for area in &api.areas {
        let abis = Abi::ALL.into_iter().filter(|&abi| is_enabled(abi));
        let modules: String = abis.map(|abi| entry::module(area, abi)).collect();
        fs::write(out.join(format!("{}.rs", area.name)), modules)?;
    }
    let abis = Abi::ALL.into_iter().filter(|&abi| is_enabled(abi));
    let modules: String = abis.map(|abi| profile::rust_module(&api, abi)).collect();
    fs::write(out.join("profile.rs"), modules)?;
    let abis = fortran::ABIS.into_iter().filter(|&abi| is_enabled(abi));
    let modules: String = abis.map(|abi| fortran::rust_module(&api, abi)).collect();
    Ok(fs::write(out.join("fortran.rs"), modules)?)
}

fn is_enabled(abi: Abi) -> bool {
    env::var_os(format!("CARGO_FEATURE_{}", abi.name().to_uppercase())).is_some()
}
