//! Ranks connected to one of their number, the hub, which gathers from them and answers.
//!
//! A job forms one star to agree on hosts and addresses, and each host one more to swap cards.
//! Whatever goes wrong, the hub tells every spoke, so all fail at once and for the same reason.

mod hub;
mod spoke;

use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::channel::MAX_MESSAGE;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::codec;
pub(super) use hub::Hub;
pub(super) use spoke::Spoke;

pub(super) enum Star {
    Hub(Hub),
    Spoke(Spoke),
}

impl Star {
    /// Every rank gives a part. The hub combines them, in rank order, into an answer for each rank.
    pub async fn round<P, A, Answer: FnMut(usize) -> A>(
        &mut self,
        part: P,
        combine: impl FnOnce(Vec<P>) -> Result<Answer>,
    ) -> Result<A>
    where
        P: Serialize + DeserializeOwned,
        A: Serialize + DeserializeOwned,
    {
        match self {
            Self::Hub(hub) => {
                let outcome = hub.gather(part).await.and_then(combine);
                let answer = hub.share_failure(outcome).await?;
                hub.scatter(answer).await
            }
            Self::Spoke(spoke) => {
                spoke.send(&part, &[]).await?;
                spoke.receive().await
            }
        }
    }

    /// Does `work` between two rounds.
    pub async fn unless_it_fails<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let failed = async {
            match self {
                Self::Hub(hub) => hub.failure().await,
                Self::Spoke(spoke) => match spoke.receive::<()>().await {
                    Ok(()) => failure("the coordinator broke the start-up protocol"),
                    Err(error) => error,
                },
            }
        };
        let outcome = tokio::select! {
            done = work => Ok(done),
            error = failed => Err(error),
        };
        match self {
            Self::Hub(hub) => hub.share_failure(outcome).await,
            Self::Spoke(_) => outcome,
        }
    }
}

/// A rank's place in its job, and a spoke's first message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Seat {
    pub rank: usize,
    pub size: usize,
}

/// Every later message.
#[derive(Serialize, Deserialize)]
enum Message {
    Value(Vec<u8>),
    /// From a spoke, which does not know who is missing.
    OutOfTime(Duration),
    /// From the hub.
    Failed {
        cause: String,
        culprit: Option<usize>,
        /// Whether a connection broke, which may be different next time.
        was_cut: bool,
    },
}

impl Message {
    fn encode_value(value: &impl Serialize) -> Result<Vec<u8>> {
        encode(&Self::Value(encode(value)?))
    }
}

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    codec::encode::<MAX_MESSAGE>(value)
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    codec::decode::<MAX_MESSAGE, T>(bytes)
}

/// When the start-up timeout runs out.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    pub at: Instant,
    pub allowed: Duration,
}

impl Deadline {
    pub fn after(allowed: Duration) -> Self {
        Self { at: Instant::now() + allowed, allowed }
    }
}

pub(super) fn failure(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Startup, cause)
}

pub(super) fn timed_out(allowed: Duration, why: impl fmt::Display) -> Error {
    let allowed = humantime::format_duration(allowed);
    failure(format!("the job did not start within {allowed} (UNISONO_STARTUP_TIMEOUT): {why}"))
}

/// The connection to `who` broke.
fn lost(who: impl fmt::Display, error: &std::io::Error) -> Error {
    use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let lost = match error.kind() {
        UnexpectedEof | ConnectionReset | BrokenPipe => {
            failure(format!("{who} died or gave up during start-up"))
        }
        _ => failure(format!("lost {who} during start-up: {error}")),
    };
    lost.caused_by(error.kind())
}

/// Ascending ranks as "rank 3" or "ranks 1, 4-7".
fn name_ranks(ranks: &[usize]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", runs.collect::<Vec<_>>().join(", "))
}
