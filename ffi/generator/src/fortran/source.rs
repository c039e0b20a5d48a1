//! Writes `mpif.h` and the modules, by filling in the templates of `ffi/fortran`.

use anyhow::{Context, Result};

use super::{Style, interface};
use crate::constant::Constant;
use crate::kind::Object;
use crate::{Abi, Api};

/// The types that `MPI_Sizeof` takes, by the names of MPICH's specific procedures.
const SIZED: [(&str, &str); 12] = [
    ("character", "character"),
    ("logical", "logical"),
    ("xint8", "integer(1)"),
    ("xint16", "integer(2)"),
    ("xint32", "integer(4)"),
    ("xint64", "integer(8)"),
    ("xreal32", "real(4)"),
    ("xreal64", "real(8)"),
    ("xreal128", "real(16)"),
    ("xcomplex32", "complex(4)"),
    ("xcomplex64", "complex(8)"),
    ("xcomplex128", "complex(16)"),
];

const WITH_ATTRIBUTES: [(&str, &str); 3] =
    [("Comm", "MPI_Comm"), ("Type", "MPI_Datatype"), ("Win", "MPI_Win")];

const COUNTS: [(&str, &str); 2] = [("", "integer"), ("_c", "integer(MPI_COUNT_KIND)")];

/// `mpif.h` of MPICH's ABI. It is valid in fixed and in free form.
pub fn header(api: &Api) -> Result<String> {
    Ok(api.template("mpif.h.in")?.replace("@DECLARATIONS@\n", &declarations(api)?))
}

/// Modules have code and data, whose symbols bear the module's name. So they have the names that
/// the ABI's vendor gives them. Only MPICH's ABI gets the modules that programs use.
pub fn modules(api: &Api, abi: Abi) -> Result<String> {
    let mut text = api.template("support.f90.in")?;
    if abi == Abi::Mpich {
        text += &api
            .template("modules.f90.in")?
            .replace("@DECLARATIONS@\n", &declarations(api)?)
            .replace("@CLASSIC@\n", &interface::all(api, abi, Style::Classic))
            .replace("@MODERN@\n", &interface::all(api, abi, Style::Modern));
    }
    let ([types, constants], operators, status) = match abi {
        Abi::Mpich => (
            ["mpi_f08_types", "mpi_f08_compile_constants"],
            ["mpi_@_eq", "mpi_@_neq"],
            "length(2), MPI_SOURCE, MPI_TAG, MPI_ERROR",
        ),
        _ => (
            ["mpi_types", "mpi_f08_types"],
            ["ompi_@_op_eq", "ompi_@_op_ne"],
            "MPI_SOURCE, MPI_TAG, MPI_ERROR, rest(3)",
        ),
    };
    let handles = Object::ALL.iter().map(|object| {
        let [equal, unequal] = operators.map(|name| name.replace('@', object.name));
        let template = api.template("handle.f90.in")?.replace("@TYPE@", object.c_type);
        Ok(template.replace("@EQ@", &equal).replace("@NE@", &unequal))
    });
    let fill = |template, (name, of_type)| {
        Ok(api.template(template)?.replace("@NAME@", name).replace("@TYPE@", of_type))
    };
    let sizes = SIZED.map(|entry| fill("sizeof.f90.in", entry));
    let attributes = WITH_ATTRIBUTES.map(|entry| fill("attribute.f90.in", entry));
    let counted = COUNTS.map(|entry| fill("counted.f90.in", entry));
    Ok(text
        .replace("@TYPES_MODULE@", types)
        .replace("@CONSTANTS_MODULE@", constants)
        .replace("@STATUS_FIELDS@", status)
        .replace("@TYPES@\n", &merge(handles.chain(sizes))?)
        .replace("@CALLBACKS@\n", &merge(attributes.into_iter().chain(counted))?)
        .replace("@CONSTANTS@\n", &constants_of(api, abi, Style::Modern)?))
}

/// Joins pieces of a module, each of which has a `contains`.
fn merge(pieces: impl IntoIterator<Item = Result<String>>) -> Result<String> {
    const CONTAINS: &str = "contains\n";
    let (mut declarations, mut procedures) = (String::new(), String::new());
    for piece in pieces {
        let piece = piece?;
        let (declared, defined) = piece.split_once(CONTAINS).context("`contains` is missing")?;
        declarations += declared;
        procedures += defined;
    }
    Ok(declarations + CONTAINS + &procedures)
}

/// What `mpif.h` and `use mpi` have in common.
fn declarations(api: &Api) -> Result<String> {
    Ok(constants_of(api, Abi::Mpich, Style::Classic)? + &api.template("classic.h")?)
}

fn constants_of(api: &Api, abi: Abi, style: Style) -> Result<String> {
    let define = |constant: &Constant| {
        let (name, value) = in_fortran(constant, abi)?;
        let (of_type, value) = match (constant.object(), constant.c_type.as_str()) {
            (Some(Object { c_type, .. }), _) if style == Style::Modern => {
                (format!("TYPE({c_type})"), format!("{c_type}({value})"))
            }
            (Some(_), _) | (_, "int") => ("INTEGER".to_owned(), value.to_string()),
            (_, "MPI_Offset") => ("INTEGER(KIND=8)".to_owned(), value.to_string()),
            _ => return None,
        };
        Some(format!("      {of_type} {name}\n      PARAMETER ({name}={value})\n"))
    };
    let has_sections =
        if (abi, style) == (Abi::Mpich, Style::Modern) { ".TRUE." } else { ".FALSE." };
    Ok(api.constants.iter().filter_map(define).collect::<String>()
        + &api.template("constants.h")?.replace("@HAS_SECTIONS@", has_sections))
}

/// A constant's name and value, if Fortran has it.
fn in_fortran(constant: &Constant, abi: Abi) -> Option<(String, i32)> {
    let (name, value) = (constant.name.as_str(), constant.fortran(abi)?);
    let (name, value) = match name {
        _ if name.starts_with("MPI_T_") => return None,
        "MPI_F_STATUS_SIZE" => ("MPI_STATUS_SIZE", value),
        "MPI_F_SOURCE" => ("MPI_SOURCE", value + 1),
        "MPI_F_TAG" => ("MPI_TAG", value + 1),
        "MPI_F_ERROR" => ("MPI_ERROR", value + 1),
        // Strings end with no NUL.
        _ if name.starts_with("MPI_MAX_") => (name, value - 1),
        // MPICH's predefined attribute keys are one more than in C.
        _ if constant.object().is_none() && value >> 26 == 0x19 => (name, value + 1),
        _ => (name, value),
    };
    Some((name.to_owned(), value))
}
