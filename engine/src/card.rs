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
    pub(crate) addresses: Addresses,
}

/// Leaves 37 bytes for the rest of a card, which a launcher passes on in under 256 characters.
const MOST_BYTES: usize = 90;

/// Leaves 50 characters for the rest of a port's name, which has under 256 too.
const MOST_CHARACTERS: usize = 205;

/// As many addresses as fit a card and a port's name: up to 17 of IPv4, or 5 of IPv6. The most
/// promising is first. They stay encoded, since a process holds a card for each of its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<IpAddr>", into = "Vec<IpAddr>")]
pub(crate) struct Addresses([u8; MOST_BYTES]);

impl Addresses {
    pub fn to_vec(self) -> Vec<IpAddr> {
        postcard::from_bytes(&self.0).expect("we encoded it")
    }
}

impl Default for Addresses {
    /// The encoding of an empty list is a zero.
    fn default() -> Self {
        Self([0; MOST_BYTES])
    }
}

impl TryFrom<Vec<IpAddr>> for Addresses {
    type Error = &'static str;

    fn try_from(list: Vec<IpAddr>) -> Result<Self, Self::Error> {
        let mut encoded = Self::default();
        let fits = postcard::to_slice(&list, &mut encoded.0).is_ok()
            && list.iter().map(|it| it.to_string().len() + 1).sum::<usize>() <= MOST_CHARACTERS;
        fits.then_some(encoded).ok_or("too many addresses")
    }
}

impl From<Addresses> for Vec<IpAddr> {
    fn from(addresses: Addresses) -> Self {
        addresses.to_vec()
    }
}

impl Card {
    pub fn node(&self) -> NodeId {
        self.node
    }

    pub(crate) fn has_several_addresses(&self) -> bool {
        self.addresses.to_vec().len() > 1
    }

    /// In the abstract namespace, so there is no file to leave behind.
    pub(crate) fn local_address(&self) -> SockAddr {
        let name = format!("\0ferrule-{}", hex::encode(self.local_name));
        SockAddr::unix(name).expect("the name is short")
    }
}

impl fmt::Display for Card {
    /// At most 254 hexadecimal digits.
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
        let mut addresses = vec![IpAddr::from([255_u8; 16]); 2];
        addresses.extend([IpAddr::from([10, 0, 0, 1]); 11]);
        let card = Card {
            node: NodeId(u64::MAX),
            secret: Secret::random(),
            local_name: [255; 8],
            port: u16::MAX,
            addresses: addresses.clone().try_into().unwrap(),
        };
        assert_eq!(card.to_string().len(), 254);
        assert_eq!(card.to_string().parse(), Ok(card));
        assert_eq!(card.addresses.to_vec(), addresses);
        assert!("00ff".parse::<Card>().is_err());
    }

    #[test]
    fn more_addresses_than_a_card_or_the_name_of_a_port_holds_are_refused() {
        for (address, most) in [([10, 0, 0, 1], 17), ([255; 4], 12)] {
            let list = |len| Addresses::try_from(vec![IpAddr::from(address); len]);
            assert!(list(most).is_ok() && list(most + 1).is_err());
        }
    }
}
