//! Cutting what a process prints into whole lines.

use std::os::fd::AsFd;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

/// A longer line is passed on in pieces, which bounds memory when the output is not text.
const LONGEST_LINE: usize = 1 << 20;
/// After this long, a person is shown an unfinished line: it may be a prompt.
const PROMPT_DELAY: Duration = Duration::from_millis(250);
const READ_SIZE: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Stream {
    Out,
    Err,
}

/// Whole lines, but for the last of a stream, a prompt or one past [`LONGEST_LINE`].
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Chunk {
    /// `None` for the launcher's own words, and those of ssh.
    pub rank: Option<usize>,
    pub stream: Stream,
    pub text: Bytes,
}

impl Chunk {
    pub fn remark(line: &str) -> Self {
        Self { rank: None, stream: Stream::Err, text: format!("unisono: {line}\n").into() }
    }
}

/// Moves text from pipes to a channel. A full channel holds the writers back.
#[derive(Clone)]
pub(super) struct Pump {
    pub chunks: mpsc::Sender<Chunk>,
    pub interactive: bool,
    /// Ends the pump when its sender is dropped, even if some daemon still holds the pipe.
    pub stop: watch::Receiver<()>,
}

impl Pump {
    pub async fn run(
        mut self,
        mut pipe: impl AsyncRead + AsFd + Unpin,
        rank: Option<usize>,
        stream: Stream,
    ) {
        let mut held = BytesMut::new();
        let mut open = true;
        while open {
            let searched = held.len();
            held.reserve(READ_SIZE);
            let ready = tokio::select! {
                biased;
                _ = self.stop.changed() => {
                    take_what_is_there(&pipe, &mut held);
                    open = false;
                    held.len()
                }
                read = pipe.read_buf(&mut held) => {
                    open = read.is_ok_and(|count| count > 0);
                    match held[searched..].iter().rposition(|&byte| byte == b'\n') {
                        Some(last) => searched + last + 1,
                        None if !open || held.len() > LONGEST_LINE => held.len(),
                        None => 0,
                    }
                }
                () = sleep(PROMPT_DELAY), if self.interactive && searched > 0 => searched,
            };
            if ready > 0 {
                let text = held.split_to(ready).freeze();
                _ = self.chunks.send(Chunk { rank, stream, text }).await;
            }
        }
    }
}

fn take_what_is_there(pipe: &impl AsFd, held: &mut BytesMut) {
    let mut rest = vec![0; rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize];
    let count = rustix::io::read(pipe, &mut rest[..]).unwrap_or(0);
    held.extend_from_slice(&rest[..count]);
}
