//! Noticing a node that vanished while data was on its way to it.
//!
//! Keep-alive probes only a connection with nothing to send, and retransmission goes on for a
//! quarter of an hour. `TCP_USER_TIMEOUT` would cut that short, but would also give up on a peer
//! that merely computes while its window is full. Such a peer's kernel still answers.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use ferrule_base::settings::engine::PEER_TIMEOUT;
use nix::time::ClockId;

/// A node that lives has answered a segment within this many milliseconds.
const ROUND_TRIP_MS: u32 = 250;

/// After this long, a node that does not answer counts as lost.
pub fn peer_timeout() -> Duration {
    Duration::from_secs((*PEER_TIMEOUT.get()).max(1).into())
}

/// The cause to report once [`is_unanswered`] holds.
pub fn error() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "its node has stopped answering (FERRULE_PEER_TIMEOUT)")
}

/// How often [`is_unanswered`] should be asked.
pub fn check_period() -> Duration {
    peer_timeout() / 6
}

/// Whether the other end of a TCP socket has been asked again and again, and has not answered for
/// nearly the whole time-out.
pub fn is_unanswered(socket: BorrowedFd) -> bool {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: `tcp_info` is plain data, and the kernel writes at most `len` bytes of it. For a
    // socket of another kind it writes none.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let place = (&raw mut info).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut len);
        info
    };
    // A receiver that is short of memory answers each retransmission without taking it, and the
    // pauses between them grow to minutes. So one must have been sent since the last answer, or be
    // long overdue because our own network is down.
    let resent = (ROUND_TRIP_MS..info.tcpi_last_ack_recv).contains(&info.tcpi_last_data_sent)
        || info.tcpi_last_ack_recv > info.tcpi_rto / 1000 * 3 / 2;
    (info.tcpi_probes >= 2 || info.tcpi_retransmits >= 2 && resent)
        && Duration::from_millis(info.tcpi_last_ack_recv.into()) >= peer_timeout() - check_period()
}

/// Says when to ask [`is_unanswered`] next. Every poll looks at it, so it reads the coarse clock.
#[derive(Default)]
pub(super) struct Timer(Option<Duration>);

impl Timer {
    /// The coarse clock lags by one tick of the kernel at most.
    const TICK: Duration = Duration::from_millis(10);

    fn now() -> Duration {
        ClockId::CLOCK_MONOTONIC_COARSE.now().expect("Linux has this clock").into()
    }

    /// Leaves a timer that is running as it is.
    pub fn start(&mut self) {
        self.0.get_or_insert_with(|| Self::now() + check_period());
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.0.is_some_and(|due| due <= Self::now())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.map(|due| Instant::now() + due.saturating_sub(Self::now()) + Self::TICK)
    }
}
