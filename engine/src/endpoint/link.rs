//! An endpoint's open link: its paths, what has gone wrong with it, and what takes its place.

use std::io;

use ferrule_base::counters::{Counter, Counters};
use ferrule_transports::{Link, Path, Transports, Unfinished};
use smallvec::SmallVec;

use super::handover::{Handover, Switch};
use super::queue::{Scope, SendQueue, view};
use crate::connect::{Established, LinkSerial};
use crate::packet::Control;

pub struct OpenLink {
    link: Link,
    serial: LinkSerial,
    is_resumable: bool,
    paths: SmallVec<[Path; 2]>,
    /// `None` until there is a successor or a `Switch`.
    handover: Option<Box<Handover>>,
    trouble: Option<(Trouble, io::Error)>,
}

/// From the mildest to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// The transport has given up on this link.
    Failed,
    /// The service thread knows of no way to the peer after this link and its successors.
    HungUp,
    /// Nothing more that the peer sends may be believed.
    Violation,
}

/// What a link needs before anything else can happen on it.
pub enum Need {
    /// A successor, for this cause.
    Successor(String),
    /// To be cut, for its successor.
    Cut,
    Resend,
    /// To have `Switch` sent.
    Flush,
    /// To give way to its successor, or to be parked, as soon as it is flushed.
    Switch,
    /// To be drained and closed.
    Drain,
    /// Another look once frames have moved.
    Wait,
}

impl OpenLink {
    pub fn new(link: Link, serial: LinkSerial, transports: &mut Transports) -> Self {
        let (is_resumable, paths) =
            (transports.capabilities(link).is_resumable, transports.paths(link));
        Self { link, serial, is_resumable, paths, handover: None, trouble: None }
    }

    pub fn link(&self) -> Link {
        self.link
    }

    pub fn serial(&self) -> LinkSerial {
        self.serial
    }

    /// None while it changes: no transfer may start until the old link is dead at both ends.
    pub fn paths(&self) -> &[Path] {
        if self.is_changing() { &[] } else { &self.paths }
    }

    #[inline]
    pub fn is_changing(&self) -> bool {
        self.handover.as_ref().is_some_and(|it| it.is_under_way())
    }

    /// How much of the endpoint's queue may be sent.
    #[inline]
    pub fn scope(&self) -> Scope {
        self.handover.as_ref().map_or(Scope::Everything, |it| it.scope())
    }

    pub fn add_successor(&mut self, successor: Established) {
        self.handover.get_or_insert_default().add_successor(successor);
    }

    pub fn receive_switch(&mut self) {
        self.handover.get_or_insert_default().switch().is_received = true;
    }

    pub fn receive_park(&mut self) {
        let switch = self.handover.get_or_insert_default().switch();
        (switch.is_received, switch.parks) = (true, true);
    }

    /// It does nothing once our last frame is on its way.
    pub fn ask_to_park(&mut self) {
        let switch = self.handover.get_or_insert_default().switch();
        switch.parks |= !switch.is_queued;
    }

    pub fn is_parking(&self) -> bool {
        self.handover.as_ref().is_some_and(|it| it.parks())
    }

    /// `None` if it breaks the protocol.
    pub fn receive_resume(&mut self, received: u32) -> Option<()> {
        self.handover.as_mut()?.resend().hear(received)
    }

    /// The link may still hold frames. Of several causes the first stays, as the most telling,
    /// unless it was only the link's.
    pub fn note(&mut self, trouble: Trouble, cause: io::Error) {
        match &mut self.trouble {
            Some((Trouble::Failed, _)) if self.is_resumable => {
                self.trouble = Some((trouble, cause));
            }
            Some((worst, _)) => *worst = trouble.max(*worst),
            None => self.trouble = Some((trouble, cause)),
        }
    }

