//! Accept, connect, join and disconnect.
//!
//! Only a group's root takes part in the handshake, and its messages keep moving meanwhile.
//! What goes wrong at the root is every member's error.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use ferrule_base::settings::launch::CONNECT_TIMEOUT;

use super::port::{self, Port, PortName};
use crate::comm::Comm;
use crate::error::Result;
use crate::info::Info;
use crate::runtime::{engine, this, world};
use crate::{bail, error};

impl Comm {
    /// Waits for a group to connect. Only `root` is asked for its `port`.
    pub fn accept<P: AsRef<Port>>(
        &self,
        root: u32,
        port: impl FnOnce() -> Result<P>,
    ) -> Result<Self> {
        self.check_root(root)?;
        self.bridge(root, |ours| port()?.as_ref().accept(self, ours))
    }

    /// Waits until the group at `port` accepts, or for the seconds in the info key `timeout`
    /// or else in `FERRULE_CONNECT_TIMEOUT`. Both matter only at `root`. Time that it spends
    /// stopped does not count.
    pub fn connect(&self, root: u32, port: &str, info: &Info) -> Result<Self> {
        self.connect_to(root, || Ok((port.parse()?, info.clone())))
    }

    /// Like [`Self::connect`]. Only `root` is asked for the port and the info.
    pub fn connect_to(
        &self,
        root: u32,
        target: impl FnOnce() -> Result<(PortName, Info)>,
    ) -> Result<Self> {
        self.check_root(root)?;
        self.bridge(root, |ours| {
            let (port, info) = target()?;
            port::connect(self, &port, ours, timeout(&info)?)
        })
    }

    /// Meets the process at the other end of a connected stream socket, and leaves it quiet.
    pub fn join(socket: BorrowedFd) -> Result<Self> {
        this().bridge(0, |ours| {
            let reply = engine().service().join(socket, &ours);
            reply
                .and_then(|reply| engine().wait_until(|| reply.take()))
                .map_err(|cause| error!(Other, "cannot join over the socket: {cause}"))
        })
    }

    /// Finishes this communicator's traffic. Once it and all others that name a job are dropped,
    /// neither job depends on the other any more.
    pub fn disconnect(&self) -> Result<()> {
        if self == world() || self == this() {
            bail!(Comm, "a predefined communicator cannot be disconnected");
        }
        self.release()?;
        engine().finish_detached(self.context());
        self.disconnect_by(|| self.barrier())?;
        // A process may crash as soon as it has left this call. Once one has passed this second
        // barrier, all have passed the first, so a failure here is nobody's error.
        _ = self.barrier();
        Ok(())
    }

    pub(super) fn check_root(&self, root: u32) -> Result<()> {
        self.check_intra()?;
        if root >= self.size() {
            bail!(Root, "root is {root}, but comm has {} ranks", self.size());
        }
        Ok(())
    }
}

fn timeout(info: &Info) -> Result<Option<Duration>> {
    let Some(seconds) = info.parse::<f64>("timeout")? else {
        let seconds = *CONNECT_TIMEOUT.get();
        return Ok((seconds > 0).then(|| Duration::from_secs(seconds.into())));
    };
    Duration::try_from_secs_f64(seconds)
        .map(Some)
        .map_err(|_| error!(InfoValue, "timeout={seconds} is not a number of seconds"))
}
