//! Info objects: keys and values, in the order of their first setting.

use std::sync::{Mutex, MutexGuard};

use super::failure::Result;
use super::handle::{Handle, Object, object};

const ENV: usize = 0x131;

pub type Entry = (Vec<u8>, Vec<u8>);

#[derive(Default)]
pub struct Info(Mutex<Vec<Entry>>);

impl Object for Info {
    object!(Info, Info, "info object", null: 0x130, class: Info);

    fn predefined(handle: usize) -> Result<Option<&'static Self>> {
        static ENVIRONMENT: Info = Info(Mutex::new(Vec::new()));
        Ok((handle == ENV).then_some(&ENVIRONMENT))
    }
}

impl Info {
    pub fn of(entries: impl IntoIterator<Item = (&'static str, usize)>) -> Self {
        let entry = |(key, value): (&str, usize)| (key.into(), value.to_string().into());
        Self(Mutex::new(entries.into_iter().map(entry).collect()))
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
}
