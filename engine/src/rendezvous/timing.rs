//! Whether a path on which the CPU copies beats the link, for a sender that is ready to help.
//!
//! Such a sender either puts half of the message while the receiver gets the other half, or sends
//! fragments while the receiver takes them. Both ways are timed now and then.

use std::time::Instant;

use ferrule_transports::race::{Race, Turn, Way};

use crate::ids::RequestId;
use crate::packet::Part;

/// The lengths of the first class begin here, and each class spans a factor of four.
const FIRST_CLASS: usize = 32 << 10;

/// What a receiver has learnt of one peer. Fragments are the usual way.
#[derive(Default)]
pub struct Timings {
    classes: [Race; 5],
    trial: Option<Trial>,
}

struct Trial {
    receive: RequestId,
    way: Way,
    len: usize,
    start: Instant,
}

impl Timings {
    fn class(&mut self, len: usize) -> &mut Race {
        let class = (len / FIRST_CLASS).max(1).ilog(4) as usize;
        &mut self.classes[class.min(self.classes.len() - 1)]
    }

    /// A transfer that has to queue behind others cannot be timed.
    pub fn prefers_path(&mut self, Part { receive, len, .. }: Part, is_alone: bool) -> bool {
        if !is_alone {
            return self.class(len).winner() != Way::Usual;
        }
        let turn = self.class(len).next_turn();
        if let Turn::Timed(way) = turn {
            self.trial = Some(Trial { receive, way, len, start: Instant::now() });
        }
        turn.way() != Way::Usual
    }

    pub fn finished(&mut self, request: RequestId) {
        if let Some(Trial { way, len, start, .. }) = self.trial.take_if(|it| it.receive == request)
        {
            self.class(len).record(way, start.elapsed(), len);
        }
    }
}
