//! The command line: the union of what users type for Hydra, Intel MPI and Open MPI.
//!
//! One dash is as good as two, and `:` separates programs. No general parser takes that.

mod flags;
mod mapping;
mod mca;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ferrule_base::settings::nearest;
use ferrule_pmi::spawn::App;

use self::flags::{FLAGS, IGNORED};
use super::hosts::Host;
use super::hosts::scheduler::variable;
use super::placement::Distribution;
use super::protocol::{Binding, Level, Variables};

pub enum Invocation {
    Print(String),
    Run(Box<Options>),
}

#[derive(Debug, Default)]
pub struct Options {
    /// A `count` of 0 means one rank for each slot.
    pub apps: Vec<App>,
    /// For the programs that name no hosts of their own.
    pub(super) hosts: Option<Vec<Host>>,
    /// For a job that has no hosts from anywhere else.
    pub(super) default_hostfile: Option<PathBuf>,
    pub(super) env: Variables,
    /// The only variables of our own environment to pass on.
    pub(super) env_list: Option<Vec<String>>,
    pub(super) distribution: Distribution,
    /// So many ranks for each such part of a node.
    pub(super) per_part: Option<(u32, Level)>,
    pub(super) binding: Binding,
    pub(super) label: bool,
    pub(super) input_rank: Option<u32>,
    pub(super) timeout: Option<Duration>,
    pub(super) universe_size: Option<u32>,
    /// Reaches other hosts by `ssh` even inside a Slurm allocation.
    pub(super) prefer_ssh: bool,
    pub(super) ssh: Option<String>,
    /// What was accepted but has no meaning here.
    pub(super) ignored: Vec<String>,
    /// What holds for every program that does not say otherwise.
    common: App,
    /// Its counts hold, whatever `I_MPI_PERHOST` says.
    has_machinefile: bool,
    network: mca::Network,
}

impl Options {
    /// The program whose options are being read.
    fn app(&mut self) -> &mut App {
        self.apps.last_mut().expect("a section is open")
    }

    fn set_for_all(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.env.push((name.into(), value.into()));
    }
}

pub fn parse(args: Vec<OsString>) -> Result<Invocation> {
    let timeout = ferrule_pmi::environment::read("MPIEXEC_TIMEOUT").filter(|&seconds| seconds > 0);
    let mut options = Options {
        input_rank: Some(0),
        timeout: timeout.map(Duration::from_secs),
        ..Options::default()
    };
    mca::read_environment(&mut options);
    for section in args.split(|arg| arg == ":") {
        options.apps.push(App::default());
        if let Some(text) = parse_section(section, &mut options)? {
            return Ok(Invocation::Print(text));
        }
    }
    for app in &mut options.apps {
        app.wdir = app.wdir.take().or(options.common.wdir.clone());
    }
    if let Some(text) = variable("I_MPI_PERHOST") {
        mapping::per_host(&mut options, &text.to_string_lossy()).context("I_MPI_PERHOST")?;
    }
    mca::choose_network(&mut options, ferrule_transports::diagnostics::has_rdma_device);
    Ok(Invocation::Run(Box::new(options)))
}

/// Reads one program and what precedes it. Returns text if that is all that the user asks for.
fn parse_section(mut words: &[OsString], options: &mut Options) -> Result<Option<String>> {
    while let [word, rest @ ..] = words {
        if let Some(variable) = assignment(word) {
            options.app().env.push(variable);
            words = rest;
            continue;
        }
        let typed = word.to_string_lossy();
        match typed.strip_prefix("--").or(typed.strip_prefix('-')) {
            None => break,
            Some("") => {
                words = rest;
                break;
            }
            Some("h" | "help") => return Ok(Some(flags::help())),
            Some("V" | "version") => {
                return Ok(Some(format!("mpiexec (Ferrule) {}\n", ferrule_base::VERSION)));
            }
            Some(flag) => words = apply(flag, rest, options).with_context(|| typed.into_owned())?,
        }
    }
    let [program, args @ ..] = words else {
        bail!("no program to run. Try `mpiexec -n 2 ./program`, or `mpiexec --help`");
    };
    (options.app().program, options.app().args) = (program.clone(), args.to_vec());
    Ok(None)
}

