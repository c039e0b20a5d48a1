//! Messages to the user, each naming the rank and host that it comes from.

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, Sender};

use tracing::level_filters::LevelFilter;

use crate::{host_name, settings};

static RANK: OnceLock<u32> = OnceLock::new();
static READER: OnceLock<Sender<String>> = OnceLock::new();

/// Names this process in later messages, and turns on `tracing` output if the user asked for it.
pub fn start(rank: u32) {
    let level = *settings::engine::LOG.get();
    if RANK.set(rank).is_ok() && level != LevelFilter::OFF {
        let subscriber =
            tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr);
        // A Rust program that has its own subscriber keeps it.
        let _ = subscriber.with_ansi(false).try_init();
    }
}

/// "rank 3 on node1", or only the host before the rank is known.
pub fn whoami() -> String {
    match RANK.get() {
        Some(rank) => format!("rank {rank} on {}", host_name()),
        None => format!("process {} on {}", std::process::id(), host_name()),
    }
}

/// For a tool that puts the library's messages in its own report. They are not printed for as long
/// as the receiver lives. Only a process's first call gets any.
pub fn divert() -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    let _ = READER.set(sender);
    receiver
}

/// Prints one line to standard error, in one write so that ranks do not mix.
pub fn tell(message: impl Display) {
    if READER.get().is_some_and(|reader| reader.send(message.to_string()).is_ok()) {
        return;
    }
    let line = format!("ferrule: {}: {message}\n", whoami());
    // There is nowhere left to report that standard error is closed.
    let _ = std::io::stderr().write_all(line.as_bytes());
}
