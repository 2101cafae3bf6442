//! Reading environment variables.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;

use crate::error::{Error, ErrorKind, Result};

/// An environment. Space around a value is ignored, and an empty value counts as none.
pub(crate) struct Variables(HashMap<OsString, OsString>);

impl Variables {
    pub fn of_this_process() -> Self {
        std::env::vars_os().collect()
    }

    pub fn of(pairs: &[(&str, &str)]) -> Self {
        pairs.iter().copied().collect()
    }

    pub fn has(&self, name: &str) -> bool {
        !matches!(self.text(name), Ok(None))
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        let Some(value) = self.0.get(OsStr::new(name)) else { return Ok(None) };
        let not_text = || Error::new(ErrorKind::Config, format!("{name} is not UTF-8"));
        let text = value.to_str().ok_or_else(not_text)?.trim();
        Ok((!text.is_empty()).then_some(text))
    }

    /// If `parse` objects, the error shows the variable, its value and the objection.
    pub fn get<T, E: Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        let bad = |objection| Error::new(ErrorKind::Config, format!("{name}={text}: {objection}"));
        parse(text).map(Some).map_err(bad)
    }
}

impl<S: Into<OsString>> FromIterator<(S, S)> for Variables {
    fn from_iter<I: IntoIterator<Item = (S, S)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}
