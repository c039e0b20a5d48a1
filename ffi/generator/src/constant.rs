//! The table of constants.

use anyhow::{Context, Result, bail};

use crate::kind::Object;
use crate::{Abi, content_lines, heading};

pub struct Constant {
    pub name: String,
    pub c_type: String,
    cells: [Option<Cell>; 3],
}

/// What a constant is in one ABI.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cell {
    pub value: Value,
    /// The vendor's header lacks the name, or states another version of MPI.
    pub is_ours: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Number(i64),
    /// An exported variable of the constant's name holds this number.
    Variable(i64),
    /// The address of an exported function.
    Function(String),
    /// The address of an exported object.
    Object {
        symbol: String,
        fortran: i32,
    },
}

impl Constant {
    pub fn cell(&self, abi: Abi) -> Option<&Cell> {
        self.cells[abi as usize].as_ref()
    }

    pub fn value(&self, abi: Abi) -> Option<&Value> {
        self.cell(abi).map(|cell| &cell.value)
    }

    /// Its value, unless that is known only at load time.
    pub fn number(&self, abi: Abi) -> Option<i64> {
        match self.value(abi)? {
            Value::Number(number) | Value::Variable(number) => Some(*number),
            Value::Function(_) | Value::Object { .. } => None,
        }
    }

    /// Its value in Fortran, if it is an integer or a handle.
    pub fn fortran(&self, abi: Abi) -> Option<i32> {
        match self.value(abi)? {
            Value::Object { fortran, .. } => Some(*fortran),
            _ => self.number(abi).map(|number| number as i32),
        }
    }

    /// What it is a handle of.
    pub fn object(&self) -> Option<&'static Object> {
        Object::ALL.iter().find(|object| object.c_type == self.c_type)
    }
}

pub(crate) fn parse(text: &str) -> Result<Vec<Constant>> {
    let mut c_type = "int";
    let mut constants = Vec::new();
    for line in content_lines(text) {
        if let Some(heading) = heading(line) {
            c_type = heading;
            continue;
        }
        let [name, mpich, standard, openmpi] = line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            bail!("`{line}` is not a name and three values");
        };
        let cell = |text| parse_cell(text).with_context(|| format!("{name} is `{text}`"));
        let cells = [cell(mpich)?, cell(standard)?, cell(openmpi)?];
        constants.push(Constant { name: name.to_owned(), c_type: c_type.to_owned(), cells });
    }
    Ok(constants)
}

fn parse_cell(text: &str) -> Result<Option<Cell>> {
    let (is_ours, text) = text.strip_prefix('+').map_or((false, text), |rest| (true, rest));
    let value = match text.split_at_checked(1) {
        Some(("-", "")) => return Ok(None),
        Some(("*", number)) => Value::Variable(number.parse()?),
        Some(("&", symbol)) => match symbol.split_once(':') {
            Some((symbol, n)) => Value::Object { symbol: symbol.to_owned(), fortran: n.parse()? },
            None => Value::Function(symbol.to_owned()),
        },
        // These are the bits of an `int`.
        _ if text.starts_with("0x") => {
            Value::Number(u32::from_str_radix(&text[2..], 16)?.cast_signed().into())
        }
        _ => Value::Number(text.parse()?),
    };
    Ok(Some(Cell { value, is_ours }))
}
