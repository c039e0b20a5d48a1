//! What the user asks for: the union of the options and variables of Hydra, Intel MPI and Open MPI.

mod environment;
mod flags;
mod help;
mod mapping;
mod mca;
mod output;
mod parser;
mod pinning;
mod variables;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use ferrule_base::settings::Value;
use ferrule_pmi::spawn::App;

use self::environment::Filter;
use self::mapping::Placement;
pub(super) use self::mapping::{MapBy, RankBy};
pub(super) use self::output::Readers;
use super::binding::Binding;
use super::hosts::Host;
use super::hosts::scheduler::variable;
use super::pattern::OutputFormat;
use super::protocol::Variables;

pub enum Invocation {
    Print(String),
    Run(Box<Options>),
}

/// Where the launchers read the same hosts in different ways, the command line's other options
/// tell whose way is meant. If they have options of several, the last of these holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Launcher {
    OpenMpi,
    Hydra,
    Intel,
}

/// One program of the command line.
#[derive(Debug, Default)]
pub(super) struct Section {
    /// A `count` of 0 means one rank for each slot.
    pub app: App,
    pub filter: Filter,
    /// What Intel MPI's variables ask for, as this program gets them.
    pub pinning: Option<Binding>,
}

#[derive(Debug, Default)]
pub struct Options {
    pub(super) sections: Vec<Section>,
    pub(super) launcher: Option<Launcher>,
    /// For the programs that name no hosts of their own.
    pub(super) hosts: Option<Vec<Host>>,
    /// Its counts hold, whatever `I_MPI_PERHOST` says.
    pub(super) has_machinefile: bool,
    /// For a job that has no hosts from anywhere else.
    pub(super) default_hostfile: Option<PathBuf>,
    pub(super) ignores_scheduler: bool,
    pub(super) placement: Placement,
    pub(super) gpus_per_rank: Option<u16>,
    pub(super) env: Variables,
    pub(super) readers: Readers,
    pub(super) output: OutputFormat,
    pub(super) merges_errors: bool,
    pub(super) reports_bindings: bool,
    pub(super) is_dry_run: bool,
    /// A death that the job outlives still gives the exit status.
    pub(super) deaths_are_failures: bool,
    pub(super) pid_file: Option<PathBuf>,
    pub(super) timeout: Option<Duration>,
    pub(super) universe_size: Option<u32>,
    /// Reaches other hosts by `ssh` even inside a Slurm allocation.
    pub(super) prefer_ssh: bool,
    pub(super) ssh: Option<String>,
    pub(super) ssh_args: String,
    /// What was accepted but has no meaning here.
    pub(super) ignored: Vec<String>,
    /// These two hold for every program that does not say otherwise.
    common: App,
    filter: Filter,
    network: mca::Network,
}

impl Options {
    /// The section whose options are being read.
    fn section(&mut self) -> &mut Section {
        self.sections.last_mut().expect("a section is open")
    }

    fn app(&mut self) -> &mut App {
        &mut self.section().app
    }

    fn note_launcher(&mut self, launcher: Launcher) {
        self.launcher = self.launcher.max(Some(launcher));
    }

    fn set_for_all(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Result<()> {
        self.env.push((name.into(), value.into()));
        Ok(())
    }

    fn tolerate_failures(&mut self, is_on: bool) -> Result<()> {
        self.set_for_all("FERRULE_ULFM", if is_on { "1" } else { "0" })
    }

    fn ignore(&mut self, what: impl Into<String>) -> Result<()> {
        self.ignored.push(what.into());
        Ok(())
    }

    fn set_timeout(&mut self, text: &str) -> Result<()> {
        let seconds = text.parse().ok().filter(|seconds| (0.0..1e9).contains(seconds));
        let seconds =
            seconds.with_context(|| format!("expected a number of seconds, not {text:?}"))?;
        set(&mut self.timeout, (seconds > 0.0).then(|| Duration::from_secs_f64(seconds)))
    }

    /// Gives each program what holds for all, and reads Intel MPI's variables as each gets them.
    fn complete_sections(&mut self) -> Result<()> {
        for Section { app, filter, pinning } in &mut self.sections {
            app.wdir = app.wdir.take().or(self.common.wdir.clone());
            app.path = app.path.take().or(self.common.path.clone());
            filter.only = filter.only.take().or(self.filter.only.clone());
            filter.excluded.0.extend(self.filter.excluded.0.iter().cloned());
            *pinning = pinning::binding(|name| value_of(name, self.env.iter().chain(&app.env)))?;
        }
        if self.sections.iter().any(|section| section.pinning.is_some()) {
            if self.placement.binding(self.placement.bind_to.as_ref()).is_some() {
                self.ignore("the I_MPI_PIN variables, in favour of the options")?;
            } else if self.launcher != Some(Launcher::OpenMpi) {
                self.note_launcher(Launcher::Intel);
            }
        }
        Ok(())
    }
}

pub fn parse(args: Vec<OsString>) -> Result<Invocation> {
    let mut options = Options::default();
    let from_variables = variables::read(&mut options).and(mca::read_environment(&mut options));
    // Variables are often set for a whole site, and so do not tell whose command line this is.
    options.launcher = None;
    let defaults = std::mem::take(&mut options.placement);
    if let Some(text) = parser::parse(&args, &mut options)? {
        return Ok(Invocation::Print(text));
    }
    from_variables?;
    options.placement.fall_back_on(defaults);
    options.placement.check()?;
    options.complete_sections()?;
    if let Some(text) = value_of("I_MPI_PERHOST", options.env.iter())
        && !options.has_machinefile
        && options.placement.per_node.is_none()
    {
        mapping::per_host(&mut options, &text).context("I_MPI_PERHOST")?;
    }
    mca::choose_network(&mut options, ferrule_transports::diagnostics::has_rdma_device);
    Ok(Invocation::Run(Box::new(options)))
}

/// A variable's last value in `given`, or else ours.
fn value_of<'a>(
    name: &str,
    given: impl Iterator<Item = &'a (OsString, OsString)>,
) -> Option<String> {
    let given = given.filter(|(other, _)| other == name).last().map(|(_, value)| value.clone());
    let value = given.or_else(|| variable(name)).filter(|value| !value.is_empty());
    value.map(|value| value.to_string_lossy().into_owned())
}

