//! Our kernels. Each is a few lines of PTX, which the driver compiles when it is first needed.
//!
//! A kernel has a count and four more parameters, and runs its body once for each `%item`. None
//! waits for another, so they need not run at the same time as a neighbour's.

mod packing;
mod reduction;

use std::collections::HashMap;
use std::ffi::CString;

use parking_lot::Mutex;

pub use self::packing::{Direction, Node, Packer, Table};
pub use self::reduction::{Combiner, Number, Operation};
use crate::driver::{Handle, call};
use crate::{Context, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Name {
    Pack(Direction, usize),
    Reduce(Operation, Number),
}

impl Name {
    /// `None` if there is no such kernel.
    fn source(self) -> Option<String> {
        let body = match self {
            Self::Pack(direction, width) => packing::body(direction, width),
            Self::Reduce(operation, number) => reduction::body(operation, number)?,
        };
        Some(include_str!("frame.ptx").replace("@BODY@\n", &body))
    }
}

/// The name and the PTX of every kernel.
pub fn all() -> impl Iterator<Item = (String, String)> {
    let names = packing::names().chain(reduction::names());
    names.filter_map(|name| Some((format!("{name:?}"), name.source()?)))
}

#[derive(Default)]
pub(crate) struct Kernels {
    /// `None` for one that the driver has refused.
    loaded: Mutex<HashMap<Name, Option<Handle>>>,
    tables: packing::Tables,
}

impl Context {
    fn kernel(&self, name: Name) -> Option<Handle> {
        *self.kernels.loaded.lock().entry(name).or_insert_with(|| {
            let loaded = self.load(name.source()?);
            loaded.inspect_err(|error| tracing::info!(%error, ?name, "no kernel")).ok()
        })
    }

    fn load(&self, source: String) -> Result<Handle> {
        let source = CString::new(source).expect("PTX has no null byte");
        let (_current, mut module, mut kernel) = (self.enter()?, 0, 0);
        // SAFETY: both strings end, and each call stores one handle.
        unsafe {
            call!(cuModuleLoadData(&mut module, source.as_ptr())).map_err(self.blame())?;
            call!(cuModuleGetFunction(&mut kernel, module, c"ferrule".as_ptr()))
                .map_err(self.blame())?;
        }
        Ok(kernel)
    }
}
