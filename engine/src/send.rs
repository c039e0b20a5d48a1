//! The choice of a protocol for each message whose turn has come.

use ferrule_base::settings::cuda::CUDA_EAGER_LIMIT;
use ferrule_transports::Transports;

use crate::endpoint::{Endpoint, Message, Outgoing, SendMode};
use crate::fault::Faults;
use crate::ids::EndpointId;
use crate::packet::Control;
use crate::rendezvous::Rendezvous;
use crate::request::Requests;

/// Sends what is queued for a peer until its link is full. Whether anything moved.
pub fn flush(
    (id, endpoint): (EndpointId, &mut Endpoint),
    rendezvous: &mut Rendezvous,
    faults: &Faults,
    requests: &mut Requests,
    transports: &mut Transports,
) -> bool {
    let mut moved = false;
    while endpoint.has_queued() {
        let Some((link, mut message)) = endpoint.next_message() else {
            if !endpoint.flush(transports, requests) {
                break;
            }
            moved = true;
            continue;
        };
        let Message { send, context, address, mode, .. } = message;
        let buffer = requests.buffer(send);
        let (len, limits) = (buffer.len(), transports.limits(link, buffer));
        let mut is_eager = message.copy.is_some()
            || len <= limits.eager && mode == SendMode::Standard && !endpoint.is_throttled();
        if buffer.on_gpu().is_some() {
            is_eager = message.copy.is_some() || is_eager && len <= CUDA_EAGER_LIMIT.get().0;
            // Nothing may leave before all of it has been read.
            message.copy = message.copy.or_else(|| is_eager.then(|| buffer.to_vec().into()));
        }
        if buffer.check_gpu().is_err() {
            requests.complete(send);
            moved = true;
        } else if is_eager && len <= limits.frame {
            endpoint.push_front(Outgoing::Whole(message));
        } else if is_eager {
            endpoint.push_front(Outgoing::Fragments { send, range: 0..len, copy: message.copy });
            endpoint.push_front(Control::Eager(address, len));
        } else if let Some(error) = faults.interruption(context, Some(address.tag)) {
            requests.fail(send, error);
            moved = true;
        } else {
            rendezvous.with((id, endpoint), requests, transports).send_rts(link, message);
        }
    }
    moved
}