/// An assignment as an expression, for the rows of the tables.
fn set<T>(place: &mut T, value: T) -> Result<()> {
    *place = value;
    Ok(())
}

/// Parses any of the other launchers' words for yes and no.
fn switch(text: &str) -> Result<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "enable" | "enabled" | "y" | "t" => Ok(true),
        "disable" | "disabled" | "n" | "f" => Ok(false),
        other => bool::parse(other).map_err(anyhow::Error::msg),
    }
}

/// Whether Hydra's name is for what Linux does by itself.
fn is_default_memory_policy(name: &str) -> bool {
    ["none", "firsttouch"].contains(&name.to_ascii_lowercase().as_str())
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
            Invocation::Print(text) => anyhow::bail!(text),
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
        let [a, b] = [0, 1].map(|index| &options.sections[index].app);
        assert_eq!(joined(&options.env), "G=1;X=2;");
        assert_eq!((a.count, joined(&a.env), a.args.len()), (2, "A=3;".into(), 2));
        assert_eq!((b.count, joined(&b.env), &b.program), (3, "B=4;C=5;".into(), &"-b".into()));
        assert_eq!((&a.hosts, b.hosts.as_deref()), (&None, Some("h")));
    }

    #[test]
    fn open_mpis_parameters_are_mapped_or_listed() {
        let line = "--prefix /x --mca btl ^openib --mca pml ob1 --mca btl self,tcp --mca a b c";
        let options = parsed(&format!("--mca btl_openib_pkey 3 {line}")).unwrap();
        assert_eq!(joined(&options.env), "FERRULE_TRANSPORTS=tcp;OMPI_MCA_btl_openib_pkey=3;");
        assert_eq!(options.ignored, ["--prefix", "--mca a b"]);
    }

    #[test]
    fn no_name_has_two_rows() {
        let mut seen = std::collections::HashSet::new();
        for name in flags::all().flat_map(flags::Flag::names) {
            assert!(seen.insert(name), "{name}");
        }
    }

    #[test]
    fn only_options_for_placing_and_passing_on_tell_whose_line_it_is() {
        let hosts = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&hosts, "h").unwrap();
        for (line, launcher) in [
            ("--timeout 9 --report-bindings --tag-output -hostfile FILE a", None),
            ("--hostfile FILE a", Some(Launcher::OpenMpi)),
            ("-x A=1 -host h a", Some(Launcher::OpenMpi)),
            ("-hosts h --map-by node a", Some(Launcher::Hydra)),
            ("-hosts h -genv I_MPI_PIN_DOMAIN core a", Some(Launcher::Intel)),
        ] {
            let line = line.replace("FILE", hosts.path().to_str().unwrap());
            assert_eq!(parsed(&line).unwrap().launcher, launcher, "{line}");
        }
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
            ("--map-by socket:spam a", "--map-by: unknown qualifier \"spam\""),
            ("--map-by ppr:2 a", "expected ppr:N:PART"),
            ("-bind-to gpu1 a", "name the processors"),
            ("--bind-to cpu-list:ordered a", "needs --cpu-list"),
            ("-rankmap (0,2000000,9) a", "expected a list like"),
            ("-genv I_MPI_PIN_DOMAIN [0x0] a", "I_MPI_PIN_DOMAIN: the mask"),
            ("-outfile-pattern %x a", "expected %r"),
            ("--xterm 0 a", "--xterm: not supported: start the ranks in windows"),
            ("--timeout soon a", "--timeout: expected a number of seconds"),
        ] {
            let error = format!("{:#}", parsed(line).unwrap_err());
            assert!(error.contains(message), "{line}: {error}");
        }
    }
}
