//! Flow control: a frame takes the queue only if a receive is posted for it.
//!
//! Each end counts the frames that it has delivered. That count acknowledges the frames that the
//! sender keeps, and it is also the credit: the sender may be a *window* of frames ahead of it.
//! Every packet carries the count. Where too few go back, the receiver writes it to the sender's
//! credit word, which takes no receive and so can never be refused.
//!
//! A write wakes nobody. So a sender that runs out says so, and the answer wakes it and may enlarge
//! its window. Signals take no credit, since a link never has more than a few under way.

use super::device::{Device, RemoteOp, Verb};
use super::kept::Kept;
use super::packet::{self, Credit, OVERHEAD, Prefix, Signal};
use super::rail::Rail;
use super::{Link, Verbs, ring};
use crate::LinkId;

/// The count is written once frames of this weight in all are unreported. Each weighs one at
/// least, so that is half a ring at most.
const REPORT_AT: i32 = ring::SLOTS as i32 / 2;

/// A long frame holds one of the sender's buffers, so it is reported sooner.
const LONG_WEIGHT: i32 = 8;

/// A window that runs out is doubled, or grows by this much if that is more.
const SMALLEST_GROWTH: usize = 24;

/// Our credit with the peer.
pub struct Outbound {
    /// How many frames may be kept before a send by each way has to look for room.
    pub ring_room: u32,
    pub queue_room: u32,
    window: u32,
    /// That of the next packet.
    sequence: u16,
    /// What the credit word held when it was last taken.
    seen: Credit,
    /// We wait for [`Signal::Window`].
    is_asking: bool,
}

impl Outbound {
    pub fn new(window: u32) -> Self {
        Self {
            ring_room: 0,
            queue_room: 0,
            window,
            sequence: 0,
            seen: Credit::from_bits(0),
            is_asking: false,
        }
    }

    #[inline(always)]
    pub fn next_prefix(&mut self, delivered: u32) -> Prefix {
        let sequence = self.sequence;
        self.sequence = sequence.wrapping_add(1);
        Prefix { sequence, delivered, ..Prefix::default() }
    }

    pub fn window(&self) -> u32 {
        self.window
    }

    /// To be called when the window or the number of slots has changed.
    pub fn measure_room(&mut self, kept: &Kept) {
        self.ring_room = kept.capacity().min(ring::SLOTS);
        self.queue_room = kept.capacity().min(self.window);
    }
}

/// The peer's credit with us.
pub struct Inbound {
    /// That of the next packet.
    sequence: u16,
    delivered: u32,
    until_report: i32,
    /// That of a short frame. Half a window of them makes a report due.
    weight: i32,
    /// The part of the window that the peer has been asked to give up.
    recalled: usize,
    /// Whether the peer may write to our ring.
    pub ring_is_open: bool,
}

impl Inbound {
    pub fn new(window: usize) -> Self {
        let weight = weight_in(window);
        Self {
            sequence: 0,
            delivered: 0,
            until_report: REPORT_AT,
            weight,
            recalled: 0,
            ring_is_open: false,
        }
    }

    #[inline(always)]
    pub fn delivered(&self) -> u32 {
        self.delivered
    }

    #[inline(always)]
    pub fn is_next(&self, prefix: Prefix) -> bool {
        prefix.sequence == self.sequence
    }

    /// The count, for a frame or a write that goes to the peer.
    #[inline(always)]
    pub fn report(&mut self) -> u32 {
        self.until_report = REPORT_AT;
        self.delivered
    }

    /// Whether one more short frame makes a report due.
    #[inline(always)]
    pub fn is_nearly_due(&self) -> bool {
        self.until_report <= self.weight
    }

    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.until_report <= 0
    }

    /// For a packet that is no frame.
    #[inline(always)]
    pub fn skip(&mut self) {
        self.sequence = self.sequence.wrapping_add(1);
    }

    #[inline(always)]
    pub fn count(&mut self, is_short: bool) {
        self.skip();
        self.delivered = self.delivered.wrapping_add(1);
        self.until_report -= if is_short { self.weight } else { self.weight.max(LONG_WEIGHT) };
    }
}

fn weight_in(window: usize) -> i32 {
    (2 * REPORT_AT as usize).div_ceil(window) as i32
}

/// What has to go to a peer as soon as its queue pair has room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Credit,
    Signal(Signal),
}

impl<D: Device> Link<D> {
    /// Lets go of the frames that the peer has reported in either way.
    pub(super) fn take_credit(&mut self, rail: &mut Rail<D>) {
        // A word that is not written for long would in the end look new, since counts wrap.
        let credit = self.account.credit();
        let is_new = std::mem::replace(&mut self.outbound.seen, credit) != credit;
        self.kept.acknowledge(credit.delivered().filter(|_| is_new), rail);
    }

    /// Writes the peer's credit word, if there is room. A probe asks for a completion.
    pub(super) fn write_credit(&mut self, rail: &mut Rail<D>, is_probe: bool) -> bool {
        let has_room = self.qps[0].can_copy(rail, Credit::SIZE);
        if has_room {
            let credit = Credit::new(self.inbound.report(), self.inbound.ring_is_open);
            let verb = Verb::Remote(RemoteOp::Write, self.peer_credit);
            self.qps[0].post_control(rail, verb, &credit.to_bytes(), is_probe);
        }
        has_room
    }

