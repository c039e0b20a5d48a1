//! The tables of functions.

use anyhow::{Context, Result, bail, ensure};

use crate::kind::Kind;
use crate::{Abi, content_lines, heading};

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub parameters: Vec<Parameter>,
    /// What it returns, if that is no error code.
    pub returns: Option<Return>,
    /// The Rust expression that does its work. A function without one is missing.
    pub body: Option<String>,
    /// A function of its raw arguments that is tried first, and says whether it has done the call.
    pub shortcut: Option<String>,
    /// MPI still needs its buffers, or their addresses, after it returns.
    pub keeps_buffers: bool,
    /// It is the `_c` form that was derived from a row.
    pub is_large: bool,
    /// Only Fortran has it in this form.
    pub is_fortran: bool,
    pub abis: Vec<Abi>,
}

#[derive(Clone, Debug)]
pub enum Return {
    Double,
    Value(Kind),
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub direction: Direction,
    pub passing: Passing,
    pub kind: Kind,
    /// It may hold its kind's special value: a null handle, `MPI_UNDEFINED`, `MPI_IN_PLACE`.
    pub is_optional: bool,
    /// For an array, a Rust expression for its length, or an empty string if the body knows it.
    /// For a string that is written, the size of its buffer.
    pub length: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
    /// Written only on some calls.
    Maybe,
    InOut,
    /// A handle that is released and set to null.
    Free,
}

/// How the body gets a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    Converted,
    /// As a closure that converts it, since some processes must ignore it.
    Lazy,
    /// Converted, unless its pointer is null because the caller does not want the result.
    IfWanted,
    Raw,
}

impl Parameter {
    pub fn is_output(&self) -> bool {
        matches!(self.direction, Direction::Out | Direction::Maybe)
    }

    fn parse(text: &str) -> Result<Self> {
        let (name, mut rest) = text.split_once(':').unwrap_or((text.trim_end_matches('?'), text));
        let (mut direction, mut passing) = (Direction::In, Passing::Converted);
        while let Some((word, after)) = rest.trim().split_once(' ') {
            match word {
                "out" => direction = Direction::Out,
                "maybe" => direction = Direction::Maybe,
                "inout" => direction = Direction::InOut,
                "free" => direction = Direction::Free,
                "lazy" => passing = Passing::Lazy,
                "wanted" => (direction, passing) = (Direction::Out, Passing::IfWanted),
                "raw" => passing = Passing::Raw,
                _ => break,
            }
            rest = after;
        }
        let rest = rest.trim();
        let (kind, rest) = rest.split_at(rest.find(['?', '(', '[']).unwrap_or(rest.len()));
        let (is_optional, rest) = rest.strip_prefix('?').map_or((false, rest), |rest| (true, rest));
        let (detail, rest) = enclosed(rest, '(')?;
        let (length, rest) = enclosed(rest, '[')?;
        ensure!(rest.is_empty(), "`{rest}` is left over");
        let (name, kind) = (name.trim().to_owned(), Kind::parse(kind, detail)?);
        Ok(Self { name, direction, passing, kind, is_optional, length: length.map(str::to_owned) })
    }
}

impl Function {
    /// Whether it is one of the calls for fault tolerance, the only extensions that Fortran has.
    pub fn is_ulfm(&self) -> bool {
        let calls = ["revoke", "fail", "agree", "shrink"];
        self.name.starts_with("MPIX_Comm_") && calls.iter().any(|it| self.name.contains(it))
    }

    pub fn parameter(&self, name: &str) -> Option<&Parameter> {
        self.parameters.iter().find(|parameter| parameter.name == name)
    }

