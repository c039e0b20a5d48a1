//! TCP's part of a handshake.

use std::io;

use crate::Options;
use crate::transport::{Connect, Terms};

/// The link is the handshake's own socket, so there is nothing to negotiate.
pub struct Connector;

impl Connect for Connector {
    type Pending = ();
    type Connection = ();

    fn new() -> io::Result<Self> {
        Ok(Self)
    }

    fn offer(&self, _: &Options) -> Result<Terms, String> {
        Ok(Terms::default())
    }

    fn answer(&self, _: &Options, _: Terms) -> Result<Option<((), Terms)>, String> {
        Ok(Some(((), Terms::default())))
    }

    fn confirm(&self, _: Terms) -> Result<((), Vec<u8>), String> {
        Ok(((), Vec::new()))
    }

    fn finish((): (), _: &[u8]) -> Result<(), String> {
        Ok(())
    }
}
