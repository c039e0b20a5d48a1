//! Calls that take an array of requests.
//!
//! Each checks all its handles before it waits for any.

use std::cell::Cell;
use std::ffi::c_int;

use ferrule::error;
use ferrule::error::{Error, Result};
use ferrule::request::{self, Completion, Request};
use ferrule::ulfm;
use ferrule::window::serve_origins;

use super::{REQUESTS, active, finish, set_empty};
use crate::abi::Abi;
use crate::code;
use crate::failure::Owner;
use crate::handle::{Held, HeldArray};
use crate::status::{StatusOut, Statuses};

type Requests<'a, A> = HeldArray<'a, A, Request>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Wait,
    Test,
    /// A test that leaves the requests as they are.
    Inspect,
}

/// What a look for a finished request can conclude.
enum Found {
    At(usize),
    NoneActive,
}

/// Fills the statuses of a call that reports on several requests, and keeps the first failure.
struct Report<A: Abi> {
    statuses: Statuses<A>,
    failure: Option<Error>,
    owner: Owner,
}

impl<A: Abi> Report<A> {
    #[inline(always)]
    fn new(statuses: Statuses<A>) -> Self {
        Self { statuses, failure: None, owner: Owner::NOBODY }
    }

    /// The request at `index` is done, and is the `nth` to be reported.
    #[inline(always)]
    fn add(&mut self, nth: usize, index: usize, (completion, owner): (Completion, Owner)) {
        let status = self.statuses.at(nth);
        status.set(&completion.status);
        status
            .set_error(completion.error.map_or(A::SUCCESS, |error| self.fail(index, error, owner)));
    }

    #[cold]
    #[inline(never)]
    fn fail(&mut self, index: usize, error: Error, owner: Owner) -> c_int {
        let code = code::of::<A>(&error);
        code::remember(code, &error.to_string());
        if self.failure.is_none() {
            let label = code::label::<A>(code);
            self.failure = Some(error!(InStatus, "{REQUESTS}[{index}] gave {label}: {error}"));
            self.owner = owner;
        }
        code
    }

    #[inline(always)]
    fn conclude(self) -> Result<()> {
        self.failure.map_or(Ok(()), |failure| {
            self.owner.blame();
            Err(failure)
        })
    }
}

#[inline(always)]
pub(super) fn wait_all<A: Abi>(requests: &Requests<A>, statuses: Statuses<A>) -> Result<()> {
    requests.check()?;
    Call::Wait.end_all(requests, statuses)
}

pub(super) fn start_all<A: Abi>(requests: &Requests<A>) -> Result<()> {
    requests.check()?;
    requests.iter().try_for_each(|held| held.get()?.start().inspect_err(|_| held.owner().blame()))
}

fn active_in<'a, A: Abi>(held: &Held<'a, A, Request>) -> Option<&'a Request> {
    active(held.get_optional().ok()?)
}

fn find_done<A: Abi>(requests: &Requests<A>) -> Option<Found> {
    let mut found = Some(Found::NoneActive);
    for (index, held) in requests.iter().enumerate() {
        match active_in(&held).map(Request::is_done) {
            Some(true) => return Some(Found::At(index)),
            Some(false) => found = None,
            None => {}
        }
    }
    found.or_else(|| ulfm::is_on().then(|| find_suspended(requests))?)
}

/// A pass comes first, since the receive's message may have arrived.
#[cold]
fn find_suspended<A: Abi>(requests: &Requests<A>) -> Option<Found> {
    let at = requests.iter().position(|held| active_in(&held).is_some_and(is_suspended))?;
    request::progress();
    active_in(&requests.at(at)).is_some_and(has_result).then_some(Found::At(at))
}

fn is_suspended(request: &Request) -> bool {
    request.suspension().is_some()
}

#[inline(always)]
fn has_result(request: &Request) -> bool {
    request.is_done() || is_suspended(request)
}

impl Call {
    fn poll<T>(self, ready: impl FnMut() -> Option<T>) -> Option<T> {
        if self == Self::Wait {
            Some(request::wait_until(ready))
        } else {
            request::test_once(ready).inspect(|_| serve_origins())
        }
    }

