//! The `FERRULE_*` environment variables.
//!
//! Each is declared once, in the file of its area. [`all`] feeds `ferrule-info`, the tool
//! interface and the docs.

mod value;

use std::sync::{Mutex, OnceLock, PoisonError};

pub use value::{Bytes, Shape, Value, choose};

/// Declares settings, and `ALL` to list them. The doc comment is the help text.
macro_rules! settings {
    ($($(#[doc = $help:literal])+ $name:ident: $type:ty = $default:literal;)*) => {
        $($(#[doc = $help])+
        pub static $name: super::Setting<$type> = super::Setting {
            name: concat!("FERRULE_", stringify!($name)),
            help: concat!($($help),+).trim_ascii_start(),
            default: $default,
            chosen: std::sync::Mutex::new(None),
            value: std::sync::OnceLock::new(),
        };)*

        pub(super) static ALL: &[&dyn super::Described] = &[$(&$name),*];
    };
}

pub mod collectives;
pub mod cuda;
pub mod engine;
pub mod launch;
pub mod one_sided;
pub mod profile;
pub mod verbs;

/// Variables with this prefix pass from Ferrule's launcher to its library, and are not settings.
pub const INTERNAL_PREFIX: &str = "FERRULE_INTERNAL_";

/// One variable, read on first use.
pub struct Setting<T> {
    name: &'static str,
    help: &'static str,
    default: &'static str,
    /// What a tool has set. It overrides the environment.
    chosen: Mutex<Option<String>>,
    value: OnceLock<T>,
}

impl<T: Value> Setting<T> {
    /// The user's value, or the default in place of one that [`check`] refuses.
    pub fn get(&self) -> &T {
        self.value.get_or_init(|| self.parse())
    }

    /// Refuses a text that is no `U`. It is for a setting whose choices another crate knows.
    pub fn check_as<U: Value>(&self) -> Result<(), InvalidSetting> {
        let (name, text) = (self.name, self.text());
        U::parse(&text).map(drop).map_err(|expected| InvalidSetting { name, text, expected })
    }

    fn parse(&self) -> T {
        T::parse(&self.text()).or_else(|_| T::parse(self.default)).expect("defaults parse")
    }
}

/// A setting of any type.
pub trait Described: Sync {
    fn name(&self) -> &'static str;
    fn help(&self) -> &'static str;
    fn default(&self) -> &'static str;
    /// Says what was expected, if `text` is no value for this setting.
    fn validate(&self, text: &str) -> Result<(), String>;
    /// The value in force, as it was typed.
    fn text(&self) -> String;
    fn shape(&self) -> Shape;
    /// Replaces the value, which has an effect only until its first use.
    fn set(&self, text: &str) -> Result<(), String>;
}

impl<T: Value> Described for Setting<T> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn help(&self) -> &'static str {
        self.help
    }

    fn default(&self) -> &'static str {
        self.default
    }

    fn validate(&self, text: &str) -> Result<(), String> {
        T::parse(text).map(drop)
    }

    fn text(&self) -> String {
        let chosen = self.chosen.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let typed = chosen.map(Into::into).or_else(|| std::env::var_os(self.name));
        match typed.unwrap_or_default().to_string_lossy().trim() {
            "" => self.default.to_owned(),
            text => text.to_owned(),
        }
    }

    fn shape(&self) -> Shape {
        self.parse().shape()
    }

    fn set(&self, text: &str) -> Result<(), String> {
        self.validate(text.trim())?;
        *self.chosen.lock().unwrap_or_else(PoisonError::into_inner) = Some(text.to_owned());
        Ok(())
    }
}

/// Every setting, with the name of its area.
pub fn all() -> impl Iterator<Item = (&'static str, &'static dyn Described)> {
    let areas = [
        ("engine", engine::ALL),
        ("verbs", verbs::ALL),
        ("cuda", cuda::ALL),
        ("collectives", collectives::ALL),
        ("one-sided", one_sided::ALL),
        ("launch", launch::ALL),
        ("profile", profile::ALL),
    ];
    areas.into_iter().flat_map(|(area, all)| all.iter().map(move |&setting| (area, setting)))
}

#[derive(Debug, thiserror::Error)]
#[error("{name}={text} is not valid: {expected}")]
pub struct InvalidSetting {
    name: &'static str,
    text: String,
    expected: String,
}

/// Refuses the first value in the environment that does not parse.
pub fn check() -> Result<(), InvalidSetting> {
    all().try_for_each(|(_, setting)| {
        let (name, text) = (setting.name(), setting.text());
        setting.validate(&text).map_err(|expected| InvalidSetting { name, text, expected })
    })
}

/// A warning for each `FERRULE_*` variable in the environment that is no setting.
pub fn misspelt() -> impl Iterator<Item = String> {
    std::env::vars_os().filter_map(|(name, _)| warning_about(name.to_str()?))
}

fn warning_about(name: &str) -> Option<String> {
    let upper = name.to_ascii_uppercase();
    if !upper.starts_with("FERRULE_") || name.starts_with(INTERNAL_PREFIX) {
        return None;
    }
    let nearest = nearest(&upper, all().map(|(_, setting)| setting.name()))?;
    (nearest != name)
        .then(|| format!("{name} is not a setting and is ignored; did you mean {nearest}?"))
}

/// The choice that `typed` most resembles.
pub fn nearest<'a>(typed: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    choices.into_iter().min_by_key(|choice| strsim::damerau_levenshtein(typed, choice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_parses() {
        for (_, setting) in all() {
            assert_eq!(setting.validate(setting.default()), Ok(()), "{}", setting.name());
        }
    }

    #[test]
    fn a_mistyped_name_gets_the_nearest_one() {
        assert!(warning_about("FERRULE_TRANSPORT").unwrap().ends_with("FERRULE_TRANSPORTS?"));
        assert!(warning_about("ferrule_stats").unwrap().ends_with("FERRULE_STATS?"));
        assert_eq!(warning_about("FERRULE_STATS"), None);
        assert_eq!(warning_about("PATH"), None);
    }
}
