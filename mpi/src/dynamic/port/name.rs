//! A port's name: where it listens, and the token that opens it.

use std::fmt;
use std::str::FromStr;

use ferrule_base::Secret;
use ferrule_engine::PortAddress;
use sha2::{Digest, Sha256};

use crate::error;
use crate::error::Error;

const PREFIX: &str = "ferrule";

/// Tells callers not to expect the port to be their own user's.
const ANY_USER_PREFIX: &str = "ferrule.any";

/// With its terminator, a name fits the tightest ABI. The engine offers no more addresses than fit.
const LONGEST: usize = 255;

/// Its text has only letters, digits and `.:_`, so it passes through a shell unquoted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortName(PortAddress);

/// Anyone can list the abstract sockets of a node, so a port's is named by this and not by its token.
pub(super) fn digest(token: Secret) -> [u8; 12] {
    let digest = Sha256::digest(token.0);
    std::array::from_fn(|index| digest[index])
}

impl PortName {
    pub(super) fn new(address: PortAddress) -> Self {
        Self(address)
    }

    pub(super) fn address(&self) -> &PortAddress {
        &self.0
    }

    fn parse(text: &str) -> Option<Self> {
        let mut fields = Some(text.trim()).filter(|text| text.len() <= LONGEST)?.split('_');
        let prefix = fields.next()?;
        let any_user = prefix.eq_ignore_ascii_case(ANY_USER_PREFIX);
        (any_user || prefix.eq_ignore_ascii_case(PREFIX)).then_some(())?;
        let token = Secret(hex::FromHex::from_hex(fields.next()?).ok()?);
        let tcp_port = fields.next()?.parse().ok()?;
        let addresses = fields.map(|field| field.parse().ok()).collect::<Option<_>>()?;
        let address = PortAddress { any_user, token, digest: digest(token), tcp_port, addresses };
        Some(Self(address))
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PortAddress { any_user, token, tcp_port, addresses, .. } = &self.0;
        let prefix = if *any_user { ANY_USER_PREFIX } else { PREFIX };
        write!(f, "{prefix}_{}_{tcp_port}", hex::encode(token.0))?;
        addresses.iter().try_for_each(|address| write!(f, "_{address}"))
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
    use std::net::IpAddr;

    use super::*;

    fn longest() -> PortName {
        let addresses = vec![IpAddr::from([0xab_u8; 16]); 5];
        let (token, tcp_port) = (Secret::random(), u16::MAX);
        PortName(PortAddress { any_user: true, token, digest: digest(token), tcp_port, addresses })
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
        for garbled in ["", "tag#0$description#node1$", &name[..30], &format!("{name}_10.0.0.1")] {
            assert!(garbled.parse::<PortName>().is_err(), "{garbled}");
        }
    }
}
