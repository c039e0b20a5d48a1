//! Writes the way by which the profile times a function.
//!
//! The exported symbol of a function that communicates is a jump through a pointer, in C. It goes to
//! the plain entry point until the profile starts, and then to a wrapper in Rust that calls that.
//! So a call pays one instruction with the profile off, and no entry point is compiled twice.

use crate::entry::Entry;
use crate::function::{Function, Parameter, Passing};
use crate::kind::Kind;
use crate::{Abi, Api, header, rust_constants, symbols};

/// The tables whose functions are timed. Those of the others return at once.
const AREAS: [&str; 9] =
    ["collective", "comm", "dynamic", "file", "p2p", "request", "topology", "ulfm", "window"];

/// Their calls on short messages are sampled.
const LATENCY_BOUND: [&str; 4] = ["MPI_Send", "MPI_Recv", "MPI_Isend", "MPI_Irecv"];

/// The library times it by itself, as it ends the profile.
const FINALIZE: &str = "MPI_Finalize";

pub(crate) fn is_timed(area: &str, function: &Function) -> bool {
    AREAS.contains(&area) && function.body.is_some() && function.returns.is_none()
}

/// A function's position here is its number in the profile.
fn timed(api: &Api, abi: Abi) -> impl Iterator<Item = &Function> {
    let timed = api
        .areas
        .iter()
        .flat_map(|area| area.functions.iter().filter(|function| is_timed(&area.name, function)));
    timed.filter(move |function| function.abis.contains(&abi))
}

pub(crate) fn plain_name(function: &Function, abi: Abi) -> String {
    format!("ferrule_{}_plain_{}", abi.name(), function.name)
}

fn wrapper_name(function: &Function, abi: Abi) -> String {
    format!("ferrule_{}_profiled_{}", abi.name(), function.name)
}

/// The jumps and their table, by the macros of `ffi/abi/profile.c`.
pub(crate) fn c_source(api: &Api, abi: Abi) -> String {
    let (mut jumps, mut rows) = (String::new(), String::new());
    for function in timed(api, abi) {
        let (name, plain) = (&function.name, plain_name(function, abi));
        let entry = symbols::internal_name(function, abi);
        let prototype = header::prototype(function, entry.trim_end_matches(name.as_str()));
        let arguments = Vec::from_iter(function.parameters.iter().map(|p| p.name.as_str()));
        let wrapper = wrapper_name(function, abi);
        jumps += &format!(
            "TARGET({name}, {plain}, {wrapper});\n{prototype} {{ return target_{name}({}); }}\n",
            arguments.join(", ")
        );
        rows += &format!("    target_{name} = {wrapper};\n");
    }
    let row = |function: &Function| {
        format!("{{\"{}\", {}}},\n", function.name, plain_name(function, abi))
    };
    let table = String::from_iter(timed(api, abi).map(row));
    format!(
        "{jumps}void ferrule_start_timing(void) {{\n{rows}}}\n\
         const struct function ferrule_functions[] = {{\n{table}{{\"{FINALIZE}\", P{FINALIZE}}}}};\n\
         const size_t ferrule_function_count = sizeof ferrule_functions / sizeof *ferrule_functions;\n"
    )
}

/// A module with the wrappers, to be included in `ffi`'s `profile` module.
pub fn rust_module(api: &Api, abi: Abi) -> String {
    let wrappers = timed(api, abi).enumerate().map(|(number, it)| wrapper(number, it, abi));
    format!(
        "#[allow(unused, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all)]\n\
         #[allow(clippy::undocumented_unsafe_blocks)]\n\
         mod {} {{\nuse super::*;\nuse crate::abi::Raw as _;\ntype A = crate::abi::{};\n{}}}\n",
        abi.name(),
        rust_constants::type_name(abi),
        String::from_iter(wrappers),
    )
}

fn wrapper(number: usize, function: &Function, abi: Abi) -> String {
    let declare =
        |p: &Parameter| format!("{}: {}", variable(&p.name), Entry(function).argument_type(p));
    let parameters = Vec::from_iter(function.parameters.iter().map(declare)).join(", ");
    let arguments = Vec::from_iter(function.parameters.iter().map(|p| variable(&p.name)));
    let (plain, name) = (plain_name(function, abi), wrapper_name(function, abi));
    let forward = format!("{plain}({})", arguments.join(", "));
    // A send is counted after it has left and a receive before it has come, so that neither is later.
    let (before, after) = match (size(function), transfer(function)) {
        (Some(size), Some(transfer)) => (String::new(), format!("{transfer}, {size});")),
        (Some(size), None) => (format!("call.note_bytes({size});"), String::new()),
        (None, _) => Default::default(),
    };
    let enter = format!("enter({number})");
    let (enter, leave) = match function.parameter("flag").or(function.parameter("outcount")) {
        Some(found) if is_test(function) => {
            (enter, format!("leave_test(code != 0 || *c_{}.cast::<i32>() != 0)", found.name))
        }
        _ if LATENCY_BOUND.contains(&function.name.as_str()) => {
            let is_short = "is_short(c_count, c_datatype.bits())";
            (format!("enter_message({number}, {is_short})"), format!("leave_message({is_short})"))
        }
        _ => (enter, "leave()".to_owned()),
    };
    format!(
        "\n#[unsafe(export_name = \"{name}\")]\n\
         unsafe extern \"C\" fn {}({parameters}) -> i32 {{\n\
         \x20   unsafe extern \"C\" {{ fn {plain}({parameters}) -> i32; }}\n\
         \x20   let Some(call) = recorder::{enter} else {{ return {forward} }};\n\
         \x20   {before}\n    let code = {forward};\n    {after}\n    call.{leave};\n    code\n}}\n",
        function.name
    )
}

fn variable(parameter: &str) -> String {
    format!("c_{parameter}")
}

/// Whether programs call it again and again until something has come.
fn is_test(function: &Function) -> bool {
    let starts = ["MPI_Test", "MPI_Request_get_status", "MPI_Parrived", "MPI_Win_test"];
    let name = &function.name;
    name.ends_with("probe")
        || name != "MPI_Test_cancelled" && starts.iter().any(|it| name.starts_with(it))
}

/// The count and the datatype of the first buffer that all ranks must describe, and whether it is
/// written. A collective tells its own size.
fn buffer(function: &Function) -> Option<(&str, &str, bool)> {
    function.parameters.iter().find_map(|p| match &p.kind {
        Kind::Buffer { described_by: Some((count, datatype)), is_written }
            if p.passing != Passing::Lazy =>
        {
            Some((count.as_str(), datatype.as_str(), *is_written))
        }
        _ => None,
    })
}

/// An expression for the bytes of its buffer.
fn size(function: &Function) -> Option<String> {
    let is_atomic = function.parameter("target_rank").and(function.parameter("datatype")).is_some();
    let (count, datatype) = match buffer(function) {
        Some((count, datatype, _)) => (variable(count), datatype),
        None if is_atomic => ("1".to_owned(), "datatype"),
        None => return None,
    };
    Some(format!("bytes::<A>({count} as i64, c_{datatype}.bits())"))
}

/// The start of a call that counts its message or access. A persistent send is counted as it starts.
fn transfer(function: &Function) -> Option<String> {
    if function.parameter("target_rank").is_some() {
        let is_read = buffer(function).is_some_and(|(.., is_written)| is_written);
        return Some(format!("note_access::<A>(&call, c_win.bits(), c_target_rank, {is_read}"));
    }
    (function.parameter("dest").is_some() && !function.name.contains("_init"))
        .then(|| "note_send::<A>(&call, c_comm.bits(), c_dest".to_owned())
}
