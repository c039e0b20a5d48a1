//! Derives the Fortran bindings from the same tables as C's.
//!
//! A Fortran procedure is a *shim* that adapts its arguments and calls the C entry point. The few
//! functions that differ by more than their arguments' form have rows of their own, in
//! `ffi/fortran/functions.api`.

mod interface;
mod role;
mod shim;
mod source;
mod twins;

use std::collections::HashSet;

use self::role::Role;
pub use self::source::{header, modules};
use self::twins::Twins;
use crate::function::{Function, Parameter};
use crate::{Abi, Api, entry};

/// The ABIs that have Fortran libraries.
pub const ABIS: [Abi; 2] = [Abi::Mpich, Abi::OpenMpi];

/// The first is the library's own, and the others are links to it.
pub fn sonames(abi: Abi) -> &'static [&'static str] {
    match abi {
        Abi::Mpich => {
            &["libmpifort.so.12", "libmpichfort.so.12", "libmpifort.so.0", "libmpifort.so"]
        }
        Abi::OpenMpi => {
            &["libmpi_mpifh.so.40", "libmpi_usempi_ignore_tkr.so.40", "libmpi_usempif08.so.40"]
        }
        Abi::Standard => &[],
    }
}

/// A way of using MPI from Fortran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Style {
    /// `mpif.h` and `use mpi`.
    Classic,
    /// `use mpi_f08`.
    Modern,
}

/// One function in one style.
#[derive(Clone, Copy)]
struct Procedure<'a> {
    function: &'a Function,
    style: Style,
    abi: Abi,
}

impl<'a> Procedure<'a> {
    fn all(api: &'a Api, abi: Abi, style: Style) -> impl Iterator<Item = Self> {
        let own = api.fortran.functions.iter().filter(move |function| function.abis.contains(&abi));
        let replaced: HashSet<_> = own.clone().map(|function| &function.name).collect();
        let shared = api.functions(abi).filter(move |function| !replaced.contains(&function.name));
        own.chain(shared).map(move |function| Self { function, style, abi }).filter(Self::exists)
    }

    fn exists(&self) -> bool {
        let name = &self.function.name;
        let only_in_c = !(name.starts_with("MPI_") || self.function.is_ulfm())
            || name.starts_with("MPI_T_")
            || ["c2f", "f2c", "c2f08", "f082c", "toint", "fromint"]
                .iter()
                .any(|it| name.ends_with(it));
        ABIS.contains(&self.abi) && !only_in_c && (self.style == Style::Modern || !self.is_large())
    }

    fn is_large(&self) -> bool {
        self.function.name.ends_with("_c")
    }

    /// The parameters that Fortran has, but for `ierror`.
    fn dummies(&self) -> impl Iterator<Item = (&'a Parameter, Role)> {
        let function = self.function;
        function.parameters.iter().filter_map(move |p| Some((p, Role::of(p, function)?)))
    }

    fn has_error_code(&self) -> bool {
        let name = self.function.name.as_str();
        self.function.returns.is_none() && !["MPI_Pcontrol", "MPI_F_sync_reg"].contains(&name)
    }

    /// Whether buffers come as array descriptors, as they do in MPICH's `mpi_f08`.
    fn takes_descriptors(&self) -> bool {
        (self.style, self.abi) == (Style::Modern, Abi::Mpich)
            && self.dummies().any(|(_, role)| role == Role::Buffer)
    }

    /// The name that the standard gives the procedure itself, behind any generic name.
    fn specific_name(&self) -> String {
        let suffix = match self.style {
            Style::Classic => "",
            Style::Modern if self.takes_descriptors() => "_f08ts",
            Style::Modern => "_f08",
        };
        format!("{}{suffix}", self.function.name)
    }

    /// Whether the classic shim serves this procedure too.
    fn shares_shim(&self) -> bool {
        let differs = self.dummies().any(|(_, role)| role == Role::DetachedAddress);
        self.style == Style::Modern && !(differs || self.is_large() || self.takes_descriptors())
    }

    fn shim_name(&self) -> String {
        let name =
            if self.shares_shim() { self.function.name.clone() } else { self.specific_name() };
        format!("ferrule_{}_shim_{name}", self.abi.name())
    }

    /// What gfortran calls it.
    fn symbols(&self) -> Vec<String> {
        let name = self.specific_name().to_lowercase();
        let allocates = self.dummies().any(|(_, role)| role == Role::Allocated);
        let with_pointer =
            (self.style == Style::Classic && allocates).then(|| format!("{name}_cptr_"));
        [format!("{name}_")].into_iter().chain(with_pointer).collect()
    }

    /// The profiling twins of one of its symbols. MPICH's `mpi_f08` has names of its own for them.
    fn profiling_symbols(&self, symbol: &str) -> Vec<String> {
        let is_special = (self.style, self.abi) == (Style::Modern, Abi::Mpich);
        let special = is_special.then(|| format!("p{}", symbol.replacen('_', "r_", 1)));
        [format!("p{symbol}")].into_iter().chain(special).collect()
    }

    /// The private name of one of its symbols.
    fn entry_name(&self, symbol: &str) -> String {
        format!("ferrule_{}_{symbol}", self.abi.name())
    }
}

fn procedures(api: &Api, abi: Abi) -> impl Iterator<Item = Procedure<'_>> {
    Procedure::all(api, abi, Style::Classic).chain(Procedure::all(api, abi, Style::Modern))
}

/// The Rust side for one ABI: the entry points of Fortran's own rows, and all shims.
pub fn rust_module(api: &Api, abi: Abi) -> String {
    let twins = Twins::all(api, abi);
    let shims = procedures(api, abi).map(|procedure| {
        let twins = twins.iter().find(|it| it.fortran.name == procedure.function.name);
        shim::write(&procedure, twins)
    });
    let more: String = shims.chain(twins.iter().map(Twins::switch)).collect();
    entry::module_with(&api.fortran, abi, &more)
}

/// The part of a linker script that gives the shims their public names. It comes last, since it also
/// gives some of C's names to a switch.
pub(crate) fn aliases(api: &Api, abi: Abi) -> String {
    let mut script = String::new();
    let mut define = |names: Vec<String>, target: String| {
        script += &format!("EXTERN({target})\n");
        script.extend(names.iter().map(|name| format!("{name} = {target};\n")));
    };
    for procedure in procedures(api, abi) {
        for symbol in procedure.symbols() {
            define(procedure.profiling_symbols(&symbol), procedure.shim_name());
            define(vec![symbol.clone()], procedure.entry_name(&symbol));
        }
    }
    for twins in Twins::all(api, abi) {
        define(vec![twins.c.name.clone(), format!("P{}", twins.c.name)], twins.switch_name());
    }
    script
}
