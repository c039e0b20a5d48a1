//! Writes `mpi.h`.

use anyhow::Result;

use crate::constant::{Constant, Value};
use crate::function::{Direction, Function, Parameter, Return};
use crate::kind::Kind;
use crate::{Abi, Api};

pub fn header(api: &Api, abi: Abi) -> Result<String> {
    let constants = api.constants.iter().filter_map(|constant| define(constant, abi));
    let prototypes = ["", "P"].into_iter().flat_map(|prefix| {
        api.functions(abi)
            .filter(|function| is_declared(function))
            .map(move |function| prototype(function, prefix) + ";\n")
    });
    Ok(api
        .fragment("mpi.h.in")?
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@TYPES@\n", &api.fragment(&format!("{}.h", abi.name()))?)
        .replace("@CONSTANTS@\n", &constants.collect::<String>())
        .replace("@FUNCTIONS@\n", &prototypes.collect::<String>()))
}

/// Programs must not be led to use an extension that we lack.
fn is_declared(function: &Function) -> bool {
    function.body.is_some() || function.name.starts_with("MPI_")
}

fn define(constant: &Constant, abi: Abi) -> Option<String> {
    let Constant { name, c_type, .. } = constant;
    Some(match constant.value(abi)? {
        // The preprocessor can compare these.
        Value::Number(number @ 0..) if c_type == "int" => format!("#define {name} {number}\n"),
        Value::Number(number) if c_type == "int" => format!("#define {name} ({number})\n"),
        Value::Number(number) if constant.object().is_some() => {
            format!("#define {name} (({c_type}){:#x})\n", *number as u32)
        }
        Value::Number(number) => format!("#define {name} (({c_type})({number}))\n"),
        Value::Variable(_) => format!("extern {c_type} const {name};\n"),
        Value::Function(symbol) => {
            format!("{} {symbol};\n#define {name} {symbol}\n", c_type.trim_end_matches(" *"))
        }
        Value::Object { symbol, .. } => format!(
            "extern struct ferrule_object {symbol};\n#define {name} (({c_type})(void *)&{symbol})\n"
        ),
    })
}

/// The C declaration of `function`, with `prefix` before its name and no semicolon.
pub fn prototype(function: &Function, prefix: &str) -> String {
    let large = function.is_large;
    let result = match &function.returns {
        None => "int".to_owned(),
        Some(Return::Double) => "double".to_owned(),
        Some(Return::Value(kind)) => c_type(kind, large),
    };
    let list: Vec<_> = function.parameters.iter().map(|p| declare(p, large)).collect();
    let list = if list.is_empty() { "void".to_owned() } else { list.join(", ") };
    format!("{result} {prefix}{}({list})", function.name)
}

/// The type of a parameter, or of what it points to.
pub fn c_type(kind: &Kind, large: bool) -> String {
    match kind {
        Kind::Number(number) => number.scalar(large).c,
        Kind::Handle(object) => object.c_type,
        Kind::Opaque(c_type) => c_type,
        Kind::Status => "MPI_Status",
        Kind::String | Kind::Path => "char",
        Kind::Callback(name) => return format!("MPI_{name}"),
        Kind::Buffer { .. } | Kind::Pointer | Kind::Declared(_) => "void",
    }
    .to_owned()
}

pub fn declare(parameter: &Parameter, large: bool) -> String {
    let Parameter { name, kind, .. } = parameter;
    let (c_type, is_input) = (c_type(kind, large), parameter.direction == Direction::In);
    match (kind, is_input, parameter.length.is_some()) {
        (Kind::Declared(declaration), ..) => declaration.clone(),
        (Kind::Buffer { is_written: false, .. }, ..) => format!("const void *{name}"),
        (Kind::String | Kind::Path, true, true) => format!("char *{name}[]"),
        (Kind::String | Kind::Path | Kind::Status, true, _) => format!("const {c_type} *{name}"),
        (Kind::Number(_) | Kind::Handle(_) | Kind::Opaque(_), true, false) => {
            format!("{c_type} {name}")
        }
        (Kind::Number(_) | Kind::Handle(_), true, true) => format!("const {c_type} {name}[]"),
        (Kind::Number(_) | Kind::Handle(_), false, true) => format!("{c_type} {name}[]"),
        _ => format!("{c_type} *{name}"),
    }
}
