//! The names of the algorithms.

use crate::error::{Error, Result};

/// A way to carry out a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// Within a host: each rank publishes its data, and reads everyone's.
    Flat = 1,
    /// Within a host: the data passes through shared slots, a chunk at a time.
    Staged,
    /// Within a host: ranks work straight on each other's [`Buffer`](crate::Buffer)s.
    Direct,
}

impl std::str::FromStr for Algorithm {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "flat" => Ok(Self::Flat),
            "staged" => Ok(Self::Staged),
            "direct" => Ok(Self::Direct),
            _ => Err(Error::invalid(format!("no algorithm is called {name:?}"))),
        }
    }
}
