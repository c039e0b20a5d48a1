//! Merging the ranks' output into one stream, so that their lines never mix.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::mpiexec::protocol::{RankId, Stream};

/// An unfinished line is shown once it is this long.
const MOST_HELD: usize = 1 << 20;

type Origin = (RankId, Stream);

pub struct Lines {
    hold: Duration,
    /// How long we have waited for output. Time spent waiting for a slow reader is left out.
    waited: Duration,
    held: BTreeMap<Origin, Unfinished>,
    /// Whose unfinished line was shown last.
    open: Option<Origin>,
    merged: Vec<u8>,
}

struct Unfinished {
    text: Vec<u8>,
    label: Vec<u8>,
    /// When it is shown regardless.
    due: Duration,
}

impl Lines {
    /// An unfinished line is shown after `hold`, since it may be a prompt.
    pub fn new(hold: Duration) -> Self {
        Self { hold, waited: Duration::ZERO, held: BTreeMap::new(), open: None, merged: Vec::new() }
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn note_wait(&mut self, time: Duration) {
        self.waited += time;
    }

    /// `label` goes before each line. Empty `bytes` end the rank's stream.
    pub fn add(&mut self, origin: Origin, label: &[u8], bytes: &[u8]) {
        let fresh = self.waited.saturating_add(self.hold);
        let (mut text, due) =
            self.held.remove(&origin).map_or((Vec::new(), fresh), |it| (it.text, it.due));
        let finished =
            bytes.iter().rposition(|&byte| byte == b'\n').map(|end| text.len() + end + 1);
        text.extend(bytes);
        let shown = match bytes.is_empty() || text.len() > MOST_HELD && finished.is_none() {
            true => text.len(),
            false => finished.unwrap_or(0),
        };
        self.show(origin, label, &text[..shown]);
        text.drain(..shown);
        if !text.is_empty() {
            let due = if shown > 0 { fresh } else { due };
            self.held.insert(origin, Unfinished { text, label: label.to_vec(), due });
        }
    }

    fn show(&mut self, origin: Origin, label: &[u8], text: &[u8]) {
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            if self.open.take_if(|open| *open != origin).is_some() {
                self.merged.push(b'\n');
            }
            if self.open.is_none() {
                self.merged.extend(label);
            }
            self.merged.extend(line);
            self.open = (!line.ends_with(b"\n")).then_some(origin);
        }
    }

    pub fn add_own(&mut self, line: &str) {
        self.merged.extend(self.open.take().map(|_| b'\n'));
        self.merged.extend(line.bytes());
    }

    /// What is ready to be written.
    pub fn take(&mut self, everything: bool) -> Vec<u8> {
        let now = self.waited;
        let overdue = self.held.extract_if(.., |_, line| everything || line.due <= now);
        for (origin, line) in Vec::from_iter(overdue) {
            self.show(origin, &line.label, &line.text);
        }
        std::mem::take(&mut self.merged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(label: bool, hold: Duration, pieces: &[(u32, &str)]) -> String {
        let mut lines = Lines::new(hold);
        let text = pieces.iter().flat_map(|&(rank, piece)| {
            let label = if label { format!("[{rank}] ") } else { String::new() };
            lines.add((RankId { job: 0, rank }, Stream::Out), label.as_bytes(), piece.as_bytes());
            lines.take(false)
        });
        String::from_utf8(text.collect()).unwrap()
    }

    #[test]
    fn lines_stay_whole() {
        let pieces = [(0, "a"), (1, "x\ny"), (0, "b\nc"), (1, "z\n"), (0, "")];
        assert_eq!(merged(false, Duration::from_secs(600), &pieces), "x\nab\nyz\nc");
        assert_eq!(merged(true, Duration::from_secs(600), &pieces), "[1] x\n[0] ab\n[1] yz\n[0] c");
    }

    #[test]
    fn a_line_that_was_shown_early_is_continued_or_ended() {
        let pieces = [(0, "a"), (0, "b"), (1, "x\n"), (0, "c\n")];
        assert_eq!(merged(true, Duration::ZERO, &pieces), "[0] ab\n[1] x\n[0] c\n");
    }
}
