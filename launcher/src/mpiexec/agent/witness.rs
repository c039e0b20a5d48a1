//! Whether the ranks have had a signal already.
//!
//! Some batch systems signal only the process that they started, and others all its descendants.
//! So under one, an agent has a child that does nothing but report its signals. What that child
//! has got, the ranks have got too.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;

use crate::mpiexec::hosts::scheduler;
use crate::mpiexec::{OWN_PATH, WITNESS_FLAG, signals};

#[derive(Default)]
pub struct Witness {
    /// When each signal last came.
    seen: Arc<Mutex<HashMap<i32, Instant>>>,
}

impl Witness {
    /// Outside a batch job, or if the child cannot start, it has never seen anything.
    pub fn start() -> Self {
        let witness = Self::default();
        if scheduler::is_in_job() {
            let seen = witness.seen.clone();
            let _ = std::thread::Builder::new().spawn(move || watch(&seen));
        }
        witness
    }

    /// Whether `signal` has just reached the ranks. It says so once for each time.
    pub fn take(&self, signal: i32) -> bool {
        let time = self.seen.lock().expect("nothing panics under this lock").remove(&signal);
        time.is_some_and(|time| time.elapsed() < signals::LONGEST_SPREAD)
    }
}

fn watch(seen: &Mutex<HashMap<i32, Instant>>) -> Option<()> {
    let (mut ours, theirs) = UnixStream::pair().ok()?;
    let mut command = Command::new(OWN_PATH.as_ref()?);
    // Like the ranks, it is outside the terminal's process group.
    command.arg(WITNESS_FLAG).process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.stdin(OwnedFd::from(theirs)).spawn().ok()?;
    drop(command);
    let mut signal = [0];
    while ours.read_exact(&mut signal).is_ok() {
        seen.lock().ok()?.insert(signal[0].into(), Instant::now());
    }
    child.wait().ok().map(drop)
}

/// The child's side. Standard input is its socket, whose end is the agent's.
pub fn report_signals() -> Result<()> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut reported = signals::for_ranks();
    std::thread::spawn(move || reported.try_for_each(|signal| socket.write_all(&[signal as u8])));
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
