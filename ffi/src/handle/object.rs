//! What a type needs to have handles.

use ferrule::comm::Comm;
use ferrule::datatype::{Datatype, Predefined};
use ferrule::errhandler::ErrorHandler;
use ferrule::error::{Class, Error, Result};
use ferrule::group::Group;
use ferrule::object::Alias;
use ferrule::request::Request;
use ferrule::runtime;
use ferrule::session::Session;

use super::Table;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Comm,
    Datatype,
    Errhandler,
    File,
    Group,
    Info,
    Message,
    Op,
    Request,
    Session,
    Win,
}

impl Kind {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Comm => "communicator",
            Self::Datatype => "datatype",
            Self::Errhandler => "error handler",
            Self::File => "file",
            Self::Group => "group",
            Self::Info => "info object",
            Self::Message => "message",
            Self::Op => "operation",
            Self::Request => "request",
            Self::Session => "session",
            Self::Win => "window",
        }
    }

    /// The class of the error for a bad handle.
    pub(super) fn class(self) -> Class {
        match self {
            Self::Comm => Class::Comm,
            Self::Datatype => Class::Type,
            // Programs test for this class, which is older than `MPI_ERR_ERRHANDLER`.
            Self::Errhandler => Class::Arg,
            Self::File => Class::File,
            Self::Group => Class::Group,
            Self::Info => Class::Info,
            Self::Message | Self::Request => Class::Request,
            Self::Op => Class::Op,
            Self::Session => Class::Session,
            Self::Win => Class::Win,
        }
    }

    /// Whether any thread may make and free such objects at any time, whatever the thread level.
    pub(super) const fn is_always_available(self) -> bool {
        matches!(self, Self::Errhandler | Self::Info | Self::Session)
    }

    /// Whether a program must free a handle as often as calls have returned it.
    pub(super) const fn is_shared(self) -> bool {
        matches!(self, Self::Datatype | Self::Errhandler)
    }
}

pub trait Object: Send + Sized + 'static {
    const KIND: Kind;

    /// An object with no state, of which programs make many. All such share one handle, which
    /// costs nothing to make or to free.
    const TRIVIAL: Option<Self> = None;

    #[inline(always)]
    fn is_trivial(&self) -> bool {
        false
    }

    /// Written by [`kind!`](crate::kind).
    fn table() -> &'static Table<Self>;

    /// The object that a constant such as `MPI_SUM` stands for.
    fn predefined(name: &'static str) -> Result<Self> {
        Err(unsupported(Self::KIND, name))
    }

    /// The reverse of [`predefined`](Self::predefined).
    #[inline(always)]
    fn name(&self) -> Option<&'static str> {
        None
    }

    /// Where it remembers its handle. An object without one gets a new handle each time.
    #[inline(always)]
    fn alias(&self) -> Option<&Alias> {
        None
    }

    /// Whether a call that frees it has ended it in spite of `error`, as when a peer has died. A
    /// delete callback that fails, or an epoch that is still open, leaves it in use.
    fn is_ended_by(&self, error: &Error) -> bool {
        error.user_code().is_none() && error.class() != Class::RmaSync
    }

    fn error_handler(&self) -> Option<ErrorHandler> {
        None
    }

    /// The handler for errors of this kind that concern no valid object, if there is a special one.
    fn default_error_handler() -> Option<ErrorHandler> {
        None
    }
}

fn unsupported(kind: Kind, name: &str) -> Error {
    Error::new(kind.class(), format_args!("Ferrule does not have {name}"))
}

/// Inside an `impl Object`: its kind and its table.
#[macro_export]
macro_rules! kind {
    ($kind:ident, $object:ty) => {
        const KIND: $crate::handle::Kind = $crate::handle::Kind::$kind;

        #[inline(always)]
        fn table() -> &'static $crate::handle::Table<Self> {
            static TABLE: $crate::handle::Table<$object> = $crate::handle::Table::new();
            &TABLE
        }
    };
}

impl Object for Comm {
    kind!(Comm, Comm);

    fn predefined(name: &'static str) -> Result<Self> {
        runtime::check_world_model()?;
        Ok(if name == "MPI_COMM_WORLD" { runtime::world() } else { runtime::this() }.clone())
    }

    fn name(&self) -> Option<&'static str> {
        let named = [(runtime::world(), "MPI_COMM_WORLD"), (runtime::this(), "MPI_COMM_SELF")];
        named.into_iter().find(|&(comm, _)| comm == self).map(|(_, name)| name)
    }

    fn alias(&self) -> Option<&Alias> {
        Some(self.alias())
    }

    fn error_handler(&self) -> Option<ErrorHandler> {
        Some(self.error_handler())
    }
}

impl Object for Session {
    kind!(Session, Session);

    fn alias(&self) -> Option<&Alias> {
        Some(self.alias())
    }

    fn error_handler(&self) -> Option<ErrorHandler> {
        Some(self.error_handler())
    }
}

impl Object for Group {
    kind!(Group, Group);

    fn predefined(_: &'static str) -> Result<Self> {
        Ok(Self::default())
    }

    fn name(&self) -> Option<&'static str> {
        (self.size() == 0).then_some("MPI_GROUP_EMPTY")
    }
}

impl Object for Datatype {
    kind!(Datatype, Datatype);

    fn predefined(name: &'static str) -> Result<Self> {
        let found = Predefined::ALL.into_iter().find(|named| named.name() == name);
        found.map(Self::predefined).ok_or_else(|| unsupported(Kind::Datatype, name))
    }

    fn name(&self) -> Option<&'static str> {
        self.as_predefined().map(Predefined::name)
    }

    fn alias(&self) -> Option<&Alias> {
        Some(self.alias())
    }
}

impl Object for ErrorHandler {
    kind!(Errhandler, ErrorHandler);

    fn predefined(name: &'static str) -> Result<Self> {
        let mut all = [Self::Fatal, Self::Abort, Self::Return].into_iter();
        all.find(|one| one.name() == Some(name)).ok_or_else(|| unsupported(Self::KIND, name))
    }

    fn name(&self) -> Option<&'static str> {
        match self {
            Self::Fatal => Some("MPI_ERRORS_ARE_FATAL"),
            Self::Abort => Some("MPI_ERRORS_ABORT"),
            Self::Return => Some("MPI_ERRORS_RETURN"),
            Self::User(_) => None,
        }
    }

    fn alias(&self) -> Option<&Alias> {
        if let Self::User(user) = self { Some(user.alias()) } else { None }
    }
}

impl Object for Request {
    kind!(Request, Request);

    const TRIVIAL: Option<Self> = Some(Self::DONE);

    #[inline(always)]
    fn is_trivial(&self) -> bool {
        self.is_trivial()
    }
}
