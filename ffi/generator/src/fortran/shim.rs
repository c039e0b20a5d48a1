//! Writes a shim: the Rust functions that Fortran calls.
//!
//! One function adapts the arguments and calls the C function that it is given. The profiling name
//! gives it ours, and the plain name gives it a profiler's wrapper if there is one.
//!
//! The Fortran argument `x` is called `f_x`, its hidden length `len_x`, and what C gets `x`. The
//! work is done by `ffi`'s `fortran` module.

use super::role::{Role, is_array, is_by_value};
use super::twins::Twins;
use super::{Procedure, Style};
use crate::entry::Entry;
use crate::function::{Direction, Parameter};
use crate::kind::{Kind, Object};
use crate::{Abi, symbols};

/// The statements before and after the call, and the argument in it.
#[derive(Default)]
struct Adapter {
    before: String,
    argument: String,
    after: String,
}

impl Adapter {
    fn passing(argument: impl Into<String>) -> Self {
        Self { argument: argument.into(), ..Self::default() }
    }

    /// Passes what `temporary` points to, and runs its `store` afterwards if that is given.
    fn through(p: &Parameter, temporary: &str, store: Option<&str>) -> Self {
        let name = &p.name;
        Self {
            before: format!("    let mut {name} = {temporary};\n"),
            argument: format!("{name}.pointer()"),
            after: store.map(|with| format!("    {name}.store({with});\n")).unwrap_or_default(),
        }
    }
}

/// `twins` is given if the function has a row of its own for Fortran.
pub fn write(procedure: &Procedure, twins: Option<&Twins>) -> String {
    let (function, entry) = (procedure.function, Entry(procedure.function));
    let dummies = || procedure.dummies();
    let mut signature = Vec::from_iter(dummies().map(|(p, role)| {
        let target = match role {
            Role::Integer { wide: true } => "i64",
            Role::Buffer | Role::Callback => "u8",
            _ if role.has_hidden_length() => "u8",
            _ => "i32",
        };
        format!("f_{}: *mut {target}", p.name)
    }));
    signature.extend(procedure.has_error_code().then(|| "ierror: *mut i32".to_owned()));
    let hidden = dummies().filter(|(_, role)| role.has_hidden_length());
    signature.extend(hidden.map(|(p, _)| format!("len_{}: usize", p.name)));

    let mut adapters = Vec::from_iter(function.parameters.iter().map(|p| adapt(procedure, p)));
    let arguments = Vec::from_iter(adapters.iter().map(|it| it.argument.clone()));
    // Lengths are expressions over plain values, and a section replaces its count and datatype.
    let mut steps = Vec::from_iter(function.parameters.iter().zip(&mut adapters));
    steps.sort_by_key(|(p, _)| is_array(p) || matches!(p.kind, Kind::Buffer { .. }));
    let before: String = steps.iter().map(|(_, adapter)| adapter.before.as_str()).collect();
    let after: String = steps.iter().map(|(_, adapter)| adapter.after.as_str()).collect();

    // A wrapper takes C's types, and so does the switch behind it.
    let c_function = twins.map_or(function, |twins| twins.c);
    let c_types =
        c_function.parameters.iter().map(|p| format!("_: {}", Entry(c_function).argument_type(p)));
    let (c_types, c_result) = (Vec::from_iter(c_types).join(", "), entry.result_type());
    let (result, conclusion) = match &function.returns {
        Some(_) => (c_result, "code"),
        None if procedure.has_error_code() => ("()", "report(ierror, code)"),
        None => ("()", ""),
    };
    let (shim, direct) = match twins {
        Some(twins) => (procedure.shim_name(), twins.switch_name()),
        None => (procedure.shim_name(), symbols::internal_name(function, procedure.abi)),
    };
    let names = Vec::from_iter(signature.iter().filter_map(|it| Some(it.split_once(':')?.0)));
    let (names, signature) = (names.join(", "), signature.join(", "));
    // Both of the functions that call `adapt` begin so.
    let head = |name: &str| {
        format!(
            "\n#[unsafe(no_mangle)]\nunsafe extern \"C\" fn {name}({signature}) -> {result} {{\n\
             \x20   unsafe extern \"C\" {{ fn {direct}({c_types}) -> {c_result}; }}\n\
             \x20   let direct = {direct} as *const ();\n"
        )
    };
    let comma = if names.is_empty() { "" } else { ", " };
    let call_with = |callee: &str| format!("    adapt_{shim}({names}{comma}{callee})\n}}\n");
    let mut code = String::new();
    if !procedure.shares_shim() {
        let mark = twins
            .map(|it| format!("    let _mark = FromFortran::mark({});\n", it.call(&arguments)));
        code += &format!(
            "\nunsafe fn adapt_{shim}({signature}{comma}callee: *const ()) -> {result} {{\n\
             \x20   let callee: unsafe extern \"C\" fn({c_types}) -> {c_result} = std::mem::transmute(callee);\n\
             {before}{mark}    let code = callee({arguments});\n{after}    {conclusion}\n}}\n",
            mark = mark.unwrap_or_default(),
            arguments = Vec::from_iter(arguments.iter().map(|it| format!("{it} as _"))).join(", "),
        );
        code += &(head(&shim) + &call_with("direct"));
    }
    for symbol in procedure.symbols() {
        let name = procedure.entry_name(&symbol);
        code += &head(&name);
        code += &format!(
            "    static CALLEE: Callee = Callee::new(c\"{symbol}\", c\"{}\");\n",
            function.name
        );
        code += &call_with(&format!("CALLEE.get({name} as *const (), direct)"));
    }
    code
}

