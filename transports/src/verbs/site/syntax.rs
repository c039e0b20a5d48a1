//! The values of UCX's and Open MPI's variables, as those libraries write them.

use std::fmt::Display;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;

use ferrule_base::settings::Value;

/// `None` asks for the default. The error says what was expected.
pub type Parsed<T> = Result<Option<T>, String>;

/// Decimal or hexadecimal, or `auto`.
pub fn number<T: Value + PartialOrd + Display>(text: &str, range: RangeInclusive<T>) -> Parsed<T> {
    match T::parse(text) {
        Ok(number) if range.contains(&number) => Ok(Some(number)),
        _ if text.eq_ignore_ascii_case("auto") => Ok(None),
        _ => Err(format!("a whole number from {} to {}", range.start(), range.end())),
    }
}

/// UCX refuses a key without `0x`, and `8001` could mean either.
pub fn ucx_partition(text: &str) -> Parsed<u16> {
    let key =
        number(text, 0..=u16::MAX).ok().filter(|_| !text.bytes().all(|it| it.is_ascii_digit()));
    key.ok_or_else(|| "a key such as 0x8001, or auto".to_owned())
}

pub fn ucx_switch(text: &str) -> Parsed<bool> {
    match &*text.to_ascii_lowercase() {
        "y" | "yes" | "on" | "1" | "try" => Ok(Some(true)),
        "n" | "no" | "off" | "0" => Ok(Some(false)),
        "auto" => Ok(None),
        _ => Err("yes, no or auto".to_owned()),
    }
}

pub fn ucx_mtu(text: &str) -> Parsed<u16> {
    match text.parse() {
        Ok(bytes @ (512 | 1024 | 2048 | 4096)) => Ok(Some(bytes)),
        _ if text.eq_ignore_ascii_case("default") => Ok(None),
        _ => Err("512, 1024, 2048, 4096 or default".to_owned()),
    }
}

/// The name or the number of an `ibv_mtu`.
pub fn mca_mtu(text: &str) -> Parsed<u16> {
    let mut names = ["256B", "512B", "1k", "2k", "4k"].into_iter().zip(1..);
    let found =
        names.find(|&(name, code)| text.eq_ignore_ascii_case(name) || text.parse() == Ok(code));
    found.map(|(_, code)| Some(128 << code)).ok_or("256B, 512B, 1k, 2k, 4k, or 1 to 5".to_owned())
}

/// A time, as the nearest exponent of two that multiplies 4.096 µs. Zero means never.
pub fn ucx_timeout(text: &str) -> Parsed<u8> {
    const UNITS: [(&str, f64); 5] =
        [("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("m", 60.0)];
    let text = text.to_ascii_lowercase();
    let with_unit = UNITS.iter().find_map(|&(unit, scale)| Some((text.strip_suffix(unit)?, scale)));
    let (digits, scale) = with_unit.unwrap_or((&text, 1.0));
    match digits.trim().parse::<f64>() {
        Ok(time) if time >= 0.0 => match (time * scale / 4.096e-6).log2().round() {
            32.0.. => Ok(Some(0)),
            exponent => Ok(Some((exponent as u8).max(1))),
        },
        _ if text == "auto" => Ok(None),
        _ => Err("a time such as 1s, 500ms or 100000us".to_owned()),
    }
}

/// `a,b` for only these, or `^a,b` for all but these.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection<T> {
    pub excludes: bool,
    pub items: Vec<T>,
}

impl<T> Selection<T> {
    fn parse_with(text: &str, item: impl Fn(&str) -> Result<T, String>) -> Parsed<Self> {
        let names = text.trim_start_matches('^').split(',').map(str::trim);
        let names = Vec::from_iter(names.filter(|name| !name.is_empty()));
        if names.is_empty() || names.iter().any(|name| name.eq_ignore_ascii_case("all")) {
            return if text.starts_with('^') {
                Err("names after the ^".to_owned())
            } else {
                Ok(None)
            };
        }
        let items = names.into_iter().map(item).collect::<Result<_, _>>()?;
        Ok(Some(Self { excludes: text.starts_with('^'), items }))
    }

    pub fn allows(&self, matches: impl Fn(&T) -> bool) -> bool {
        self.items.iter().any(matches) != self.excludes
    }
}

/// Names of devices or ports.
pub type Devices = Selection<Pattern>;

impl Devices {
    pub fn parse(text: &str) -> Parsed<Self> {
        let expected = || "names such as mlx5_0:1 or mlx5_[0-3]:1".to_owned();
        Self::parse_with(text, |name| Pattern::parse(name).ok_or_else(expected))
    }

    pub fn only(names: &[String]) -> Self {
        let pattern =
            |name: &String| Pattern::parse(name).unwrap_or_else(|| Pattern::literal(name));
        Self { excludes: false, items: names.iter().map(pattern).collect() }
    }
}

/// A name that may hold a range of numbers, as in `mlx5_[0-3]:1`.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    pub text: String,
    /// What comes before it, the range, and what follows.
    range: Option<(String, RangeInclusive<u32>, String)>,
}

impl Pattern {
    fn literal(text: &str) -> Self {
        Self { text: text.to_owned(), range: None }
    }

    fn parse(text: &str) -> Option<Self> {
        let Some((prefix, rest)) = text.split_once('[') else { return Some(Self::literal(text)) };
        let (range, suffix) = rest.split_once(']')?;
        let (first, last) = range.split_once('-')?;
        let range =
            (prefix.to_owned(), first.parse().ok()?..=last.parse().ok()?, suffix.to_owned());
        Some(Self { range: Some(range), ..Self::literal(text) })
    }

    pub fn matches(&self, name: &str) -> bool {
        let Some((prefix, range, suffix)) = &self.range else { return self.text == name };
        let digits = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
        digits.and_then(|digits| digits.parse().ok()).is_some_and(|number| range.contains(&number))
    }
}

/// Each is an address as a GID, and the number of its leading bits that count.
pub type Subnets = Selection<(Ipv6Addr, u8)>;

impl Subnets {
    pub fn parse(text: &str) -> Parsed<Self> {
        let subnet = |text: &str| {
            let (address, bits) = text.split_once('/')?;
            match (address.parse().ok()?, bits.parse().ok()?) {
                (IpAddr::V4(address), bits @ 0..=32) => Some((address.to_ipv6_mapped(), 96 + bits)),
                (IpAddr::V6(address), bits @ 0..=128) => Some((address, bits)),
                _ => None,
            }
        };
        Self::parse_with(text, |it| subnet(it).ok_or("subnets such as 10.1.0.0/16".to_owned()))
    }

    pub fn contain(&self, address: Ipv6Addr) -> bool {
        self.allows(|(subnet, bits)| {
            (subnet.to_bits() ^ address.to_bits()).leading_zeros() >= u32::from(*bits)
        })
    }
}
