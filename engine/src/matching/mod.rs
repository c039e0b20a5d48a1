//! Pairs arriving messages with posted receives.
//!
//! Invariant: no waiting message matches a posted receive. Both kinds are searched oldest first,
//! so a sender's messages never overtake each other.

mod queue;
#[cfg(test)]
mod tests;

use self::queue::{NodeId, Nodes, Queue};

/// What a receive accepts. `None` is a wildcard, but no wildcard matches a negative tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub source: Option<u32>,
    pub tag: Option<i32>,
}

impl Pattern {
    /// The one rule of matching. The queues are indices over it.
    #[inline(always)]
    pub fn accepts(self, source: u32, tag: i32) -> bool {
        self.source.is_none_or(|wanted| wanted == source)
            && self.tag.map_or(tag >= 0, |wanted| wanted == tag)
    }
}

const ANY: Pattern = Pattern { source: None, tag: None };

/// Stands for a wildcard tag in the queues.
const ANY_TAG: i32 = i32::MIN;

#[derive(Clone, Copy)]
struct Posted<R> {
    receive: R,
    /// Decides between a receive for one source and a receive for any.
    sequence: u64,
}

/// Each waiting message has two of these: in its source's queue, and in the queue of all.
#[derive(Clone, Copy)]
struct Waiting<M> {
    message: M,
    source: u32,
    twin: Option<NodeId>,
}

#[derive(Default)]
struct Pair {
    posted: Queue,
    waiting: Queue,
}

/// The queues of one context.
#[derive(Default)]
pub struct Queues {
    /// Receives with a wildcard source, and all messages in order of arrival.
    any: Pair,
    by_source: Vec<Pair>,
    posted: u32,
}

impl Queues {
    #[inline(always)]
    fn of(&mut self, source: Option<u32>) -> &mut Pair {
        let Some(source) = source.map(|source| source as usize) else { return &mut self.any };
        if source >= self.by_source.len() {
            self.grow(source + 1);
        }
        &mut self.by_source[source]
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        self.by_source.resize_with(len, Pair::default);
    }

    #[inline(always)]
    pub fn has_waiting(&self) -> bool {
        !self.any.waiting.is_empty()
    }

    #[inline(always)]
    pub fn has_posted(&self) -> bool {
        self.posted > 0
    }
}

/// Where a receive is posted.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    source: Option<u32>,
    node: NodeId,
}

/// The nodes of every context's queues, for receives `R` and messages `M`.
pub struct Matcher<R, M> {
    posted: Nodes<Posted<R>>,
    waiting: Nodes<Waiting<M>>,
    sequence: u64,
}

impl<R: Copy, M: Copy> Matcher<R, M> {
    pub fn new() -> Self {
        Self { posted: Nodes::default(), waiting: Nodes::default(), sequence: 0 }
    }

    /// For a receive that [`Self::take_message`] found nothing for.
    #[inline(always)]
    pub fn post(&mut self, queues: &mut Queues, pattern: Pattern, receive: R) -> Ticket {
        self.sequence += 1;
        queues.posted += 1;
        let (tag, posted) =
            (pattern.tag.unwrap_or(ANY_TAG), Posted { receive, sequence: self.sequence });
        let node = queues.of(pattern.source).posted.push(&mut self.posted, tag, posted);
        Ticket { source: pattern.source, node }
    }

    #[inline(always)]
    pub fn unpost(&mut self, queues: &mut Queues, ticket: Ticket) -> R {
        queues.posted -= 1;
        queues.of(ticket.source).posted.remove(&mut self.posted, ticket.node).receive
    }

    pub fn pattern(&self, Ticket { source, node }: Ticket) -> Pattern {
        Pattern { source, tag: Some(self.posted.tag(node)).filter(|&tag| tag != ANY_TAG) }
    }

