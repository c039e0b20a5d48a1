//! Control variables: the `FERRULE_*` settings.

use std::collections::BTreeMap;
use std::ffi::c_int;

use ferrule::datatype::{Datatype, Predefined};
use ferrule::runtime;
use ferrule_base::settings::{self, Described, Shape};
use parking_lot::Mutex;

use super::{Refusal, Result, fetch, new_handle, nth, put};
use crate::argument::{Address, text};

/// The room that a tool must have for a string, with its NUL.
const STRING_SIZE: usize = 4096;

static HANDLES: Mutex<BTreeMap<usize, Control>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
pub struct Control(&'static dyn Described);

pub fn all() -> impl Iterator<Item = Control> {
    settings::all().map(|(_, setting)| Control(setting))
}

impl Control {
    pub fn name(self) -> &'static str {
        self.0.name()
    }

    pub fn help(self) -> &'static str {
        self.0.help()
    }

    pub fn datatype(self) -> Datatype {
        Datatype::predefined(match self.0.shape() {
            Shape::Switch(_) => Predefined::Int,
            Shape::Number(_) => Predefined::UnsignedLongLong,
            Shape::Text => Predefined::Char,
        })
    }

    /// The handle of its enumeration. In every ABI, zero is none.
    pub fn enumeration(self) -> usize {
        if matches!(self.0.shape(), Shape::Switch(_)) { SWITCH_HANDLE } else { 0 }
    }
}

/// Names for the numbers from zero.
pub struct Enumeration {
    pub name: &'static str,
    pub items: &'static [&'static str],
}

const SWITCH: Enumeration = Enumeration { name: "switch", items: &["off", "on"] };
const SWITCH_HANDLE: usize = 1;

impl Enumeration {
    pub fn item(&self, index: c_int) -> Result<&'static str> {
        nth(self.items, index).copied()
    }
}

pub fn enumeration(handle: usize) -> Result<Enumeration> {
    if handle == SWITCH_HANDLE { Ok(SWITCH) } else { Err(Refusal::Handle) }
}

/// A handle, and how many elements the value has.
pub fn open(index: c_int) -> Result<(usize, usize)> {
    let (control, handle) = (nth(all(), index)?, new_handle());
    HANDLES.lock().insert(handle, control);
    Ok((handle, if control.0.shape() == Shape::Text { STRING_SIZE } else { 1 }))
}

pub fn close(handle: usize) -> Result<()> {
    HANDLES.lock().remove(&handle).map(drop).ok_or(Refusal::Handle)
}

pub fn close_all() {
    HANDLES.lock().clear();
}

fn setting(handle: usize) -> Result<&'static dyn Described> {
    HANDLES.lock().get(&handle).map(|control| control.0).ok_or(Refusal::Handle)
}

pub fn read(handle: usize, buffer: Address) -> Result<()> {
    let setting = setting(handle)?;
    match setting.shape() {
        Shape::Switch(is_on) => put(buffer, c_int::from(is_on)),
        Shape::Number(number) => put(buffer, number),
        Shape::Text => {
            // SAFETY: `open` has told the tool to have this much room.
            Ok(unsafe {
                text::store("buf", buffer.pointer().cast(), STRING_SIZE, &setting.text())
            }?)
        }
    }
}

pub fn write(handle: usize, buffer: Address) -> Result<()> {
    let setting = setting(handle)?;
    let text = match setting.shape() {
        Shape::Switch(_) => fetch::<c_int>(buffer)?.to_string(),
        Shape::Number(_) => fetch::<u64>(buffer)?.to_string(),
        // SAFETY: the tool passes a string for a variable of characters.
        Shape::Text => unsafe { text::string("buf", buffer.pointer().cast()) }?,
    };
    if runtime::has_started() {
        return Err(Refusal::TooLateToSet);
    }
    ferrule_transports::change_setting(setting, &text).map_err(|_| Refusal::Invalid)
}
