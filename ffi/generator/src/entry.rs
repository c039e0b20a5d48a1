//! Writes the Rust entry points of an area.
//!
//! An entry point checks and converts its arguments, evaluates its row's body, stores the results,
//! and hands any error to the error handler. The C argument `x` is called `c_x`, and its converted
//! form `x`. The work is done by `ffi`'s `argument` and `handle` modules.

use crate::function::{Direction, Function, Parameter, Passing, Return};
use crate::kind::{Kind, Object};
use crate::{Abi, Area, profile, rust_constants, symbols};

/// A module with the entry points of `area`, to be included in the module of its bindings.
pub fn module(area: &Area, abi: Abi) -> String {
    module_with(area, abi, "")
}

/// As [`module`], with `more` code at its end.
pub(crate) fn module_with(area: &Area, abi: Abi, more: &str) -> String {
    let functions = area.functions.iter().filter(|function| function.abis.contains(&abi));
    let functions: String = functions.map(|function| Entry(function).write(area, abi)).collect();
    format!(
        "#[allow(unused, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all)]\n\
         #[allow(clippy::undocumented_unsafe_blocks)]\n\
         mod {module} {{\n\
         use super::*;\n\
         use crate::abi::{{Abi as _, Constants as _, Raw as _}};\n\
         type A = crate::abi::{abi};\n\
         {functions}{more}}}\n",
        module = abi.name(),
        abi = rust_constants::type_name(abi),
    )
}

pub(crate) struct Entry<'a>(pub &'a Function);

