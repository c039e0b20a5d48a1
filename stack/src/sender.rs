//! Has another process report the stack of a thread of this one.
//!
//! Invariant: a report allocates nothing, takes no lock and waits only for a limited time, so a
//! signal handler may make one whatever has happened to the process.

use std::ffi::{CStr, CString, c_char, c_int};
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl, open};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{Mode, fstat};

use crate::registers::Registers;

/// Enough to read a large program's debug information from a busy file server.
const TIME_TO_REPORT: Duration = Duration::from_secs(10);
const MOST_ARGUMENTS: usize = 8;

/// Who reports. It gets one end of a socket, for [`Request::receive`](crate::Request::receive).
pub struct Reporter(Way);

enum Way {
    Socket { socket: BorrowedFd<'static>, inode: Option<u64>, command: Vec<u8> },
    Program { arguments: Vec<CString>, variable: Option<CString> },
}

/// It travels with descriptors of the process's memory, mappings and root folder.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Message {
    pub registers: Registers,
    /// 0 if the thread has not crashed.
    pub signal: i32,
    pub has_address: i32,
    pub address: u64,
}

impl Reporter {
    /// A process that is sent `command` through `socket`.
    pub fn behind(socket: BorrowedFd<'static>, command: Vec<u8>) -> Self {
        Self(Way::Socket { socket, inode: inode_of(socket), command })
    }

    /// A program that is started for each report, with the socket's number as its last argument.
    pub fn program(words: impl IntoIterator<Item = Vec<u8>>) -> Self {
        let arguments = Vec::from_iter(words.into_iter().filter_map(|it| CString::new(it).ok()));
        assert!(arguments.len() + 2 <= MOST_ARGUMENTS);
        // It must find its libraries, but must not load the tools that this process has preloaded.
        let variable = std::env::var_os("LD_LIBRARY_PATH").and_then(|folders| {
            CString::new([b"LD_LIBRARY_PATH=", folders.as_encoded_bytes()].concat()).ok()
        });
        Self(Way::Program { arguments, variable })
    }

    /// Reports this thread's stack, and returns whether that has worked.
    #[inline(never)]
    pub fn report_wait(&self) -> bool {
        self.report(Message::default(), None)
    }

    /// `registers` are those of this thread's crash. Without them the stack begins here.
    #[inline(never)]
    pub(crate) fn report(&self, mut message: Message, registers: Option<Registers>) -> bool {
        // SAFETY: a context is plain data. This one is only read, and never resumed.
        message.registers = registers.unwrap_or(unsafe {
            let mut context = std::mem::zeroed();
            libc::getcontext(&mut context);
            Registers::of_context(&context)
        });
        self.send_and_wait(&message).unwrap_or(false)
    }

    #[inline(never)]
    fn send_and_wait(&self, message: &Message) -> Option<bool> {
        let (ours, theirs) = UnixStream::pair().ok()?;
        // Another process could open the first two only where it may trace this one.
        let open = |path: &CStr, flags| open(path, flags | OFlag::O_CLOEXEC, Mode::empty()).ok();
        let files = [
            open(c"/proc/thread-self/mem", OFlag::O_RDONLY)?,
            open(c"/proc/thread-self/maps", OFlag::O_RDONLY)?,
            open(c"/", OFlag::O_PATH)?,
        ];
        // SAFETY: a message consists of integers, with no padding.
        let bytes: [u8; size_of::<Message>()] = unsafe { std::mem::transmute(*message) };
        send(ours.as_fd(), &bytes, files.each_ref().map(OwnedFd::as_raw_fd))?;
        let child = match &self.0 {
            Way::Socket { socket, inode, command } => {
                // The program may have closed it, and opened something else.
                (inode_of(*socket) == *inode).then_some(())?;
                send(*socket, command, [theirs.as_raw_fd()]).map(|()| None)?
            }
            Way::Program { arguments, variable } => Some(spawn(arguments, variable, &theirs)?),
        };
        drop((theirs, files));
        let is_confirmed = await_confirmation(&ours);
        if let Some(child) = child {
            // SAFETY: neither call is given a pointer. A child that has not hung up is alive, so
            // its id is still its own.
            unsafe {
                match is_confirmed {
                    Some(_) => libc::waitpid(child, null_mut(), 0),
                    None => libc::kill(child, libc::SIGKILL),
                };
            }
        }
        is_confirmed
    }
}

fn inode_of(socket: BorrowedFd) -> Option<u64> {
    fstat(socket).ok().map(|status| status.st_ino)
}

/// `nix`'s `sendmsg` allocates.
fn send<const N: usize>(socket: BorrowedFd, bytes: &[u8], fds: [RawFd; N]) -> Option<()> {
    #[repr(C)]
    struct Rights<const N: usize>(libc::cmsghdr, [RawFd; N]);

    let header = libc::cmsghdr {
        cmsg_len: size_of::<libc::cmsghdr>() + size_of_val(&fds),
        cmsg_level: libc::SOL_SOCKET,
        cmsg_type: libc::SCM_RIGHTS,
    };
    let mut rights = Rights(header, fds);
    let mut data = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let message = libc::msghdr {
        msg_name: null_mut(),
        msg_namelen: 0,
        msg_iov: &mut data,
        msg_iovlen: 1,
        msg_control: (&raw mut rights).cast(),
        msg_controllen: header.cmsg_len,
        msg_flags: 0,
    };
    let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
    // SAFETY: the message points to the data and the descriptors, with their lengths.
    let sent = unsafe { libc::sendmsg(socket.as_raw_fd(), &message, flags) };
    (sent == bytes.len() as isize).then_some(())
}

/// Without actions or attributes, glibc's `posix_spawn` makes only system calls. Unlike `fork` it
/// runs no handlers, and copies no page tables.
fn spawn(arguments: &[CString], variable: &Option<CString>, socket: &UnixStream) -> Option<c_int> {
    fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty())).ok()?;
    let mut number = [0; 12];
    write!(&mut number[..], "{}", socket.as_raw_fd()).ok()?;
    let mut argv = [null::<c_char>(); MOST_ARGUMENTS];
    let words = arguments.iter().map(|word| word.as_ptr()).chain([number.as_ptr().cast()]);
    argv.iter_mut().zip(words).for_each(|(place, word)| *place = word);
    let envp = [variable.as_ref().map_or(null(), |it| it.as_ptr()), null()];
    let mut child = 0;
    // SAFETY: both arrays hold C strings, and end with a null pointer.
    let error = unsafe {
        let (path, argv, envp) = (argv[0], argv.as_ptr().cast(), envp.as_ptr().cast());
        libc::posix_spawnp(&mut child, path, null(), null(), argv, envp)
    };
    (error == 0).then_some(child)
}

/// `None` if the time runs out, and `false` if the other end hangs up first.
fn await_confirmation(socket: &UnixStream) -> Option<bool> {
    let deadline = Instant::now() + TIME_TO_REPORT;
    loop {
        let left = PollTimeout::try_from(deadline.checked_duration_since(Instant::now())?).ok()?;
        match poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], left) {
            Ok(1..) => return Some(nix::unistd::read(socket, &mut [0]) == Ok(1)),
            Err(Errno::EINTR) => {}
            _ => return None,
        }
    }
}
