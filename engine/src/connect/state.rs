//! Who calls whom. It does no I/O and reads no clock, so tests can play any race through it.
//!
//! Invariant: two processes have at most one handshake that can succeed. When both dial, the lower
//! id's call wins. A wish or a call that ignores an open link never gets here.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum State {
    #[default]
    Idle,
    Dialing,
    /// We accepted the peer's call. If we want a connection too and this one breaks, we dial.
    Answering {
        wanted: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Input {
    /// The engine has something to send.
    Wanted,
    /// The peer called and proved the secret.
    Called {
        by_lower_id: bool,
    },
    Established,
    /// The dial or answer under way came to an end.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Wait,
    /// Dial, and again after each `Decline`: the callee may not have seen our last close yet.
    Dial,
    /// Take the call, and drop our own.
    Accept,
    Decline,
}

impl State {
    pub fn on(&mut self, input: Input) -> Action {
        use State::{Answering, Dialing, Idle};
        let action;
        (*self, action) = match (*self, input) {
            (Idle, Input::Wanted) => (Dialing, Action::Dial),
            (Answering { .. }, Input::Wanted) => (Answering { wanted: true }, Action::Wait),
            (state, Input::Wanted) => (state, Action::Wait),
            (Idle, Input::Called { .. }) => (Answering { wanted: false }, Action::Accept),
            (Dialing, Input::Called { by_lower_id: true }) => {
                (Answering { wanted: true }, Action::Accept)
            }
            (state, Input::Called { .. }) => (state, Action::Decline),
            (Answering { wanted: true }, Input::Ended) => (Dialing, Action::Dial),
            (_, Input::Established | Input::Ended) => (Idle, Action::Wait),
        };
        action
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// How far one end's call has come.
    #[derive(Clone, Copy, PartialEq, Eq, Hash)]
    enum Call {
        None,
        Offered,
        /// Dropped by its caller with the offer still in flight.
        Abandoned,
        Accepted,
        /// Accepted, but the caller is gone.
        Orphaned,
        Confirmed,
        Open,
    }

    #[derive(Clone, Copy, PartialEq, Eq, Hash)]
    struct Pair {
        states: [State; 2],
        calls: [Call; 2],
        will_want: [bool; 2],
        has_link: [bool; 2],
    }

    impl Pair {
        fn input(mut self, end: usize, input: Input) -> (Self, Action) {
            let action = match input {
                Input::Wanted if self.has_link[end] => Action::Wait,
                Input::Called { .. } if self.has_link[end] => Action::Decline,
                _ => self.states[end].on(input),
            };
            self.has_link[end] |= matches!(input, Input::Established);
            match (action, self.calls[end]) {
                (Action::Dial, _) => self.calls[end] = Call::Offered,
                (Action::Accept, Call::Offered) => self.calls[end] = Call::Abandoned,
                (Action::Accept, Call::Accepted) => self.calls[end] = Call::Orphaned,
                _ => {}
            }
            (self, action)
        }

        fn want(mut self, end: usize) -> Option<Self> {
            std::mem::take(&mut self.will_want[end]).then(|| self.input(end, Input::Wanted).0)
        }

        /// Delivers the next message of `caller`'s call.
        fn advance(self, caller: usize) -> Option<Self> {
            let called = || self.input(1 - caller, Input::Called { by_lower_id: caller == 0 });
            let (mut next, call) = match self.calls[caller] {
                Call::None | Call::Open => return None,
                Call::Offered => match called() {
                    (next, Action::Accept) => (next, Call::Accepted),
                    (next, _) => (next, Call::Offered),
                },
                Call::Abandoned => match called() {
                    (next, Action::Accept) => (next, Call::Orphaned),
                    (next, _) => (next, Call::None),
                },
                Call::Accepted => (self.input(caller, Input::Established).0, Call::Confirmed),
                Call::Orphaned => (self.input(1 - caller, Input::Ended).0, Call::None),
                Call::Confirmed => (self.input(1 - caller, Input::Established).0, Call::Open),
            };
            next.calls[caller] = call;
            Some(next).filter(|next| *next != self)
        }
    }

    #[test]
    fn every_order_of_crossed_calls_ends_in_one_connection() {
        let start = |will_want| Pair {
            states: [State::Idle; 2],
            calls: [Call::None; 2],
            will_want,
            has_link: [false; 2],
        };
        let mut pending = Vec::from([[true, true], [true, false], [false, true]].map(start));
        let mut seen = HashSet::new();
        while let Some(pair) = pending.pop() {
            let next = [pair.want(0), pair.want(1), pair.advance(0), pair.advance(1)];
            if next.iter().all(Option::is_none) {
                assert_eq!((pair.states, pair.has_link), ([State::Idle; 2], [true; 2]));
                assert_eq!(pair.calls.iter().filter(|&&call| call == Call::Open).count(), 1);
            }
            pending.extend(next.into_iter().flatten().filter(|&next| seen.insert(next)));
        }
    }
}
