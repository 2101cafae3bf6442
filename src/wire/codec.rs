//! serde values as bytes. This is the only module that names bincode.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, ErrorKind, Result};

/// Encodes `value`, which must take at most `LIMIT` bytes.
pub(crate) fn encode<const LIMIT: usize>(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    let bytes = bincode::serde::encode_to_vec(value, bincode::config::standard())
        .map_err(|error| Error::new(ErrorKind::Encoding, format!("cannot encode: {error}")))?;
    if bytes.len() > LIMIT {
        let cause = format!("an object of {} bytes is past the limit of {LIMIT}", bytes.len());
        return Err(Error::new(ErrorKind::Limit, cause));
    }
    Ok(bytes)
}

/// Decodes all of `bytes`. A length inside them cannot claim more than `LIMIT` bytes of memory.
pub(crate) fn decode<const LIMIT: usize, T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let config = bincode::config::standard().with_limit::<LIMIT>();
    let problem = match bincode::serde::decode_from_slice(bytes, config) {
        Ok((value, used)) if used == bytes.len() => return Ok(value),
        Ok((_, used)) => format!("{} bytes are left over", bytes.len() - used),
        Err(error) => error.to_string(),
    };
    let cause = format!("cannot decode a {}: {problem}", std::any::type_name::<T>());
    Err(Error::new(ErrorKind::Encoding, cause))
}
