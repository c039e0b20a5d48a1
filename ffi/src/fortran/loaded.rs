//! The variables that the program and its libraries define, by name.
//!
//! `dlsym` would not do: it cannot see into a plug-in without its handle, nor see hidden symbols.

use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::ops::Range;
use std::ptr::with_exposed_provenance;
use std::slice;

use elf::ElfStream;
use elf::abi::{DT_GNU_HASH, DT_HASH, DT_STRSZ, DT_STRTAB, DT_SYMTAB, STT_OBJECT};
use elf::dynamic::DynamicTable;
use elf::endian::NativeEndian;
use elf::file::Class::ELF64;
use elf::hash::{GnuHashTable, SysVHashTable};
use elf::string_table::StringTable;
use elf::symbol::{Symbol, SymbolTable};

/// How many objects the process has loaded and unloaded so far.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Changes {
    pub loads: u64,
    pub unloads: u64,
}

/// The program or a library, which stays mapped while this value exists.
pub struct Object<'a>(&'a libc::dl_phdr_info);

/// Stops once `visit` returns `true`. The loader's lock is held meanwhile, and is recursive.
fn iterate<F: FnMut(&Object) -> bool>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&Object) -> bool>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer that it was given.
        unsafe { (*visit.cast::<F>())(&Object(&*info)).into() }
    }
    // SAFETY: `call` takes the pointer for what it is, and it outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}

pub fn for_each(mut visit: impl FnMut(&Object)) {
    iterate(|object| {
        visit(object);
        false
    });
}

/// Runs `work` while no object is added or removed.
pub fn while_unchanged<T>(mut work: impl FnMut(Changes) -> T) -> T {
    let mut result = None;
    iterate(|Object(info)| {
        result = Some(work(Changes { loads: info.dlpi_adds, unloads: info.dlpi_subs }));
        true
    });
    result.expect("this library is loaded")
}

impl Object<'_> {
    fn base(&self) -> usize {
        self.0.dlpi_addr as usize
    }

    /// The readable segments of type `kind`.
    fn segments(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        // SAFETY: the loader gave this array.
        let headers = unsafe { slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        let headers = headers.iter().filter(move |it| it.p_type == kind);
        headers.filter(|it| it.p_flags & libc::PF_R != 0).map(|header| {
            let start = self.base().wrapping_add(header.p_vaddr as usize);
            start..start + header.p_memsz as usize
        })
    }

    /// The bytes from `address` to the end of its segment, for a table of unknown length there.
    fn table_at(&self, address: usize) -> Option<&[u8]> {
        let end = self.segments(libc::PT_LOAD).find(|segment| segment.contains(&address))?.end;
        // SAFETY: the segment is mapped, and nobody changes the loader's tables in it.
        Some(unsafe { slice::from_raw_parts(with_exposed_provenance(address), end - address) })
    }

    fn dynamic_value(&self, tag: i64) -> Option<usize> {
        let section = self.segments(libc::PT_DYNAMIC).next()?;
        let bytes = self.table_at(section.start)?.get(..section.len())?;
        let entry = DynamicTable::new(NativeEndian, ELF64, bytes).iter().find(|it| it.d_tag == tag);
        Some(entry?.d_val() as usize)
    }

    fn table(&self, tag: i64) -> Option<&[u8]> {
        // The loader adds the base to such an entry only where the section is writable.
        let value = self.dynamic_value(tag)?;
        self.table_at(value).or_else(|| self.table_at(self.base().wrapping_add(value)))
    }

    fn extent(&self, symbol: &Symbol) -> Option<Range<usize>> {
        let start = self.base().wrapping_add(symbol.st_value as usize);
        let is_variable = symbol.st_symtype() == STT_OBJECT && !symbol.is_undefined();
        is_variable.then(|| start..start + symbol.st_size as usize)
    }

    pub fn exported_variable(&self, name: &str) -> Option<Range<usize>> {
        let symbols = SymbolTable::new(NativeEndian, ELF64, self.table(DT_SYMTAB)?);
        let (name, names) = (name.as_bytes(), StringTable::new(self.table(DT_STRTAB)?));
        let found = if let Some(table) = self.table(DT_GNU_HASH) {
            GnuHashTable::new(NativeEndian, ELF64, table).ok()?.find(name, &symbols, &names)
        } else {
            let table = SysVHashTable::new(NativeEndian, ELF64, self.table(DT_HASH)?);
            table.ok()?.find(name, &symbols, &names)
        };
        self.extent(&found.ok()??.1)
    }

    /// The names of all that it imports and exports.
    pub fn dynamic_names(&self) -> impl Iterator<Item = &[u8]> {
        let names = self.table(DT_STRTAB).zip(self.dynamic_value(DT_STRSZ));
        names.and_then(|(names, len)| names.get(..len)).unwrap_or_default().split(|&byte| byte == 0)
    }

    /// Visits hidden variables too, with their addresses, unless the file is stripped or gone.
    pub fn for_each_variable_in_file(&self, mut visit: impl FnMut(&str, usize)) {
        let Some(mut file) = self.open() else { return };
        let Ok(Some((symbols, names))) = file.symbol_table() else { return };
        for symbol in symbols {
            if let Some(extent) = self.extent(&symbol)
                && let Ok(name) = names.get(symbol.st_name as usize)
            {
                // Link-time optimisation adds a suffix such as `.lto_priv.0`.
                visit(name.split('.').next().unwrap_or(name), extent.start);
            }
        }
    }

    /// The loader's name for it may be relative to a folder that the program has left, or name a
    /// newer file. The kernel's is neither.
    fn open(&self) -> Option<ElfStream<NativeEndian, File>> {
        let address = self.segments(libc::PT_LOAD).next()?.start;
        let maps = fs::read("/proc/self/maps").ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let start = |line: &str| usize::from_str_radix(line.split('-').next()?, 16).ok();
        let line = maps.lines().take_while(|line| start(line) <= Some(address)).last()?;
        ElfStream::open_stream(File::open(&line[line.find('/')?..]).ok()?).ok()
    }
}
