//! Writes what turns the one static library into a shared library per ABI.
//!
//! The static library has the entry points of all ABIs under private names, so the bodies are
//! compiled once. A linker script gives one ABI's their public names, and the linker drops the rest.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::constant::Value;
use crate::function::Function;
use crate::{Abi, Api, fortran, profile};

pub(crate) fn internal_name(function: &Function, abi: Abi) -> String {
    let language = if function.is_fortran { "fortran_" } else { "" };
    format!("ferrule_{}_{language}{}", abi.name(), function.name)
}

/// `MPI_x` and `PMPI_x` are the same code, which calls neither. So a profiler that defines
/// `MPI_x` sees each of the program's calls once, and nothing else.
pub fn linker_script(api: &Api, abi: Abi) -> String {
    let alias = |function: &Function| {
        let target = internal_name(function, abi);
        let names = [function.name.clone()].into_iter().chain(early_name(function, abi));
        let aliases = names.map(|name| format!("{name} = {target};\nP{name} = {target};\n"));
        format!("EXTERN({target})\n") + &aliases.collect::<String>()
    };
    let for_cxx = "EXTERN(ferrule_cxx_errhandler ferrule_cxx_set_op)\n";
    api.functions(abi).map(alias).collect::<String>() + for_cxx + &fortran::aliases(api, abi)
}

/// Open MPI 4.1 has the persistent collectives as extensions.
fn early_name(function: &Function, abi: Abi) -> Option<String> {
    let is_collective =
        function.parameter("info").is_some() && function.parameter("comm").is_some();
    let is_persistent = function.name.ends_with("_init") && function.parameter("tag").is_none();
    (abi == Abi::OpenMpi && is_collective && is_persistent)
        .then(|| function.name.replacen("MPI_", "MPIX_", 1))
}

/// The functions that are only exported, a line each, with their ABIs.
pub fn missing(api: &Api) -> String {
    let functions = api.areas.iter().flat_map(|area| &area.functions);
    let describe = |function: &Function| {
        let abis: Vec<_> = function.abis.iter().map(|abi| abi.name()).collect();
        format!("{:36} {}\n", function.name, abis.join(" "))
    };
    functions.filter(|function| function.body.is_none()).map(describe).collect()
}

/// The C part of a library, which includes that ABI's `mpi.h`.
pub fn c_source(api: &Api, abi: Abi) -> Result<String> {
    let definitions = api.constants.iter().filter_map(|constant| {
        let (name, c_type) = (&constant.name, &constant.c_type);
        Some(match constant.value(abi)? {
            Value::Variable(n) => (name, format!("{c_type} const {name} = ({c_type}){n};\n")),
            Value::Object { symbol, .. } => {
                (symbol, format!("OBJECT({symbol}, {});\n", constant.object()?.bytes))
            }
            Value::Number(_) | Value::Function(_) => return None,
        })
    });
    let definitions: String = definitions.collect::<BTreeMap<_, _>>().into_values().collect();
    let mut source = api.fragment("common.c")? + &api.fragment(&format!("{}.c", abi.name()))?;
    if fortran::ABIS.contains(&abi) {
        source += &(api.template("common.c")? + &api.template(&format!("{}.c", abi.name()))?);
    }
    Ok(source + &definitions + &api.fragment("profile.c")? + &profile::c_source(api, abi))
}
