//! Writes the trait `Constants` of `ffi`, and its implementation for each ABI.

use std::collections::BTreeSet;

use crate::constant::{Constant, Value};
use crate::kind::Object;
use crate::{Abi, Api};

pub(crate) fn type_name(abi: Abi) -> String {
    format!("{abi:?}")
}

/// The trait has each number that all ABIs have, by its name less `MPI_`.
pub fn module(api: &Api) -> String {
    let shared: Vec<_> = api.constants.iter().filter(|constant| is_shared(constant)).collect();
    let declarations: String = shared.iter().map(|c| format!("    {};\n", declare(c))).collect();
    let mut module = format!(
        "/// The values that a program was compiled with.\n\
         pub trait Constants {{\n{declarations}\
         \x20   /// The error classes, by name.\n\
         \x20   const CLASSES: &[(&str, i32)];\n\
         \x20   /// The predefined handles of a kind. The null handle comes first.\n\
         \x20   fn named(kind: Kind) -> &'static [Named];\n\
         }}\n"
    );
    module.extend(Abi::ALL.map(|abi| implementation(api, abi, &shared)));
    module
}

fn is_shared(constant: &Constant) -> bool {
    constant.object().is_none() && Abi::ALL.iter().all(|&abi| constant.number(abi).is_some())
}

fn rust_type(constant: &Constant) -> &'static str {
    match constant.c_type.as_str() {
        "int" => "i32",
        "MPI_Offset" => "i64",
        _ => "usize",
    }
}

fn declare(constant: &Constant) -> String {
    format!("const {}: {}", constant.name.trim_start_matches("MPI_"), rust_type(constant))
}

fn implementation(api: &Api, abi: Abi, shared: &[&Constant]) -> String {
    let define = |constant: &&Constant| {
        let number = constant.number(abi).expect("all ABIs have it");
        format!("    {} = {number}_i128 as _;\n", declare(constant))
    };
    let numbers: String = shared.iter().map(define).collect();
    let classes: String = api.constants.iter().filter_map(|it| error_class(it, abi)).collect();
    let arm = |object: &Object| {
        let handles = api.constants.iter().filter(|constant| constant.object() == Some(object));
        let handles: String = handles.filter_map(|constant| named(constant, abi)).collect();
        format!("            Kind::{} => const {{ &[{handles}] }},\n", object.variant())
    };
    let symbols = api.constants.iter().filter_map(|constant| match constant.value(abi)? {
        Value::Object { symbol, .. } => Some(format!("    static {symbol}: u8;\n")),
        _ => None,
    });
    format!(
        "\nunsafe extern \"C\" {{\n{symbols}}}\n\n\
         impl Constants for {name} {{\n{numbers}\
         \x20   const CLASSES: &[(&str, i32)] = &[{classes}];\n\
         \x20   #[inline(always)]\n\
         \x20   fn named(kind: Kind) -> &'static [Named] {{\n\
         \x20       match kind {{\n{arms}        }}\n    }}\n}}\n",
        symbols = symbols.collect::<BTreeSet<_>>().into_iter().collect::<String>(),
        name = type_name(abi),
        arms = Object::ALL.iter().map(arm).collect::<String>(),
    )
}

fn error_class(constant: &Constant, abi: Abi) -> Option<String> {
    let (name, number) = (&constant.name, constant.number(abi)?);
    let is_class = name.contains("_ERR_") && name != "MPI_ERR_LASTCODE";
    is_class.then(|| format!("(\"{name}\", {number}), "))
}

fn named(constant: &Constant, abi: Abi) -> Option<String> {
    let handle = match constant.value(abi)? {
        Value::Object { symbol, .. } => format!("&raw const {symbol}"),
        _ => format!("std::ptr::without_provenance({}_i64 as usize)", constant.number(abi)?),
    };
    let (name, fortran) = (&constant.name, constant.fortran(abi)?);
    Some(format!("Named {{ name: \"{name}\", handle: {handle}, fortran: {fortran} }}, "))
}
