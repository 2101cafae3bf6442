//! A job's secret.

use std::fmt;
use std::str::FromStr;

use ring::hmac;
use ring::rand::SystemRandom;

use crate::error::{Error, ErrorKind, Result};

/// The 256 bits that only a job's ranks know.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Secret(pub [u8; 32]);

impl Secret {
    pub fn generate() -> Self {
        let random = ring::rand::generate(&SystemRandom::new());
        Self(random.expect("the system gives random bytes").expose())
    }

    /// From the 32 bytes themselves, or from their text.
    pub fn from_key(key: &[u8]) -> Result<Self> {
        key.try_into()
            .map(Self)
            .or_else(|_| String::from_utf8_lossy(key).parse())
            .map_err(|error: Error| Error::new(ErrorKind::Config, format!("{error}, or 32 bytes")))
    }

    pub fn to_hex(&self) -> String {
        self.0.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// A secret for one `purpose` and `context`, which tells nothing of this one.
    pub fn derive(&self, purpose: &str, context: &[u8]) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.0);
        let tag = hmac::sign(&key, &[purpose.as_bytes(), b"\0", context].concat());
        Self(tag.as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl FromStr for Secret {
    type Err = Error;

    /// The error never quotes `text`, which may be one slip away from the real secret.
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let digits: Option<Vec<u32>> = text.chars().map(|digit| digit.to_digit(16)).collect();
        match digits {
            Some(hex) if hex.len() == 64 => {
                Ok(Self(std::array::from_fn(|at| (hex[2 * at] << 4 | hex[2 * at + 1]) as u8)))
            }
            _ => Err(Error::new(
                ErrorKind::Config,
                "a secret is 64 hexadecimal digits, as from `openssl rand -hex 32`",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hex_survives_case_and_line_ends() {
        let secret = Secret::generate();
        let saved = format!("\u{feff}{}\r\n", secret.to_hex().to_uppercase());
        assert!(saved.parse::<Secret>().unwrap() == secret);
        assert!(secret.to_hex()[1..].parse::<Secret>().is_err());
        assert!("+f".repeat(32).parse::<Secret>().is_err());
    }
}
