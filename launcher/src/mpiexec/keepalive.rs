//! Telling a node that has vanished from a process that is only stopped.
//!
//! Both are silent. But a kernel answers TCP keep-alive probes even for a process that is stopped
//! or frozen, so each remote agent and its parent keep an idle connection for that purpose alone.
//! Where none can be made, only the end of `ssh` or `srun` shows that a node is gone.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ferrule_base::Nonce;
use serde::{Deserialize, Serialize};
use socket2::{SockRef, TcpKeepalive};

use super::network::{first_to_connect, foreign_addresses, listen_anywhere, own_addresses};

/// How long all addresses are tried at once.
const RACE_TIMEOUT: Duration = Duration::from_millis(250);
/// If none answers, how long each address is tried in each further round.
const CONNECT_TIMEOUTS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(10)];
/// How long a caller may take to send its token.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(1);

/// Where an agent listens, and the tokens by which it and the head recognise each other.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeepaliveAddress {
    addresses: Vec<IpAddr>,
    port: u16,
    head_token: Nonce,
    agent_token: Nonce,
}

#[derive(Clone)]
pub struct Keepalive {
    /// The connection fails once the other kernel has not answered for this long.
    pub timeout: Duration,
    failed: Arc<OnceLock<Instant>>,
}

impl Keepalive {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, failed: Arc::default() }
    }

    /// When the connection failed, if it has.
    pub fn failed(&self) -> Option<Instant> {
        self.failed.get().copied()
    }

    /// The agent's side. It listens until the head has connected.
    pub fn listen(&self) -> io::Result<KeepaliveAddress> {
        let listener = listen_anywhere()?;
        let (addresses, port) = (own_addresses()?, listener.local_addr()?.port());
        let (head_token, agent_token) = (Nonce::random(), Nonce::random());
        let admit = move |mut caller: TcpStream| {
            caller.set_read_timeout(Some(TOKEN_TIMEOUT))?;
            expect(&caller, head_token)?;
            caller.set_read_timeout(None)?;
            caller.write_all(&agent_token.0).map(|()| caller)
        };
        self.watch(move || {
            listener.incoming().map_while(Result::ok).find_map(|caller| admit(caller).ok())
        })?;
        Ok(KeepaliveAddress { addresses, port, head_token, agent_token })
    }

    /// The parent's side.
    pub fn connect(&self, address: KeepaliveAddress) -> io::Result<()> {
        let KeepaliveAddress { addresses, port, head_token, agent_token } = address;
        let mut addresses = foreign_addresses(addresses, port)?;
        let greet = move |mut socket: TcpStream| {
            socket.write_all(&head_token.0)?;
            expect(&socket, agent_token).map(|()| socket)
        };
        self.watch(move || {
            while let Some((index, socket)) = first_to_connect(&addresses, RACE_TIMEOUT) {
                match greet(socket) {
                    Ok(socket) => return Some(socket),
                    Err(_) => _ = addresses.remove(index),
                }
            }
            let call = |address, limit| greet(TcpStream::connect_timeout(address, limit)?);
            CONNECT_TIMEOUTS
                .into_iter()
                .find_map(|limit| addresses.iter().find_map(|address| call(address, limit).ok()))
        })
    }

    /// Makes the connection in a thread, which then waits for it to fail.
    fn watch(&self, open: impl FnOnce() -> Option<TcpStream> + Send + 'static) -> io::Result<()> {
        let Self { timeout, failed } = self.clone();
        let run = move || {
            let Some(socket) = open().filter(|socket| probe(socket, timeout).is_ok()) else {
                return;
            };
            // An orderly close means that the process has exited, which its streams show too.
            if io::copy(&mut &socket, &mut io::sink()).is_err() {
                failed.get_or_init(Instant::now);
            }
        };
        std::thread::Builder::new().spawn(run).map(drop)
    }
}

fn probe(socket: &TcpStream, timeout: Duration) -> io::Result<()> {
    // The kernel takes 1 to 32,767 s.
    let interval = (timeout / 12).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    let socket = SockRef::from(socket);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval))?;
    socket.set_tcp_user_timeout(Some(timeout.min(Duration::from_millis(i32::MAX as u64))))
}

fn expect(mut socket: &TcpStream, token: Nonce) -> io::Result<()> {
    let mut sent = Nonce([0; 16]);
    socket.read_exact(&mut sent.0)?;
    if sent == token { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
}
