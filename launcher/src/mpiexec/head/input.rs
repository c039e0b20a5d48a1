//! Passing standard input on, one piece at a time, so that a rank that does not read costs nothing.

use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::time::Duration;

use nix::poll::PollFlags;

use super::Event;
use crate::mpiexec::stdio;

/// How often a terminal is tried while we are in the background.
const RETRY: Duration = Duration::from_millis(200);

/// Returns the way to ask for each piece.
pub fn forward(event_sender: mpsc::Sender<Event>) -> mpsc::Sender<()> {
    let (more, wanted) = mpsc::channel();
    std::thread::spawn(move || {
        while wanted.recv().is_ok() && event_sender.send(Event::Input(next_piece())).is_ok() {}
    });
    more
}

/// Empty at the end.
fn next_piece() -> io::Result<Vec<u8>> {
    let mut piece = vec![0; 64 << 10];
    let is_terminal = io::stdin().is_terminal();
    loop {
        match io::stdin().read(&mut piece) {
            Ok(len) => return Ok(piece[..len].to_vec()),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                stdio::wait(io::stdin().as_fd(), PollFlags::POLLIN);
            }
            Err(_) if io::stdin().is_terminal() => std::thread::sleep(RETRY),
            // The terminal has been hung up, which ends the input and loses nothing.
            Err(_) if is_terminal => return Ok(Vec::new()),
            Err(error) => return Err(error),
        }
    }
}
