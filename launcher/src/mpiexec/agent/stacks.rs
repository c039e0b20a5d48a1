//! Reads the stacks of this node's ranks. Files may be slow to give names, so each has a thread.

use std::os::unix::net::UnixStream;
use std::sync::{LazyLock, Mutex};
use std::thread::Builder;

use ferrule_stack::{Namer, Request, Stack, Trace};

use super::events::{Event, EventSender};
use crate::mpiexec::protocol::RankId;

/// Serves the request that a rank has written to `socket`. If that fails, the rank sees it close.
pub fn serve(rank: RankId, socket: UnixStream, events: EventSender) {
    let _ = Builder::new().spawn(move || {
        if let Ok((request, trace)) = Request::receive(socket) {
            // A rank that is alive should not wait for the names.
            let request = match request.crash {
                Some(_) => Some(request),
                None => {
                    request.confirm();
                    None
                }
            };
            events.post(Event::Stack(rank, Some(name(trace)), request));
        }
    });
}

pub fn sample(rank: RankId, pid: i32, events: EventSender) {
    let _ = Builder::new().spawn(move || {
        events.post(Event::Stack(rank, ferrule_stack::sample(pid).ok().map(name), None));
    });
}

fn name(trace: Trace) -> Stack {
    static NAMER: LazyLock<Mutex<Namer>> = LazyLock::new(Mutex::default);
    NAMER.lock().expect("nothing panics under this lock").name(trace)
}
