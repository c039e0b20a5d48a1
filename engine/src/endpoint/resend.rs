//! Carries the stream of frames on from a link that was cut.
//!
//! Each end numbers the frames of both directions, so no header carries a number. Its first frame on
//! the successor is `Resume`, with how many it has received. It sends nothing more until it has the
//! peer's, and then resends from there. `Resume` itself is not numbered.

use std::collections::VecDeque;

use ferrule_transports::{Header, Retry};

use crate::packet::{CONTROL, Control};

pub type Frame = (Header, Box<[u8]>);

/// One link's place in the stream. The default is that of a link with which the stream begins.
#[derive(Default)]
pub struct Resend {
    /// How many frames earlier links have delivered.
    received: u32,
    /// The number of the first frame to go out on this link, as far as we know.
    first: u32,
    /// Those that have yet to go out again.
    frames: VecDeque<Frame>,
    ours: Handshake,
    theirs: Handshake,
}

/// How far one end's `Resume` is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Handshake {
    #[default]
    NotNeeded,
    Due,
    Done,
}

impl Resend {
    /// The successor's, given the link's counts and the last frames that it took.
    pub fn after_cut(self, [sent, received]: [u32; 2], mut kept: VecDeque<Frame>) -> Self {
        kept.pop_front_if(|(header, payload)| {
            header.kind() == CONTROL && matches!(Control::decode(payload), Some(Control::Resume(_)))
        });
        let numbered = |all: u32, it| all.wrapping_sub(u32::from(it == Handshake::Done));
        let next = self.first.wrapping_add(numbered(sent, self.ours));
        let first = next.wrapping_sub(kept.len() as u32);
        kept.extend(self.frames);
        let received = self.received.wrapping_add(numbered(received, self.theirs));
        Self { received, first, frames: kept, ours: Handshake::Due, theirs: Handshake::Due }
    }

    /// Takes the peer's `Resume`. `None` if it breaks the protocol.
    pub fn hear(&mut self, received: u32) -> Option<()> {
        let delivered = received.wrapping_sub(self.first) as usize;
        (self.theirs == Handshake::Due && delivered <= self.frames.len()).then(|| {
            self.frames.drain(..delivered);
            (self.first, self.theirs) = (received, Handshake::Done);
        })
    }

    /// Sends what it can, and returns how many frames went out again.
    pub fn flush(&mut self, mut send: impl FnMut(Header, &[u8]) -> Result<(), Retry>) -> usize {
        if self.ours == Handshake::Due {
            let (header, payload) = Control::Resume(self.received).encode();
            let Ok(()) = send(header, &payload) else { return 0 };
            self.ours = Handshake::Done;
        }
        let before = self.frames.len();
        let has_heard = self.theirs == Handshake::Done;
        while self.frames.pop_front_if(|it| has_heard && send(it.0, &it.1).is_ok()).is_some() {}
        before - self.frames.len()
    }

    /// Until then, nothing else may be sent or started.
    pub fn is_complete(&self) -> bool {
        ![self.ours, self.theirs].contains(&Handshake::Due) && self.frames.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::EAGER;

    #[derive(Default)]
    struct End {
        resend: Resend,
        /// All that it has sent on this link, and how much of that the other end has taken.
        wire: Vec<Frame>,
        taken: usize,
        /// The next number to send, and the next that must arrive.
        next: [u32; 2],
    }

    /// The frames carry their own numbers, which start just short of the wrap.
    #[test]
    fn no_frame_is_lost_or_doubled_wherever_the_cuts_fall() {
        const START: u32 = u32::MAX - 20;
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut ends = [(); 2].map(|()| End {
                resend: Resend { received: START, first: START, ..Resend::default() },
                next: [START; 2],
                ..End::default()
            });
            for step in 0..1000 {
                let is_settling = step >= 300;
                let [me, other] = &mut ends;
                let (me, other) = if random.bool() { (me, other) } else { (other, me) };
                match random.u8(..16) {
                    0 if !is_settling => {
                        let counts = [[me.wire.len(), other.taken], [other.wire.len(), me.taken]];
                        for (end, counts) in [me, other].into_iter().zip(counts) {
                            let acknowledged = random.usize(..=std::mem::take(&mut end.taken));
                            let kept = std::mem::take(&mut end.wire).split_off(acknowledged);
                            let old = std::mem::take(&mut end.resend);
                            end.resend = old.after_cut(counts.map(|it| it as u32), kept.into());
                        }
                    }
                    1..8 if !me.resend.is_complete() => {
                        me.resend.flush(|header, payload| {
                            let frame = (header, payload.into());
                            random.bool().then(|| me.wire.push(frame)).ok_or(Retry)
                        });
                    }
                    1..8 if !is_settling => {
                        me.wire.push((Header::new(EAGER, [me.next[0], 0, 0], 0), [].into()));
                        me.next[0] = me.next[0].wrapping_add(1);
                    }
                    _ => {
                        let Some((header, payload)) = other.wire.get(other.taken) else { continue };
                        other.taken += 1;
                        if let Some(Control::Resume(count)) = Control::decode(payload) {
                            me.resend.hear(count).unwrap();
                        } else {
                            assert_eq!(header.words[0], me.next[1], "seed {seed}");
                            me.next[1] = me.next[1].wrapping_add(1);
                        }
                    }
                }
            }
            assert_eq!(ends[0].next, [ends[1].next[1], ends[1].next[0]], "seed {seed}");
        }
    }
}
