//! Hints, as pairs of strings.
//!
//! They may be used before MPI starts and after it ends, by any thread, so the lock is a real one.

use std::env;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use ferrule_base::host_name;
use parking_lot::Mutex;

use crate::error::Result;
use crate::{bail, error, runtime};

/// The kinds of memory that buffers may be in, as the key `mpi_memory_alloc_kinds` lists them.
pub(crate) fn memory_kinds() -> (&'static str, &'static str) {
    const WITH_CUDA: &str = "mpi,system,cuda,cuda:device,cuda:host,cuda:managed";
    (
        "mpi_memory_alloc_kinds",
        if crate::memory::supports_cuda() { WITH_CUDA } else { "mpi,system" },
    )
}

static ENVIRONMENT: OnceLock<Info> = OnceLock::new();

/// Keys with values, in the order in which they were first set. Clones share their content.
#[derive(Clone, Debug, Default)]
pub struct Info(Arc<Mutex<Vec<(String, String)>>>);

impl Info {
    /// An empty one, which also stands for `MPI_INFO_NULL` wherever hints are optional.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the program was started, if `arguments` is its command line. With none, ours is taken.
    pub fn of_command(arguments: &[String]) -> Self {
        let ours = Vec::from_iter(env::args_os().map(|word| word.to_string_lossy().into_owned()));
        let arguments = if arguments.is_empty() { &ours } else { arguments };
        let info = Self::from_iter([("host", host_name()), ("arch", env::consts::ARCH)]);
        if let [command, rest @ ..] = arguments {
            info.set("command", command);
            if !rest.is_empty() {
                info.set("argv", rest.join(" "));
            }
        }
        if let Ok(folder) = env::current_dir() {
            info.set("wdir", folder.display());
        }
        info
    }

    /// `MPI_INFO_ENV`: as [`Self::of_command`], with what the launcher and `MPI_Init` have settled.
    pub fn environment() -> &'static Self {
        let info = ENVIRONMENT.get_or_init(|| Self::of_command(&[]));
        if runtime::is_initialized() {
            let level = format!("MPI_THREAD_{:?}", runtime::thread_level()).to_uppercase();
            info.set("maxprocs", runtime::world().size());
            info.set("thread_level", level);
        }
        info
    }

    /// Whether it is [`Self::environment`].
    pub fn is_environment(&self) -> bool {
        ENVIRONMENT.get().is_some_and(|info| Arc::ptr_eq(&info.0, &self.0))
    }

    /// A copy that changes independently.
    pub fn duplicate(&self) -> Self {
        Self(Arc::new(Mutex::new(self.entries())))
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    /// Whether it has no key.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// All keys with their values.
    pub fn entries(&self) -> Vec<(String, String)> {
        self.0.lock().clone()
    }

    /// The key at `index`.
    pub fn key(&self, index: usize) -> Result<String> {
        let entries = self.0.lock();
        match entries.get(index) {
            Some((key, _)) => Ok(key.clone()),
            None => bail!(Arg, "n is {index}, but info has {} keys", entries.len()),
        }
    }

    /// The value exactly as it was set.
    pub fn get(&self, key: &str) -> Option<String> {
        self.0.lock().iter().find(|(other, _)| other == key).map(|(_, value)| value.clone())
    }

    /// A value read as a `T`, without the blanks around it.
    pub fn parse<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        let parse = |value: String| {
            let garbled = |_| error!(InfoValue, "the info key {key} cannot be {value:?}");
            value.trim().parse().map_err(garbled)
        };
        self.get(key).map(parse).transpose()
    }

    /// `None` unless the value is "true" or "false", in any case.
    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.trim().to_ascii_lowercase().parse().ok()
    }

    /// Adds the key, or replaces its value.
    pub fn set(&self, key: &str, value: impl ToString) {
        let (value, mut entries) = (value.to_string(), self.0.lock());
        match entries.iter_mut().find(|(other, _)| other == key) {
            Some((_, old)) => *old = value,
            None => entries.push((key.to_owned(), value)),
        }
    }

    /// Fails if there is no such key.
    pub fn delete(&self, key: &str) -> Result<()> {
        let mut entries = self.0.lock();
        let Some(index) = entries.iter().position(|(other, _)| other == key) else {
            bail!(InfoNokey, "key is {key:?}, which info does not have");
        };
        entries.remove(index);
        Ok(())
    }
}

impl<K: AsRef<str>, V: ToString> FromIterator<(K, V)> for Info {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let info = Self::new();
        entries.into_iter().for_each(|(key, value)| info.set(key.as_ref(), value));
        info
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Class;

    #[test]
    fn a_key_keeps_its_place_when_set_again() {
        let info = Info::from_iter([("b", 1), ("a", 2), ("b", 3)]);
        assert_eq!(info.entries(), [("b".into(), "3".into()), ("a".into(), "2".into())]);
    }

    #[test]
    fn typed_values_may_have_blanks_and_capitals() {
        let info = Info::from_iter([("flag", " True\r"), ("number", "\t12 "), ("word", "many")]);
        assert_eq!(info.flag("flag"), Some(true));
        assert_eq!(info.parse::<u32>("number").unwrap(), Some(12));
        assert_eq!(info.parse::<u32>("word").unwrap_err().class(), Class::InfoValue);
    }
}
