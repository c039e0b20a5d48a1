//! What a C or Fortran program wants done when a call fails.
//!
//! Objects only carry their handler and pass it on to the objects made from them. The bindings
//! invoke it; Rust callers always get a `Result`.

use std::fmt;
use std::sync::Arc;

use crate::bail;
use crate::error::Result;
use crate::object::Alias;

/// The kinds of object that have an error handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Comm,
    Window,
    File,
    Session,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Comm => "communicator",
            Self::Window => "window",
            Self::File => "file",
            Self::Session => "session",
        })
    }
}

/// A reaction to an error.
#[derive(Clone, Default)]
pub enum ErrorHandler {
    /// Ends all connected processes.
    #[default]
    Fatal,
    /// Ends the processes of the object.
    Abort,
    /// Leaves it to the caller.
    Return,
    /// Calls the user's function, and then leaves it to the caller.
    User(Arc<UserHandler>),
}

/// A function of the user's, for one kind of object or for any.
pub struct UserHandler {
    subject: Option<Subject>,
    function: Box<dyn Fn(usize, i32) + Send + Sync>,
    alias: Alias,
}

impl UserHandler {
    /// `object` is the [`Alias`] of what failed, and `code` the binding's error code.
    pub fn call(&self, object: usize, code: i32) {
        (self.function)(object, code);
    }

    /// What the bindings know it by.
    pub fn alias(&self) -> &Alias {
        &self.alias
    }
}

impl ErrorHandler {
    /// `function` gets the arguments of [`UserHandler::call`]. With no subject it suits any object.
    pub fn user(
        subject: impl Into<Option<Subject>>,
        function: impl Fn(usize, i32) + Send + Sync + 'static,
    ) -> Self {
        let (function, alias) = (Box::new(function), Alias::new());
        Self::User(Arc::new(UserHandler { subject: subject.into(), function, alias }))
    }

    /// Fails for a user's handler that was made for another kind of object.
    pub fn check_suits(&self, subject: Subject) -> Result<()> {
        match self {
            Self::User(user) if let Some(made_for) = user.subject.filter(|&it| it != subject) => {
                bail!(Arg, "errhandler was created for a {made_for}, but is used on a {subject}")
            }
            _ => Ok(()),
        }
    }
}
