//! The types that settings can have.

use std::path::PathBuf;

use tracing::level_filters::LevelFilter;

/// What a setting's text turns into.
pub trait Value: Sized + Send + Sync {
    /// The error says what was expected.
    fn parse(text: &str) -> Result<Self, String>;

    fn shape(&self) -> Shape {
        Shape::Text
    }
}

/// A value as tools see it. All values of a type have the same variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Switch(bool),
    Number(u64),
    Text,
}

/// Looks `text` up in `choices`, in any letter case.
pub fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let text = text.to_ascii_lowercase();
    let names = || choices.iter().map(|(name, _)| *name);
    let found = choices.iter().find(|(name, _)| *name == text);
    found.map(|(_, value)| *value).ok_or_else(|| {
        let nearest = super::nearest(&text, names()).unwrap_or_default();
        format!("did you mean {nearest}? The choices are {}", Vec::from_iter(names()).join(", "))
    })
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        let on = ["1", "on", "yes", "true"].map(|name| (name, true));
        let off = ["0", "off", "no", "false"].map(|name| (name, false));
        choose(text, &[on, off].concat())
    }

    fn shape(&self) -> Shape {
        Shape::Switch(*self)
    }
}

macro_rules! integer_values {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().strip_prefix("0x") {
                    Some(digits) => Self::from_str_radix(digits, 16),
                    None => text.parse(),
                }
                .map_err(|_| format!("expected a whole number from 0 to {}", Self::MAX))
            }

            fn shape(&self) -> Shape {
                Shape::Number(*self as u64)
            }
        }
    )*};
}
integer_values!(u8, u16, u32, usize);

/// A size such as `4096`, `64K` or `2GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub usize);

impl Value for Bytes {
    fn parse(text: &str) -> Result<Self, String> {
        let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let scale = match unit.trim().to_ascii_lowercase().as_str() {
            "" | "b" => Some(1),
            "k" | "kb" | "kib" => Some(1 << 10),
            "m" | "mb" | "mib" => Some(1 << 20),
            "g" | "gb" | "gib" => Some(1 << 30),
            _ => None,
        };
        let size = scale.and_then(|scale| digits.parse::<usize>().ok()?.checked_mul(scale));
        size.map(Self).ok_or_else(|| "expected a size such as 4096, 64K or 2G".to_owned())
    }

    fn shape(&self) -> Shape {
        self.0.shape()
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl Value for LevelFilter {
    fn parse(text: &str) -> Result<Self, String> {
        choose(text, &[("off", Self::OFF), ("info", Self::INFO), ("debug", Self::DEBUG)])
    }
}

/// Empty text is `None`.
impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }
}

/// Items between commas.
impl<T: Value> Value for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(T::parse).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units_and_never_wrap() {
        assert_eq!(Bytes::parse("64 KiB"), Ok(Bytes(65536)));
        assert_eq!(Bytes::parse("2g"), Ok(Bytes(2 << 30)));
        assert!(Bytes::parse("99999999999999G").is_err());
        assert!(Bytes::parse("-1").is_err());
    }

    #[test]
    fn a_mistyped_choice_gets_the_nearest_one() {
        assert!(bool::parse("ture").unwrap_err().starts_with("did you mean true?"));
        assert_eq!(Vec::<bool>::parse("ON, 0,"), Ok(vec![true, false]));
    }
}
