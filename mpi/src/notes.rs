//! Short values that the library sends itself, with no waiting at either end.

use std::marker::PhantomData;

use ferrule_engine::{ContextId, Pattern, SendMode, Waker};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::request::{Peer, Request};
use crate::runtime::engine;
use crate::staging::Staging;

const LONGEST: usize = 64;

/// Sends a note. If the peer is lost, whoever waits for its answer finds out.
pub(crate) fn post(context: ContextId, rank: u32, tag: i32, value: &impl Serialize) {
    let bytes = Staging::from(postcard::to_stdvec(value).expect("a note is plain data"));
    // SAFETY: the bytes are kept until the send is done.
    let data = unsafe { bytes.buffer() };
    let send = engine().start_send(context, rank, tag, data, SendMode::Standard);
    Request::of_send(send).free_keeping(bytes);
}

/// A receive for one note. Dropping it cancels the receive.
pub(crate) struct Expected<T> {
    receive: Option<Request>,
    room: Staging,
    value: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Expected<T> {
    pub fn new(context: ContextId, source: Option<u32>, tag: i32) -> Self {
        let room = Staging::from(vec![0; LONGEST]);
        // SAFETY: the room is kept, and not read, until the receive is done.
        let buffer = unsafe { room.buffer() };
        let receive = engine().start_receive(context, Pattern { source, tag: Some(tag) }, buffer);
        Self { receive: Some(Request::of_receive(receive)), room, value: PhantomData }
    }

    /// The note and its sender, once.
    pub fn poll(&mut self, waker: Option<Waker>) -> Option<Result<(T, Peer)>> {
        let status = self.receive.take_if(|receive| receive.poll(waker))?.finish().into_result();
        Some(status.and_then(|it| Ok((postcard::from_bytes(&self.room[..it.len])?, it.source))))
    }
}

impl<T> Drop for Expected<T> {
    fn drop(&mut self) {
        if let Some(receive) = self.receive.take() {
            receive.cancel().expect("a receive can always be cancelled");
            receive.free_keeping(std::mem::take(&mut self.room));
        }
    }
}
