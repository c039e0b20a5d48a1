//! Writes the interfaces of `use mpi` and `use mpi_f08`.

use super::role::{Role, is_array, is_input};
use super::{Procedure, Style};
use crate::Api;
use crate::function::{Parameter, Return};

/// Every procedure of a style, under its own name and its profiling name.
pub fn all(api: &Api, abi: crate::Abi, style: Style) -> String {
    let procedures = Vec::from_iter(Procedure::all(api, abi, style));
    let mut text = String::new();
    for prefix in ["", "P"] {
        for procedure in &procedures {
            if let Some(generic) = generic_name(procedure, &procedures) {
                let generic =
                    if style == Style::Modern { format!("{prefix}{generic}") } else { "".into() };
                text += &format!("interface {generic}\n{}end interface\n", body(procedure, prefix));
            }
        }
    }
    text
}

/// A large-count form goes by the plain name if a compiler can tell the two apart. If they are the
/// same in Fortran, there is only the plain one.
fn generic_name<'a>(procedure: &Procedure<'a>, all: &[Procedure]) -> Option<&'a str> {
    let name = &procedure.function.name;
    let Some(plain_name) = name.strip_suffix("_c") else { return Some(name) };
    let roles = |procedure: &Procedure| Vec::from_iter(procedure.dummies().map(|(_, role)| role));
    let (ours, plain) = (roles(procedure), all.iter().find(|it| it.function.name == plain_name));
    if plain.is_some_and(|plain| roles(plain) != ours) {
        return Some(plain_name);
    }
    ours.contains(&Role::Callback).then_some(name)
}

fn body(procedure: &Procedure, prefix: &str) -> String {
    let mut names = Vec::from_iter(procedure.dummies().map(|(p, _)| keyword(p)));
    let mut declarations: String =
        procedure.dummies().map(|(p, role)| declare(procedure, p, role)).collect();
    if procedure.has_error_code() {
        names.push("ierror");
        let optional = if procedure.style == Style::Modern { ", optional" } else { "" };
        declarations += &format!("    integer{optional} :: ierror\n");
    }
    let (result, what) = match procedure.function.returns {
        None => ("", "subroutine"),
        Some(Return::Double) => ("double precision ", "function"),
        Some(Return::Value(_)) => ("integer(8) ", "function"),
    };
    let (name, names) = (procedure.specific_name(), names.join(", "));
    format!("  {result}{what} {prefix}{name}({names})\n    import\n{declarations}  end {what}\n")
}

/// C avoids the name `index`, which is taken there.
fn keyword(p: &Parameter) -> &str {
    if p.name == "indx" { "index" } else { &p.name }
}

fn declare(procedure: &Procedure, p: &Parameter, role: Role) -> String {
    let (name, modern) = (keyword(p), procedure.style == Style::Modern);
    let is_array = is_array(p);
    let shape = if is_array { "(*)" } else { "" };
    let (of_type, shape) = match role {
        Role::Buffer if procedure.takes_descriptors() => {
            let asynchronous = if procedure.function.keeps_buffers { ", asynchronous" } else { "" };
            return format!("    type(*){asynchronous} :: {name}(..)\n");
        }
        Role::Allocated | Role::DetachedAddress if modern => ("type(c_ptr)".into(), ""),
        Role::Buffer | Role::Allocated | Role::DetachedAddress => {
            return format!(
                "    !GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n    type(*) :: {name}(*)\n"
            );
        }
        Role::Callback => return format!("    external :: {name}\n"),
        Role::Handle(object) if modern => (format!("type({})", object.c_type), shape),
        Role::Status if modern => ("type(MPI_Status)".into(), shape),
        Role::Status if is_array => ("integer".into(), "(MPI_STATUS_SIZE, *)"),
        Role::Status => ("integer".into(), "(MPI_STATUS_SIZE)"),
        Role::Integer { wide: true } => ("integer(8)".into(), shape),
        Role::Integer { .. } | Role::Narrow | Role::Index | Role::Handle(_) => {
            ("integer".into(), shape)
        }
        Role::IntegersOrConstant => ("integer".into(), "(*)"),
        Role::Ranges => ("integer".into(), "(3, *)"),
        Role::Logical => ("logical".into(), shape),
        Role::Text => ("character(*)".into(), ""),
        Role::Commands | Role::Arguments => ("character(*)".into(), "(*)"),
        Role::ArgumentTable => ("character(*)".into(), "(count, *)"),
    };
    // Results have no intent, since some are left as they were.
    format!("    {of_type}{} :: {name}{shape}\n", if is_input(p) { ", intent(in)" } else { "" })
}
