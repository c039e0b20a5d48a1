//! Frames in order and exactly once, over packets that may be lost, doubled or reordered. It does no
//! I/O and reads no clock.
//!
//! Every packet tells which of the peer's have arrived: all up to a number, and a bitmap of later
//! ones. A packet counts as lost once one that was sent after it has arrived. After a time-out only
//! the oldest is sent again, since the peer may just be computing; the answer shows what else is
//! missing. A loss halves the window, and each acknowledged packet widens it.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::Header;
use crate::verbs::MAX_PAYLOAD;

/// The bitmap reaches this far.
const LARGEST_WINDOW: usize = u64::BITS as usize;
const FIRST_WINDOW: usize = 16;
const SMALLEST_WINDOW: usize = 2;

/// An acknowledgement waits for a packet that can carry it, but only so long and for so many.
const ACK_DELAY: Duration = Duration::from_micros(500);
const PACKETS_PER_ACK: u8 = 8;

const SHORTEST_TIMEOUT: Duration = Duration::from_millis(2);
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(1);

/// A peer that computes answers a probe within about this time.
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

/// What precedes a packet's part of a frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prefix {
    /// `None` for a bare acknowledgement.
    pub number: Option<u32>,
    /// The first number that has not arrived. Bit `i` of the bitmap stands for `i` further on.
    acknowledged: u32,
    bitmap: u64,
    wants_ack: bool,
}

impl Prefix {
    pub const SIZE: usize = 17;

    pub fn write(self, to: &mut [u8]) {
        to[..4].copy_from_slice(&self.number.unwrap_or(0).to_le_bytes());
        to[4..8].copy_from_slice(&self.acknowledged.to_le_bytes());
        to[8..16].copy_from_slice(&self.bitmap.to_le_bytes());
        to[16] = u8::from(self.number.is_some()) | u8::from(self.wants_ack) << 1;
    }

    /// It also returns the rest.
    pub fn read(from: &[u8]) -> Option<(Self, &[u8])> {
        let (&number, rest) = from.split_first_chunk()?;
        let (&acknowledged, rest) = rest.split_first_chunk()?;
        let (&bitmap, rest) = rest.split_first_chunk()?;
        let (&flags, rest) = rest.split_first()?;
        let prefix = Self {
            number: (flags & 1 != 0).then_some(u32::from_le_bytes(number)),
            acknowledged: u32::from_le_bytes(acknowledged),
            bitmap: u64::from_le_bytes(bitmap),
            wants_ack: flags & 2 != 0,
        };
        Some((prefix, rest))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Due,
    /// As this transmission of the stream's.
    Sent(u64),
    /// The peer holds it, until an earlier one arrives.
    Held,
}

struct Packet {
    /// The number of its frame, and its bytes of that. A probe has none.
    part: Option<(u32, Range<usize>)>,
    state: State,
    first_sent: Option<Instant>,
    is_resent: bool,
}

/// A packet to put on the wire.
pub struct Transmission<'a> {
    pub prefix: Prefix,
    pub body: &'a [u8],
    pub is_resent: bool,
}

pub struct Stream {
    /// The most bytes after a prefix.
    body: usize,

    /// Each is a header and a payload, and is kept until the peer has delivered it.
    frames: VecDeque<Box<[u8]>>,
    first_frame: u32,
    packets: VecDeque<Packet>,
    first_packet: u32,
    transmissions: u64,
    window: usize,
    /// Losses up to this transmission have narrowed the window already.
    narrowed_at: u64,
    round_trip: Duration,
    timeout: Duration,
    /// Since when the oldest packet has been waited for, and when it is due again.
    timer: Option<[Instant; 2]>,

    expected: u32,
    /// By their distance from `expected`.
    early: VecDeque<Option<Box<[u8]>>>,
    /// The start of the next frame.
    partial: Vec<u8>,
    delivered: u32,
    unacknowledged: u8,
    ack_due: Option<Instant>,
}

/// Sending.
impl Stream {
    /// Takes the first packet's number outward and inward, and the most bytes after a prefix.
    pub fn new([first_packet, expected]: [u32; 2], body: usize) -> Self {
        Self {
            body,
            frames: VecDeque::new(),
            first_frame: 0,
            packets: VecDeque::new(),
            first_packet,
            transmissions: 0,
            window: FIRST_WINDOW,
            narrowed_at: 0,
            round_trip: SHORTEST_TIMEOUT,
            timeout: 2 * SHORTEST_TIMEOUT,
            timer: None,
            expected,
            early: VecDeque::new(),
            partial: Vec::new(),
            delivered: 0,
            unacknowledged: 0,
            ack_due: None,
        }
    }

