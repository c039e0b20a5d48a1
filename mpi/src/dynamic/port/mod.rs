//! Ports: listeners at which the roots of two groups introduce them to each other.
//!
//! A port carries only introductions. The groups then connect as any processes do.

mod call;
mod line;
mod name;
mod porter;

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use ferrule_base::Secret;
use ferrule_engine::{Endpoint, spawn_thread};
use socket2::{Domain, SockAddr, Socket, Type};

pub(super) use self::line::Line;
use self::line::PATIENCE;
use self::name::MOST_ADDRESSES;
pub use self::name::PortName;
use self::porter::{Closed, Lobby, Porter};
use crate::error;
use crate::error::Result;
use crate::info::Info;
use crate::runtime::engine;

const GLANCE: Duration = Duration::from_millis(50);

/// An open port. Dropping it closes it, and its name is then dead for good.
pub struct Port {
    name: PortName,
    lobby: Arc<Lobby>,
    porter: Option<JoinHandle<()>>,
}

impl Port {
    /// On its own node it admits only this user, unless `info` has `ferrule_any_user=true`.
    pub fn open(info: &Info) -> Result<Self> {
        Self::listen(info.flag("ferrule_any_user") == Some(true))
            .map_err(|cause| error!(Port, "cannot open a port: {cause}"))
    }

    fn listen(any_user: bool) -> io::Result<Self> {
        let network = Endpoint::listen()?;
        Endpoint::tune(&network)?;
        let name = PortName {
            token: Secret::random(),
            number: network.local_addr()?.as_socket().map_or(0, |address| address.port()),
            addresses: Endpoint::addresses()?.into_iter().take(MOST_ADDRESSES).collect(),
        };
        let local = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        local.bind(&SockAddr::unix(name.local_socket())?)?;
        local.listen(libc::SOMAXCONN)?;
        let lobby = Arc::new(Lobby::new()?);
        let porter = Porter {
            listeners: [local, network],
            token: name.token,
            any_user,
            lobby: lobby.clone(),
        };
        Ok(Self { name, lobby, porter: Some(spawn_thread("ferrule-port", || porter.run())?) })
    }

    pub fn name(&self) -> &PortName {
        &self.name
    }

    /// Turns callers away, and fails any accept that waits.
    pub fn close(&self) {
        self.lobby.close();
    }

    /// Swaps introductions with the first caller that is still there. While none comes, `worth_it`
    /// is asked now and then whether to wait on.
    pub(super) fn meet(
        &self,
        ours: &[u8],
        mut worth_it: impl FnMut() -> Result<()> + Send,
    ) -> Result<Vec<u8>> {
        let swap = |line: Line| {
            line.0.set_read_timeout(Some(PATIENCE))?;
            line.0.set_write_timeout(Some(PATIENCE))?;
            line.introduce(ours)?;
            line.hear_introduction()
        };
        engine().run_blocking(|| {
            loop {
                let line =
                    self.lobby.next(GLANCE).map_err(|Closed| error!(Port, "the port is closed"))?;
                match line.map(swap) {
                    Some(Ok(theirs)) => return Ok(theirs),
                    Some(Err(_)) | None => worth_it()?,
                }
            }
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
        if let Some(porter) = self.porter.take() {
            porter.join().expect("the porter does not panic");
        }
    }
}
