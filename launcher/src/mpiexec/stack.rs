//! Prints the stack of a rank of another launcher, which starts us for that.
//!
//! The ranks of a node that are at the same place find each other by an abstract socket that is
//! named after the place. The one that binds it prints for all.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, FromRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ferrule_base::{fold_ranges, host_name};
use ferrule_stack::{Crash, Namer, Request, Stack};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{daemon, geteuid};

use super::{signals, stdio};

/// It is short, since the launcher cannot end the job until a rank has died.
const TIME_TO_GATHER: Duration = Duration::from_millis(200);

/// `args` are the job, the rank, and the number of the socket with its request.
pub fn serve(args: &[OsString]) -> Result<()> {
    let [job, rank, socket] = args else { bail!("this option is for the library's own use") };
    let number = |word: &OsString| word.to_str()?.parse::<u32>().ok();
    let (rank, socket) = number(rank).zip(number(socket)).context("expected two numbers")?;
    // SAFETY: the rank has left this descriptor open for us, and nothing else here uses it.
    let socket = unsafe { UnixStream::from_raw_fd(socket as i32) };
    let (request, trace) = Request::receive(socket).context("cannot read the rank's stack")?;

    let (crash, mut request) = (request.crash, Some(request));
    // A rank that is alive should not wait for the names. It does wait for its child to end.
    if let Some(request) = request.take_if(|_| crash.is_none()) {
        request.confirm();
        daemon(true, true)?;
    }

    let signal = crash.map_or(0, |crash| crash.signal);
    let place = format!("ferrule-stack-{}-{signal}-{:x}", job.display(), trace.fingerprint());
    let place = SocketAddr::from_abstract_name(place)?;
    let listener = UnixListener::bind_addr(&place);
    if listener.is_ok() || join(&place, rank).is_err() {
        let deadline = Instant::now() + TIME_TO_GATHER;
        let stack = Namer::default().name(trace);
        let others = listener.map(|listener| gather(&listener, deadline)).unwrap_or_default();
        let mut ranks = Vec::from_iter(others.iter().map(|(rank, _)| *rank).chain([rank]));
        ranks.sort_unstable();
        let (noun, is_alone) =
            (if others.is_empty() { "rank" } else { "ranks" }, others.is_empty());
        let what = match crash {
            // The others' addresses may differ.
            Some(crash) => describe_crash(
                Crash { address: crash.address.filter(|_| is_alone), ..crash },
                &stack,
            ),
            None => format!("stack:{stack:4}"),
        };
        let text = format!("ferrule: {noun} {} on {}: {what}\n", fold_ranges(ranks), host_name());
        stdio::write_all(io::stderr().as_fd(), text.as_bytes())?;
        // One that does not hear this prints for itself.
        others.into_iter().for_each(|(_, mut other)| _ = other.write(&[0]));
    }
    request.into_iter().for_each(Request::confirm);
    Ok(())
}

/// Returns once the process at `place` has printed this rank's stack.
fn join(place: &SocketAddr, rank: u32) -> io::Result<()> {
    let mut socket = of_same_user(UnixStream::connect_addr(place)?)?;
    socket.write_all(&rank.to_ne_bytes())?;
    socket.read_exact(&mut [0])
}

fn gather(listener: &UnixListener, deadline: Instant) -> Vec<(u32, UnixStream)> {
    let accept = || {
        let (mut socket, mut rank) = (of_same_user(listener.accept()?.0)?, [0; 4]);
        socket.set_read_timeout(Some(TIME_TO_GATHER))?;
        socket.read_exact(&mut rank).map(|()| (u32::from_ne_bytes(rank), socket))
    };
    let mut others = Vec::new();
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let timeout = PollTimeout::try_from(left).expect("it is short");
        if poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], timeout) != Ok(1) {
            return others;
        }
        match accept() {
            Ok(other) => others.push(other),
            Err(_) if left.is_zero() => return others,
            Err(_) => {}
        }
    }
}

fn of_same_user(socket: UnixStream) -> io::Result<UnixStream> {
    match getsockopt(&socket, PeerCredentials)?.uid() == geteuid().as_raw() {
        true => Ok(socket),
        false => Err(io::ErrorKind::PermissionDenied.into()),
    }
}

/// "SIGSEGV (Segmentation fault) at address 0x0, in MPI_Send", and a line for each frame.
pub fn describe_crash(crash: Crash, stack: &Stack) -> String {
    let signal = signals::describe(crash.signal);
    let address = crash.address.map(|it| format!(" at address {it:#x}")).unwrap_or_default();
    let call = stack.call.as_ref().map_or("outside MPI".into(), |call| format!("in {call}"));
    let advice = match crash.is_stack_overflow {
        true => "; the stack has overflowed: raise `ulimit -s`, unless a recursion has no end",
        false => "",
    };
    format!("{signal}{address}, {call}{advice}{stack:4}")
}