/// Applies one flag, and returns the words after its values.
fn apply<'a>(flag: &str, words: &'a [OsString], options: &mut Options) -> Result<&'a [OsString]> {
    let (name, attached) =
        flag.split_once('=').map_or((flag, None), |(n, v)| (n, Some(OsString::from(v))));
    if let Some(&(_, values)) = IGNORED.iter().find(|&&(ignored, _)| ignored == name) {
        options.ignored.push(format!("--{name}"));
        return words
            .get(values.saturating_sub(attached.iter().len())..)
            .context("expected a value");
    }
    let Some(flag) = FLAGS.iter().find(|flag| flag.names.contains(&name)) else {
        let names = FLAGS.iter().flat_map(|flag| flag.names).copied();
        bail!("no such option; did you mean -{}?", nearest(name, names).unwrap_or_default());
    };
    let mut values = Vec::from_iter(attached);
    let mut words = words.iter();
    let wanted = flag.values.split_whitespace().count();
    ensure!(values.len() <= wanted, "it takes no value");
    while values.len() < wanted {
        // Hydra takes `-env NAME=VALUE` for `-env NAME VALUE`.
        if let Some((name, value)) = values.first().and_then(|first| assignment(first)) {
            values = vec![name, value];
        } else {
            values.push(words.next().with_context(|| format!("expected {}", flag.values))?.clone());
        }
    }
    (flag.apply)(options, &values)?;
    Ok(words.as_slice())
}

/// Splits `NAME=VALUE`, if it is what a shell would take for that.
fn assignment(word: &OsStr) -> Option<(OsString, OsString)> {
    let bytes = word.as_bytes();
    let (name, value) = bytes.split_at(bytes.iter().position(|&byte| byte == b'=')?);
    let is_name = !name.first()?.is_ascii_digit()
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_name.then(|| (OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Box<Options>> {
        match parse(line.split_whitespace().map(OsString::from).collect())? {
            Invocation::Run(options) => Ok(options),
            Invocation::Print(text) => bail!(text),
        }
    }

    fn joined(env: &Variables) -> String {
        String::from_iter(
            env.iter().map(|(name, value)| format!("{}={};", name.display(), value.display())),
        )
    }

    #[test]
    fn each_program_has_its_own_options() {
        let line = "-genv G 1 -x X=2 -np 2 -env A=3 a -n 9 : --n=3 -env B 4 C=5 -host h -- -b";
        let options = parsed(line).unwrap();
        let [a, b] = &options.apps[..] else { panic!("two programs") };
        assert_eq!(joined(&options.env), "G=1;X=2;");
        assert_eq!((a.count, joined(&a.env), a.args.len()), (2, "A=3;".into(), 2));
        assert_eq!((b.count, joined(&b.env), &b.program), (3, "B=4;C=5;".into(), &"-b".into()));
        assert_eq!((&a.hosts, b.hosts.as_deref()), (&None, Some("h")));
    }

    #[test]
    fn open_mpis_parameters_are_mapped_or_listed() {
        let line = "--prefix /x --mca btl ^openib --mca pml ob1 --mca btl self,tcp --mca a b c";
        let options = parsed(line).unwrap();
        assert_eq!(joined(&options.env), "FERRULE_TRANSPORTS=tcp;");
        assert_eq!(options.ignored, ["--prefix", "--mca a b"]);
    }

    #[test]
    fn mappings_take_modifiers() {
        let options =
            parsed("--map-by ppr:2:Socket:PE=4 --bind-to core:overload-allowed a").unwrap();
        assert_eq!(options.per_part, Some((2, Level::Package)));
        assert_eq!((options.binding.width, options.binding.bind_to), (Some(4), Some(Level::Core)));
    }

    #[test]
    fn mistakes_are_named() {
        for (line, message) in [
            ("", "no program to run"),
            ("-n 2 a :", "no program to run"),
            ("-n 0 a", "-n: expected a number from 1 to 1048576, not \"0\""),
            ("-n", "-n: expected N"),
            ("--hostfil f a", "--hostfil: no such option; did you mean -hostfile?"),
            ("--bind-to cor a", "did you mean core?"),
            ("--timeout soon a", "--timeout: expected a number of seconds"),
        ] {
            let error = format!("{:#}", parsed(line).unwrap_err());
            assert!(error.contains(message), "{line}: {error}");
        }
    }
}