fn adapt(procedure: &Procedure, p: &Parameter) -> Adapter {
    let Some(role) = Role::of(p, procedure.function) else { return Adapter::passing("0_usize") };
    let name = &p.name;
    let (given, text) = (format!("f_{name}"), format!("f_{name}, len_{name}"));
    let is_written = p.direction != Direction::In;
    let programs = if procedure.function.parameter("count").is_some() { "count" } else { "1" };
    let programs = format!("at_root::<A>(root, comm, {programs})");
    match role {
        Role::Integer { .. } | Role::Logical | Role::Narrow if is_by_value(p) => {
            value(p, &format!("*{given}"))
        }
        // The length of a string may be an expression over it.
        Role::Integer { .. } if p.direction == Direction::InOut && !is_array(p) => {
            Adapter { argument: given.clone(), ..value(p, &format!("*{given}")) }
        }
        Role::Integer { .. } | Role::Logical | Role::Ranges | Role::Allocated | Role::Callback => {
            Adapter::passing(given)
        }
        Role::Narrow => {
            let widened =
                format!("Converted::new({given}, {}, |n| n as isize)", length(procedure, p));
            Adapter::through(p, &widened, is_written.then_some("|n| n as i32"))
        }
        Role::Index => {
            let count = if is_array(p) { "*f_outcount" } else { "1" };
            let after = format!("    count_from_one::<A>(code, {given}, {count});\n");
            Adapter { after, ..Adapter::passing(given) }
        }
        Role::IntegersOrConstant => Adapter::passing(format!("special::integers::<A>({given})")),
        Role::Status => Adapter::passing(format!("special::status::<A>({given})")),
        Role::Handle(object) => handle(procedure, p, object),
        Role::Buffer if procedure.takes_descriptors() => section(procedure, p),
        Role::Buffer => Adapter::passing(format!("special::buffer::<A>({given})")),
        Role::Text if is_written => {
            let room = format!("TextOut::new({text}, {})", length(procedure, p));
            Adapter::through(p, &room, Some(""))
        }
        Role::Text => {
            let keeps_indent = name.ends_with("_name") && procedure.function.name.contains("_set_");
            Adapter::through(p, &format!("Text::new({text}, {keeps_indent})"), None)
        }
        Role::Commands => Adapter::through(p, &format!("Words::counted({text}, {programs})"), None),
        Role::Arguments => {
            Adapter::through(p, &format!("Words::row::<A>({text}, 0, {programs})"), None)
        }
        Role::ArgumentTable => {
            Adapter::through(p, &format!("Rows::new::<A>({text}, {programs})"), None)
        }
        Role::DetachedAddress if procedure.style == Style::Modern => Adapter::passing(given),
        Role::DetachedAddress => Adapter {
            before: format!("    let mut {name} = 0_usize;\n"),
            ..Adapter::passing(format!("&raw mut {name}"))
        },
    }
}

fn value(p: &Parameter, value: &str) -> Adapter {
    Adapter { before: format!("    let {} = {value};\n", p.name), ..Adapter::passing(&p.name) }
}

