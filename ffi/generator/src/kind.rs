//! What a parameter can mean.

use anyhow::{Result, bail};

/// A C type, and how Rust spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    pub c: &'static str,
    pub rust: &'static str,
}

const INT: Scalar = Scalar { c: "int", rust: "i32" };
const AINT: Scalar = Scalar { c: "MPI_Aint", rust: "isize" };
const SAFETY: Scalar = Scalar { c: "MPI_T_cb_safety", ..INT };
const ORDER: Scalar = Scalar { c: "MPI_T_source_order", ..INT };
const COUNT: Scalar = Scalar { c: "MPI_Count", rust: "i64" };
const OFFSET: Scalar = Scalar { c: "MPI_Offset", rust: "i64" };

/// A meaning of an integer.
#[derive(Debug, PartialEq, Eq)]
pub struct Number {
    pub name: &'static str,
    pub plain: Scalar,
    /// Its type in a large-count form.
    pub large: Scalar,
    /// The function of `ffi`'s `argument::number` that checks and converts it.
    pub decoder: &'static str,
}

impl Number {
    const ALL: &[Self] = &[
        Self::new("int", INT, INT, "int"),
        Self::new("cb_safety", SAFETY, SAFETY, "int"),
        Self::new("source_order", ORDER, ORDER, "int"),
        Self::new("bool", INT, INT, "flag"),
        Self::new("natural", INT, INT, "natural"),
        Self::new("length", INT, INT, "count"),
        Self::new("rank", INT, INT, "rank"),
        Self::new("peer", INT, INT, "peer::<A>"),
        Self::new("tag", INT, INT, "tag"),
        Self::new("count", INT, COUNT, "count"),
        Self::new("size", INT, COUNT, "natural"),
        Self::new("bytes", AINT, COUNT, "natural"),
        Self::new("stride", INT, COUNT, "signed"),
        Self::new("displ", INT, AINT, "signed"),
        Self::new("extent", AINT, COUNT, "signed"),
        Self::new("aint", AINT, AINT, "signed"),
        Self::new("offset", OFFSET, OFFSET, "offset"),
        Self::new("count_x", COUNT, COUNT, "count"),
        Self::new("extent_x", COUNT, COUNT, "signed"),
    ];

    const fn new(name: &'static str, plain: Scalar, large: Scalar, decoder: &'static str) -> Self {
        Self { name, plain, large, decoder }
    }

    pub fn scalar(&self, large: bool) -> Scalar {
        if large { self.large } else { self.plain }
    }
}

/// A kind of object that programs know by handle.
#[derive(Debug, PartialEq, Eq)]
pub struct Object {
    pub name: &'static str,
    pub c_type: &'static str,
    pub rust_type: &'static str,
    /// The size of a predefined one in Open MPI's ABI, which programs copy at load time.
    pub bytes: usize,
}

impl Object {
    pub const ALL: &[Self] = &[
        Self::new("file", "MPI_File", "ferrule::file::File", 1536),
        Self::new("win", "MPI_Win", "ferrule::window::Window", 512),
        Self::new("comm", "MPI_Comm", "ferrule::comm::Comm", 512),
        Self::new("session", "MPI_Session", "ferrule::session::Session", 512),
        Self::new("request", "MPI_Request", "ferrule::request::Request", 256),
        Self::new("message", "MPI_Message", "ferrule::p2p::Message", 256),
        Self::new("datatype", "MPI_Datatype", "ferrule::datatype::Datatype", 512),
        Self::new("op", "MPI_Op", "ferrule::op::Op", 2048),
        Self::new("group", "MPI_Group", "ferrule::group::Group", 256),
        Self::new("info", "MPI_Info", "ferrule::info::Info", 256),
        Self::new("errhandler", "MPI_Errhandler", "ferrule::errhandler::ErrorHandler", 1024),
    ];

    const fn new(
        name: &'static str,
        c_type: &'static str,
        rust_type: &'static str,
        bytes: usize,
    ) -> Self {
        Self { name, c_type, rust_type, bytes }
    }

    /// Its variant of `ffi`'s `Kind`.
    pub(crate) fn variant(&self) -> &'static str {
        self.c_type.trim_start_matches("MPI_")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Number(&'static Number),
    Handle(&'static Object),
    /// The user's data. `described_by` names the parameters that hold its count and datatype.
    Buffer {
        is_written: bool,
        described_by: Option<(String, String)>,
    },
    Status,
    String,
    /// A string that need not be UTF-8.
    Path,
    /// A word that we keep for the user.
    Pointer,
    /// A handle of the tool interface, of this C type.
    Opaque(String),
    /// A function of the named C type, less its `MPI_`.
    Callback(String),
    /// A pointer with this C declaration.
    Declared(String),
}

impl Kind {
    /// `detail` is what follows the name in parentheses.
    pub(crate) fn parse(name: &str, detail: Option<&str>) -> Result<Self> {
        if let Some(number) = Number::ALL.iter().find(|number| number.name == name) {
            return Ok(Self::Number(number));
        }
        if let Some(object) = Object::ALL.iter().find(|object| object.name == name) {
            return Ok(Self::Handle(object));
        }
        Ok(match (name, detail) {
            ("send" | "recv", _) => {
                let names = detail.and_then(|detail| detail.split_once(','));
                let described_by = names.map(|(a, b)| (a.trim().to_owned(), b.trim().to_owned()));
                Self::Buffer { is_written: name == "recv", described_by }
            }
            ("status", None) => Self::Status,
            ("string", None) => Self::String,
            ("path", None) => Self::Path,
            ("pointer", None) => Self::Pointer,
            ("opaque", Some(c_type)) => Self::Opaque(c_type.to_owned()),
            ("fn", Some(c_type)) => Self::Callback(c_type.to_owned()),
            ("c", Some(declaration)) => Self::Declared(declaration.to_owned()),
            _ => bail!("`{name}` is no kind of parameter"),
        })
    }
}