    pub fn has_room(&self) -> bool {
        self.packets.len() < self.window
    }

    /// Whether the peer has delivered every frame.
    pub fn is_flushed(&self) -> bool {
        self.frames.is_empty()
    }

    /// For how many packets it holds memory, in both directions.
    pub fn held(&self) -> usize {
        self.packets.len() + self.early.len()
    }

    /// The frames that it has taken, and those that it has delivered. The counts wrap.
    pub fn counts(&self) -> [u32; 2] {
        [self.first_frame.wrapping_add(self.frames.len() as u32), self.delivered]
    }

    /// The last frames that it has taken: at least all that the peer may lack.
    pub fn unfinished(&self) -> impl Iterator<Item = (Header, Box<[u8]>)> {
        self.frames.iter().filter_map(|frame| split(frame)).map(|(it, rest)| (it, rest.into()))
    }

    /// `fill` writes the payload.
    pub fn push(&mut self, header: Header, fill: impl FnOnce(&mut [u8])) {
        let (len, [number, _]) = (Header::SIZE + header.payload_len(), self.counts());
        let mut frame = vec![0; len].into_boxed_slice();
        frame[..Header::SIZE].copy_from_slice(&header.to_bytes());
        fill(&mut frame[Header::SIZE..]);
        self.frames.push_back(frame);
        for start in (0..len).step_by(self.body) {
            self.push_packet(Some((number, start..len.min(start + self.body))));
        }
    }

    /// Has the peer asked for an answer, unless it owes one already. Whether it did so.
    pub fn probe(&mut self) -> bool {
        let is_idle = self.packets.is_empty();
        if is_idle {
            self.push_packet(None);
        }
        is_idle
    }

    fn push_packet(&mut self, part: Option<(u32, Range<usize>)>) {
        self.packets.push_back(Packet {
            part,
            state: State::Due,
            first_sent: None,
            is_resent: false,
        });
    }

    fn next_due(&self) -> Option<usize> {
        self.packets.iter().take(self.window).position(|packet| packet.state == State::Due)
    }

    pub fn has_transmission(&self, now: Instant) -> bool {
        self.next_due().is_some() || self.ack_due.is_some_and(|due| due <= now)
    }

    /// The next packet that is due, or else a bare acknowledgement.
    pub fn transmit(&mut self, now: Instant) -> Transmission<'_> {
        (self.unacknowledged, self.ack_due) = (0, None);
        let bits = self.early.iter().enumerate().map(|(at, it)| u64::from(it.is_some()) << at);
        let mut prefix =
            Prefix { acknowledged: self.expected, bitmap: bits.sum(), ..Prefix::default() };
        let Some(index) = self.next_due() else {
            return Transmission { prefix, body: &[], is_resent: false };
        };
        self.transmissions += 1;
        let packet = &mut self.packets[index];
        packet.state = State::Sent(self.transmissions);
        packet.is_resent = packet.first_sent.is_some();
        packet.first_sent.get_or_insert(now);
        prefix.number = Some(self.first_packet.wrapping_add(index as u32));
        prefix.wants_ack = packet.is_resent || packet.part.is_none() || index + 1 == self.window;
        let timeout = if packet.part.is_some() { self.timeout } else { PROBE_TIMEOUT };
        let [_, due] = self.timer.get_or_insert([now, now + timeout]);
        *due = (*due).min(now + timeout);
        let body = packet.part.clone().map_or(&[][..], |(frame, range)| {
            &self.frames[frame.wrapping_sub(self.first_frame) as usize][range]
        });
        Transmission { prefix, body, is_resent: packet.is_resent }
    }

    /// When [`Self::expire`] or a transmission is due at the latest.
    pub fn deadline(&self) -> Option<Instant> {
        self.timer.map(|[_, due]| due).into_iter().chain(self.ack_due).min()
    }

    /// If the oldest packet has timed out, returns for how long it has been waited for.
    pub fn expire(&mut self, now: Instant) -> Option<Duration> {
        let [since, _] = self.timer.filter(|[_, due]| *due <= now)?;
        let waited = now - since;
        self.timeout = LONGEST_TIMEOUT.min(waited.max(2 * self.timeout));
        self.timer = Some([since, now + self.timeout]);
        self.packets[0].state = State::Due;
        Some(waited)
    }

    /// Whether the peer has taken anything new but a probe.
    fn acknowledge(&mut self, prefix: Prefix, now: Instant) -> bool {
        let count = prefix.acknowledged.wrapping_sub(self.first_packet) as usize;
        if count > self.packets.len() {
            return false;
        }
        let (mut latest, mut has_data) = (0, false);
        for (index, packet) in self.packets.iter_mut().enumerate().take(LARGEST_WINDOW) {
            if index >= count && prefix.bitmap >> (index - count) & 1 == 0 {
                continue;
            }
            if let State::Sent(transmission) = std::mem::replace(&mut packet.state, State::Held) {
                latest = latest.max(transmission);
                self.window = LARGEST_WINDOW.min(self.window + 1);
                let is_sample = packet.part.is_some() && !packet.is_resent;
                if let Some(sent) = packet.first_sent.filter(|_| is_sample) {
                    self.round_trip =
                        (7 * self.round_trip + now.saturating_duration_since(sent)) / 8;
                }
            }
        }
        for packet in &mut self.packets {
            if let State::Sent(transmission) = packet.state
                && transmission < latest
            {
                packet.state = State::Due;
                if transmission > self.narrowed_at {
                    self.window = SMALLEST_WINDOW.max(self.window / 2);
                    self.narrowed_at = self.transmissions;
                }
            }
        }
        for (_, range) in self.packets.drain(..count).filter_map(|packet| packet.part) {
            has_data = true;
            if self.frames.pop_front_if(|frame| frame.len() == range.end).is_some() {
                self.first_frame = self.first_frame.wrapping_add(1);
            }
        }
        if count > 0 {
            self.first_packet = prefix.acknowledged;
            self.timeout = (2 * self.round_trip).clamp(SHORTEST_TIMEOUT, PROBE_TIMEOUT);
            self.timer = (!self.packets.is_empty()).then(|| [now, now + self.timeout]);
        }
        has_data
    }

    /// Since when the oldest packet has been waited for.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.timer.map(|[since, _]| since)
    }

    /// Gives back the memory of the queues, if they are empty.
    pub fn shrink(&mut self) {
        if self.held() == 0 && self.partial.is_empty() {
            (self.frames, self.packets, self.early, self.partial) = Default::default();
        }
    }
}

