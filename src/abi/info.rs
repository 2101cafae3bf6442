//! Info objects: keys and values, in the order of their first setting.

use std::sync::{LazyLock, Mutex, MutexGuard};

use super::failure::{Class, Result};
use super::handle::{Handle, Object, object};

const ENV: usize = 0x131;

pub const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

pub type Entry = (Vec<u8>, Vec<u8>);

#[derive(Default)]
pub struct Info(Mutex<Vec<Entry>>);

impl Object for Info {
    object!(Info, Info, "info object", null: 0x130, class: Info);

    fn predefined(handle: usize) -> Result<Option<&'static Self>> {
        static ENVIRONMENT: LazyLock<Info> = LazyLock::new(Info::of_environment);
        Ok((handle == ENV).then(|| &*ENVIRONMENT))
    }
}

impl Clone for Info {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.entries().clone()))
    }
}

impl Info {
    pub fn of<'a>(entries: impl IntoIterator<Item = (&'a str, impl ToString)>) -> Self {
        let entries =
            entries.into_iter().map(|(key, value)| (key.into(), value.to_string().into()));
        Self(Mutex::new(entries.collect()))
    }

    pub fn of_environment() -> Self {
        let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
        let (command, arguments) = (words.next(), Vec::from_iter(words).join(" "));
        let size = super::job::everyone().ok().map(|all| all.size().to_string());
        let entries = [("command", command), ("argv", Some(arguments)), ("maxprocs", size)];
        let fits = |value: &String| (1..super::constants::MAX_INFO_VAL).contains(&value.len());
        Self::of(entries.into_iter().filter_map(|(key, value)| Some((key, value.filter(fits)?))))
    }

    /// Takes from `hints` the values for the keys that it has. Other hints mean nothing here.
    pub fn heed(&self, hints: Handle<Info>) -> Result<&Self> {
        if let Some(hints) = hints.hints()? {
            for (key, value) in
                self.entries().iter_mut().filter(|(key, _)| key != MEMORY_KINDS.0.as_bytes())
            {
                hints.value(key).into_iter().for_each(|given| *value = given);
            }
        }
        Ok(self)
    }

    pub fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.0.lock().unwrap()
    }

    pub fn value(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.entries().iter().find(|(known, _)| known == key).map(|(_, value)| value.clone())
    }

    pub fn set(&self, key: Vec<u8>, value: Vec<u8>) {
        let mut entries = self.entries();
        match entries.iter_mut().find(|(known, _)| *known == key) {
            Some((_, old)) => *old = value,
            None => entries.push((key, value)),
        }
    }
}

impl Handle<Info> {
    /// For a call that takes hints, and so the null handle too.
    pub fn hints(self) -> Result<Option<&'static Info>> {
        (!self.is_null()).then(|| self.get()).transpose()
    }

    pub fn text(self, key: &str) -> Result<Option<String>> {
        let value = self.hints()?.and_then(|info| info.value(key.as_bytes()));
        Ok(value.map(|value| String::from_utf8_lossy(&value).trim().to_owned()))
    }

    pub fn number(self, key: &str) -> Result<Option<usize>> {
        let refuse = |text: &str| {
            Class::InfoValue.because(format!("{key} must be a number from 0 up, not {text:?}"))
        };
        self.text(key)?.map(|text| text.parse().map_err(|_| refuse(&text))).transpose()
    }

    /// What memory that the library allocates must be aligned to: a cache line, or more if asked.
    pub fn alignment(self) -> Result<usize> {
        /// Other processes' mappings of the same memory are aligned to no more.
        const MOST: usize = 2 << 20;
        match self.number("mpi_minimum_memory_alignment")?.unwrap_or(1) {
            asked @ ..=MOST if asked.is_power_of_two() => Ok(asked.max(64)),
            asked => Err(Class::InfoValue
                .because(format!("an alignment is a power of 2 up to {MOST}, not {asked}"))),
        }
    }
}
