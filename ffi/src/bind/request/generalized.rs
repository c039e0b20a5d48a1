//! Generalized requests, whose callbacks are C functions.

use ferrule::error;
use ferrule::error::Result;
use ferrule::request::{Callbacks, Completion, Peer, Request, Status};

use crate::abi::Abi;
use crate::callback::{GrequestCancelFunction, GrequestFreeFunction, GrequestQueryFunction};
use crate::code::check_returned;
use crate::handle::Held;
use crate::status::{Fields, Layout};

pub struct InC<A: Abi> {
    pub query: Option<GrequestQueryFunction<A>>,
    pub free: Option<GrequestFreeFunction>,
    pub cancel: Option<GrequestCancelFunction>,
    pub extra_state: usize,
}

impl<A: Abi> Callbacks for InC<A> {
    fn query(&self) -> Completion {
        let mut filled = A::Status::default();
        filled.set(Fields::encode::<A>(&Status::default()));
        // SAFETY: the program gave us the function for this call, and the status is ours.
        let code =
            self.query.map_or(0, |query| unsafe { query(self.extra_state, &raw mut filled) });
        let Fields { source, tag, len, cancelled } = filled.get();
        // Any source and tag are allowed, and reach the program's own status as they are.
        let (source, tag) = (Peer::Rank(source.cast_unsigned()), Some(tag));
        let error = check_returned(code, "query function of the generalized request").err();
        Completion { status: Status { source, tag, len, cancelled }, error }
    }

    fn free(&self) -> Result<()> {
        // SAFETY: the program gave us the function for this call.
        let code = self.free.map_or(0, |free| unsafe { free(self.extra_state) });
        check_returned(code, "free function of the generalized request")
    }

    fn cancel(&self, complete: bool) -> Result<()> {
        // SAFETY: the program gave us the function for this call.
        let code = self.cancel.map_or(0, |it| unsafe { it(self.extra_state, complete.into()) });
        check_returned(code, "cancel function of the generalized request")
    }
}

pub(super) fn complete<A: Abi>(held: &Held<A, Request>) -> Result<()> {
    let refuse = || error!(Request, "request is not from MPI_Grequest_start");
    let abandoned = held.get()?.as_generalized().ok_or_else(refuse)?.complete();
    if abandoned { held.take()?.free() } else { Ok(()) }
}
