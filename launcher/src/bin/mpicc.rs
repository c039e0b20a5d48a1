//! The compiler wrappers: one program that takes its language from the name it is called by.
//!
//! It finds the install from its own place, so the tree can be moved. It answers the queries of
//! MPICH's wrappers and of Open MPI's, since build systems know only those.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

struct Language {
    compiler: &'static str,
    /// `CC` stands for the option `-cc=` and the variables `MPICH_CC`, `OMPI_CC` and `I_MPI_CC`.
    keys: &'static [&'static str],
    libraries: &'static [&'static str],
}

const C: Language = Language { compiler: "cc", keys: &["CC"], libraries: &["mpi"] };
const CXX: Language = Language { compiler: "c++", keys: &["CXX"], libraries: &["mpi"] };
const FORTRAN: Language =
    Language { compiler: "gfortran", keys: &["FC", "F90", "F77"], libraries: &["mpifort", "mpi"] };

/// With one of these the compiler stops before linking.
const NO_LINK: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

/// A wrapper's compiler may be a wrapper again, directly or behind a script or ccache. So each one
/// adds its compiler to this variable, a line each, and takes none that is there already.
const TRIED: &str = "_FERRULE_COMPILERS";
/// Where something on the way clears the environment, only our repeated flags show the loop.
const MAX_ROUNDS: usize = 100;

struct Wrapper {
    compiler: Vec<OsString>,
    /// The value of [`TRIED`] for the compiler.
    tried: OsString,
    /// Another wrapper has added its flags, perhaps for another ABI.
    has_flags: bool,
    include: PathBuf,
    lib: PathBuf,
    libraries: &'static [&'static str],
    /// What the user wants to be told in place of a compilation.
    query: Option<String>,
    arguments: Vec<OsString>,
}

impl Wrapper {
    fn new(name: &str, prefix: &Path, words: impl Iterator<Item = OsString>) -> Result<Self> {
        let language = match name.trim_end_matches("_abi") {
            "mpicxx" | "mpic++" | "c++" | "g++" => CXX,
            "mpifort" | "mpif90" | "mpif77" | "gfortran" => FORTRAN,
            _ => C,
        };
        let mut compiler = language.compiler_in_environment();
        let (mut query, mut arguments) = (None, Vec::new());
        for word in words {
            let text = word.to_str().unwrap_or_default();
            if let Some(chosen) = language.compiler_in_option(text) {
                compiler = Some(chosen.to_owned());
            } else if let Some(asked) = query_in(text) {
                query = Some(asked.to_owned());
            } else {
                arguments.push(word);
            }
        }
        let earlier = env::var_os(TRIED).unwrap_or_default();
        let compiler = language.untried_compiler(compiler, &earlier)?;
        let tried = [earlier.as_os_str(), &compiler.join(OsStr::new(" "))].join(OsStr::new("\n"));
        let ours = joined("-I", prefix.join("include"));
        let is_ours = |word: &&OsString| word.as_bytes().starts_with(ours.as_bytes());
        let repeats = arguments.iter().take_while(is_ours).count();
        ensure!(repeats < MAX_ROUNDS, "{}", language.loop_error());
        let has_flags = !earlier.is_empty() && arguments.iter().any(|word| is_ours(&word));
        let (include, libraries) = if name.ends_with("_abi") {
            ("include/abi", &["mpi_abi"][..])
        } else {
            ("include", language.libraries)
        };
        Ok(Self {
            compiler,
            tried,
            has_flags,
            include: prefix.join(include),
            lib: prefix.join("lib"),
            libraries,
            query,
            arguments,
        })
    }

    fn compile_flags(&self) -> Vec<OsString> {
        vec![joined("-I", &self.include)]
    }

    fn link_flags(&self) -> Vec<OsString> {
        let mut flags = vec![joined("-L", &self.lib)];
        // `-Wl,` would split the folder's name at a comma.
        if self.lib.to_string_lossy().contains(',') {
            flags.extend(["-Xlinker".into(), joined("-rpath=", &self.lib)]);
        } else {
            flags.extend(["-Wl,-rpath".into(), joined("-Wl,", &self.lib)]);
        }
        flags.extend(self.libraries.iter().map(|name| joined("-l", name)));
        flags
    }

    fn stops_before_linking(&self) -> bool {
        self.arguments.iter().any(|word| NO_LINK.iter().any(|flag| word == flag))
    }

    /// Without a file, as in `mpicc -v`, our libraries would make the compiler try to link.
    fn has_input(&self) -> bool {
        self.arguments.iter().any(|word| word == "-" || !word.as_encoded_bytes().starts_with(b"-"))
    }

    fn command_line(&self, link: bool) -> Vec<OsString> {
        if self.has_flags {
            return [self.compiler.clone(), self.arguments.clone()].concat();
        }
        let link_flags = if link { self.link_flags() } else { Vec::new() };
        // Our folder comes first, in case one of the user's holds another MPI's header.
        [self.compiler.clone(), self.compile_flags(), self.arguments.clone(), link_flags].concat()
    }

