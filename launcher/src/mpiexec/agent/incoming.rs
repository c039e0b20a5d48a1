//! Reading values from a rank without waiting for it, as it may be stopped in the middle of one.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use ferrule_pmi::framed;
use nix::sys::socket::{MsgFlags, recv};
use serde::de::DeserializeOwned;

pub struct Incoming {
    socket: UnixStream,
    /// What has come of the next value.
    bytes: Vec<u8>,
    /// How much of that the present attempt has read.
    position: usize,
}

impl Incoming {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, bytes: Vec::new(), position: 0 }
    }

    /// The next value, once all of it has come.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.position = 0;
        match framed::receive(&mut *self) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            result => {
                (self.bytes, self.position) = (Vec::new(), 0);
                result.map(Some)
            }
        }
    }
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut len = (&self.bytes[self.position..]).read(buffer)?;
        if len == 0 {
            len = recv(self.socket.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT)?;
            self.bytes.extend(&buffer[..len]);
        }
        self.position += len;
        Ok(len)
    }
}

impl AsFd for Incoming {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_value_may_pause_after_any_byte() {
        let (mut rank, agent) = UnixStream::pair().unwrap();
        let mut incoming = Incoming::new(agent);
        for text in ["first", "second"] {
            for byte in framed::encode(&text).unwrap() {
                assert_eq!(incoming.receive::<String>().unwrap(), None);
                rank.write_all(&[byte]).unwrap();
            }
            assert_eq!(incoming.receive::<String>().unwrap().as_deref(), Some(text));
        }
        drop(rank);
        assert!(incoming.receive::<String>().is_err());
    }
}
