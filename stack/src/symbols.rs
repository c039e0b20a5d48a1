//! The function and the line of an address, from a file's symbols and debug information.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_void};
use std::fmt;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::gimli::{DwarfSections, EndianSlice, NativeEndian as Native, SectionId};
use elf::abi::{ELFCOMPRESS_ZLIB, STB_LOCAL, STT_FUNC};
use elf::endian::NativeEndian;
use elf::note::Note;
use memmap2::Mmap;
use serde::{Deserialize, Serialize};

use crate::maps::Maps;

type Elf<'a> = elf::ElfBytes<'a, NativeEndian>;
type Context<'a> = addr2line::Context<EndianSlice<'a, Native>>;

/// A place in a program or library. It is the same in every process that loads that file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Site {
    /// Empty for code that is in no file.
    pub file: PathBuf,
    /// As the file has it, and as `addr2line -e FILE` takes it.
    pub address: u64,
}

/// One function at a site. A site has several where calls were inlined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    /// The source file's path, and the line in it.
    pub line: Option<(String, u32)>,
    pub site: Site,
}

impl Site {
    /// The call in this process that returns to `address`.
    pub fn of_return_address(address: usize) -> Option<Self> {
        const RTLD_DL_LINKMAP: i32 = 2;
        let call = address.checked_sub(1)?;
        let mut object = std::ptr::null_mut::<c_void>();
        // SAFETY: `dladdr1` takes any address, and `Dl_info` is plain data. A `link_map` begins
        // with the difference between the addresses in memory and those in the file.
        let bias = unsafe {
            let mut found = std::mem::zeroed();
            let is_known = libc::dladdr1(call as _, &mut found, &mut object, RTLD_DL_LINKMAP) != 0;
            is_known.then(|| *object.cast::<usize>())?
        };
        // The loader's name for the file may be relative to a folder that the program has left.
        let maps = Maps::read(File::open("/proc/self/maps").ok()?).ok()?;
        Some(Self { file: maps.find(call as u64)?.path.clone(), address: (call - bias) as u64 })
    }
}

/// "update_halo at halo.c:3", "update_halo in app+0x11a9" or "app+0x11a9"
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
        let (preposition, place) = match (&self.line, name(&self.site.file)) {
            (Some((path, line)), _) => ("at", format!("{}:{line}", name(path.as_ref()))),
            (None, file) if file.is_empty() => ("at", format!("{:#x}", self.site.address)),
            (None, file) => ("in", format!("{file}+{:#x}", self.site.address)),
        };
        let text = match &self.function {
            Some(function) => format!("{function} {preposition} {place}"),
            None => place,
        };
        f.write_str(&text.replace(char::is_control, "?"))
    }
}

/// The frames of each site, innermost first. A site has at least one, even if nothing is known of
/// it. Each file is opened once.
pub fn resolve(sites: &[Site]) -> Vec<Vec<Frame>> {
    resolve_under(Path::new("/"), sites)
}

/// As [`resolve`], for a process that has `root` as its root folder.
pub(crate) fn resolve_under(root: &Path, sites: &[Site]) -> Vec<Vec<Frame>> {
    let bare = |site: &Site| vec![Frame { function: None, line: None, site: site.clone() }];
    let mut resolved = Vec::from_iter(sites.iter().map(bare));
    let mut by_file = BTreeMap::<&Path, Vec<&mut Vec<Frame>>>::new();
    for (site, frames) in sites.iter().zip(&mut resolved) {
        by_file.entry(&site.file).or_default().push(frames);
    }
    for (path, places) in by_file {
        resolve_in_file(root, path, places);
    }
    resolved
}

fn resolve_in_file(root: &Path, path: &Path, places: Vec<&mut Vec<Frame>>) -> Option<()> {
    let bytes = map(root, path)?;
    let elf = Elf::minimal_parse(&bytes).ok()?;
    let separate_bytes = separate_debug_file(root, path, &elf);
    let separate = separate_bytes.as_ref().and_then(|bytes| Elf::minimal_parse(bytes).ok());
    let debug = separate.as_ref().unwrap_or(&elf);
    let load = |id: SectionId| Ok::<_, ()>(section(debug, id.name()).unwrap_or_default());
    let sections = DwarfSections::load(load).ok()?;
    let context = Context::from_dwarf(sections.borrow(|it| EndianSlice::new(it, Native))).ok();
    let functions = Functions::of([&elf].into_iter().chain(&separate));
    for frames in places {
        let site = frames[0].site.clone();
        let described = context.as_ref().map(|context| describe(context, &site));
        *frames = described.filter(|it| !it.is_empty()).unwrap_or_else(|| frames.clone());
        let outermost = frames.last_mut().expect("a site has a frame");
        // The symbol is the name that the program calls, and is complete for a C++ function.
        if let Some(name) = functions.at(site.address) {
            outermost.function = Some(demangle(name));
        }
    }
    Some(())
}

fn map(root: &Path, path: &Path) -> Option<Mmap> {
    let file = File::open(root.join(path.strip_prefix("/").ok()?)).ok()?;
    // SAFETY: a process runs the file's code, so it cannot be changed without harm in any case.
    unsafe { Mmap::map(&file) }.ok()
}