    /// Whether there was room. A signal takes its place in the sequence, so that a peer which
    /// only looks at its ring has to poll for it.
    fn post_signal(&mut self, rail: &mut Rail<D>, signal: Signal) -> bool {
        let has_room = self.qps[0].can_copy(rail, OVERHEAD);
        if has_room {
            let mut packet = [0; OVERHEAD];
            let prefix = self.outbound.next_prefix(self.inbound.delivered);
            let prefix = Prefix { is_signal: true, ..prefix };
            packet::begin(&mut packet, prefix, signal.to_header());
            self.qps[0].post_control(rail, Verb::Send, &packet, false);
        }
        has_room
    }

    /// The window that the peer is to keep to.
    fn offered_window(&self) -> u32 {
        (self.account.share.window() - self.inbound.recalled) as u32
    }
}

impl<D: Device> Verbs<D> {
    /// Whether there was room.
    pub(super) fn try_post(&mut self, id: LinkId, control: Control) -> bool {
        let link = &mut self.links[id];
        let rail = &mut self.rails[link.qps[0].rail];
        match control {
            Control::Credit => link.write_credit(rail, false),
            Control::Signal(signal) => link.post_signal(rail, signal),
        }
    }

    /// Posts it now or in a later poll. A link's signals keep their order.
    #[inline(never)]
    pub(super) fn post_soon(&mut self, id: LinkId, control: Control) {
        let must_wait = !self.unposted.is_empty() || !self.try_post(id, control);
        let is_listed = || control == Control::Credit && self.unposted.contains(&(id, control));
        if must_wait && !is_listed() {
            self.unposted.push((id, control));
            self.post_waiting();
        }
    }

    #[cold]
    pub(super) fn post_waiting(&mut self) {
        let mut unposted = std::mem::take(&mut self.unposted);
        unposted.retain(|&(id, control)| !self.links[id].failed && !self.try_post(id, control));
        self.unposted = unposted;
    }

    #[cold]
    pub(super) fn ask_for_credit(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        if !std::mem::replace(&mut link.outbound.is_asking, true) {
            let rail = link.qps[0].rail;
            self.reap(rail);
            self.post_soon(id, Control::Signal(Signal::OutOfCredit));
        }
    }

    /// The answer reports all that the peer had sent.
    pub(super) fn on_out_of_credit(&mut self, id: LinkId) {
        let window = self.links[id].account.share.window();
        self.enlarge_window(id, window + window.max(SMALLEST_GROWTH));
    }

    /// With a window as large as its ring, a peer needs the fewest reports.
    pub(super) fn fit_window_to_ring(&mut self, id: LinkId) {
        if self.links[id].account.share.shortfall(ring::SLOTS as usize) > 0 {
            self.enlarge_window(id, ring::SLOTS as usize);
        }
    }

    /// Tells the peer its window, whether or not that has grown.
    fn enlarge_window(&mut self, id: LinkId, to: usize) {
        let link = &mut self.links[id];
        let (share, rail) = (&mut link.account.share, link.qps[0].rail);
        let (wanted, interface) = (share.shortfall(to), &self.rails[rail].interface);
        let is_short = wanted > 0
            && link.inbound.recalled == 0
            && interface.pool.lend(&interface.device, share, wanted) < wanted;
        let loan = share.loan();
        link.inbound.weight = weight_in(link.offered_window() as usize);
        let window = link.offered_window();
        self.post_soon(id, Control::Signal(Signal::Window(window)));
        if is_short {
            self.recall_from_largest(rail, loan);
        }
    }

    /// Asks back half of a rail's largest loan, if that leaves it larger than `ours`. So busy links
    /// end up with about equal windows, and idle ones with no more than those.
    fn recall_from_largest(&mut self, rail: usize, ours: usize) {
        let may_recall =
            |link: &Link<D>| link.qps[0].rail == rail && link.inbound.recalled == 0 && !link.failed;
        let links = self.links.iter_mut().filter(|(_, link)| may_recall(link));
        if let Some((id, link)) = links.max_by_key(|(_, link)| link.account.share.loan())
            && link.account.share.loan() / 2 > ours.max(1)
        {
            link.inbound.recalled = link.account.share.loan() / 2;
            let window = link.offered_window();
            link.inbound.weight = weight_in(window as usize);
            self.post_soon(id, Control::Signal(Signal::Recall(window)));
        }
    }

    /// The peer keeps to the smaller window, and all that it sent before is delivered.
    pub(super) fn on_recalled(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        let recalled = std::mem::take(&mut link.inbound.recalled);
        self.rails[link.qps[0].rail].interface.pool.repay(&mut link.account.share, recalled);
    }

    pub(super) fn on_window(&mut self, id: LinkId, window: u32, is_answer: bool) {
        let Link { outbound, kept, .. } = &mut self.links[id];
        outbound.window = window;
        outbound.is_asking &= !is_answer;
        outbound.measure_room(kept);
        if !is_answer {
            self.post_soon(id, Control::Signal(Signal::Recalled));
        }
    }
}
