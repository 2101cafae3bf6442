//! What the launcher, its hosts and their ranks say to each other: each message is a 32-bit
//! little-endian length and that many bytes.

use std::io::{self, Read};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::diagnostics::RankStatus;
use crate::topology::Incarnation;
use crate::wire::codec;

/// Above the 6 MiB that Linux allows a program's arguments and environment, with room for the
/// status of a rank that has many thousands of communicators.
const LIMIT: usize = 64 << 20;

/// What a shell exits with when there is no such program.
pub(super) const NOT_FOUND: i32 = 127;
/// What ssh exits with when it cannot connect.
pub(super) const CONNECTION_FAILED: i32 = 255;

/// From the launcher to a host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Order {
    /// Send this signal to every rank, and to all that they started.
    Signal(i32),
    Tell(usize, Request),
    TellAll(Request),
    /// For rank 0's standard input, which an empty chunk closes.
    Input(Bytes),
    Heartbeat,
    Kill(usize),
    /// One of these two answers the exit of each rank that failed. The first counts its restarts.
    Restart(usize, u64),
    Forget(usize),
}

/// From a host to the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    Note(usize, Note),
    Exited(usize, Exit),
    Restarted(usize),
    /// Rank 0 is ready for another [`Order::Input`].
    WantsInput,
    /// The host cannot run its ranks.
    Failed(Verdict),
    /// Rank 0 has read this many bytes of the last [`Order::Input`].
    ReadInput(usize),
}

/// From the launcher to a rank.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Status,
    /// The rank's last [`Milestone`], or its finalizing, is on record.
    Proceed,
    /// This process has ended without a goodbye.
    Died(Incarnation),
}

/// The first message on a tether. The command and the program may be of different releases, so its
/// form never changes.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    /// The rank's [`VERSION`](crate::wire::VERSION).
    pub version: u32,
    pub rank: usize,
}

/// From a rank to the launcher, after its [`Hello`].
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Note {
    Reached(Milestone),
    Status(RankStatus),
    Trace(Vec<TraceEvent>),
    /// The program asks that the job go on when a rank fails.
    WouldContinue,
    /// The same, with this many restarts at most.
    WouldRestart(usize),
    /// It has evicted this process.
    Evicted(Incarnation),
    /// It has left the job with all the others, so that none can miss it.
    Finalized,
    /// It is leaving alone, but with a goodbye.
    SaysGoodbye,
}

/// A finished operation, for the timeline.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TraceEvent {
    pub name: String,
    /// The row of the rank's timeline, such as a communicator's name. Its events may overlap.
    pub track: String,
    pub start_unix_nanos: u64,
    pub nanos: u64,
    pub detail: String,
}

/// A rank waits until each of these is on record. So the launcher learns of a cause before any of
/// its effects, without comparing the clocks of hosts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Milestone {
    /// It is about to wait for the other ranks.
    Arrived,
    /// All ranks have found each other.
    Met,
    /// It is about to leave the job, or its tether has closed.
    Leaving,
    Abort(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Exit {
    Status(i32),
    Signal(i32),
    /// The connection to its host broke.
    Lost,
}

/// Why a job ended badly.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Verdict {
    pub status: i32,
    pub cause: String,
}

pub(super) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = codec::encode::<LIMIT>(message).map_err(io::Error::other)?;
    Ok([&(body.len() as u32).to_le_bytes(), &body[..]].concat())
}

pub(super) async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    writer.write_all(&encode(message)?).await?;
    writer.flush().await
}

/// Not cancel-safe: a dropped call loses its place in the stream.
pub(super) async fn read<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    let mut body = room_for(reader.read_u32_le().await?)?;
    reader.read_exact(&mut body).await?;
    codec::decode::<LIMIT, T>(&body).map_err(io::Error::other)
}

pub(super) fn read_blocking<T: DeserializeOwned>(mut reader: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    let mut body = room_for(u32::from_le_bytes(length))?;
    reader.read_exact(&mut body)?;
    codec::decode::<LIMIT, T>(&body).map_err(io::Error::other)
}

fn room_for(length: u32) -> io::Result<Vec<u8>> {
    if length as usize > LIMIT {
        return Err(io::Error::other(format!("a message of {length} bytes is past the limit")));
    }
    Ok(vec![0; length as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_message_is_read() {
        let bytes = encode(&Report::Exited(7, Exit::Signal(9))).unwrap();
        assert!(matches!(read_blocking(&bytes[..]), Ok(Report::Exited(7, Exit::Signal(9)))));
        for length in 0..bytes.len() {
            assert!(read_blocking::<Report>(&bytes[..length]).is_err());
        }
    }

    #[test]
    fn stray_text_is_not_taken_for_a_length() {
        let error = read_blocking::<Report>(&b"Welcome to the cluster"[..]).unwrap_err();
        assert!(error.to_string().contains("past the limit"), "{error}");
    }
}
