//! Point-to-point communication on typed slices.

use std::marker::PhantomData;

use super::Mode;
use crate::comm::Comm;
use crate::datatype::Equivalent;
use crate::error::Result;
use crate::request::{Peer, Request, Status, wait_all};

impl Comm {
    /// Sends `values`.
    pub fn send<T: Equivalent>(&self, values: &[T], dest: impl Into<Peer>, tag: i32) -> Result<()> {
        // SAFETY: the send is over on return.
        self.send_from(unsafe { T::source(values) }, dest.into(), tag, Mode::Standard)
    }

    /// Receives a message that fits `room`. A `tag` of `None` accepts any.
    pub fn receive<T: Equivalent>(
        &self,
        room: &mut [T],
        source: impl Into<Peer>,
        tag: impl Into<Option<i32>>,
    ) -> Result<Status> {
        // SAFETY: the receive is over on return.
        self.receive_into(unsafe { T::target(room) }, source.into(), tag.into()).into_result()
    }

    /// Receives a message of any length.
    pub fn receive_vec<T: Equivalent + Default>(
        &self,
        source: impl Into<Peer>,
        tag: impl Into<Option<i32>>,
    ) -> Result<(Vec<T>, Status)> {
        let (message, status) = self.claim(source.into(), tag.into())?;
        let mut values = vec![T::default(); status.len.checked_div(size_of::<T>()).unwrap_or(0)];
        // SAFETY: the receive is waited for at once.
        let status = message.start_receive(unsafe { T::target(&mut values) }).wait()?;
        Ok((values, status))
    }
}

/// Sends and receives that borrow their slices until the end of a [`scope`].
pub struct Scope<'data> {
    requests: Vec<Request>,
    /// Invariant, so that the borrows cannot be shortened.
    data: PhantomData<&'data mut &'data ()>,
}

/// Runs `start`, then waits for all that it started, and returns the statuses in that order.
///
/// ```no_run
/// # fn main() -> ferrule::error::Result<()> {
/// let world = ferrule::runtime::world();
/// let (next, mine, mut theirs) = ((world.rank() + 1) % world.size(), [world.rank()], [0u32]);
/// ferrule::p2p::scope(|scope| {
///     scope.receive(world, &mut theirs, ferrule::p2p::Peer::Any, 7)?;
///     scope.send(world, &mine, next, 7)
/// })?;
/// # Ok(()) }
/// ```
pub fn scope<'data>(start: impl FnOnce(&mut Scope<'data>) -> Result<()>) -> Result<Vec<Status>> {
    let mut scope = Scope { requests: Vec::new(), data: PhantomData };
    start(&mut scope)?;
    wait_all(std::mem::take(&mut scope.requests))
}

impl<'data> Scope<'data> {
    /// Starts to send `values`.
    pub fn send<T: Equivalent>(
        &mut self,
        comm: &Comm,
        values: &'data [T],
        dest: impl Into<Peer>,
        tag: i32,
    ) -> Result<()> {
        // SAFETY: the scope waits for the request before the borrow ends.
        let buffer = unsafe { T::source(values) };
        self.requests.push(comm.start_send(buffer, dest.into(), tag, Mode::Standard)?);
        Ok(())
    }

    /// Starts to receive into `room`.
    pub fn receive<T: Equivalent>(
        &mut self,
        comm: &Comm,
        room: &'data mut [T],
        source: impl Into<Peer>,
        tag: impl Into<Option<i32>>,
    ) -> Result<()> {
        // SAFETY: the scope waits for the request before the borrow ends.
        let buffer = unsafe { T::target(room) };
        self.requests.push(comm.start_receive(buffer, source.into(), tag.into())?);
        Ok(())
    }
}

impl Drop for Scope<'_> {
    /// Requests are left only after an error or a panic, which is what the caller hears of.
    fn drop(&mut self) {
        self.requests.iter().for_each(|request| drop(request.cancel()));
        drop(wait_all(self.requests.drain(..)));
    }
}
