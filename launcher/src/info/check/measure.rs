//! The measurement of one pair of nodes. Both ends run it, and both learn the whole result.

use std::time::{Duration, Instant};

use ferrule::p2p::Mode::Standard;
use ferrule::runtime::{engine, world};
use ferrule_transports::diagnostics::Ports;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::channel::{Channel, Result, Tag, wait};
use super::schedule::Turn;
use super::survey::{Link, Node, Pair, Speed};

/// The first message is long enough to go by RDMA on every rail.
const FIRST_LEN: usize = 1 << 20;

/// Messages grow up to this while each takes less than [`SHORT`], so that start-up costs vanish.
const LONGEST: usize = 16 << 20;
const SHORT: Duration = Duration::from_millis(10);

/// A measurement is repeated for about this long, within its least and most repetitions.
const TIME: Duration = Duration::from_millis(200);

pub fn pair(turn: &Turn, node: &Node, ports: &Ports) -> Pair {
    let channel = Channel { rank: turn.peer, tag: Tag::Measurement, deadline: turn.deadline };
    let end = End { channel, leads: turn.leads };
    let (peer, link) = match end.swap(&(node.clone(), ports.clone())) {
        Ok((peer, theirs)) => (Some(peer), end.link(ports, &theirs)),
        Err(cause) => (None, Err(cause)),
    };
    Pair { ends: turn.ends, peer, link }
}

struct End {
    channel: Channel,
    leads: bool,
}

impl End {
    fn link(&self, ours: &Ports, theirs: &Ports) -> Result<Link> {
        let first = self.in_turn(|| self.send_first(), || self.receive_first())?.0;
        let latency = self.in_turn(|| self.ping(), || self.echo())?.0;
        let (bandwidth, is_intact) = self.in_turn(|| self.stream(), || self.drain())?;
        let speed = Speed { first, latency, bandwidth };
        let (their_speed, theirs_is_intact) = self.swap(&(speed, is_intact))?;

        // Only now, since the link may have been replaced meanwhile.
        let now = || engine().describe_link(world().context(), self.channel.rank);
        let (transport, mut used) = wait(self.channel.deadline, now)?;
        let (mut ports, mut speeds) = ([ours, theirs], [speed, their_speed]);
        if !self.leads {
            ports.reverse();
            speeds.reverse();
            used.iter_mut().for_each(|ends| ends.reverse());
        }
        Ok(Link {
            transport: transport.to_string(),
            rails: ports[0].rails(ports[1], &used),
            possible_rails: ports[0].count_rails(ports[1]),
            speeds,
            is_intact: is_intact && theirs_is_intact,
        })
    }

    /// The leading end is `active` first and the other is `passive`, and then they change roles.
    fn in_turn<A, P>(
        &self,
        active: impl FnOnce() -> Result<A>,
        passive: impl FnOnce() -> Result<P>,
    ) -> Result<(A, P)> {
        if self.leads {
            return Ok((active()?, passive()?));
        }
        let passive = passive()?;
        Ok((active()?, passive))
    }

    fn swap<T: Serialize + DeserializeOwned>(&self, ours: &T) -> Result<T> {
        let send = || self.channel.send_value(ours, Standard);
        Ok(self.in_turn(send, || self.channel.receive_value())?.1)
    }

    /// Sends `bytes`, and returns the time until the answer.
    fn time(&self, bytes: &mut Vec<u8>, answer: &mut Vec<u8>) -> Result<Duration> {
        let start = Instant::now();
        self.channel.send(bytes, Standard)?;
        self.channel.receive(answer)?;
        Ok(start.elapsed())
    }

    /// An empty message answers a long one, and ends a series.
    fn send_nothing(&self) -> Result<()> {
        self.channel.send(&mut Vec::new(), Standard)
    }

    /// The time includes registration, and the move to another link if this one does not work.
    fn send_first(&self) -> Result<Duration> {
        self.time(&mut pattern(world().rank(), FIRST_LEN), &mut Vec::new())
    }

    fn receive_first(&self) -> Result<()> {
        self.channel.receive(&mut vec![0; FIRST_LEN])?;
        self.send_nothing()
    }

    /// Half of the median round trip of eight bytes.
    fn ping(&self) -> Result<Duration> {
        let (start, mut times) = (Instant::now(), Vec::new());
        let (mut word, mut answer) = (vec![0; 8], vec![0; 8]);
        while times.len() < 5 || times.len() < 2000 && start.elapsed() < TIME {
            times.push(self.time(&mut word, &mut answer)?);
        }
        self.send_nothing()?;
        times.sort_unstable();
        Ok(times[times.len() / 2] / 2)
    }

    fn echo(&self) -> Result<()> {
        let mut word = vec![0; 8];
        while self.channel.receive(&mut word)? > 0 {
            self.channel.send(&mut word, Standard)?;
        }
        Ok(())
    }

    /// The best rate of several long messages, in bytes per second.
    fn stream(&self) -> Result<f64> {
        let (start, mut best, mut count) = (Instant::now(), 0.0_f64, 0);
        let mut bytes = pattern(world().rank(), FIRST_LEN);
        while count < 2 || count < 12 && start.elapsed() < TIME {
            let took = self.time(&mut bytes, &mut Vec::new())?;
            (best, count) = (best.max(bytes.len() as f64 / took.as_secs_f64()), count + 1);
            if took < SHORT && bytes.len() < LONGEST {
                bytes = pattern(world().rank(), 4 * bytes.len());
            }
        }
        self.send_nothing().map(|()| best)
    }

    /// Whether the last message, which is the longest, had the right bytes.
    fn drain(&self) -> Result<bool> {
        let (mut room, mut last_len) = (vec![0; LONGEST], 0);
        while let len @ 1.. = self.channel.receive(&mut room)? {
            last_len = len;
            self.send_nothing()?;
        }
        Ok(room[..last_len] == pattern(self.channel.rank, last_len))
    }
}

/// Its period is a prime, so that a piece in the wrong place shows.
fn pattern(rank: u32, len: usize) -> Vec<u8> {
    let period = Vec::from_iter((0..251).map(|index| ((index + rank) % 251) as u8));
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}
