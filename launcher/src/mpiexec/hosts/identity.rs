//! Whether two names mean one machine.
//!
//! Equal first labels prove nothing, since every site has a `node1`. Such names are looked up, and
//! all others are told apart without a name server.

use std::net::{IpAddr, ToSocketAddrs};

use ferrule_base::host_name;
use nix::ifaddrs::getifaddrs;

use super::scheduler::variable;

/// Whether `name` means this machine.
pub fn is_local(name: &str) -> bool {
    if let Ok(address) = name.parse() {
        return is_ours(address);
    }
    let may_be = |ours: &str| match compare(name, ours) {
        NameMatch::Equal | NameMatch::Shortened => true,
        NameMatch::FirstLabel => addresses(name).into_iter().any(is_ours),
        NameMatch::Different => false,
    };
    may_be("localhost.localdomain")
        || may_be(host_name())
        || variable("SLURMD_NODENAME").is_some_and(|node| node == name)
}

/// Whether `name` means the machine that its scheduler calls `known`.
pub fn is_same(known: &str, name: &str) -> bool {
    match compare(name, known) {
        NameMatch::Equal | NameMatch::Shortened => true,
        NameMatch::FirstLabel => {
            let theirs = addresses(known);
            addresses(name).iter().any(|address| theirs.contains(address))
        }
        NameMatch::Different => false,
    }
}

#[derive(Debug, PartialEq)]
enum NameMatch {
    Equal,
    /// The name is the known one without its domain.
    Shortened,
    /// The name has a domain that the known one lacks, or another one.
    FirstLabel,
    Different,
}

fn compare(name: &str, known: &str) -> NameMatch {
    let [name, known] = [name, known].map(|text| text.trim_end_matches('.'));
    let [first, known_first] = [name, known].map(|text| text.split('.').next().unwrap_or(text));
    match first.eq_ignore_ascii_case(known_first) {
        false => NameMatch::Different,
        true if name.eq_ignore_ascii_case(known) => NameMatch::Equal,
        true if name == first && known.parse::<IpAddr>().is_err() => NameMatch::Shortened,
        true => NameMatch::FirstLabel,
    }
}

fn addresses(name: &str) -> Vec<IpAddr> {
    (name, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect()
}

/// Binding a socket would not tell: a node may be set to let it bind any address.
fn is_ours(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let mut ours = getifaddrs().into_iter().flatten().filter_map(|interface| interface.address);
    address.is_loopback()
        || ours.any(|it| {
            it.as_sockaddr_in().is_some_and(|v4| v4.ip() == address)
                || it.as_sockaddr_in6().is_some_and(|v6| v6.ip() == address)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_without_a_domain_is_taken_on_trust() {
        for (name, known, likeness) in [
            ("N1.Site.org.", "n1.site.org", NameMatch::Equal),
            ("n1", "n1.site.org", NameMatch::Shortened),
            ("n1.other.org", "n1", NameMatch::FirstLabel),
            ("n1.other.org", "n1.site.org", NameMatch::FirstLabel),
            ("localhost.other.org", "localhost.localdomain", NameMatch::FirstLabel),
            ("n10", "n1", NameMatch::Different),
        ] {
            assert_eq!(compare(name, known), likeness, "{name} and {known}");
        }
    }
}
