//! Whole values over a stream socket: a 32-bit length, then the value in `postcard` form.

use std::io::{self, Read};
use std::os::fd::AsFd;

use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::SockRef;

/// No frame is longer than this many bytes. The cards of a million processes fit.
pub const MAX_LEN: usize = 256 << 20;

/// Waits until all of `value` is sent.
pub fn send(socket: &impl AsFd, value: &impl Serialize) -> io::Result<()> {
    send_all(socket, &encode(value)?)
}

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(value, vec![0; 4]).map_err(io::Error::other)?;
    let len = frame.len() - 4;
    if len > MAX_LEN {
        return Err(too_long());
    }
    frame[..4].copy_from_slice(&(len as u32).to_le_bytes());
    Ok(frame)
}

/// Waits for one value. It reads nothing beyond it, and takes memory only for bytes that came.
pub fn receive<T: DeserializeOwned>(mut socket: impl Read) -> io::Result<T> {
    let mut len = [0; 4];
    socket.read_exact(&mut len).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => closed(),
        _ => error,
    })?;
    let len = u32::from_le_bytes(len) as usize;
    if len > MAX_LEN {
        return Err(too_long());
    }
    let mut body = Vec::with_capacity(len.min(1 << 17));
    if socket.take(len as u64).read_to_end(&mut body)? < len {
        return Err(closed());
    }
    postcard::from_bytes(&body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Like `write_all`, but raises no `SIGPIPE`, which would end a C program.
pub fn send_all(socket: &impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match SockRef::from(socket).send_with_flags(bytes, libc::MSG_NOSIGNAL) {
            Ok(sent) => bytes = &bytes[sent..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the other end closed the connection")
}

fn too_long() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a frame exceeds {MAX_LEN} bytes"))
}
