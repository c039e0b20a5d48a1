//! Sleeping on the completion channels, and what becomes of failures.

use std::io;
use std::os::fd::RawFd;
use std::time::Instant;

use ferrule_base::host_name;

use super::Verbs;
use super::device::{Device, Event, Queue};
use crate::Sink;

/// Polls between two looks at what no completion announces. A look is a system call.
pub const PATROL_PERIOD: u32 = 1 << 14;

impl<D: Device> Verbs<D> {
    /// Prepares to sleep: what one more poll does not find makes a descriptor readable.
    pub fn arm(&mut self) -> impl Iterator<Item = RawFd> {
        self.close_gates();
        for rail in &mut self.rails {
            if let Err(error) = rail.station.device.arm() {
                rail.fail_all(format_args!("cannot ask for a wake-up: {error}"));
            }
        }
        self.reap_all();
        self.rails.iter().flat_map(|rail| rail.station.device.descriptors())
    }

    pub fn disarm(&mut self) {
        self.patrol();
    }

    /// A poll skips send queues that owe no completion, but any work may fail.
    pub(super) fn reap_all(&mut self) {
        (0..self.rails.len()).for_each(|rail| while self.reap(rail) {});
    }

    #[cold]
    pub(super) fn patrol(&mut self) {
        self.reap_all();
        self.cache.release_stale();
        let longest_outage = self.connector.options().longest_outage;
        for rail in &mut self.rails {
            while let Some(event) = rail.station.device.next_event() {
                tracing::info!(port = rail.station.device.port().name, ?event);
                match event {
                    Event::PortUp => (rail.port_is_down, rail.give_up_at) = (false, None),
                    Event::PortDown => {
                        rail.port_is_down = true;
                        rail.give_up_at = longest_outage.map(|outage| Instant::now() + outage);
                        // If it comes back before the retries run out, no harm is done. If not,
                        // even a process that only receives finds out.
                        for (id, lane) in rail.owners.all() {
                            self.links[id].lanes[usize::from(lane)].probe(rail);
                        }
                    }
                    Event::QueueFailed(queue, cause) => {
                        if let Some((id, _)) = rail.owners.get(queue) {
                            rail.fail(id, cause);
                        }
                    }
                    Event::Fatal(cause) => rail.fail_all(cause),
                }
            }
            // Soft-RoCE stops counting retries if work fails at once behind work that was lost.
            if rail.give_up_at.take_if(|deadline| Instant::now() >= *deadline).is_some() {
                rail.fail_all("it has not come back, and the time for retries is over");
            }
        }
        // A sleeper polls only a few times a second, and must not miss a deadline.
        let has_deadline = self.rails.iter().any(|rail| rail.give_up_at.is_some());
        self.polls_to_patrol = if has_deadline { 1 } else { PATROL_PERIOD };
    }

    /// Reports each link once. Whether there was any to report.
    #[cold]
    pub(super) fn report_faults(&mut self, index: usize, sink: &mut impl Sink) -> bool {
        let mut faults = std::mem::take(&mut self.rails[index].faults);
        faults.retain(|&(id, _)| !std::mem::replace(&mut self.links[id].failed, true));
        for (id, cause) in &faults {
            self.links[*id].lanes.iter_mut().for_each(|lane| lane.queue.halt());
            let rail = &self.rails[index];
            let (port, host) = (&rail.station.device.port().name, host_name());
            let state = if rail.port_is_down { ", which is down" } else { "" };
            let message = format!("RDMA failed on {port} of {host}{state}: {cause}");
            sink.failed(*id, io::Error::other(message));
        }
        !faults.is_empty()
    }
}
