//! What an ELF file needs and offers at load time.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_SONAME, STB_WEAK};
use elf::endian::AnyEndian;

#[derive(Default)]
pub struct Object {
    pub soname: Option<String>,
    /// The names of libraries.
    pub needs: Vec<String>,
    /// The symbols that it cannot do without.
    pub imports: BTreeSet<String>,
    pub exports: BTreeSet<String>,
}

impl Object {
    /// A statically linked file needs and offers nothing.
    pub fn read(path: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", path.display());
        // Opening a pipe would block.
        ensure!(
            path.metadata().with_context(cannot_read)?.is_file(),
            "{} is no file",
            path.display()
        );
        Self::parse(File::open(path).with_context(cannot_read)?).map_err(|_| {
            let advice = "for a script, name the program or extension module that it loads";
            anyhow!("{} is no ELF program or library, or is damaged; {advice}", path.display())
        })
    }

    fn parse(file: File) -> Result<Self, elf::ParseError> {
        let mut file = ElfStream::<AnyEndian, _>::open_stream(file)?;
        let entries = Vec::from_iter(file.dynamic()?.into_iter().flatten());
        let mut object = Self::default();
        let Some((symbols, names)) = file.dynamic_symbol_table()? else { return Ok(object) };
        for entry in entries.iter().filter(|entry| entry.d_tag == DT_NEEDED) {
            object.needs.push(names.get(entry.d_val() as usize)?.to_owned());
        }
        if let Some(entry) = entries.iter().find(|entry| entry.d_tag == DT_SONAME) {
            object.soname = Some(names.get(entry.d_val() as usize)?.to_owned());
        }
        for symbol in symbols.iter() {
            let name = names.get(symbol.st_name as usize)?.to_owned();
            if !symbol.is_undefined() {
                object.exports.insert(name);
            } else if symbol.st_bind() != STB_WEAK {
                object.imports.insert(name);
            }
        }
        Ok(object)
    }
}
