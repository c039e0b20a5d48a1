//! Writing to our standard streams, so that no byte and no error is lost.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;

/// Makes every write to a closed standard stream fail. It must run before Rust's own start-up,
/// which would open `/dev/null` there for writing.
pub extern "C" fn keep_closed_streams_closed() {
    for fd in 0..=libc::STDERR_FILENO {
        // SAFETY: the path is a C string. `open` takes the lowest free number, which is `fd`.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) < 0 {
                libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY);
            }
        }
    }
}

/// Also works on a descriptor that someone else has made non-blocking.
pub fn write_all(fd: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match nix::unistd::write(fd, bytes) {
            Ok(len) => bytes = &bytes[len..],
            Err(Errno::EAGAIN | Errno::EINTR) => wait(fd, PollFlags::POLLOUT),
            Err(error) => return Err(io::Error::from(error)),
        }
    }
    Ok(())
}

pub fn wait(fd: BorrowedFd, events: PollFlags) {
    // The call that follows meets any error again.
    let _ = poll(&mut [PollFd::new(fd, events)], PollTimeout::NONE);
}

/// A network file system may report a failed write only on `close`. It does so for a copy too.
pub fn confirm_writes(fd: BorrowedFd) -> io::Result<()> {
    // Without a spare descriptor there is no way to ask.
    let Ok(copy) = fd.try_clone_to_owned() else { return Ok(()) };
    Ok(nix::unistd::close(copy)?)
}

/// Whether standard output and standard error lead to one file, pipe or terminal.
pub fn outputs_are_joined() -> bool {
    let identity = |fd: BorrowedFd| fstat(fd).map(|file| (file.st_dev, file.st_ino));
    identity(io::stdout().as_fd()) == identity(io::stderr().as_fd())
}
