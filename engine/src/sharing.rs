//! Memory that processes on one node map together.

use std::io::ErrorKind;

use ferrule_base::settings::engine::Transport;
use ferrule_datatype::Buffer;

use crate::core::Core;
use crate::error::explain;
use crate::packet::Control;
use crate::peer::PeerId;
use crate::{ContextId, Engine, Error, Pattern, Segment, SendMode};

/// Descriptors are numbered from one.
const NOT_SHARED: u64 = 0;

impl Core {
    /// Hands a descriptor to its context, so that one that is never received is closed with that.
    pub fn keep_segment(&mut self, peer: PeerId, id: ContextId, number: u64) {
        if self.protocol.peers[peer].link().is_some_and(|link| link.transport == Transport::Shm)
            && let Some(descriptor) = self.wire.shm.take_descriptor(peer, number)
            && let Some(context) = self.protocol.contexts.get(id)
        {
            context.segments.push((peer, number, descriptor));
        }
    }
}

impl Engine {
    /// False if the peer is no neighbour. It calls [`Self::receive_segment`] either way.
    pub fn send_segment(
        &self,
        id: ContextId,
        rank: u32,
        tag: i32,
        segment: Option<&Segment>,
    ) -> Result<bool, Error> {
        let transport = self.connect(id, rank)?;
        let number = match segment.and_then(Segment::descriptor) {
            Some(descriptor) if transport == Some(Transport::Shm) => self.wait_until(|| {
                self.with(|core| {
                    let route = core.protocol.route(id, rank);
                    let peer = route.peer;
                    match core.protocol.peers[peer]
                        .link()
                        .map(|_| core.wire.shm.send_descriptor(peer, descriptor))
                    {
                        Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => None,
                        Some(Ok(number)) => {
                            // It goes out ahead of the message below.
                            core.protocol.notify(
                                peer,
                                Control::Segment(route.context, number),
                                None,
                            );
                            Some(number)
                        }
                        _ => Some(NOT_SHARED),
                    }
                })
            }),
            _ => NOT_SHARED,
        };
        // SAFETY: `number` outlives the blocking send, which only reads it.
        let buffer =
            unsafe { Buffer::contiguous((&raw const number).cast_mut().cast(), size_of::<u64>()) };
        self.send(id, rank, tag, buffer, SendMode::Standard)?;
        Ok(number != NOT_SHARED)
    }

    pub fn receive_segment(
        &self,
        id: ContextId,
        rank: u32,
        tag: i32,
    ) -> Result<Option<Segment>, Error> {
        let mut number = NOT_SHARED;
        // SAFETY: `number` outlives the blocking receive, and nothing else touches it meanwhile.
        let buffer = unsafe { Buffer::contiguous((&raw mut number).cast(), size_of::<u64>()) };
        self.receive(id, Pattern { source: Some(rank), tag: Some(tag) }, buffer).into_result()?;
        let descriptor = self.with(|core| {
            let peer = core.protocol.route(id, rank).peer;
            let segments = &mut core.protocol.contexts[id].segments;
            let index = segments.iter().position(|it| (it.0, it.1) == (peer, number))?;
            Some(segments.swap_remove(index).2)
        });
        let cannot_map =
            |error| Error::system(format!("cannot map shared memory: {}", explain(&error)));
        descriptor.map(Segment::map).transpose().map_err(cannot_map)
    }
}