    /// `has_agreed` says that we have promised to send no more, as a step towards closing.
    #[inline]
    pub fn need(&mut self, queue: &mut SendQueue, has_agreed: bool) -> Option<Need> {
        let is_plain = self.handover.is_none() && self.trouble.is_none();
        if is_plain { None } else { self.need_in_change(queue, has_agreed) }
    }

    #[cold]
    fn need_in_change(&mut self, queue: &mut SendQueue, has_agreed: bool) -> Option<Need> {
        let has_successor = self.handover.as_ref().is_some_and(|it| it.has_successor());
        match self.trouble.take() {
            Some((Trouble::Failed, cause)) if self.is_resumable && !has_successor => {
                return Some(Need::Successor(cause.to_string()));
            }
            trouble => self.trouble = trouble,
        }
        match self.trouble {
            Some((Trouble::Violation, _)) => return Some(Need::Drain),
            _ if self.is_resumable && has_successor => return Some(Need::Cut),
            Some(_) => return Some(Need::Drain),
            None => {}
        }
        let handover = self.handover.as_mut()?;
        if !handover.resend().is_complete() {
            return Some(Need::Resend);
        }
        let (scope, is_ending) = (handover.scope(), handover.is_ending());
        match handover.switch() {
            _ if !is_ending => None,
            _ if !queue.is_empty(scope) => Some(Need::Wait),
            Switch { is_queued: true, is_received: true, .. } => Some(Need::Switch),
            Switch { is_queued: true, .. } => Some(Need::Wait),
            // The peer's agreement may be on its way, and would end the link for good.
            Switch { is_received: false, .. } if has_agreed => None,
            Switch { is_queued, parks, .. } => {
                *is_queued = true;
                queue.push_urgent(if *parks { Control::Park } else { Control::Switch });
                Some(Need::Flush)
            }
        }
    }

    /// For [`Need::Resend`]. Returns how many frames went out again.
    pub fn resend(&mut self, transports: &mut Transports) -> usize {
        let resend = self.handover.get_or_insert_default().resend();
        resend.flush(|header, payload| transports.send(self.link, header, &view(payload), 0))
    }

    pub fn has_resumed(&self) -> bool {
        self.scope() != Scope::Nothing
    }

    /// Whether the peer will get all that has left the endpoint's queue, even if we exit now.
    pub fn is_flushed(&self, transports: &mut Transports) -> bool {
        self.has_resumed() && transports.is_flushed(self.link)
    }

    /// For a link that has been drained: whether both ends have finished with it by `Switch`.
    pub fn has_switched(&self, queue: &SendQueue) -> bool {
        self.handover.as_ref().is_some_and(|it| it.has_switched())
            && queue.is_empty(Scope::Stalled)
            && !matches!(self.trouble, Some((Trouble::Violation, _)))
    }

    /// Moves to the successor of a link that has been detached. If that was cut, `unfinished` is
    /// what it has left. Counts what kind of change it was.
    pub fn move_on(
        &mut self,
        unfinished: Option<&mut Unfinished>,
        transports: &mut Transports,
        counters: &mut Counters,
    ) -> io::Result<()> {
        let handover = self.handover.as_mut().expect("there is a successor");
        let (Established { serial, socket, connection, is_failover, is_promotion, .. }, resend) =
            handover.move_on();
        if let Some(Unfinished { sent, received, frames, .. }) = unfinished {
            *handover.resend() = resend.after_cut([*sent, *received], std::mem::take(frames));
        }
        let link = transports.attach(self.link.id(), connection, socket)?;
        let trouble = self.trouble.take().filter(|(trouble, _)| *trouble > Trouble::Failed);
        *self =
            Self { handover: self.handover.take(), trouble, ..Self::new(link, serial, transports) };
        counters[Counter::Failovers] += u64::from(is_failover);
        counters[Counter::VerbsPromotions] += u64::from(is_promotion);
        Ok(())
    }

    /// Why it has ended, unless that was agreed.
    pub fn into_cause(self) -> Option<io::Error> {
        self.trouble.map(|(_, cause)| cause)
    }
}