    /// As [`Self::end`], for a request that may be suspended instead. That one stays as it is.
    #[inline(always)]
    fn report<A: Abi>(
        self,
        held: &Held<A, Request>,
        request: &Request,
    ) -> Result<(Completion, Owner)> {
        match request.wait_unless_suspended() {
            Ok(()) => self.end(held, request),
            Err(suspension) => Ok((Err(suspension).into(), held.owner())),
        }
    }

    /// For a request that is done. The owner is looked up first, since the handle may be freed.
    #[inline(always)]
    fn end<A: Abi>(
        self,
        held: &Held<A, Request>,
        request: &Request,
    ) -> Result<(Completion, Owner)> {
        let owner = held.owner();
        Ok((if self == Self::Inspect { request.peek() } else { finish(held, request)? }, owner))
    }

    #[inline(always)]
    fn end_all<A: Abi>(self, requests: &Requests<A>, statuses: Statuses<A>) -> Result<()> {
        let mut report = Report::new(statuses);
        for index in 0..requests.len() {
            let held = requests.at(index);
            if held.is_trivial() && self != Self::Inspect {
                held.clear();
                set_empty(statuses.at(index));
            } else if self != Self::Inspect
                && let Some(status) = held.release_ended(
                    #[inline(always)]
                    |request| request.finish_if_received(),
                )
            {
                statuses.at(index).set(&status);
                statuses.at(index).set_error(A::SUCCESS);
            } else if let Some(request) = active(held.get_optional()?) {
                report.add(index, index, self.report(&held, request)?);
            } else {
                set_empty(statuses.at(index));
            }
        }
        report.conclude()
    }

    pub fn all<A: Abi>(
        self,
        requests: &Requests<A>,
        flag: &mut c_int,
        statuses: Statuses<A>,
    ) -> Result<()> {
        requests.check()?;
        let is_done = |held| active_in(&held).is_none_or(has_result);
        let done = self.poll(|| requests.iter().all(is_done).then_some(())).is_some();
        let is_pending = |held| active_in(&held).is_some_and(is_suspended);
        *flag = (done && !(ulfm::is_on() && requests.iter().any(is_pending))).into();
        if done { self.end_all(requests, statuses) } else { Ok(()) }
    }

    pub fn any<A: Abi>(
        self,
        requests: &Requests<A>,
        index: &mut c_int,
        flag: &mut c_int,
        status: StatusOut<A>,
    ) -> Result<()> {
        requests.check()?;
        let found = self.poll(|| find_done(requests));
        (*index, *flag) = (A::UNDEFINED, found.is_some().into());
        match found {
            Some(Found::At(at)) => {
                *index = at as c_int;
                let held = requests.at(at);
                *flag = (!is_suspended(held.get()?)).into();
                let (completion, owner) = self.report(&held, held.get()?)?;
                status.report(completion).inspect_err(|_| owner.blame())?;
            }
            Some(Found::NoneActive) => set_empty(status),
            None => {}
        }
        Ok(())
    }

    pub fn some<A: Abi>(
        self,
        requests: &Requests<A>,
        count: &mut c_int,
        indices: &[Cell<c_int>],
        statuses: Statuses<A>,
    ) -> Result<()> {
        requests.check()?;
        // Even if one is done already, so that it cannot starve the others.
        request::progress_for(requests.len());
        let found = if self == Self::Wait {
            self.poll(|| find_done(requests))
        } else {
            find_done(requests)
        };
        *count = if let Some(Found::NoneActive) = found { A::UNDEFINED } else { 0 };
        let Some(Found::At(first)) = found else { return Ok(()) };
        let mut report = Report::new(statuses);
        for (index, held) in requests.iter().enumerate().skip(first) {
            if let Some(request) = active_in(&held).filter(|request| has_result(request)) {
                indices[*count as usize].set(index as c_int);
                report.add(*count as usize, index, self.report(&held, request)?);
                *count += 1;
            }
        }
        report.conclude()
    }
}
