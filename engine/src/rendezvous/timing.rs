//! Whether a path on which the CPU copies beats the link, for a sender that is ready to help.
//!
//! By the link, the sender packs fragments while the receiver takes them. By the path, each copies
//! half of the message, or in an exchange all that it receives. Both ways are timed now and then.

use std::time::Instant;

use ferrule_transports::race::{Race, Turn, Way};

use crate::ids::RequestId;
use crate::packet::Part;

/// The lengths of the first class begin here, and each class spans a factor of four.
const FIRST_CLASS: usize = 32 << 10;

#[derive(Clone, Copy)]
pub enum Role {
    Send,
    Receive,
}

/// What a receiver has learnt of one peer. Fragments are the usual way.
#[derive(Default)]
pub struct Timings {
    /// One way, and in an exchange.
    classes: [[Race; 5]; 2],
    /// By role, the messages that are under way.
    open: [u32; 2],
    /// Of the receives since none was under way.
    bytes_in_row: usize,
    /// That of the last receive's buffer.
    last_address: Option<usize>,
    trial: Option<Trial>,
}

struct Trial {
    part: Part,
    is_exchange: bool,
    way: Way,
    start: Instant,
}

impl Timings {
    fn class(&mut self, len: usize, is_exchange: bool) -> &mut Race {
        let races = &mut self.classes[usize::from(is_exchange)];
        let class = (len / FIRST_CLASS).max(1).ilog(4) as usize;
        &mut races[class.min(races.len() - 1)]
    }

    /// A buffer that is received into again takes no more of the cache, and is not counted again.
    pub fn started(&mut self, role: Role, address: Option<usize>, len: usize) {
        self.open[role as usize] += 1;
        if let Role::Receive = role
            && std::mem::replace(&mut self.last_address, address) != address
        {
            self.bytes_in_row = self.bytes_in_row.saturating_add(len);
        }
    }

    pub fn bytes_in_row(&self) -> usize {
        self.bytes_in_row
    }

    /// Whether the peer has a message of ours to copy.
    pub fn is_exchange(&self) -> bool {
        self.open[Role::Send as usize] > 0
    }

    /// For a receive that has been started. Only the first of a row is timed.
    pub fn prefers_path(&mut self, part: Part) -> bool {
        let is_exchange = self.is_exchange();
        if self.open[Role::Receive as usize] > 1 {
            let way = self.class(part.len, is_exchange).pass_turn();
            // A copy by the path would overtake the fragments that are being timed.
            return way != Way::Usual && self.trial.as_ref().is_none_or(|it| it.way != Way::Usual);
        }
        let turn = self.class(part.len, is_exchange).next_turn();
        if let Turn::Timed(way) = turn {
            self.trial = Some(Trial { part, is_exchange, way, start: Instant::now() });
        }
        turn.way() != Way::Usual
    }

    pub fn finished(&mut self, request: RequestId, role: Role) {
        self.open[role as usize] -= 1;
        if self.open[Role::Receive as usize] == 0 {
            (self.bytes_in_row, self.last_address) = (0, None);
        }
        if let Some(Trial { part, is_exchange, way, start }) =
            self.trial.take_if(|it| it.part.receive == request)
        {
            self.class(part.len, is_exchange).record(way, start.elapsed(), part.len);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Receives a row of messages, of which those by fragments are slow. How many took the path.
    fn receive_row(timings: &mut Timings, messages: u32) -> usize {
        let part =
            |id| Part { send: RequestId(0), receive: RequestId(id), offset: 0, len: 1 << 20 };
        let by_path = (0..messages).map(part).filter(|&part| {
            timings.started(Role::Receive, Some(part.receive.index() << 20), part.len);
            timings.prefers_path(part)
        });
        let by_path = by_path.count();
        assert_eq!(timings.bytes_in_row(), (messages as usize) << 20);
        if let Some(trial) = timings.trial.as_mut().filter(|it| it.way == Way::Usual) {
            assert_eq!(by_path, 0);
            trial.start -= Duration::from_secs(10);
        }
        (0..messages).for_each(|id| timings.finished(RequestId(id), Role::Receive));
        by_path
    }

    #[test]
    fn messages_that_always_queue_find_the_faster_way_and_exchanges_their_own() {
        let mut timings = Timings::default();
        let rows = Vec::from_iter((0..10).map(|_| receive_row(&mut timings, 64)));
        assert_eq!((rows[0], rows[7]), (0, 64));
        timings.started(Role::Send, None, 1 << 20);
        assert_eq!(receive_row(&mut timings, 8), 0);
    }

    #[test]
    fn a_row_into_one_buffer_counts_it_once() {
        let mut timings = Timings::default();
        (0..64).for_each(|_| timings.started(Role::Receive, Some(4096), 1 << 20));
        assert_eq!(timings.bytes_in_row(), 1 << 20);
    }
}
