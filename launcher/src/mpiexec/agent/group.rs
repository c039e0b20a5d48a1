//! A rank's process group, which dies with the agent unless it is released.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsRawFd, RawFd};

use nix::errno::Errno;
use nix::unistd::Pid;

/// Linux's, which `libc` lacks.
const F_SETSIG: i32 = 10;

/// A pipe that has the kernel kill a process group once it is written to or closed. So even
/// `kill -9` of the agent leaves nothing, not even the child of a wrapper script.
pub struct KillPipe {
    writer: PipeWriter,
    /// The rank inherits it. This copy shares its settings.
    reader: PipeReader,
}

impl KillPipe {
    pub fn new() -> io::Result<Self> {
        io::pipe().map(|(reader, writer)| Self { writer, reader })
    }

    pub fn inherited_fd(&self) -> RawFd {
        self.reader.as_raw_fd()
    }

    fn control(&self, command: i32, argument: i32) -> i32 {
        // SAFETY: the callers' commands take a number, not a pointer.
        unsafe { libc::fcntl(self.inherited_fd(), command, argument) }
    }
}

pub struct ProcessGroup {
    leader: Pid,
    kill_pipe: KillPipe,
}

impl ProcessGroup {
    /// Makes `leader` lead a new group. Parent and child both call it, as either may run first.
    pub fn new(leader: Pid, kill_pipe: KillPipe) -> Self {
        // It fails only for the parent, once the child has done the same and run its program.
        let _ = nix::unistd::setpgid(leader, leader);
        kill_pipe.control(libc::F_SETOWN, -leader.as_raw());
        kill_pipe.control(F_SETSIG, libc::SIGKILL);
        kill_pipe.control(libc::F_SETFL, libc::O_ASYNC);
        Self { leader, kill_pipe }
    }

    pub fn leader(&self) -> Pid {
        self.leader
    }

    /// Returns whether the group has any member.
    pub fn signal(&self, signal: i32) -> bool {
        // An empty group's id may have been reused. The pipe's owner is 0 once its group is empty.
        self.kill_pipe.control(libc::F_GETOWN, 0) != 0
            // SAFETY: the call takes no pointer.
            && Errno::result(unsafe { libc::killpg(self.leader.as_raw(), signal) }).is_ok()
    }

    pub fn is_empty(&self) -> bool {
        !self.signal(0)
    }

    /// Lets the group outlive the agent.
    pub fn release(&self) {
        self.kill_pipe.control(libc::F_SETFL, 0);
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // Closing is not enough while another rank, which has yet to run its program, has a copy.
        let _ = self.kill_pipe.writer.write(&[0]);
    }
}
