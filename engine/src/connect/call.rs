//! One socket on its way through a handshake.

use std::io::{self, ErrorKind};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Instant;

use ferrule_base::ProcessId;
use ferrule_transports::shm::passing;
use socket2::{SockAddr, Socket};

use super::greeting::Transcript;
use super::message::{Hello, MAX_LEN, Message};
use super::negotiate::Prepared;
use super::{Channel, Endpoint};

/// What a call waits for.
pub enum Awaiting {
    // As the caller:
    Connection(ProcessId),
    Challenge(Hello),
    Accept(ProcessId),
    Ready(ProcessId, Channel),
    // As the callee:
    Hello,
    Ticket(Hello),
    Offer(ProcessId, Transcript),
    Confirm(ProcessId, Prepared),
}

impl Awaiting {
    /// The peer, if this is our call to it.
    pub fn dialed(&self) -> Option<ProcessId> {
        match self {
            Self::Connection(peer) | Self::Accept(peer) | Self::Ready(peer, _) => Some(*peer),
            Self::Challenge(hello) => Some(hello.to),
            Self::Hello | Self::Ticket(_) | Self::Offer(..) | Self::Confirm(..) => None,
        }
    }

    /// Anyone may have made this call.
    pub fn is_stranger(&self) -> bool {
        matches!(self, Self::Hello | Self::Ticket(_))
    }

    /// The caller has yet to answer our challenge.
    pub fn is_unproven(&self) -> bool {
        self.is_stranger() || matches!(self, Self::Offer(..))
    }
}

/// Each message follows its length.
const PREFIX: usize = size_of::<u16>();

pub struct Call {
    pub socket: Socket,
    pub address: SockAddr,
    /// The other end's name, once it has told us.
    pub host: String,
    pub since: Instant,
    inbox: Vec<u8>,
    descriptors: Vec<OwnedFd>,
}

impl Call {
    pub fn new(socket: Socket, address: SockAddr, since: Instant) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        if !address.is_unix() {
            Endpoint::tune(&socket)?;
        }
        let (host, inbox, descriptors) = Default::default();
        Ok(Self { socket, address, host, since, inbox, descriptors })
    }

    /// A handshake says too little to fill a socket, so a short write is a failure.
    pub fn say(&self, message: &Message, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let bytes = [&(body.len() as u16).to_le_bytes(), &body[..]].concat();
        match passing::send(&self.socket, &bytes, descriptors)? {
            len if len == bytes.len() => Ok(()),
            _ => Err(ErrorKind::WriteZero.into()),
        }
    }

    /// The next message, if it is all here. Never reads past it, since frames may follow.
    pub fn hear(&mut self) -> io::Result<Option<(Message, Vec<OwnedFd>)>> {
        let garbled =
            || io::Error::new(ErrorKind::InvalidData, "what answers there is not Ferrule");
        loop {
            let body = self.inbox.first_chunk().map(|&prefix| u16::from_le_bytes(prefix).into());
            if body > Some(MAX_LEN) || self.descriptors.len() > 2 {
                return Err(garbled());
            }
            let missing = PREFIX + body.unwrap_or(0) - self.inbox.len();
            if missing == 0 {
                let message = postcard::from_bytes(&self.inbox[PREFIX..]).map_err(|_| garbled())?;
                self.inbox.clear();
                return Ok(Some((message, std::mem::take(&mut self.descriptors))));
            }
            let mut bytes = vec![0; missing];
            match passing::receive(&self.socket, &mut bytes, &mut self.descriptors) {
                Ok(0) => {
                    return Err(io::Error::new(
                        ErrorKind::UnexpectedEof,
                        "it closed the connection",
                    ));
                }
                Ok(len) => self.inbox.extend_from_slice(&bytes[..len]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}
