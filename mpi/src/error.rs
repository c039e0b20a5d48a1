//! Why a call failed: one of MPI's classes, and a sentence for the user.

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! classes {
    ($($class:ident $name:literal $meaning:literal,)*) => {
        /// MPI's error classes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Class {
            $(#[doc = $meaning] $class,)*
        }

        impl Class {
            pub const ALL: &[Self] = &[$(Self::$class),*];

            /// As the standard spells it.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$class => concat!("MPI_ERR_", $name),)*
                }
            }

            pub const fn meaning(self) -> &'static str {
                match self {
                    $(Self::$class => $meaning,)*
                }
            }
        }
    };
}

classes! {
    Abi "ABI" "the ABI was set up wrongly",
    Access "ACCESS" "access to the file is denied",
    Amode "AMODE" "invalid access mode",
    Arg "ARG" "invalid argument",
    Assert "ASSERT" "invalid assertion",
    BadFile "BAD_FILE" "invalid file name",
    Base "BASE" "invalid base address",
    Buffer "BUFFER" "invalid buffer",
    Comm "COMM" "invalid communicator",
    Conversion "CONVERSION" "a data conversion failed",
    Count "COUNT" "invalid count",
    Dims "DIMS" "invalid dimensions",
    Disp "DISP" "invalid displacement",
    DupDatarep "DUP_DATAREP" "the data representation exists already",
    Errhandler "ERRHANDLER" "invalid error handler",
    File "FILE" "invalid file handle",
    FileExists "FILE_EXISTS" "the file exists already",
    FileInUse "FILE_IN_USE" "the file is in use",
    Group "GROUP" "invalid group",
    Info "INFO" "invalid info object",
    InfoKey "INFO_KEY" "invalid info key",
    InfoNokey "INFO_NOKEY" "the info key is not set",
    InfoValue "INFO_VALUE" "invalid info value",
    InStatus "IN_STATUS" "the error is in a status",
    Intern "INTERN" "internal error",
    Io "IO" "input or output failed",
    Keyval "KEYVAL" "invalid attribute key",
    Locktype "LOCKTYPE" "invalid lock type",
    Name "NAME" "the service name is not published",
    NoMem "NO_MEM" "out of memory",
    NoSpace "NO_SPACE" "no space is left",
    NoSuchFile "NO_SUCH_FILE" "the file does not exist",
    NotSame "NOT_SAME" "processes disagree in a collective call",
    Op "OP" "invalid reduction operation",
    Other "OTHER" "an error of no other class",
    Pending "PENDING" "the request is still pending",
    Port "PORT" "invalid or unreachable port",
    ProcAborted "PROC_ABORTED" "a peer process is lost",
    ProcFailed "PROC_FAILED" "a process has failed",
    ProcFailedPending "PROC_FAILED_PENDING" "a process has failed, and the receive is still pending",
    Quota "QUOTA" "the quota is exceeded",
    Rank "RANK" "invalid rank",
    ReadOnly "READ_ONLY" "the file is read-only",
    Request "REQUEST" "invalid request",
    Revoked "REVOKED" "the communicator is revoked",
    RmaAttach "RMA_ATTACH" "the memory cannot be attached",
    RmaConflict "RMA_CONFLICT" "accesses to a window conflict",
    RmaFlavor "RMA_FLAVOR" "wrong kind of window",
    RmaRange "RMA_RANGE" "the access is outside the window",
    RmaShared "RMA_SHARED" "the memory cannot be shared",
    RmaSync "RMA_SYNC" "wrong synchronisation of a window",
    Root "ROOT" "invalid root",
    Service "SERVICE" "invalid service name",
    Session "SESSION" "invalid session",
    Size "SIZE" "invalid size",
    Spawn "SPAWN" "processes could not be spawned",
    Tag "TAG" "invalid tag",
    Topology "TOPOLOGY" "invalid topology",
    Truncate "TRUNCATE" "the message is truncated",
    Type "TYPE" "invalid datatype",
    Unknown "UNKNOWN" "unknown error",
    UnsupportedDatarep "UNSUPPORTED_DATAREP" "unsupported data representation",
    UnsupportedOperation "UNSUPPORTED_OPERATION" "unsupported operation",
    ValueTooLarge "VALUE_TOO_LARGE" "a value is too large to return",
    Win "WIN" "invalid window",
}

/// One pointer wide, so that a `Result<()>` travels in a register. It can be sent to other ranks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Details {
    class: Class,
    message: String,
    user_code: Option<i32>,
}

impl Error {
    #[cold]
    #[inline(never)]
    pub fn new(class: Class, message: impl ToString) -> Self {
        Self(Box::new(Details { class, message: message.to_string(), user_code: None }))
    }

    /// The code that a user's callback returned, to be handed back unchanged.
    #[cold]
    pub fn from_callback(code: i32, callback: &str) -> Self {
        let message = format!("the {callback} returned error code {code}");
        Self(Box::new(Details { class: Class::Other, message, user_code: Some(code) }))
    }

    pub fn class(&self) -> Class {
        self.0.class
    }

    /// Whether it stems from the loss of a process.
    pub(crate) fn is_loss(&self) -> bool {
        matches!(self.class(), Class::ProcAborted | Class::ProcFailed)
    }

    pub fn user_code(&self) -> Option<i32> {
        self.0.user_code
    }
}

/// `error!(Rank, "dest is {dest}")` makes an [`Error`] of that class.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::Class::$class, format_args!($($message)+))
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

impl From<ferrule_engine::Error> for Error {
    #[cold]
    fn from(error: ferrule_engine::Error) -> Self {
        let class = match error {
            ferrule_engine::Error::Truncated { .. } => Class::Truncate,
            ferrule_engine::Error::Revoked => Class::Revoked,
            ferrule_engine::Error::PeerLost(_) if crate::ulfm::is_on() => Class::ProcFailed,
            ferrule_engine::Error::PeerLost(_) => {
                crate::runtime::note_lost_peer();
                Class::ProcAborted
            }
            ferrule_engine::Error::System(_) => Class::Other,
        };
        Self::new(class, error)
    }
}

impl From<ferrule_datatype::Error> for Error {
    #[cold]
    fn from(error: ferrule_datatype::Error) -> Self {
        let class = match error {
            ferrule_datatype::Error::Overflow => Class::Count,
            ferrule_datatype::Error::TooDeep => Class::Type,
            ferrule_datatype::Error::Dimension { .. } => Class::Arg,
        };
        Self::new(class, error)
    }
}

impl From<ferrule_cuda::Error> for Error {
    #[cold]
    fn from(error: ferrule_cuda::Error) -> Self {
        Self::new(Class::Other, error)
    }
}

impl From<ferrule_pmi::Error> for Error {
    fn from(error: ferrule_pmi::Error) -> Self {
        Self::new(Class::Other, error)
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        error!(NotSame, "another process sent garbled data ({error}); is it in the same call?")
    }
}