    fn answer(&self, query: &str) -> Result<String> {
        let words = match query {
            "all" => self.command_line(!self.stops_before_linking()),
            "compile-info" => self.command_line(false),
            "command" => self.compiler.clone(),
            "compile" => self.compile_flags(),
            "link" => self.link_flags(),
            "incdirs" => vec![self.include.clone().into()],
            "libdirs" => vec![self.lib.clone().into()],
            "libs" => self.libraries.iter().map(OsString::from).collect(),
            "version" => vec!["Ferrule".into(), env!("CARGO_PKG_VERSION").into()],
            _ => bail!(
                "--showme:{query} is unknown: \
                 ask for command, compile, link, incdirs, libdirs, libs or version"
            ),
        };
        Ok(words.iter().map(|word| quoted(&word.to_string_lossy())).collect::<Vec<_>>().join(" "))
    }
}

impl Language {
    /// The user's choice, else the usual name, else each file of that name on `PATH`.
    fn untried_compiler(&self, chosen: Option<String>, tried: &OsStr) -> Result<Vec<OsString>> {
        let named = chosen.as_deref().into_iter().chain([self.compiler]);
        let named = named.map(|line| Vec::from_iter(line.split_whitespace().map(OsString::from)));
        let path = env::var_os("PATH").unwrap_or_default();
        let files = env::split_paths(&path).map(|folder| folder.join(self.compiler));
        let files = files.filter(|file| file.is_file()).map(|file| vec![file.into()]);
        let is_tried = |words: &[OsString]| {
            let line = words.join(OsStr::new(" "));
            tried.as_bytes().split(|&byte| byte == b'\n').any(|it| it == line.as_bytes())
        };
        // A line break in a name would hide it in the list.
        let is_one_line = |words: &Vec<OsString>| !words[0].as_bytes().contains(&b'\n');
        let mut candidates = named.chain(files.filter(is_one_line));
        candidates.find(|words| !is_tried(words)).with_context(|| self.loop_error())
    }

    fn loop_error(&self) -> String {
        let (compiler, key) = (self.compiler, self.keys[0]);
        format!("{compiler} leads back to this wrapper. Name a real compiler in MPICH_{key}")
    }

    fn compiler_in_environment(&self) -> Option<String> {
        let names = self
            .keys
            .iter()
            .flat_map(|key| ["MPICH", "OMPI", "I_MPI"].map(|vendor| format!("{vendor}_{key}")));
        names.filter_map(|name| env::var(name).ok()).find(|value| !value.trim().is_empty())
    }

    fn compiler_in_option<'a>(&self, word: &'a str) -> Option<&'a str> {
        let (key, value) = word.strip_prefix('-')?.split_once('=')?;
        let ours = self.keys.iter().any(|ours| ours.eq_ignore_ascii_case(key));
        (ours && !value.trim().is_empty()).then_some(value)
    }
}

fn query_in(word: &str) -> Option<&str> {
    match word.strip_prefix("--").or(word.strip_prefix('-'))? {
        "show" | "showme" | "link-info" | "link_info" => Some("all"),
        "compile-info" | "compile_info" => Some("compile-info"),
        "show-compile-info" => Some("compile"),
        "show-link-info" => Some("link"),
        other => other.strip_prefix("showme:"),
    }
}

fn joined(flag: &str, value: impl AsRef<OsStr>) -> OsString {
    OsString::from_iter([flag.as_ref(), value.as_ref()])
}

/// Quotes a word for a shell, in the one form that CMake reads too: `-I"/a b"`.
fn quoted(word: &str) -> String {
    let plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "+,-./:=@_".contains(c));
    if plain(word) && !word.is_empty() {
        return word.to_owned();
    }
    let (flag, value) = word.split_at(word.find('/').filter(|&at| plain(&word[..at])).unwrap_or(0));
    let escaped = ["\\", "\"", "$", "`"]
        .iter()
        .fold(value.to_owned(), |text, special| text.replace(special, &format!("\\{special}")));
    format!("{flag}\"{escaped}\"")
}

fn run(name: &str) -> Result<()> {
    let program = env::current_exe().context("cannot find its own file")?;
    let prefix = program.ancestors().nth(2).context("is not in an install's bin folder")?;
    let wrapper = Wrapper::new(name, prefix, env::args_os().skip(1))?;
    if let Some(query) = &wrapper.query {
        println!("{}", wrapper.answer(query)?);
        return Ok(());
    }
    let line = wrapper.command_line(wrapper.has_input() && !wrapper.stops_before_linking());
    let error = Command::new(&line[0]).args(&line[1..]).env(TRIED, &wrapper.tried).exec();
    bail!(
        "cannot run {}: {error}. Install it, or name another compiler in MPICH_CC, MPICH_CXX or \
         MPICH_FC",
        line[0].display()
    )
}

fn main() -> ExitCode {
    let called_as = PathBuf::from(env::args_os().next().unwrap_or_default());
    let name = called_as.file_name().unwrap_or_default().to_string_lossy();
    match run(&name) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{name}: {error:#}");
            ExitCode::FAILURE
        }
    }
}
