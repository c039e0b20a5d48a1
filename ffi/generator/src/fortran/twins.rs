//! A function that has one row for C and another for Fortran.
//!
//! Fortran's call passes through C's name, for profilers. So that name is a *switch*, which gives a
//! call that the shim has marked to Fortran's row, and any other to C's.

use super::ABIS;
use super::role::is_by_value;
use crate::entry::Entry;
use crate::function::Function;
use crate::kind::Kind;
use crate::{Abi, Api, symbols};

/// The length of the array in `ffi`'s `profiling::Call`.
const MOST_VALUES: usize = 5;

pub struct Twins<'a> {
    pub c: &'a Function,
    pub fortran: &'a Function,
    abi: Abi,
}

impl<'a> Twins<'a> {
    pub fn all(api: &'a Api, abi: Abi) -> Vec<Self> {
        let own = api.fortran.functions.iter().filter(|it| it.abis.contains(&abi));
        let pair = |fortran: &'a Function| {
            Some(Self { c: api.functions(abi).find(|c| c.name == fortran.name)?, fortran, abi })
        };
        own.filter(|_| ABIS.contains(&abi)).filter_map(pair).collect()
    }

    pub fn switch_name(&self) -> String {
        format!("ferrule_{}_switch_{}", self.abi.name(), self.c.name)
    }

    /// An expression for the call, given one for each of C's arguments.
    pub fn call(&self, arguments: &[String]) -> String {
        let entry = Entry(self.c);
        let values = self.c.parameters.iter().zip(arguments);
        let values = values.filter(|(p, _)| is_by_value(p) && p.kind != Kind::String);
        let mut values = Vec::from_iter(
            values.map(|(p, value)| format!("{value} as {} as usize", entry.argument_type(p))),
        );
        assert!(values.len() <= MOST_VALUES, "{} has too many arguments", self.c.name);
        values.resize(MOST_VALUES, "0".into());
        format!("(\"{}\", [{}])", self.c.name, values.join(", "))
    }

    pub fn switch(&self) -> String {
        let names = Vec::from_iter(self.c.parameters.iter().map(|p| p.name.clone()));
        let signature = |function: &Function| {
            let types = function.parameters.iter().map(|p| Entry(function).argument_type(p));
            Vec::from_iter(names.iter().zip(types).map(|(name, it)| format!("{name}: {it}")))
                .join(", ")
        };
        let arguments = Vec::from_iter(names.iter().map(|name| format!("{name} as _"))).join(", ");
        format!(
            "\n#[unsafe(no_mangle)]\n\
             unsafe extern \"C\" fn {switch}({c_signature}) -> i32 {{\n\
             \x20   unsafe extern \"C\" {{ fn {c}({c_signature}) -> i32; fn {fortran}({f_signature}) -> i32; }}\n\
             \x20   if FromFortran::recognise({call}) {{ {fortran}({arguments}) }} else {{ {c}({arguments}) }}\n}}\n",
            switch = self.switch_name(),
            c = symbols::internal_name(self.c, self.abi),
            fortran = symbols::internal_name(self.fortran, self.abi),
            c_signature = signature(self.c),
            f_signature = signature(self.fortran),
            call = self.call(&names),
        )
    }
}