fn handle(procedure: &Procedure, p: &Parameter, object: &Object) -> Adapter {
    let (name, kind) = (&p.name, format!("Kind::{}", object.variant()));
    let is_integer_in_c = procedure.abi == Abi::Mpich && object.name != "file";
    let to_c = |number: &str| format!("from_integer::<A, usize>({kind}, {number})");
    let to_fortran = |handle: &str| format!("to_integer::<A>({kind}, {handle})");
    match (is_integer_in_c, is_by_value(p), &p.length) {
        (true, true, _) => value(p, &format!("*f_{name}")),
        (true, false, _) => Adapter::passing(format!("f_{name}")),
        (false, true, _) => value(p, &to_c(&format!("*f_{name}"))),
        // Valgrind would report a look at the variable, which has no value yet.
        (false, false, None) if matches!(p.direction, Direction::Out | Direction::Maybe) => {
            Adapter {
                before: format!("    let mut {name} = usize::MAX;\n"),
                argument: format!("&raw mut {name}"),
                after: format!(
                    "    if {name} != usize::MAX {{ *f_{name} = {}; }}\n",
                    to_fortran(name)
                ),
            }
        }
        (false, false, None) => Adapter {
            before: format!("    let mut {name} = {};\n", to_c(&format!("*f_{name}"))),
            argument: format!("&raw mut {name}"),
            after: format!("    update(f_{name}, {});\n", to_fortran(name)),
        },
        (false, false, Some(_)) => {
            let handles =
                format!("Converted::new(f_{name}, {}, |n| {})", length(procedure, p), to_c("n"));
            let back = format!("|handle| {}", to_fortran("handle"));
            Adapter::through(p, &handles, (p.direction != Direction::In).then_some(&back))
        }
    }
}

/// A buffer that comes as a descriptor, and so may have gaps.
fn section(procedure: &Procedure, p: &Parameter) -> Adapter {
    let (function, name) = (procedure.function, &p.name);
    let Kind::Buffer { is_written, described_by } = &p.kind else { unreachable!("it is a buffer") };
    if !function.keeps_buffers {
        return Adapter::through(
            p,
            &format!("Gathered::new::<A>(f_{name})"),
            is_written.then_some(""),
        );
    }
    let has = |name| function.parameter(name).is_some();
    let described_by = described_by.as_ref().map(|(count, datatype)| (&**count, &**datatype));
    if described_by.is_none() && has("comm") && has("request") && !has("partitions") {
        let shadowed = format!("Shadowed::new::<A>(f_{name}, {is_written})");
        let after = format!("    {name}.keep::<A>(code, f_request);\n");
        return Adapter { after, ..Adapter::through(p, &shadowed, None) };
    }
    let refuse = format!("return report(ierror, raise::<A>(\"{}\", error))", function.name);
    let or_refuse = format!("{{ Ok(it) => it, Err(error) => {refuse} }}");
    let by_name = [("origin_count", "origin_datatype"), ("count", "datatype")];
    let before = match described_by.or(by_name.into_iter().find(|(count, _)| has(count))) {
        Some((count, datatype)) => {
            let parts = if has("partitions") { "partitions" } else { "1" };
            format!(
                "    let described = match Described::new::<A>(f_{name}, {parts}, {count} as _, \
                 {datatype}) {or_refuse};\n\
                 \x20   let ({name}, {count}, {datatype}) = described.arguments();\n"
            )
        }
        // The standard wants the memory of a window, or of buffered sends, to be contiguous.
        None if has("size") => {
            format!("    let {name} = match without_gaps::<A>(\"{name}\", f_{name}) {or_refuse};\n")
        }
        None => format!("    let {name} = first_element::<A>(f_{name});\n"),
    };
    Adapter { before, ..Adapter::passing(name) }
}

/// A Rust expression for the length of an array, or the size of a string's buffer in C.
fn length(procedure: &Procedure, p: &Parameter) -> String {
    let function = procedure.function;
    let length = match (p.name.as_str(), p.length.as_deref()) {
        (_, None) => "1".to_owned(),
        ("sendtypes" | "recvtypes", _) => {
            let (buffer, to_neighbours) = (&p.name[..4], function.name.contains("eighbor"));
            let outgoing = buffer == "send";
            format!("blocks::<A>(f_{buffer}buf, comm, {to_neighbours}, {outgoing})")
        }
        ("array_of_info", _) => "at_root::<A>(root, comm, count)".to_owned(),
        (_, Some(constant)) if constant.starts_with("MPI_") => format!("A::{}", &constant[4..]),
        (name, Some("")) => panic!("Fortran needs the length of {name} in {}", function.name),
        (_, Some(expression)) => expression.to_owned(),
    };
    format!("({length}).max(0) as usize")
}
