//! Ports, at which the roots of two groups introduce them to each other.
//!
//! The engine's service thread answers a port and makes the calls to one. This module has the
//! ports' names, the user's key, and the errors in MPI's terms.

mod key;
mod name;

use std::os::fd::AsFd;
use std::sync::Once;
use std::time::Duration;

use ferrule_base::{Secret, log};
use ferrule_engine::{Denial, PortError, Reply, UserKey};

use self::key::KeyFile;
pub use self::name::PortName;
use crate::comm::Comm;
use crate::error::{Error, Result};
use crate::info::Info;
use crate::runtime::{engine, has_started};
use crate::{bail, error};

/// A listener that has been silent for this long is taken for the port's owner, stopped.
const STOPPED_OWNER: Duration = Duration::from_secs(15);

const ANY_USER: &str = "open the port with the info key ferrule_any_user=true";

/// An open port. Dropping it closes it, and its name is then dead for good.
pub struct Port {
    name: PortName,
}

impl Port {
    /// It admits only this user, unless `info` has `ferrule_any_user=true`.
    pub fn open(info: &Info) -> Result<Self> {
        if info.flag("ferrule_any_user") == Some(true) {
            return Self::open_for_any_user();
        }
        static TOLD: Once = Once::new();
        let tell = |cause: &String| TOLD.call_once(|| log::tell(format_args!("a port {cause}")));
        // It is read for each caller, so that the user can replace it while the port is open.
        let key = KeyFile::locate();
        Self::open_with(Some(Box::new(move || key.load().map(|(key, _)| key).inspect_err(tell))))
    }

    /// Its name alone admits a caller.
    pub(super) fn open_for_any_user() -> Result<Self> {
        Self::open_with(None)
    }

    fn open_with(key: Option<UserKey>) -> Result<Self> {
        if !has_started() {
            bail!(Other, "MPI has not been started; call MPI_Init first");
        }
        let token = Secret::random();
        match engine().service().open_port(token, name::digest(token), key) {
            Ok(address) => Ok(Self { name: PortName::new(address) }),
            Err(cause) => Err(error!(Port, "cannot open a port: {cause}")),
        }
    }

    pub fn name(&self) -> &PortName {
        &self.name
    }

    /// Turns callers away, and fails any accept that waits.
    pub fn close(&self) {
        engine().service().close_port(self.name.address());
    }

    /// Waits for a caller on behalf of `comm`, and returns its introduction.
    pub(super) fn accept(&self, comm: &Comm, ours: Vec<u8>) -> Result<Vec<u8>> {
        let reply = engine().service().accept(self.name.address(), ours);
        wait_on_behalf_of(comm, reply)?.ok_or_else(closed)
    }

    /// As [`Self::accept`], but it closes the port as soon as `failure` returns an error. That
    /// must make `descriptor` readable.
    pub(super) fn accept_unless(
        self,
        ours: Vec<u8>,
        descriptor: impl AsFd,
        failure: impl Fn() -> Option<Error>,
    ) -> Result<Vec<u8>> {
        let reply = engine().service().accept(self.name.address(), ours);
        engine().wait_on(descriptor.as_fd(), || match reply.take() {
            Some(theirs) => Some(theirs.ok_or_else(closed)),
            None => failure().map(Err),
        })
    }
}

impl AsRef<Port> for Port {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.close();
    }
}

/// Waits for an accept at `port`, and returns its introduction.
pub(super) fn connect(
    comm: &Comm,
    port: &PortName,
    ours: Vec<u8>,
    timeout: Option<Duration>,
) -> Result<Vec<u8>> {
    let key = KeyFile::locate();
    let load = Box::new(move || key.load().map(|(key, _)| key));
    let reply = engine().service().connect(port.address(), ours, load, timeout);
    wait_on_behalf_of(comm, reply)?.map_err(|cause| error!(Port, "{}", explain(cause, timeout)))
}

/// Whether the owner of `port` still has it open, even if that is stopped.
pub(super) fn is_open(port: &PortName) -> bool {
    let reply = engine().service().probe(port.address(), STOPPED_OWNER);
    // Only a live owner, of another release, refuses a call.
    matches!(
        engine().wait_until(|| reply.take()),
        Ok(_) | Err(PortError::TimedOut | PortError::Refused(_))
    )
}

/// It gives up when the other ranks of `comm` do.
fn wait_on_behalf_of<T>(comm: &Comm, reply: Reply<T>) -> Result<T> {
    let interruption = || engine().interruption(comm.context()).map(Err);
    let result = engine().wait_until(|| reply.take().map(Ok).or_else(interruption));
    Ok(result.inspect_err(|_| reply.abandon())?)
}

fn closed() -> Error {
    error!(Port, "the port is closed")
}

fn explain(cause: PortError, timeout: Option<Duration>) -> String {
    let without_key = format!(
        "give both nodes the same ~/.ferrule/key (mode 600), or set FERRULE_NAME_DIR to a folder \
         that both can write, or {ANY_USER}"
    );
    let other_user = format!("the port belongs to another user, who must {ANY_USER}");
    match cause {
        PortError::Unreachable(cause) => format!(
            "the port does not answer ({cause}): it was closed, its owner has ended, or its name \
             is garbled"
        ),
        PortError::TimedOut => format!(
            "nobody accepted at the port within {:?}; the info key timeout, or \
             FERRULE_CONNECT_TIMEOUT, allows more",
            timeout.unwrap_or_default()
        ),
        PortError::Refused(cause) => format!("the port's owner refuses the call: {cause}"),
        PortError::NoKey(cause) => format!("{cause}; {without_key}"),
        PortError::Denied(Denial::NoKey) => {
            format!("the port's owner cannot use its key; {without_key}")
        }
        PortError::Denied(Denial::OtherUser) => other_user,
        PortError::Denied(Denial::WrongKey) => match KeyFile::locate().load() {
            Ok((_, path)) => format!(
                "{other_user}; if it is yours, on a machine with another home folder, copy \
                 ~/.ferrule/key from there to {}",
                path.display()
            ),
            Err(cause) => format!("{cause}; {without_key}"),
        },
        PortError::Denied(Denial::AlteredName) => "the port's name was changed".to_owned(),
    }
}