    /// `earlier` are the rows whose parameters it may take over.
    fn parse(row: &str, abis: &[Abi], earlier: &[Self]) -> Result<Self> {
        let (name, rest) = row.split_at(row.find('(').context("the parameters are missing")?);
        let (list, rest) = enclosed(rest, '(')?;
        let mut parameters = Vec::new();
        for text in split_list(list.unwrap_or_default()) {
            if let Some(other) = text.strip_prefix("..") {
                parameters.extend_from_slice(&find(earlier, other)?.parameters);
            } else {
                parameters.push(Parameter::parse(text).with_context(|| format!("in `{text}`"))?);
            }
        }
        let marked = rest.trim_start().strip_prefix("keeps_buffers");
        let is_request =
            |p: &Parameter| matches!(p.kind, Kind::Handle(object) if object.name == "request");
        let keeps_buffers = marked.is_some() || parameters.iter().any(is_request);
        let rest = marked.unwrap_or(rest);
        let (shortcut, rest) = match rest.trim_start().strip_prefix("shortcut") {
            Some(rest) => enclosed(rest, '(')?,
            None => (None, rest),
        };
        let (returns, body) = match rest.split_once('=') {
            Some((returns, body)) => (returns, Some(expand(body.trim(), earlier)?)),
            None => (rest, None),
        };
        let returns = match returns.trim().trim_start_matches("->").trim() {
            "" => None,
            "double" => Some(Return::Double),
            kind => Some(Return::Value(Kind::parse(kind, None)?)),
        };
        let (name, abis) = (name.to_owned(), abis.to_vec());
        let function = Self {
            name,
            parameters,
            returns,
            body,
            shortcut: shortcut.map(str::to_owned),
            keeps_buffers,
            is_large: false,
            is_fortran: false,
            abis,
        };
        function.check_buffers()?;
        Ok(function)
    }

    fn check_buffers(&self) -> Result<()> {
        for parameter in &self.parameters {
            if let Kind::Buffer { described_by: Some((count, datatype)), .. } = &parameter.kind {
                for name in [count, datatype] {
                    ensure!(self.parameter(name).is_some(), "{name} is no parameter");
                }
            }
        }
        Ok(())
    }

    fn large_form(&self) -> Option<Self> {
        let widens = |parameter: &Parameter| matches!(parameter.kind, Kind::Number(number) if number.plain != number.large);
        let name = format!("{}_c", self.name);
        self.parameters.iter().any(widens).then(|| Self { name, is_large: true, ..self.clone() })
    }
}

fn find<'a>(earlier: &'a [Function], name: &str) -> Result<&'a Function> {
    let found = earlier.iter().find(|function| function.name == name);
    found.with_context(|| format!("{name} is not above it"))
}

/// Replaces a leading `..NAME` by that row's expression, less its last method call.
fn expand(body: &str, earlier: &[Function]) -> Result<String> {
    let Some((name, ending)) = body.strip_prefix("..").and_then(|rest| rest.split_once('.')) else {
        return Ok(body.to_owned());
    };
    let stem = find(earlier, name)?.body.as_deref().and_then(|body| body.rsplit_once('.'));
    Ok(format!("{}.{ending}", stem.with_context(|| format!("{name} calls no method"))?.0))
}

pub(crate) fn parse(text: &str) -> Result<Vec<Function>> {
    let mut rows: Vec<String> = Vec::new();
    for line in content_lines(text) {
        match rows.last_mut() {
            Some(row) if line.starts_with(' ') => *row += &format!(" {}", line.trim()),
            _ => rows.push(line.to_owned()),
        }
    }
    let mut abis = Abi::ALL.to_vec();
    let mut functions = Vec::new();
    for row in &rows {
        if let Some(names) = heading(row) {
            abis = names.split_whitespace().map(str::parse).collect::<Result<_>>()?;
            continue;
        }
        let function = Function::parse(row, &abis, &functions);
        let function = function.with_context(|| format!("in the row {row}"))?;
        let large = function.large_form();
        functions.push(function);
        functions.extend(large);
    }
    Ok(functions)
}

/// Each character's position, and how many brackets are open after it.
fn depths(text: &str) -> impl Iterator<Item = (usize, char, i32)> {
    text.char_indices().scan(0, |depth, (at, c)| {
        *depth += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
        Some((at, c, *depth))
    })
}

/// If `text` starts with the bracket `open`, what that encloses. Then what follows.
fn enclosed(text: &str, open: char) -> Result<(Option<&str>, &str)> {
    if !text.starts_with(open) {
        return Ok((None, text));
    }
    match depths(text).find(|&(_, _, depth)| depth == 0) {
        Some((end, ..)) => Ok((Some(&text[1..end]), &text[end + 1..])),
        None => bail!("a `{open}` is not closed"),
    }
}

fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let commas = depths(text).filter(|&(_, c, depth)| c == ',' && depth == 0).map(|(at, ..)| at);
    let items = commas
        .chain([text.len()])
        .scan(0, |start, end| Some(text[std::mem::replace(start, end + 1)..end].trim()));
    items.filter(|item| !item.is_empty())
}
