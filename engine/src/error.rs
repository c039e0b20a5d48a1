//! Why an operation failed.

use std::sync::Arc;

use ferrule_base::ProcessId;
pub(crate) use ferrule_base::explain;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a message of {sent} bytes does not fit the receive buffer of {room} bytes")]
    Truncated { sent: usize, room: usize },
    #[error(transparent)]
    PeerLost(Arc<Loss>),
    #[error("the communicator has been revoked")]
    Revoked,
    /// The system refused a resource, or another process sent nonsense.
    #[error("{0}")]
    System(Arc<str>),
}

impl Error {
    pub(crate) fn system(message: impl std::fmt::Display) -> Self {
        Self::System(message.to_string().into())
    }
}

impl From<ferrule_cuda::Error> for Error {
    #[cold]
    fn from(error: ferrule_cuda::Error) -> Self {
        Self::system(error)
    }
}

/// A peer that died or cannot be reached.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("lost {peer}{}: {cause}", host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default())]
pub struct Loss {
    pub peer: ProcessId,
    /// Known once we have spoken to it.
    pub host: Option<String>,
    pub cause: String,
}
