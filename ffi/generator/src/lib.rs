//! Reads the tables of functions (`ffi/api`) and constants (`ffi/abi`), and derives from them the
//! Rust entry points, the C headers and the libraries' symbols. CONTRIBUTING.md gives the format.

pub mod constant;
pub mod entry;
pub mod fortran;
pub mod function;
pub mod header;
pub mod kind;
pub mod profile;
pub mod rust_constants;
pub mod symbols;

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use self::constant::Constant;
use self::function::Function;

/// A binary interface. The order is that of the columns of the table of constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    Standard,
    OpenMpi,
}

impl Abi {
    pub const ALL: [Self; 3] = [Self::Mpich, Self::Standard, Self::OpenMpi];

    /// Names its Cargo feature, its files in `ffi/abi` and its sections in the tables.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mpich => "mpich",
            Self::Standard => "standard",
            Self::OpenMpi => "openmpi",
        }
    }

    /// Where its `mpi.h` is installed.
    pub fn include_folder(self) -> &'static str {
        match self {
            Self::Mpich => "include",
            Self::Standard => "include/abi",
            Self::OpenMpi => "include/openmpi",
        }
    }

    /// The first is the library's own, and the others are links to it.
    pub fn sonames(self) -> &'static [&'static str] {
        match self {
            Self::Mpich => &["libmpi.so.12", "libmpich.so.12", "libmpi.so.0"],
            Self::Standard => &["libmpi_abi.so.1", "libmpi_abi.so.0"],
            Self::OpenMpi => &["libmpi.so.40"],
        }
    }
}

impl FromStr for Abi {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|abi| abi.name() == name);
        found.with_context(|| format!("`{name}` is none of mpich, standard and openmpi"))
    }
}

/// One file of `ffi/api`.
pub struct Area {
    pub name: String,
    pub functions: Vec<Function>,
}

/// All tables.
pub struct Api {
    pub areas: Vec<Area>,
    /// The rows that Fortran has in place of C's.
    pub fortran: Area,
    pub constants: Vec<Constant>,
    folder: PathBuf,
}

impl Api {
    /// `folder` is that of the `ffi` crate.
    pub fn load(folder: &Path) -> Result<Self> {
        let tables = fs::read_dir(folder.join("api"))?.map(|entry| Ok(entry?.path()));
        let mut tables = tables.collect::<Result<Vec<_>>>()?;
        tables.retain(|path| path.extension().is_some_and(|extension| extension == "api"));
        tables.sort();
        let areas = tables.iter().map(|path| {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            Ok(Area { name, functions: parse_file(path, function::parse)? })
        });
        let areas = areas.collect::<Result<_>>()?;
        let constants = parse_file(&folder.join("abi/constants.txt"), constant::parse)?;
        let mut functions = parse_file(&folder.join("fortran/functions.api"), function::parse)?;
        functions.iter_mut().for_each(|function| function.is_fortran = true);
        let fortran = Area { name: "fortran".to_owned(), functions };
        let api = Self { fortran, areas, constants, folder: folder.to_owned() };
        Abi::ALL.into_iter().try_for_each(|abi| api.check_names_differ(abi))?;
        Ok(api)
    }

    /// The functions that `abi` exports, large-count forms included.
    pub fn functions(&self, abi: Abi) -> impl Iterator<Item = &Function> {
        let all = self.areas.iter().flat_map(|area| &area.functions);
        all.filter(move |function| function.abis.contains(&abi))
    }

    /// A hand-written part of a header or of a library's C code.
    pub fn fragment(&self, name: &str) -> Result<String> {
        parse_file(&self.folder.join("abi").join(name), |text| Ok(text.to_owned()))
    }

    /// A hand-written part of the Fortran bindings.
    fn template(&self, name: &str) -> Result<String> {
        parse_file(&self.folder.join("fortran").join(name), |text| Ok(text.to_owned()))
    }

    fn check_names_differ(&self, abi: Abi) -> Result<()> {
        let mut seen = std::collections::HashSet::new();
        for Function { name, .. } in self.functions(abi) {
            ensure!(seen.insert(name), "{name} has two rows");
        }
        Ok(())
    }
}

fn parse_file<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let text = fs::read_to_string(path).map_err(anyhow::Error::from);
    text.and_then(|text| parse(&text)).with_context(|| format!("in {}", path.display()))
}

/// The lines of a table that are neither blank nor comments.
fn content_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'))
}

/// What stands between the brackets of a section's heading.
fn heading(line: &str) -> Option<&str> {
    line.trim_end().strip_prefix('[')?.strip_suffix(']')
}
