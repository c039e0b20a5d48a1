//! Manual pages. Each is made from its command's `--help`, so that the two cannot differ.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};

use crate::build::Build;
use crate::shell;

/// The wrappers pass `--help` on to the compiler, so theirs is a file in the same form.
const WRAPPERS: &str = include_str!("../../packaging/mpicc.txt");

/// A line that is indented further than this continues an entry.
const ENTRY_INDENT: usize = 6;

/// Writes a page for each name of each of the installed `programs`.
pub fn install(build: &Build, programs: &[(&str, &[&str])], prefix: &Path) -> Result<()> {
    for &(program, aliases) in programs {
        let help = match program {
            "mpicc" => WRAPPERS.to_owned(),
            _ => shell::output(build.program(&prefix.join("bin").join(program)).arg("--help"))?,
        };
        let names = [&[program], aliases].concat();
        let others = programs.iter().map(|&(name, _)| name).filter(|&name| name != program);
        let page = page(&names, &help, others).with_context(|| format!("{program} has no help"))?;
        for name in names {
            shell::write(prefix.join(format!("share/man/man1/{name}.1")), &page)?;
        }
    }
    Ok(())
}

/// `help` has clap's form: a summary, a `Usage:` line, and titles over indented entries.
fn page<'a>(names: &[&str], help: &str, others: impl Iterator<Item = &'a str>) -> Option<String> {
    let (summary, rest) = help.split_once('\n')?;
    let (title, version) = (names[0].to_uppercase(), env!("CARGO_PKG_VERSION"));
    let mut page = format!(".TH {title} 1 \"\" \"Ferrule {version}\"\n.nh\n.ad l\n.SH NAME\n");
    let _ = writeln!(page, "{} \\- {}", escape(&names.join(", ")), escape(summary));
    let mut follows_usage = false;
    for line in rest.lines() {
        let text = line.trim();
        let _ = match (line.len() - line.trim_start().len(), text.strip_prefix("Usage: ")) {
            _ if text.is_empty() => writeln!(page, ".PP"),
            (0, Some(usage)) => {
                follows_usage = true;
                writeln!(page, ".SH SYNOPSIS\n{}", escape(usage))
            }
            (0, None) if text.ends_with(':') => {
                follows_usage = false;
                writeln!(page, ".SH\n{}", escape(&text.trim_end_matches(':').to_uppercase()))
            }
            (0, None) if std::mem::take(&mut follows_usage) => {
                writeln!(page, ".SH DESCRIPTION\n{}", escape(text))
            }
            (1..=ENTRY_INDENT, _) => match text.split_once("  ") {
                Some((term, meaning)) => {
                    writeln!(page, ".TP\n\\fB{}\\fP\n{}", escape(term), escape(meaning.trim()))
                }
                None => writeln!(page, ".TP\n\\fB{}\\fP", escape(text)),
            },
            _ => writeln!(page, "{}", escape(text)),
        };
    }
    let others = Vec::from_iter(others.map(|name| format!("\\fB{}\\fP(1)", escape(name))));
    Some(format!("{page}.SH SEE ALSO\n{}\n", others.join(", ")))
}

/// Keeps roff from taking any of `text` for a request, and from setting its quotes and dashes as prose.
fn escape(text: &str) -> String {
    let text =
        text.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq").replace('`', "\\(ga");
    if text.starts_with('.') { format!("\\&{text}") } else { text }
}
