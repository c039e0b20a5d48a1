//! Passing standard input on, one piece at a time, so that a rank that does not read costs nothing.

use std::io::{self, IsTerminal, Read};
use std::sync::mpsc;
use std::time::Duration;

use super::Event;

/// Returns the way to ask for each piece after the first.
pub fn forward(mailbox: mpsc::Sender<Event>) -> mpsc::Sender<()> {
    let (more, wanted) = mpsc::channel();
    std::thread::spawn(move || {
        while mailbox.send(Event::Input(next_piece())).is_ok() && wanted.recv().is_ok() {}
    });
    more
}

/// Empty at the end.
fn next_piece() -> Vec<u8> {
    let mut piece = vec![0; 64 << 10];
    loop {
        match io::stdin().read(&mut piece) {
            Ok(len) => return piece[..len].to_vec(),
            // A terminal refuses for as long as we are in the background.
            Err(error)
                if error.kind() == io::ErrorKind::WouldBlock || io::stdin().is_terminal() =>
            {
                std::thread::sleep(Duration::from_millis(200));
            }
            Err(_) => return Vec::new(),
        }
    }
}