fn section<'a>(elf: &Elf<'a>, name: &str) -> Option<Cow<'a, [u8]>> {
    match elf.section_data(&elf.section_header_by_name(name).ok()??).ok()? {
        (bytes, None) => Some(bytes.into()),
        (bytes, Some(header)) if header.ch_type == ELFCOMPRESS_ZLIB => {
            let len = header.ch_size as usize;
            miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(bytes, len).ok().map(Cow::from)
        }
        _ => None,
    }
}

fn build_id<'a>(elf: &Elf<'a>) -> Option<&'a [u8]> {
    let header = elf.section_header_by_name(".note.gnu.build-id").ok()??;
    elf.section_data_as_notes(&header).ok()?.find_map(|note| match note {
        Note::GnuBuildId(id) => Some(id.0),
        _ => None,
    })
}

/// Looks where `gdb` does. The file must be of the same build.
fn separate_debug_file(root: &Path, path: &Path, elf: &Elf) -> Option<Mmap> {
    let (system, folder) = (Path::new("/usr/lib/debug"), path.parent()?);
    let id = build_id(elf);
    let by_id = id.and_then(<[u8]>::split_first).map(|(first, rest)| {
        system.join(format!(".build-id/{first:02x}/{}.debug", hex::encode(rest)))
    });
    let link = section(elf, ".gnu_debuglink").unwrap_or_default();
    let link = CStr::from_bytes_until_nul(&link).map(|name| OsStr::from_bytes(name.to_bytes()));
    let folders =
        [folder.into(), folder.join(".debug"), system.join(folder.strip_prefix("/").ok()?)];
    let by_link = link.iter().flat_map(|name| folders.iter().map(move |it| it.join(name)));
    let mut candidates = by_id.into_iter().chain(by_link).filter_map(|path| map(root, &path));
    candidates.find(|bytes| Elf::minimal_parse(bytes).is_ok_and(|other| build_id(&other) == id))
}

fn describe(context: &Context, site: &Site) -> Vec<Frame> {
    let Ok(mut frames) = context.find_frames(site.address).skip_all_loads() else {
        return Vec::new();
    };
    let convert = |frame: addr2line::Frame<_>| Frame {
        function: frame.function.and_then(|name| Some(demangle(&name.raw_name().ok()?))),
        line: frame.location.and_then(|it| Some((it.file?.to_owned(), it.line?))),
        site: site.clone(),
    };
    std::iter::from_fn(|| frames.next().ok()?).map(convert).collect()
}

fn demangle(name: &str) -> String {
    // gfortran calls a module's procedure `__module_MOD_procedure`.
    match name.strip_prefix("__").and_then(|name| name.split_once("_MOD_")) {
        Some((module, procedure)) => format!("{module}::{procedure}"),
        None if !name.starts_with("_Z") && !name.starts_with("_R") => name.to_owned(),
        None => addr2line::demangle_auto(name.into(), None).into_owned(),
    }
}

/// The start, end and name of each function, in order.
struct Functions<'a>(Vec<(u64, u64, &'a str)>);

impl<'a> Functions<'a> {
    fn of(files: impl Iterator<Item = &'a Elf<'a>>) -> Self {
        let tables = files.flat_map(|elf| [elf.symbol_table(), elf.dynamic_symbol_table()]);
        let mut all = Vec::new();
        for (symbols, names) in tables.flatten().flatten() {
            let functions = symbols.iter().filter(|it| it.st_symtype() == STT_FUNC);
            for symbol in functions.filter(|it| !it.is_undefined() && it.st_size > 0) {
                let Ok(name) = names.get(symbol.st_name as usize) else { continue };
                let name = name.split('@').next().unwrap_or(name);
                // Of several names the exported and shortest is the usual one: `MPI_Send`.
                let preference = (symbol.st_bind() == STB_LOCAL, name.len());
                all.push((symbol.st_value, preference, symbol.st_size, name));
            }
        }
        all.sort_unstable();
        all.dedup_by_key(|&mut (start, ..)| start);
        let extent =
            |(start, _, size, name): (u64, _, u64, _)| (start, start.saturating_add(size), name);
        Self(all.into_iter().map(extent).collect())
    }

    /// In a stripped file most code has no name, and must not get that of the function before it.
    fn at(&self, address: u64) -> Option<&'a str> {
        let after = self.0.partition_point(|&(start, ..)| start <= address);
        let &(_, end, name) = self.0[..after].last()?;
        (address < end).then_some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_of_this_program_has_its_name_and_line() {
        let function = an_address_of_this_program_has_its_name_and_line as fn() as usize;
        let site = Site::of_return_address(function + 1).unwrap();
        let text = resolve(&[site])[0].last().unwrap().to_string();
        assert!(text.contains("tests::an_address_of_this_program_has_its_name_and_line"), "{text}");
        assert!(!cfg!(debug_assertions) || text.contains(" at symbols.rs:"), "{text}");
    }

    #[test]
    fn a_missing_file_gives_its_name_as_text() {
        let site = Site { file: "/missing/a\nb".into(), address: 0x10 };
        assert_eq!(resolve(&[site])[0][0].to_string(), "a?b+0x10");
    }

    #[test]
    fn names_read_as_in_their_language() {
        assert_eq!(demangle("_ZN4Grid6updateEi"), "Grid::update(int)");
        assert_eq!(demangle("__solver_MOD_step"), "solver::step");
        assert_eq!(demangle("f"), "f");
    }
}
