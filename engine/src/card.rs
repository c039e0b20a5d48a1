//! How to reach a process.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ferrule_base::{NodeId, Secret};
use serde::{Deserialize, Serialize};
use socket2::SockAddr;

/// A contact card. Whoever holds it can connect, so it goes only to processes that may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub(crate) node: NodeId,
    pub(crate) secret: Secret,
    /// Names the abstract Unix socket on which neighbours call.
    pub(crate) local_name: [u8; 8],
    pub(crate) port: u16,
    /// The most promising first.
    pub(crate) addresses: [Option<IpAddr>; 4],
}

impl Card {
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// In the abstract namespace, so there is no file to leave behind.
    pub(crate) fn local_address(&self) -> SockAddr {
        let name = format!("\0ferrule-{}", hex::encode(self.local_name));
        SockAddr::unix(name).expect("the name is short")
    }
}

impl fmt::Display for Card {
    /// At most 218 hexadecimal digits.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(postcard::to_stdvec(self).map_err(|_| fmt::Error)?))
    }
}

impl FromStr for Card {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let card = hex::decode(text).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok());
        card.ok_or_else(|| "its contact card is garbled; do all ranks use one Ferrule?".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_card_survives_as_short_text() {
        let card = Card {
            node: NodeId(u64::MAX),
            secret: Secret::random(),
            local_name: [255; 8],
            port: u16::MAX,
            addresses: [Some(IpAddr::from([255_u8; 16])); 4],
        };
        assert_eq!(card.to_string().len(), 218);
        assert_eq!(card.to_string().parse(), Ok(card));
        assert!("00ff".parse::<Card>().is_err());
    }
}