    /// The source and tag of each waiting message, oldest first.
    pub fn messages(&self, queues: &Queues) -> impl Iterator<Item = (u32, i32)> {
        queues.any.waiting.iter(&self.waiting).map(|(tag, waiting)| (waiting.source, tag))
    }

    /// The oldest receive that accepts such a message.
    #[inline(always)]
    pub fn take_receive(&mut self, queues: &mut Queues, source: u32, tag: i32) -> Option<R> {
        let tags = [tag, if ANY.accepts(source, tag) { ANY_TAG } else { tag }];
        if !queues.any.posted.is_empty() {
            return self.take_older_receive(queues, source, tags);
        }
        let ticket = self.oldest_receive(queues, Some(source), tags)?;
        Some(self.unpost(queues, ticket))
    }

    /// Of the oldest for this source and the oldest for any.
    #[inline(never)]
    fn take_older_receive(
        &mut self,
        queues: &mut Queues,
        source: u32,
        tags: [i32; 2],
    ) -> Option<R> {
        let both = [Some(source), None].map(|source| self.oldest_receive(queues, source, tags));
        let ticket =
            both.into_iter().flatten().min_by_key(|it| self.posted.value(it.node).sequence)?;
        Some(self.unpost(queues, ticket))
    }

    #[inline(always)]
    fn oldest_receive(
        &mut self,
        queues: &mut Queues,
        source: Option<u32>,
        tags: [i32; 2],
    ) -> Option<Ticket> {
        let node =
            queues.of(source).posted.oldest_with(&mut self.posted, tags, |it| it.sequence)?;
        Some(Ticket { source, node })
    }

    /// For a message that [`Self::take_receive`] found nothing for.
    pub fn keep(&mut self, queues: &mut Queues, source: u32, tag: i32, message: M) {
        let waiting = |twin| Waiting { message, source, twin };
        let first = queues.of(Some(source)).waiting.push(&mut self.waiting, tag, waiting(None));
        let second = queues.any.waiting.push(&mut self.waiting, tag, waiting(Some(first)));
        self.waiting.value(first).twin = Some(second);
    }

    /// The oldest message that `pattern` accepts.
    #[inline]
    pub fn peek_message(&mut self, queues: &mut Queues, pattern: Pattern) -> Option<M> {
        let node = self.oldest_message(queues, pattern)?;
        Some(self.waiting.value(node).message)
    }

    #[inline(always)]
    pub fn take_message(&mut self, queues: &mut Queues, pattern: Pattern) -> Option<M> {
        let node = self.oldest_message(queues, pattern)?;
        Some(self.remove_message(queues, pattern.source, node))
    }

    /// The oldest message of all, for which `wanted` holds.
    pub fn take_message_where(
        &mut self,
        queues: &mut Queues,
        wanted: impl Fn(M) -> bool,
    ) -> Option<M> {
        let node = queues.any.waiting.oldest_where(&self.waiting, |_, it| wanted(it.message))?;
        Some(self.remove_message(queues, None, node))
    }

    #[inline(always)]
    fn oldest_message(&mut self, queues: &mut Queues, pattern: Pattern) -> Option<NodeId> {
        if queues.any.waiting.is_empty() {
            return None;
        }
        let queue = &mut queues.of(pattern.source).waiting;
        match pattern.tag {
            Some(tag) => queue.oldest_with(&mut self.waiting, [tag; 2], |_| 0),
            None => queue.oldest_where(&self.waiting, |tag, it| pattern.accepts(it.source, tag)),
        }
    }

    /// `node` is in the queue of `found_under`.
    fn remove_message(&mut self, queues: &mut Queues, found_under: Option<u32>, node: NodeId) -> M {
        let Waiting { message, source, twin } =
            queues.of(found_under).waiting.remove(&mut self.waiting, node);
        let other = found_under.is_none().then_some(source);
        queues.of(other).waiting.remove(&mut self.waiting, twin.expect("keep links both nodes"));
        message
    }
}
