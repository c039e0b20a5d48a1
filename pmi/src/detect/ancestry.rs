//! What `/proc` shows of this process and of those that started it.

use std::os::unix::ffi::OsStrExt;

/// A process whose files we may read.
pub struct Process {
    pub id: u32,
    pub parent: u32,
    pub has_terminal: bool,
    /// A bit for each of the first 31 signals.
    ignored_signals: u64,
}

impl Process {
    pub fn with_id(id: u32) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{id}/stat")).ok()?;
        // The program's name is the second field, and may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace());
        // The numbers are those of proc(5).
        let field = |number: usize| fields.get(number - 3).copied();
        Some(Self {
            id,
            parent: field(4)?.parse().ok()?,
            has_terminal: field(7)? != "0",
            ignored_signals: field(33)?.parse().ok()?,
        })
    }

    pub fn arguments(&self) -> Vec<String> {
        let bytes = std::fs::read(format!("/proc/{}/cmdline", self.id)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
    }

    /// Whether its parent can be seen, and has no other child.
    pub fn is_only_child(&self) -> bool {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut all =
            entries.filter_map(|it| Self::with_id(it.file_name().to_str()?.parse().ok()?));
        Self::with_id(self.parent).is_some()
            && all.all(|other| other.parent != self.parent || other.id == self.id)
    }

    /// Whether it started with our value of the variable `name`. `None` if it does not let us see.
    pub fn shares(&self, name: &str) -> Option<bool> {
        let variables = std::fs::read(format!("/proc/{}/environ", self.id)).ok()?;
        let mut variables = variables.split(|&byte| byte == 0);
        let theirs = variables.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        Some(theirs == std::env::var_os(name).as_ref().map(|value| value.as_bytes()))
    }

    /// Whether it is a shell that reads commands from a terminal. Such a shell controls jobs, and
    /// so ignores the signal that stops them.
    pub fn is_interactive_shell(&self) -> bool {
        let gives_command =
            |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
        self.has_terminal
            && self.ignored_signals & 1 << (libc::SIGTSTP - 1) != 0
            && !self.arguments().iter().skip(1).any(gives_command)
    }
}

/// This process, its parent and so on, as far as they can be seen.
pub fn lineage() -> impl Iterator<Item = Process> {
    std::iter::successors(Process::with_id(std::process::id()), |it| Process::with_id(it.parent))
}

/// Through how many generations our value of the variable `name` has come down.
pub fn depth(name: &str) -> usize {
    lineage().take_while(|process| process.shares(name) == Some(true)).count()
}
