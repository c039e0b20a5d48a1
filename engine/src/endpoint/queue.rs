//! What waits to be sent to one peer. Its data stays in the user's buffer.
//!
//! Invariant: messages leave in the order in which they were started, and the fragments of one are
//! never mixed with those of another.

use std::collections::VecDeque;
use std::ops::Range;

use ferrule_datatype::Buffer;
use ferrule_transports::{Header, Link, Retry, Transports};

use crate::ids::{ContextId, RequestId};
use crate::packet::{Address, Control, FRAGMENT};
use crate::request::Requests;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    Standard,
    /// Completes only once a receive has matched it.
    Synchronous,
}

/// A send whose protocol is chosen when its turn comes and the link is known.
pub struct Message {
    pub send: RequestId,
    /// Our own, where `address` has the receiver's.
    pub context: ContextId,
    pub address: Address,
    pub mode: SendMode,
    /// Sent in place of the request's buffer.
    pub copy: Option<Box<[u8]>>,
}

pub enum Outgoing {
    Message(Message),
    /// A message in one frame.
    Whole(Message),
    Fragments {
        send: RequestId,
        range: Range<usize>,
        copy: Option<Box<[u8]>>,
    },
    /// Once it is out, it settles bytes of a request of ours. That keeps the program from leaving
    /// MPI while the peer still waits for the frame.
    Control {
        control: Control,
        settles: Option<(RequestId, usize)>,
    },
}

impl From<Control> for Outgoing {
    fn from(control: Control) -> Self {
        Self::Control { control, settles: None }
    }
}

/// How much of a queue may be sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Nothing,
    Stalled,
    Replies,
    Everything,
}

#[derive(Default)]
pub struct SendQueue {
    /// Refused by the transport, and so to be tried before any other.
    stalled: Option<Outgoing>,
    /// They may overtake messages, so that two long transfers can cross.
    replies: VecDeque<Outgoing>,
    messages: VecDeque<Outgoing>,
}

impl SendQueue {
    pub fn is_empty(&self, scope: Scope) -> bool {
        self.stalled.is_none()
            && (scope < Scope::Replies || self.replies.is_empty())
            && (scope < Scope::Everything || self.messages.is_empty())
    }

    pub fn has_messages(&self) -> bool {
        !self.messages.is_empty()
    }

    pub fn push_back(&mut self, item: Outgoing) {
        self.messages.push_back(item);
    }

    pub fn push_front(&mut self, item: Outgoing) {
        self.messages.push_front(item);
    }

    pub fn push_reply(&mut self, item: Outgoing) {
        self.replies.push_back(item);
    }

    /// Makes `control` the very next frame. Nothing may be stalled.
    pub fn push_urgent(&mut self, control: Control) {
        assert!(self.stalled.replace(control.into()).is_none());
    }

    /// Drops what made sense only on a link that has closed.
    pub fn clear_replies(&mut self) {
        (self.stalled, self.replies) = Default::default();
    }

    /// Whether the send was still waiting for its turn.
    pub fn remove(&mut self, send: RequestId) -> bool {
        let is_it = |item: &Outgoing| matches!(item, Outgoing::Message(it) if it.send == send);
        self.messages.iter().position(is_it).and_then(|at| self.messages.remove(at)).is_some()
    }

    /// The message whose turn it is.
    pub fn take_message(&mut self) -> Option<Message> {
        let is_next = self.is_empty(Scope::Replies);
        match self.messages.pop_front_if(|it| is_next && matches!(it, Outgoing::Message(_))) {
            Some(Outgoing::Message(message)) => Some(message),
            _ => None,
        }
    }

    /// Sends until the link is full, or a message needs a protocol. Whether anything went out.
    pub fn flush(
        &mut self,
        scope: Scope,
        link: Link,
        transports: &mut Transports,
        requests: &mut Requests,
    ) -> bool {
        let mut moved = false;
        let mut is_retry = self.stalled.is_some();
        while let Some(mut item) = self.next(scope) {
            let stays_next = scope == Scope::Everything && self.replies.is_empty();
            loop {
                if !std::mem::take(&mut is_retry) {
                    abandon_if_unreadable(&mut item, link, transports, requests);
                }
                match send_frame(&mut item, link, transports, requests) {
                    Ok(true) => break,
                    Ok(false) if stays_next => moved = true,
                    Ok(false) => break self.messages.push_front(item),
                    Err(Retry) => {
                        self.stalled = Some(item);
                        return moved;
                    }
                }
            }
            moved = true;
        }
        moved
    }

    fn next(&mut self, scope: Scope) -> Option<Outgoing> {
        let may_go =
            |it: &mut Outgoing| scope == Scope::Everything && !matches!(it, Outgoing::Message(_));
        (self.stalled.take_if(|_| scope > Scope::Nothing))
            .or_else(|| self.replies.pop_front_if(|_| scope >= Scope::Replies))
            .or_else(|| self.messages.pop_front_if(may_go))
    }
}

/// For one call of a transport's `send`.
pub fn view(bytes: &[u8]) -> Buffer {
    // SAFETY: a send only reads it, and keeps nothing of it.
    unsafe { Buffer::contiguous(bytes.as_ptr().cast_mut(), bytes.len()) }
}

/// A transport cannot take a frame back, so the next fragment must have left its GPU beforehand.
#[inline(always)]
fn abandon_if_unreadable(
    item: &mut Outgoing,
    link: Link,
    transports: &Transports,
    requests: &Requests,
) {
    if let Outgoing::Fragments { send, range, copy: None } = item
        && let buffer = requests.buffer(*send)
        && let Some(data) = buffer.on_gpu()
        && let end = range.end.min(range.start + transports.limits(link, buffer).frame)
        && data.part(range.start..end).prefetch().is_err()
    {
        *item =
            Outgoing::Control { control: Control::Abandon, settles: Some((*send, range.len())) };
    }
}

/// Sends the next frame of `item`, and says whether that was its last.
fn send_frame(
    item: &mut Outgoing,
    link: Link,
    transports: &mut Transports,
    requests: &mut Requests,
) -> Result<bool, Retry> {
    match item {
        Outgoing::Message(_) => unreachable!("it has no protocol yet"),
        Outgoing::Whole(Message { send, address, copy, .. }) => {
            let copy = copy.as_deref().map(view);
            let data = copy.as_ref().unwrap_or_else(|| requests.buffer(*send));
            transports.send(link, address.header(data.len()), data, 0)?;
            requests.complete(*send);
        }
        Outgoing::Fragments { send, range, copy } => {
            let copy = copy.as_deref().map(view);
            let data = copy.as_ref().unwrap_or_else(|| requests.buffer(*send));
            let len = transports.limits(link, data).frame.min(range.len());
            transports.send(link, Header::new(FRAGMENT, [0; 3], len), data, range.start)?;
            range.start += len;
            requests.settle(*send, len);
            return Ok(range.start == range.end);
        }
        Outgoing::Control { control, settles } => {
            let (header, payload) = control.encode();
            transports.send(link, header, &view(&payload), 0)?;
            if let Some((request, bytes)) = *settles {
                requests.settle(request, bytes);
            }
        }
    }
    Ok(true)
}
