//! Sleeping on the completion channels, and what becomes of failures.

use std::io;
use std::os::fd::RawFd;

use ferrule_base::host_name;

use super::Verbs;
use super::device::{Device, Event, Queue};
use crate::Sink;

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
        for rail in &mut self.rails {
            while let Some(event) = rail.station.device.next_event() {
                tracing::info!(port = rail.station.device.port().name, ?event);
                match event {
                    Event::PortUp => rail.port_is_down = false,
                    Event::PortDown => {
                        rail.port_is_down = true;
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
        }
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
