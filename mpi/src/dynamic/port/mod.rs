//! Ports: listeners at which the roots of two groups introduce them to each other.
//!
//! A port carries only introductions. The groups then connect as any processes do.

mod call;
mod key;
mod line;
mod name;
mod porter;

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use ferrule_base::{Countdown, Secret};
use ferrule_engine::{Endpoint, spawn_thread};
use socket2::{Domain, SockAddr, Socket, Type};

pub(super) use self::key::KeyFile;
pub(super) use self::line::Line;
use self::line::{GoOn, PATIENCE};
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
    /// It admits only this user, unless `info` has `ferrule_any_user=true`.
    pub fn open(info: &Info) -> Result<Self> {
        match info.flag("ferrule_any_user") {
            Some(true) => Self::open_for_any_user(),
            _ => Self::open_with(false, Some(KeyFile::locate())),
        }
    }

    /// Its name alone admits a caller.
    pub(super) fn open_for_any_user() -> Result<Self> {
        Self::open_with(true, None)
    }

    /// A port that only shows that this process lives. Its name is kept in files, so it has the
    /// plain form, but nobody accepts there, so it needs no key.
    pub(super) fn open_beacon() -> Result<Self> {
        Self::open_with(false, None)
    }

    fn open_with(any_user: bool, key: Option<KeyFile>) -> Result<Self> {
        Self::listen(any_user, key).map_err(|cause| error!(Port, "cannot open a port: {cause}"))
    }

    fn listen(any_user: bool, key: Option<KeyFile>) -> io::Result<Self> {
        let network = Endpoint::listen()?;
        Endpoint::tune(&network)?;
        let name = PortName {
            any_user,
            token: Secret::random(),
            number: network.local_addr()?.as_socket().map_or(0, |address| address.port()),
            addresses: Endpoint::addresses()?.into_iter().take(MOST_ADDRESSES).collect(),
        };
        let local = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        local.bind(&SockAddr::unix(name.local_socket())?)?;
        local.listen(libc::SOMAXCONN)?;
        let lobby = Arc::new(Lobby::new()?);
        let porter =
            Porter { listeners: [local, network], token: name.token, key, lobby: lobby.clone() };
        Ok(Self { name, lobby, porter: Some(spawn_thread("ferrule-port", || porter.run())?) })
    }

    pub fn name(&self) -> &PortName {
        &self.name
    }

    /// Turns callers away, and fails any accept that waits.
    pub fn close(&self) {
        self.lobby.close();
    }

    /// Swaps introductions with the first caller that is still there. One that is stopped is
    /// passed over if another waits. Meanwhile `worth_it` is asked now and then whether to wait on.
    pub(super) fn meet(
        &self,
        ours: &[u8],
        mut worth_it: impl FnMut() -> Result<()> + Send,
    ) -> Result<Vec<u8>> {
        let swap = |line: &Line, go_on: GoOn| {
            line.introduce(ours, go_on)?;
            let theirs = line.hear_introduction(go_on)?;
            line.say(&true).map(|()| theirs)
        };
        engine().run_blocking(|| {
            loop {
                let line =
                    self.lobby.next(GLANCE).map_err(|Closed| error!(Port, "the port is closed"))?;
                let (mut patience, mut worth) = (Countdown::new(PATIENCE), Ok(()));
                let mut go_on = || {
                    worth = worth_it();
                    let is_overtaken = patience.is_over() && self.lobby.len() > 0;
                    worth.is_ok() && !is_overtaken && !self.lobby.is_closed()
                };
                match line.map(|line| swap(&line, &mut go_on)) {
                    Some(Ok(theirs)) => return Ok(theirs),
                    Some(Err(_)) | None => worth.and_then(|()| worth_it())?,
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