/// Receiving.
impl Stream {
    /// Takes a packet, and delivers the frames that it completes. One that is early is dropped unless
    /// `may_hold`. Returns whether data has moved, or `None` if the peer has broken the protocol.
    pub fn receive(
        &mut self,
        (prefix, body): (Prefix, &[u8]),
        may_hold: bool,
        now: Instant,
        mut deliver: impl FnMut(Header, &[u8]),
    ) -> Option<bool> {
        let mut moved = self.acknowledge(prefix, now);
        let Some(number) = prefix.number else { return Some(moved) };
        let distance = number.wrapping_sub(self.expected) as usize;
        self.unacknowledged = self.unacknowledged.saturating_add(1);
        let is_plain = distance == 0 && self.early.is_empty() && !prefix.wants_ack;
        match is_plain && self.unacknowledged < PACKETS_PER_ACK {
            true => _ = self.ack_due.get_or_insert(now + ACK_DELAY),
            false => self.ack_due = Some(now),
        }
        if distance == 0 {
            moved |= self.take(body, &mut deliver)?;
            while let Some(body) = self.early.front_mut().and_then(Option::take) {
                moved |= self.take(&body, &mut deliver)?;
            }
        } else if distance < LARGEST_WINDOW && may_hold {
            self.early.resize(self.early.len().max(distance + 1), None);
            self.early[distance].get_or_insert_with(|| body.into());
        }
        Some(moved)
    }

    /// For the packet that is expected. Whether it has data.
    fn take(&mut self, body: &[u8], deliver: &mut impl FnMut(Header, &[u8])) -> Option<bool> {
        self.expected = self.expected.wrapping_add(1);
        self.early.pop_front();
        if body.is_empty() {
            return Some(false);
        }
        let is_first = self.partial.is_empty();
        if !is_first {
            self.partial.extend_from_slice(body);
        }
        let (header, payload) = split(if is_first { body } else { &self.partial })?;
        (payload.len()..=MAX_PAYLOAD).contains(&header.payload_len()).then_some(())?;
        if payload.len() == header.payload_len() {
            deliver(header, payload);
            self.delivered = self.delivered.wrapping_add(1);
            self.partial = Vec::new();
        } else if is_first {
            self.partial.reserve_exact(Header::SIZE + header.payload_len());
            self.partial.extend_from_slice(body);
        }
        Some(true)
    }

    /// Has an acknowledgement that is owed go out without delay.
    pub fn hasten_ack(&mut self, now: Instant) {
        self.ack_due = self.ack_due.map(|_| now);
    }
}

fn split(frame: &[u8]) -> Option<(Header, &[u8])> {
    frame.split_first_chunk().map(|(&header, rest)| (Header::from_bytes(header), rest))
}
