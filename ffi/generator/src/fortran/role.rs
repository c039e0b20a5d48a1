//! What a parameter is in Fortran.
//!
//! Most follow from their kind. The exceptions are known by the names that the standard gives them.

use crate::function::{Direction, Function, Parameter};
use crate::kind::{Kind, Object};

/// Removed functions that have a default `INTEGER` where C has an `MPI_Aint`.
const NARROW: [&str; 7] = [
    "MPI_Address",
    "MPI_Type_extent",
    "MPI_Type_hindexed",
    "MPI_Type_hvector",
    "MPI_Type_lb",
    "MPI_Type_struct",
    "MPI_Type_ub",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The same as in C. `wide` is for the kinds of 64 bits.
    Integer {
        wide: bool,
    },
    /// A default `INTEGER` that C takes as an `MPI_Aint`.
    Narrow,
    Logical,
    /// A place in an array of requests, counted from one.
    Index,
    /// Integers, or a constant such as `MPI_UNWEIGHTED` or `MPI_ERRCODES_IGNORE`.
    IntegersOrConstant,
    /// Triplets of ranks.
    Ranges,
    Handle(&'static Object),
    Status,
    Buffer,
    Text,
    /// The programs to spawn.
    Commands,
    /// The arguments of one program, ended by a blank one.
    Arguments,
    /// A row of those for each program.
    ArgumentTable,
    /// Where the address of new memory goes.
    Allocated,
    /// Where the address of a detached buffer goes, though only in `mpi_f08`.
    DetachedAddress,
    Callback,
}

impl Role {
    /// `None` if Fortran does not have the parameter.
    pub fn of(parameter: &Parameter, function: &Function) -> Option<Self> {
        let has = |name| function.parameter(name).is_some();
        Some(match (parameter.name.as_str(), &parameter.kind) {
            ("argc", _) => return None,
            ("argv", _) if has("argc") => return None,
            ("argv", _) => Self::Arguments,
            ("array_of_argv", _) => Self::ArgumentTable,
            ("array_of_commands", _) => Self::Commands,
            ("buffer_addr", _) => Self::DetachedAddress,
            ("baseptr", _) => Self::Allocated,
            ("ranges", _) => Self::Ranges,
            ("index" | "indx" | "array_of_indices", _) if has("array_of_requests") => Self::Index,
            ("weights" | "sourceweights" | "destweights" | "array_of_errcodes", _) => {
                Self::IntegersOrConstant
            }
            (_, Kind::Number(number)) => match number.scalar(function.is_large).c {
                "int" if number.name == "bool" => Self::Logical,
                "MPI_Aint" if NARROW.contains(&function.name.as_str()) => Self::Narrow,
                c_type => Self::Integer { wide: c_type != "int" },
            },
            (_, Kind::Pointer | Kind::Opaque(_)) => Self::Integer { wide: true },
            (_, Kind::Handle(object)) => Self::Handle(object),
            (_, Kind::Status) => Self::Status,
            (_, Kind::Buffer { .. }) => Self::Buffer,
            (_, Kind::String | Kind::Path) => Self::Text,
            (_, Kind::Callback(_)) => Self::Callback,
            ("flag", Kind::Declared(_)) if !function.is_ulfm() => Self::Logical,
            (_, Kind::Declared(declaration)) => Self::Integer {
                wide: !declaration.split(' ').any(|word| ["int", "MPI_Fint"].contains(&word)),
            },
        })
    }

    /// Whether gfortran passes a length for it after all other arguments.
    pub fn has_hidden_length(self) -> bool {
        matches!(self, Self::Text | Self::Commands | Self::Arguments | Self::ArgumentTable)
    }
}

/// Whether C takes the parameter's value and not its address.
pub fn is_by_value(parameter: &Parameter) -> bool {
    is_input(parameter) && !is_array(parameter)
}

pub fn is_input(parameter: &Parameter) -> bool {
    parameter.direction == Direction::In && !matches!(parameter.kind, Kind::Declared(_))
}

pub fn is_array(parameter: &Parameter) -> bool {
    let is_declared_so = matches!(&parameter.kind, Kind::Declared(it) if it.ends_with(']'));
    parameter.length.is_some() || is_declared_so
}
