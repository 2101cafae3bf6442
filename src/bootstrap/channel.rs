//! A connection between two processes that have proved to each other that they know the secret.
//!
//! Each side sends a greeting with a fresh nonce, and derives a key for each direction from the
//! secret and both greetings. Everything after that bears an HMAC of its place and its content,
//! starting with an empty message as the proof. Nothing is encrypted, for nothing secret is sent.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::task::{Context, Poll, ready};

use bytemuck::{Pod, Zeroable};
use ring::{digest, hmac};

use super::socket::Stream;
use crate::config::Secret;
use crate::wire;

/// The longest message: room for the addresses of some millions of ranks.
pub(super) const MAX_MESSAGE: usize = 1 << 28;

const MAGIC: [u8; 8] = *b"unisono\n";
const LENGTH_BYTES: usize = size_of::<u32>();
const TAG_BYTES: usize = digest::SHA256_OUTPUT_LEN;

/// Tells apart jobs that may share a secret. Anyone may know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct JobId(pub [u8; 16]);

impl JobId {
    /// That of the door of any job that runs at a known port.
    pub const RUNNING: Self = Self(*b"a job is running");

    pub fn of_job(launcher: impl std::fmt::Debug, name: &str, label: &str) -> Self {
        Self::named(&format!("{launcher:?} {name} {label}"))
    }

    pub fn named(name: &str) -> Self {
        let digest = digest::digest(&digest::SHA256, name.as_bytes());
        Self(std::array::from_fn(|at| digest.as_ref()[at]))
    }
}

/// What both ends of a channel must have in common.
#[derive(Clone)]
pub(super) struct Credentials {
    pub job: JobId,
    pub secret: Secret,
}

/// Its layout is the same in every wire version, so that versions can name each other.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Greeting {
    magic: [u8; 8],
    version: [u8; 4],
    job: JobId,
    nonce: [u8; 32],
}

/// Why there is no channel, said of the other end.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("is out of reach: {0}")]
    Unreachable(#[from] io::Error),
    #[error("is not a unisono rank")]
    Stranger,
    #[error("belongs to another user")]
    OtherUser,
    #[error("belongs to another job")]
    OtherJob,
    #[error(
        "belongs to a job that is already running: to enter that, use join_running or \
         UNISONO_REJOIN"
    )]
    Running,
    #[error(
        "speaks wire version {0} and this rank version {ours}: build every rank with the same \
         release of unisono",
        ours = wire::VERSION
    )]
    OtherVersion(u32),
    #[error(
        "has another secret: every rank needs the same UNISONO_SECRET, or else the same \
         ~/.unisono/secret"
    )]
    OtherSecret,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Listener,
    Caller,
}

pub(super) struct Channel {
    stream: Stream,
    outgoing: Seal,
    incoming: Seal,
    /// As much of the next message as has come.
    partial: Vec<u8>,
    /// Those that came with the messages received so far.
    pub descriptors: Vec<OwnedFd>,
}

impl Channel {
    pub async fn open(
        stream: Stream,
        side: Side,
        credentials: &Credentials,
    ) -> Result<Self, Refusal> {
        if stream.is_another_users() {
            return Err(Refusal::OtherUser);
        }
        let greetings = greet(&stream, side, credentials.job).await?;
        let seal =
            |from| Seal::new(credentials.secret.derive(from, bytemuck::bytes_of(&greetings)));
        let (mut outgoing, mut incoming) = match side {
            Side::Listener => (seal("from the listener"), seal("from the caller")),
            Side::Caller => (seal("from the caller"), seal("from the listener")),
        };
        stream.write(outgoing.sign(&[]).as_ref(), &[]).await?;
        if !incoming.verify(&[], &stream.read::<TAG_BYTES>().await?) {
            return Err(Refusal::OtherSecret);
        }
        Ok(Self { stream, outgoing, incoming, partial: Vec::new(), descriptors: Vec::new() })
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub async fn send(&mut self, message: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let length = (message.len() as u32).to_le_bytes();
        let tag = self.outgoing.sign(message);
        self.stream.write(&[&length, tag.as_ref(), message].concat(), descriptors).await
    }

    pub fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Vec<u8>>> {
        const HEAD: usize = LENGTH_BYTES + TAG_BYTES;
        let damaged = || Err(io::Error::other("a message was damaged on its way"));
        ready!(self.stream.poll_fill(cx, HEAD, &mut self.partial, &mut self.descriptors))?;
        let length = u32::from_le_bytes(std::array::from_fn(|at| self.partial[at])) as usize;
        if length > MAX_MESSAGE {
            return Poll::Ready(damaged());
        }
        ready!(self.stream.poll_fill(cx, HEAD + length, &mut self.partial, &mut self.descriptors))?;
        let message = self.partial.split_off(HEAD);
        let genuine = self.incoming.verify(&message, &self.partial[LENGTH_BYTES..]);
        self.partial.clear();
        Poll::Ready(if genuine { Ok(message) } else { damaged() })
    }

    /// Loses nothing if it is dropped.
    pub async fn receive(&mut self) -> io::Result<Vec<u8>> {
        std::future::poll_fn(|cx| self.poll_receive(cx)).await
    }
}

/// Returns the listener's greeting and the caller's. The listener speaks first, so a caller that
/// has reached some other service sends it nothing.
async fn greet(stream: &Stream, side: Side, job: JobId) -> Result<[Greeting; 2], Refusal> {
    let version = wire::VERSION.to_le_bytes();
    let own = Greeting { magic: MAGIC, version, job, nonce: Secret::generate().0 };
    if side == Side::Listener {
        stream.write(bytemuck::bytes_of(&own), &[]).await?;
    }
    let other: Greeting =
        bytemuck::pod_read_unaligned(&stream.read::<{ size_of::<Greeting>() }>().await?);
    if other.magic != MAGIC {
        return Err(Refusal::Stranger);
    }
    if side == Side::Caller {
        stream.write(bytemuck::bytes_of(&own), &[]).await?;
    }
    if other.job != job {
        return Err(if other.job == JobId::RUNNING { Refusal::Running } else { Refusal::OtherJob });
    }
    if other.version != version {
        return Err(Refusal::OtherVersion(u32::from_le_bytes(other.version)));
    }
    Ok(if side == Side::Listener { [own, other] } else { [other, own] })
}

/// Authenticates one direction's messages, and their order.
struct Seal {
    key: hmac::Key,
    count: u64,
}

impl Seal {
    fn new(secret: Secret) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, &secret.0), count: 0 }
    }

    fn sign(&mut self, message: &[u8]) -> hmac::Tag {
        let numbered = self.number(message);
        hmac::sign(&self.key, &numbered)
    }

    fn verify(&mut self, message: &[u8], tag: &[u8]) -> bool {
        let numbered = self.number(message);
        hmac::verify(&self.key, &numbered, tag).is_ok()
    }

    fn number(&mut self, message: &[u8]) -> Vec<u8> {
        self.count += 1;
        [&self.count.to_le_bytes(), message].concat()
    }
}
