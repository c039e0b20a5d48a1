//! Reading a command line, and the files that continue it.
//!
//! One dash is as good as two, and `:` separates programs. No general parser takes that.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ferrule_base::settings::nearest;
use ferrule_base::text_file;

use super::flags::{self, Action, Flag};
use super::output::Readers;
use super::{Launcher, Options, Section, assignment, help, mca};
use crate::mpiexec::hosts::scheduler::variable;

/// With two dashes, these are what a script for Open MPI has.
const OPEN_MPIS_WITH_TWO_DASHES: [&str; 5] =
    ["host", "hostfile", "machinefile", "map-by", "nolocal"];

const NO_PROGRAM: &str = "no program to run. Try `mpiexec -n 2 ./program`, or `mpiexec --help`";

struct Parser<'a> {
    options: &'a mut Options,
    /// What the user wants to read, in place of a job.
    text: Option<String>,
    is_in_file: bool,
    /// The last section has no program yet.
    is_open: bool,
}

/// Adds the command line to `options`. Returns text if that is all that the user asks for.
pub fn parse(words: &[OsString], options: &mut Options) -> Result<Option<String>> {
    let mut parser = Parser { options, text: None, is_in_file: false, is_open: false };
    parser.line(words)?;
    if parser.text.is_none() && parser.is_open {
        let file = variable("HYDRA_CONFIG_FILE").filter(|_| parser.options.sections.len() == 1);
        parser.programs(file.context(NO_PROGRAM)?.as_ref()).context("HYDRA_CONFIG_FILE")?;
    }
    Ok(parser.text)
}

