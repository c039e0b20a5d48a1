//! A port's name: where it listens, and the token that opens it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ferrule_base::Secret;
use sha2::{Digest, Sha256};

use crate::error;
use crate::error::Error;

const PREFIX: &str = "ferrule";

/// Tells callers not to expect the port to be their own user's.
const ANY_USER_PREFIX: &str = "ferrule.any";

/// Keeps the longest name under the 256 bytes of the tightest ABI.
pub const MOST_ADDRESSES: usize = 4;

/// Its text has only letters, digits and `.:_`, so it passes through a shell unquoted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortName {
    pub(super) any_user: bool,
    pub(super) token: Secret,
    pub(super) number: u16,
    pub(super) addresses: Vec<IpAddr>,
}

impl PortName {
    /// The abstract Unix socket for callers on the same node. Anyone can list those, so its name
    /// must not give the token away.
    pub(super) fn local_socket(&self) -> String {
        format!("\0ferrule-port-{}", hex::encode(&Sha256::digest(self.token.0)[..12]))
    }

    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim().split('_');
        let prefix = fields.next()?;
        let any_user = prefix.eq_ignore_ascii_case(ANY_USER_PREFIX);
        (any_user || prefix.eq_ignore_ascii_case(PREFIX)).then_some(())?;
        let token = Secret(hex::FromHex::from_hex(fields.next()?).ok()?);
        let number = fields.next()?.parse().ok()?;
        let addresses = fields.by_ref().take(MOST_ADDRESSES).map(|field| field.parse().ok());
        let addresses = addresses.collect::<Option<_>>()?;
        fields.next().is_none().then_some(Self { any_user, token, number, addresses })
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.any_user { ANY_USER_PREFIX } else { PREFIX };
        write!(f, "{prefix}_{}_{}", hex::encode(self.token.0), self.number)?;
        self.addresses.iter().try_for_each(|address| write!(f, "_{address}"))
    }
}

impl FromStr for PortName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).ok_or_else(|| {
            let start = String::from_iter(text.chars().take(256));
            error!(Port, "{start:?} is no port name; pass on all that MPI_Open_port returned")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn longest() -> PortName {
        let addresses = vec![IpAddr::from([0xab_u8; 16]); MOST_ADDRESSES];
        PortName { any_user: true, token: Secret::random(), number: u16::MAX, addresses }
    }

    #[test]
    fn the_longest_name_is_short_and_needs_no_quotes() {
        let text = longest().to_string();
        assert!(text.len() < 256);
        assert!(text.chars().all(|c| c.is_ascii_alphanumeric() || ".:_".contains(c)));
    }

    #[test]
    fn a_name_survives_a_line_end_and_other_letter_case() {
        let name = longest();
        assert_eq!(format!(" {name}\r\n").to_uppercase().parse(), Ok(name));
    }

    #[test]
    fn garbled_names_are_refused() {
        let name = longest().to_string();
        for garbled in ["", "tag#0$description#node1$", &name[..30], &format!("{name}_::1")] {
            assert!(garbled.parse::<PortName>().is_err(), "{garbled}");
        }
    }
}