impl Entry<'_> {
    fn write(&self, area: &Area, abi: Abi) -> String {
        let Function { name, parameters, returns, body, .. } = self.0;
        // Its wrapper for the profile must not take a second copy of it.
        let (symbol, inline) = match profile::is_timed(&area.name, self.0) {
            true => (profile::plain_name(self.0, abi), "#[inline(never)]"),
            false => (symbols::internal_name(self.0, abi), ""),
        };
        let declare = |p: &Parameter| format!("c_{}: {}", p.name, self.argument_type(p));
        let arguments = parameters.iter().map(declare).collect::<Vec<_>>().join(", ");
        let result = self.result_type();
        let work = match (body, returns) {
            (Some(body), Some(_)) => parameters.iter().map(pass_raw).collect::<String>() + body,
            (Some(body), None) => self.guarded(&self.steps(body)),
            (None, _) => self.guarded("    Err(crate::failure::missing())\n"),
        };
        let work = match &self.0.shortcut {
            Some(shortcut) => self.behind_shortcut(shortcut, &arguments, &work),
            None => work,
        };
        format!(
            "\n{inline}#[unsafe(export_name = \"{symbol}\")]\n\
             unsafe extern \"C\" fn {name}({arguments}) -> {result} {{\n{work}\n}}\n"
        )
    }

    /// The general way is a function of its own, so that the shortcut keeps no registers for it.
    fn behind_shortcut(&self, shortcut: &str, declarations: &str, work: &str) -> String {
        let arguments = self.0.parameters.iter().map(|p| format!("c_{}", p.name));
        let arguments = Vec::from_iter(arguments).join(", ");
        format!(
            "    #[inline(never)]\n\
             \x20   unsafe extern \"C\" fn general({declarations}) -> i32 {{\n{work}\n    }}\n\
             \x20   match {shortcut}::<A>({arguments}) {{\n\
             \x20       Some(()) => A::SUCCESS,\n\
             \x20       None => {{ std::hint::cold_path(); general({arguments}) }}\n\
             \x20   }}"
        )
    }

    fn guarded(&self, steps: &str) -> String {
        let (name, owner) = (&self.0.name, self.owner());
        if name.starts_with("MPI_T_") {
            return format!(
                "    let owner = {owner};\n    serve::<A>(\"{name}\", || {{\n{steps}    }})"
            );
        }
        let freed = self.0.parameters.iter().find(|p| p.direction == Direction::Free);
        let conclude = match freed.map(|p| (&p.name, &p.kind)) {
            Some((freed, Kind::Handle(Object { rust_type, .. }))) => {
                format!(
                    "conclude_freeing::<A, {rust_type}, _>(\"{name}\", owner, call(), c_{freed})"
                )
            }
            _ => format!("conclude::<A>(\"{name}\", owner, call())"),
        };
        format!(
            "    let owner = {owner};\n\
             \x20   let call = || -> ferrule::error::Result<()> {{\n{steps}    }};\n\
             \x20   crate::failure::{conclude}"
        )
    }

    /// Whose error handler is told of a failure.
    fn owner(&self) -> String {
        let handle = |name: &str, wanted: fn(&Parameter) -> bool| {
            self.0.parameters.iter().find_map(|p| match p.kind {
                Kind::Handle(object) if object.name == name && p.length.is_none() && wanted(p) => {
                    Some((p, object.rust_type))
                }
                _ => None,
            })
        };
        let given = |name: &str| handle(name, |p| !p.is_output());
        let bits = |p: &Parameter| match p.direction {
            Direction::In => format!("c_{}.bits()", p.name),
            _ => format!("crate::handle::peek(c_{})", p.name),
        };
        let owner = "crate::failure::Owner";
        if self.concerns_files() && given("file").is_none() {
            format!("{owner}::null::<A, ferrule::file::File>()")
        } else if let Some((p, rust_type)) =
            ["file", "win", "comm", "session"].into_iter().find_map(given)
        {
            format!("{owner}::of::<A, {rust_type}>({})", bits(p))
        } else if let Some((p, rust_type)) = given("request").or(given("message")) {
            format!("crate::handle::owner_of::<{rust_type}>({})", bits(p))
        } else if let Some((p, _)) = given("errhandler")
            && let Some((_, made)) = handle("comm", |_| true).or(handle("session", |_| true))
        {
            format!("{owner}::unborn::<A, {made}>({})", bits(p))
        } else {
            format!("{owner}::NOBODY")
        }
    }

    fn concerns_files(&self) -> bool {
        let name = &self.0.name;
        let is_file_call = name.starts_with("MPI_File_") && !name.ends_with("create_errhandler");
        is_file_call || name.starts_with("MPI_Register_datarep")
    }

    fn steps(&self, body: &str) -> String {
        let parameters = &self.0.parameters;
        // Lengths are expressions over the simple parameters, so these come first.
        let mut inputs: Vec<_> = parameters.iter().filter(|p| self.is_needed(p, body)).collect();
        inputs.sort_by_key(|p| match p.kind {
            _ if p.is_output() => 4,
            _ if p.length.is_some() => 3,
            Kind::Handle(_) => 0,
            Kind::Buffer { .. } => 2,
            _ => 1,
        });
        let mut steps = format!("    const LARGE: bool = {};\n", self.0.is_large);
        steps.extend(inputs.into_iter().map(|p| self.before(p)));
        let results: Vec<_> = parameters.iter().filter(|p| is_result(p)).collect();
        let names: Vec<_> = results.iter().map(|p| format!("new_{}", p.name)).collect();
        steps += &match names.len() {
            0 => format!("    let _: () = {body};\n"),
            _ => format!("    let ({}) = {body};\n", names.join(", ")),
        };
        steps.extend(results.into_iter().map(|p| self.store(p)));
        for p in parameters.iter().filter(|p| p.direction == Direction::Free) {
            steps += &format!("    freed_{}.release();\n", p.name);
        }
        steps + "    Ok(())\n"
    }

    /// A buffer converts its own count and datatype.
    fn is_needed(&self, parameter: &Parameter, body: &str) -> bool {
        let name = &parameter.name;
        let describes = |p: &Parameter| matches!(&p.kind, Kind::Buffer { described_by: Some((count, datatype)), .. } if name == count || name == datatype);
        let mentions = |text: &str| {
            text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
        };
        !self.0.parameters.iter().any(describes)
            || mentions(body)
            || self.0.parameters.iter().any(|p| p.length.as_deref().is_some_and(mentions))
    }

    /// What is done with a parameter before the body runs.
    fn before(&self, p: &Parameter) -> String {
        let name = &p.name;
        let (arguments, length) = (format!("\"{name}\", c_{name}"), length(p));
        let value = match (&p.kind, p.direction, &p.length) {
            _ if p.passing == Passing::Raw => return pass_raw(p),
            (Kind::Declared(_), ..) => return pass_raw(p),
            (Kind::Status, Direction::In, _) => format!("&*{STATUS}::given::<A>({arguments})?"),
            (Kind::Status, Direction::InOut, _) => format!("{STATUS}::given::<A>({arguments})?"),
            (Kind::Status, _, None) => format!("{STATUS}::StatusOut::<A>::new({arguments})?"),
            (Kind::Status, ..) => format!("{STATUS}::Statuses::<A>::new({arguments}, {length})?"),
            (_, Direction::InOut, _) if p.passing == Passing::IfWanted => {
                let value = self.decode(p, &format!("*c_{name}"));
                format!("if c_{name}.is_null() {{ None }} else {{ Some({value}) }}")
            }
            _ if p.is_output() => return self.prepare_output(p),
            (Kind::Handle(Object { rust_type, .. }), Direction::Free, _) => {
                let freed = format!("crate::handle::Held::<A, {rust_type}, _>::new({arguments})?");
                return format!(
                    "    let freed_{name} = {freed};\n    let {name} = freed_{name}.get_to_free()?;\n"
                );
            }
            (Kind::Handle(Object { rust_type, .. }), Direction::InOut, None) => {
                format!("crate::handle::Held::<A, {rust_type}>::new({arguments})?")
            }
            (Kind::Handle(Object { rust_type, .. }), Direction::InOut, Some(_)) => {
                format!("crate::handle::HeldArray::<A, {rust_type}>::new({arguments}, {length})?")
            }
            (.., Some(_)) if p.passing == Passing::Lazy && length == "length" => {
                let convert = format!("|item| Ok({})", self.decode(p, "item"));
                let element = format!("crate::argument::element({arguments}, index, {convert})");
                return format!("    let {name} = |index: usize| {element};\n");
            }
            (.., Some(_)) => format!(
                "crate::argument::array({arguments}, {length}, |item| Ok({}))?",
                self.decode(p, "item")
            ),
            (_, Direction::InOut, None) => {
                self.decode(p, &format!("*crate::argument::place({arguments})?"))
            }
            _ => self.decode(p, &format!("c_{name}")),
        };
        let closure = match (p.length.as_deref(), p.passing) {
            (Some(""), _) => "|length: usize|",
            (_, Passing::Lazy) => "||",
            _ => return format!("    let {name} = {value};\n"),
        };
        format!("    let {name} = {closure} -> ferrule::error::Result<_> {{ Ok({value}) }};\n")
    }

    fn prepare_output(&self, p: &Parameter) -> String {
        let name = &p.name;
        let check = format!("crate::argument::check_pointer(\"{name}\", c_{name})?");
        match &p.kind {
            _ if p.length.is_some() || p.direction == Direction::Maybe => String::new(),
            _ if p.passing == Passing::IfWanted => String::new(),
            // A program that goes on after an error then holds no stale handle.
            Kind::Handle(object) if object.name != "request" => {
                let null = format!("A::null(crate::handle::Kind::{})", object.variant());
                format!("    {check};\n    *c_{name} = crate::abi::Raw::from_bits({null});\n")
            }
            _ => format!("    {check};\n"),
        }
    }

    /// Converts `value`, which is the parameter or one of its elements.
    fn decode(&self, p: &Parameter, value: &str) -> String {
        let name = &p.name;
        let (converted, special) = match &p.kind {
            Kind::Number(number) => (
                format!("{NUMBER}::{}(\"{name}\", {value} as i64)?", number.decoder),
                format!("{value} as i64 == {} as i64", special_number(number.name)),
            ),
            Kind::Handle(object) => (
                format!(
                    "crate::handle::get::<A, {}>(\"{name}\", {value}.bits())?",
                    object.rust_type
                ),
                format!("{value}.bits() == A::null(crate::handle::Kind::{})", object.variant()),
            ),
            Kind::Buffer { described_by, .. } => {
                let address = format!("crate::argument::Address::new::<A>(\"{name}\", {value})");
                let describe = |name: &String| {
                    let described = self.0.parameter(name).expect("the row was checked");
                    let plain = Parameter { is_optional: false, ..described.clone() };
                    self.decode(&plain, &format!("c_{name}"))
                };
                let converted = match described_by {
                    // Programs that grew up on MPICH give no datatype for no data.
                    Some((count, datatype)) => format!(
                        "if c_{count} == 0 && c_{datatype}.bits() == A::null({DATATYPE}) \
                         {{ ferrule::datatype::Buffer::EMPTY }} else {{ {address}.buffer({}, {})? }}",
                        describe(count),
                        describe(datatype)
                    ),
                    None => address,
                };
                (converted, format!("{value}.addr() == A::IN_PLACE"))
            }
            Kind::String | Kind::Path => {
                let function = if p.kind == Kind::Path { "path" } else { "string" };
                let converted = format!("crate::argument::text::{function}(\"{name}\", {value})?");
                (converted, format!("{value}.is_null()"))
            }
            Kind::Callback(c_type) => {
                let decoder = callback_decoder(c_type);
                (
                    format!("crate::callback::{decoder}(\"{name}\", {value})?"),
                    format!("{value} == 0"),
                )
            }
            Kind::Pointer | Kind::Opaque(_) | Kind::Status | Kind::Declared(_) => {
                return value.to_owned();
            }
        };
        match p.is_optional {
            true => format!("if {special} {{ None }} else {{ Some({converted}) }}"),
            false => converted,
        }
    }

    /// Converts `value` to the C type of the parameter or of its elements.
    fn encode(&self, p: &Parameter, value: &str) -> String {
        let name = &p.name;
        match &p.kind {
            Kind::Number(number) => match (number.name, p.is_optional) {
                ("bool", _) => format!("i32::from({value})"),
                ("peer", _) => format!("{NUMBER}::encode_peer::<A>({value}.into())"),
                (_, false) => format!("{NUMBER}::narrow(\"{name}\", {value})?"),
                (kind, true) => format!("{NUMBER}::narrow_or({value}, {})", special_number(kind)),
            },
            Kind::Handle(Object { rust_type, .. }) => {
                let function = if p.is_optional { "insert_or_null" } else { "insert" };
                let bits = format!("crate::handle::{function}::<A, {rust_type}>({value}, owner)?");
                format!("crate::abi::Raw::from_bits({bits})")
            }
            _ => value.to_owned(),
        }
    }

    fn store(&self, p: &Parameter) -> String {
        let name = &p.name;
        let (value, place) = (format!("new_{name}"), format!("\"{name}\", c_{name}"));
        let room = if p.length.as_deref() == Some("") { "usize::MAX".into() } else { length(p) };
        let store = match (&p.kind, &p.length) {
            (Kind::String, _) => {
                format!("crate::argument::text::store({place}, {room}, {value}.as_ref())?")
            }
            (_, Some(_)) => {
                let item = self.encode(p, "item");
                format!("crate::argument::fill({place}, {room}, {value}, |item| Ok({item}))?")
            }
            _ => format!("*crate::argument::place({place})? = {}", self.encode(p, &value)),
        };
        match p.direction {
            _ if p.passing == Passing::IfWanted => {
                format!("    if !c_{name}.is_null() {{ {store}; }}\n")
            }
            Direction::Maybe => format!("    if let Some({value}) = {value} {{ {store}; }}\n"),
            _ => format!("    {store};\n"),
        }
    }

    fn element_type(&self, kind: &Kind) -> &'static str {
        match kind {
            Kind::Number(number) => number.scalar(self.0.is_large).rust,
            // It is a pointer even where the other handles are integers.
            Kind::Handle(Object { name: "file", .. }) => "usize",
            Kind::Handle(_) => "<A as crate::abi::Abi>::Handle",
            Kind::Buffer { .. } => "*mut u8",
            Kind::Status => "<A as crate::abi::Abi>::Status",
            Kind::String | Kind::Path => "*mut std::ffi::c_char",
            Kind::Pointer | Kind::Opaque(_) | Kind::Callback(_) => "usize",
            Kind::Declared(_) => "*mut std::ffi::c_void",
        }
    }

    pub fn result_type(&self) -> &'static str {
        match &self.0.returns {
            None => "i32",
            Some(Return::Double) => "f64",
            Some(Return::Value(kind)) => self.element_type(kind),
        }
    }

    pub fn argument_type(&self, p: &Parameter) -> String {
        let is_indirect = match p.kind {
            Kind::Status => true,
            Kind::Buffer { .. } | Kind::Declared(_) => false,
            Kind::String if p.direction != Direction::In => false,
            _ => p.direction != Direction::In || p.length.is_some(),
        };
        format!("{}{}", if is_indirect { "*mut " } else { "" }, self.element_type(&p.kind))
    }
}

const DATATYPE: &str = "crate::handle::Kind::Datatype";
const NUMBER: &str = "crate::argument::number";
const STATUS: &str = "crate::status";

/// Whether the body's value includes it.
fn is_result(p: &Parameter) -> bool {
    match p.kind {
        _ if p.passing == Passing::Raw => false,
        Kind::Status | Kind::Declared(_) | Kind::Buffer { .. } => false,
        Kind::Handle(_) => p.is_output(),
        _ => p.direction != Direction::In,
    }
}

fn pass_raw(p: &Parameter) -> String {
    format!("    let {name} = c_{name};\n", name = p.name)
}

fn length(p: &Parameter) -> String {
    match p.length.as_deref().unwrap_or_default() {
        "" => "length".to_owned(),
        constant if constant.starts_with("MPI_") => format!("A::{} as usize", &constant[4..]),
        expression => format!("({expression}) as usize"),
    }
}

fn special_number(kind: &str) -> &'static str {
    if kind == "tag" { "A::ANY_TAG" } else { "A::UNDEFINED" }
}

/// The type of a function is inferred from its use in the body.
fn callback_decoder(c_type: &str) -> &'static str {
    if c_type.to_lowercase().contains("copy") { "decode_copy::<A>" } else { "decode" }
}
