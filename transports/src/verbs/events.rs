//! Sleeping on the completion channels, and what becomes of failures.

use std::io;
use std::time::{Duration, Instant};

use ferrule_base::host_name;

use super::Verbs;
use super::device::{Device, Event};
use crate::{Armed, LinkId, Sink};

/// Polls between two looks at what no completion announces. A look is a system call.
pub const EVENT_PERIOD: u32 = 1 << 14;

/// A link is probed once nothing has come from it between two scans that are this far apart.
pub const SCAN_PERIOD: Duration = Duration::from_millis(250);

/// Probes must leave room for other work, so with more silent links than this they take turns.
pub const PROBES_PER_SCAN: usize = 64;

impl<D: Device> Verbs<D> {
    /// Only a sender learns that a link is cut, so this sends something on those that are silent.
    /// The probe is a write of the credit, which also lets the peer drop the last frames it keeps.
    ///
    /// Returns links whose work has gone unanswered for a while, ever less often. A device takes
    /// seconds to give up on a peer that has died.
    pub fn probe_silent_links(&mut self, now: Instant) -> Vec<LinkId> {
        let mut unanswered = Vec::new();
        if now < self.next_scan {
            return unanswered;
        }
        self.next_scan = now + self.connector.options().scan_period;
        self.datagrams.probe_silent_links(now);
        let (first, mut probes) = (std::mem::take(&mut self.next_to_probe), 0);
        for (id, link) in self.links.iter_mut() {
            let rail = &mut self.rails[link.qps[0].rail];
            link.take_credit(rail);
            let counts = [link.inbound.delivered(), link.kept.sent()];
            let [delivered, sent] = std::mem::replace(&mut link.counts_at_scan, counts);
            if sent == counts[1] {
                link.kept.shrink();
                link.outbound.measure_room(&link.kept);
            }
            let (home, (progress, scans)) = (&link.qps[0], link.standstill);
            let is_stuck = home.awaits_completion() && home.progress() == progress;
            link.standstill = (home.progress(), if is_stuck { scans + 1 } else { 0 });
            unanswered.extend(link.standstill.1.is_power_of_two().then_some(id));
            // One at a time, since Soft-RoCE may restart its time for retries at each post.
            let is_due = delivered == counts[0] && !link.qps[0].awaits_completion();
            if is_due && id.index() >= first && probes < PROBES_PER_SCAN {
                probes += usize::from(link.write_credit(rail, true));
                self.next_to_probe = if probes == PROBES_PER_SCAN { id.index() + 1 } else { 0 };
            }
        }
        unanswered
    }

    /// Prepares to sleep: what one more poll does not find makes a descriptor readable.
    /// False if there is work already.
    pub fn arm(&mut self, armed: &mut Armed) -> bool {
        for rail in &mut self.rails {
            if let Err(error) = rail.interface.device.arm() {
                rail.fail_all(format_args!("cannot ask for a wake-up: {error}"));
            }
            armed.descriptors.extend(rail.interface.device.descriptors());
            armed.wake_by(rail.give_up_at);
        }
        self.reap_all();
        self.pause_rings(armed);
        self.datagrams.arm(armed) && self.rails.iter().all(|rail| rail.faults.is_empty())
    }

    pub fn disarm(&mut self) {
        // A poll leaves these alone, since another thread may be about to wake by them.
        self.rails.iter().for_each(|rail| rail.interface.device.clear_notifications());
        self.handle_events();
    }

    /// A poll skips send queues that owe no completion, but any work may fail.
    pub(super) fn reap_all(&mut self) {
        (0..self.rails.len()).for_each(|rail| while self.reap(rail).is_some() {});
    }

    #[cold]
    pub(super) fn handle_events(&mut self) {
        self.reap_all();
        let longest_outage = self.connector.options().longest_outage;
        for rail in &mut self.rails {
            while let Some(event) = rail.interface.device.next_event() {
                tracing::info!(port = rail.interface.device.port().name, ?event);
                match event {
                    Event::PortUp => (rail.port_is_down, rail.give_up_at) = (false, None),
                    Event::PortDown => {
                        rail.port_is_down = true;
                        rail.give_up_at = longest_outage.map(|outage| Instant::now() + outage);
                        // If it comes back before the retries run out, no harm is done. If not,
                        // even a process that only receives finds out.
                        for (id, qp) in rail.owners.all() {
                            self.links[id].qps[usize::from(qp)].probe(rail);
                        }
                    }
                    Event::QueueFailed(queue, cause) => {
                        if let Some((id, _)) = rail.owners.get(queue) {
                            rail.fail(id, cause);
                        }
                    }
                    Event::Fatal(cause) => {
                        rail.is_broken = true;
                        rail.fail_all(cause);
                    }
                }
            }
            // Soft-RoCE stops counting retries if work fails at once behind work that was lost.
            if rail.give_up_at.take_if(|deadline| Instant::now() >= *deadline).is_some() {
                rail.fail_all("it has not come back, and the time for retries is over");
            }
        }
        // The one poll that a sleeper makes at the deadline has to come here.
        let has_deadline = self.rails.iter().any(|rail| rail.give_up_at.is_some());
        self.polls_to_events = if has_deadline { 1 } else { EVENT_PERIOD };
    }

    /// Reports each link once. Whether there was any to report.
    #[cold]
    pub(super) fn report_faults(&mut self, index: usize, sink: &mut impl Sink) -> bool {
        let mut faults = std::mem::take(&mut self.rails[index].faults);
        faults.retain(|&(id, _)| !std::mem::replace(&mut self.links[id].failed, true));
        for (id, cause) in &faults {
            let link = &mut self.links[*id];
            // The others stay, or the peer would blame their rails too.
            link.qps.iter_mut().filter(|qp| qp.rail == index).for_each(|qp| qp.halt());
            let rail = &self.rails[index];
            let (port, host) = (&rail.interface.device.port().name, host_name());
            let state = if rail.port_is_down { ", which is down" } else { "" };
            let message = format!("RDMA failed on {port} of {host}{state}: {cause}");
            let routes = link.routes.iter().zip(&link.qps).filter(|(_, qp)| qp.rail == index);
            link.routes = routes.map(|(&route, _)| route).collect();
            link.routes.iter().for_each(|&route| self.connector.note_failure(route, &message));
            sink.failed(*id, io::Error::other(message));
        }
        !faults.is_empty()
    }
}
