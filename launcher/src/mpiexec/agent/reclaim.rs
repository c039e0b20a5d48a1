//! Handing a rank its PMI socket again. `ferrule_pmi::reclaim` says why.

use std::collections::HashMap;
use std::io::{self, IoSlice, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Mutex, Weak};

use ferrule_base::JobId;
use ferrule_pmi::reclaim::{self, Source};
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg};
use nix::unistd::geteuid;

use crate::mpiexec::clock::TICK;

/// The ranks' ends of their sockets, by inode.
type Sockets = Arc<Mutex<HashMap<u64, Weak<UnixStream>>>>;

pub struct ReclaimServer {
    address: String,
    sockets: Sockets,
}

impl ReclaimServer {
    pub fn start() -> io::Result<Self> {
        let address = format!("ferrule-agent-{}", hex::encode(JobId::random().0));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?)?;
        let sockets = Sockets::default();
        let server = Self { address, sockets: sockets.clone() };
        std::thread::Builder::new().spawn(move || listen(&listener, &sockets))?;
        Ok(server)
    }

    /// Offers `socket` for as long as the caller keeps it.
    pub fn offer(&self, socket: &Arc<UnixStream>) -> io::Result<Source> {
        let inode = reclaim::inode(socket.as_fd())?;
        let mut sockets = self.sockets.lock().expect("nothing panics under this lock");
        sockets.retain(|_, socket| socket.strong_count() > 0);
        sockets.insert(inode, Arc::downgrade(socket));
        Ok(Source { address: self.address.clone(), inode })
    }
}

fn listen(listener: &UnixListener, sockets: &Sockets) {
    for client in listener.incoming() {
        // `accept` fails while the agent has no descriptor to spare.
        let Ok(client) = client else {
            std::thread::sleep(TICK);
            continue;
        };
        if getsockopt(&client, PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw()) {
            let sockets = sockets.clone();
            // A client may be stopped before it asks. One that gets no answer reports that itself.
            let _ = std::thread::Builder::new().spawn(move || answer(client, &sockets));
        }
    }
}

fn answer(mut client: UnixStream, sockets: &Sockets) -> Option<usize> {
    let mut inode = [0; 8];
    client.read_exact(&mut inode).ok()?;
    let socket = sockets.lock().ok()?.get(&u64::from_ne_bytes(inode))?.upgrade()?;
    let rights = [ControlMessage::ScmRights(&[socket.as_raw_fd()])];
    sendmsg::<()>(client.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None)
        .ok()
}