impl Parser<'_> {
    fn line(&mut self, words: &[OsString]) -> Result<()> {
        for (index, section) in words.split(|word| word == ":").enumerate() {
            ensure!(index == 0 || !self.is_open, NO_PROGRAM);
            self.section(section)?;
            if self.text.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Reads one program and what precedes it.
    fn section(&mut self, words: &[OsString]) -> Result<()> {
        if !std::mem::replace(&mut self.is_open, true) {
            self.options.sections.push(Section::default());
        }
        if let [program, args @ ..] = self.flags(words)? {
            ensure!(self.is_open, "{program:?} follows a file of programs; put a `:` before it");
            let app = self.options.app();
            (app.program, app.args, self.is_open) = (program.clone(), args.to_vec(), false);
        }
        Ok(())
    }

    /// Applies the options at the start of `words`, and returns the rest.
    fn flags<'w>(&mut self, mut words: &'w [OsString]) -> Result<&'w [OsString]> {
        // The files are read last, so that the options beside them go to their first program.
        let mut files = Vec::new();
        while let [word, rest @ ..] = words {
            let typed = word.to_string_lossy();
            if let Some(variable) = assignment(word) {
                self.options.app().env.push(variable);
                words = rest;
            } else if typed == "--" || typed == "-" {
                words = rest;
                break;
            } else if typed.starts_with('-') {
                words = self.flag(&typed, rest, &mut files).context(typed.into_owned())?;
            } else {
                break;
            }
            if self.text.is_some() {
                return Ok(&[]);
            }
        }
        files.iter().try_for_each(|file| self.programs(file.as_ref()))?;
        Ok(words)
    }

    /// Applies one option, and returns the words after its values.
    fn flag<'w>(
        &mut self,
        typed: &str,
        words: &'w [OsString],
        files: &mut Vec<OsString>,
    ) -> Result<&'w [OsString]> {
        let bare = typed.strip_prefix("--").unwrap_or(&typed[1..]);
        let (mut name, attached) = bare.split_once('=').map_or((bare, None), |(n, v)| (n, Some(v)));
        // Intel MPI's `-s` is followed by ranks, and Open MPI's by nothing.
        let has_ranks =
            || words.first().is_some_and(|it| Readers::parse(&it.to_string_lossy()).is_ok());
        if name == "s" && attached.is_none() && !has_ranks() {
            name = "preload-binary";
        }
        let Some(flag) = flags::all().find(|flag| flag.names().any(|known| known == name)) else {
            let nearest = nearest(name, flags::all().flat_map(Flag::names)).unwrap_or_default();
            bail!("no such option; did you mean -{nearest}?");
        };
        if typed.starts_with("--") && OPEN_MPIS_WITH_TWO_DASHES.contains(&name) {
            self.options.note_launcher(Launcher::OpenMpi);
        }
        flag.launcher.into_iter().for_each(|launcher| self.options.note_launcher(launcher));
        ensure!(!matches!(flag.action, Action::Refuse), "not supported: {}", flag.help);
        let (values, rest) = take_values(flag, attached, words)?;
        let is_file = matches!(flag.action, Action::ReadPrograms | Action::ReadOptions);
        match flag.action {
            Action::Apply(apply) => apply(self.options, &values)?,
            Action::Accept | Action::Refuse => {}
            Action::Ignore => self.options.ignore(format!("--{name}"))?,
            _ if is_file && self.is_in_file => bail!("one file cannot name another"),
            Action::ReadPrograms => files.extend(values),
            Action::ReadOptions => {
                values[0]
                    .to_string_lossy()
                    .split(',')
                    .try_for_each(|file| self.parameters(file))?;
            }
            Action::PrintHelp => self.text = Some(help::text()),
            Action::PrintVersion => self.text = Some(version()),
        }
        Ok(rest)
    }

    /// Reads a file in which each line is a program. A line of only options goes on in the next.
    fn programs(&mut self, path: &Path) -> Result<()> {
        let read = self.in_file(path, |parser, line| parser.line(&split(line)?)).and_then(|last| {
            ensure!(last > 0, "it names no program");
            ensure!(!self.is_open || self.text.is_some(), "line {last}: it has no program");
            Ok(())
        });
        read.with_context(|| format!("file of programs {path:?}"))
    }

    /// Reads one of Open MPI's files of options or parameters.
    fn parameters(&mut self, path: &str) -> Result<()> {
        // Intel MPI's option of the same name takes the choices of its own tuner.
        if path.ends_with(".dat") {
            return self.options.ignore(format!("--tune {path}"));
        }
        let read = self.in_file(path.as_ref(), |parser, line| {
            if line.starts_with('-') {
                let words = split(line)?;
                ensure!(parser.flags(&words)?.is_empty(), "expected only options");
                return Ok(());
            }
            let line = line.split('#').next().unwrap_or_default();
            let (name, value) = line.split_once('=').context("expected NAME = VALUE")?;
            mca::apply(parser.options, name.trim(), value.trim().trim_matches('"'))
        });
        read.map(drop).with_context(|| format!("{path:?}"))
    }

    /// Calls `apply` for each line that says something, and returns the number of the last.
    /// A backslash at a line's end joins the next to it.
    fn in_file(&mut self, path: &Path, apply: fn(&mut Self, &str) -> Result<()>) -> Result<usize> {
        let text = text_file::read(path)?;
        let lines = text_file::numbered_lines(&text).map(|(number, line)| (number, line.trim()));
        let mut lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let mut last = 0;
        self.is_in_file = true;
        while let Some((number, line)) = lines.next() {
            let mut line = line.to_owned();
            while line.ends_with('\\') {
                line.pop();
                line.extend([" ", lines.next().map_or("", |(_, next)| next)]);
            }
            apply(self, &line).with_context(|| format!("line {number}"))?;
            last = number;
        }
        self.is_in_file = false;
        Ok(last)
    }
}

/// Splits a line of a file as a shell would, but expands nothing.
fn split(line: &str) -> Result<Vec<OsString>> {
    ensure!(!line.contains('\0'), "it is not text");
    Ok(shlex::split(line).context("a quote is not closed")?.into_iter().map(Into::into).collect())
}

/// The option's values, and the words after them.
fn take_values<'w>(
    flag: &Flag,
    attached: Option<&str>,
    words: &'w [OsString],
) -> Result<(Vec<OsString>, &'w [OsString])> {
    let mut values = Vec::from_iter(attached.map(OsString::from));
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
    Ok((values, words.as_slice()))
}

/// Front ends such as `horovodrun` choose their options by the names in the second line.
fn version() -> String {
    let version = ferrule_base::VERSION;
    format!("mpiexec (Ferrule) {version}\nIt takes the options of MPICH, Intel MPI and Open MPI.\n")
}
