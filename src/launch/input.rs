//! Relaying the launcher's standard input to rank 0, when rank 0 cannot simply inherit it.
//!
//! The launcher sends a copy of what waits on its input, and takes from the input only as much as
//! rank 0 then reads. So the rest is left for the next command. A terminal or other device cannot
//! be copied from, and is read one chunk ahead.

use std::io::{self, IsTerminal, Read};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use rustix::fs::{FileType, SeekFrom, fstat, seek, tell};
use rustix::io::{ioctl_fionread, pread};
use rustix::net::{RecvFlags, recv};
use rustix::process::Signal;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::unix::pipe;
use tokio::process::ChildStdin;
use tokio::sync::{mpsc, watch};

use super::message::{Order, Report};
use super::signals;
use crate::sys::pipe::{CAN_PEEK, unread, wake_when_empty};

const CHUNK: usize = 256 << 10;
/// How often a launcher in the background looks whether it has the terminal again.
const RETRY: Duration = Duration::from_millis(200);

/// The launcher's end.
pub(super) struct Input {
    kind: FileType,
    demand: mpsc::UnboundedSender<()>,
}

impl Input {
    pub fn relay_to(host: mpsc::UnboundedSender<Order>) -> io::Result<Self> {
        let kind = match FileType::from_raw_mode(fstat(io::stdin())?.st_mode) {
            FileType::RegularFile if tell(io::stdin()).is_err() => FileType::Unknown,
            FileType::Fifo if !CAN_PEEK => FileType::Unknown,
            kind => kind,
        };
        let (demand, mut demands) = mpsc::unbounded_channel();
        thread::Builder::new().name("unisono-input".into()).spawn(move || {
            // A read of the terminal from the background then fails, and stops no process.
            signals::block(&[Signal::TTIN]);
            let mut buffer = vec![0; CHUNK];
            while demands.blocking_recv().is_some() {
                let count = wait_for_input(kind, &mut buffer);
                _ = host.send(Order::Input(Bytes::copy_from_slice(&buffer[..count])));
            }
        })?;
        Ok(Self { kind, demand })
    }

    pub fn send_chunk(&self) {
        _ = self.demand.send(());
    }

    /// Removes the `count` bytes that rank 0 has read. They are there, so this does not wait.
    pub fn consume(&self, count: usize) {
        let (input, count) = (io::stdin(), count.min(CHUNK));
        match self.kind {
            FileType::RegularFile => _ = seek(input, SeekFrom::Current(count as i64)),
            FileType::Fifo | FileType::Socket => {
                // Another reader may have been quicker.
                let count = count.min(ioctl_fionread(&input).unwrap_or(0) as usize);
                _ = rustix::io::read(input, &mut vec![0; count][..]);
            }
            _ => {}
        }
    }
}

/// Gives 0 at the end of the input.
fn wait_for_input(kind: FileType, buffer: &mut [u8]) -> usize {
    loop {
        match peek(kind, buffer).map_err(|error| error.raw_os_error()) {
            Ok(count) => return count,
            Err(Some(libc::EINTR | libc::EAGAIN)) => thread::sleep(RETRY),
            Err(Some(libc::EIO)) if io::stdin().is_terminal() => thread::sleep(RETRY),
            Err(_) => return 0,
        }
    }
}

fn peek(kind: FileType, buffer: &mut [u8]) -> io::Result<usize> {
    let mut input = io::stdin();
    match kind {
        FileType::RegularFile => Ok(pread(&input, buffer, tell(&input)?)?),
        FileType::Socket => Ok(recv(&input, buffer, RecvFlags::PEEK)?.0),
        FileType::Fifo => crate::sys::pipe::peek(&input, buffer),
        _ => input.read(buffer),
    }
}

/// The host's end: asks for a chunk whenever rank 0 has read the last, and says how much it read.
pub(super) async fn feed(
    pipe: ChildStdin,
    mut chunks: mpsc::UnboundedReceiver<Bytes>,
    reports: mpsc::Sender<Report>,
    mut stop: watch::Receiver<()>,
) {
    let Ok(mut pipe) = pipe.into_owned_fd().and_then(pipe::Sender::from_owned_fd) else { return };
    wake_when_empty(&pipe);
    while reports.send(Report::WantsInput).await.is_ok() {
        let Some(chunk) = chunks.recv().await.filter(|chunk| !chunk.is_empty()) else { return };
        let mut unwritten = chunk.clone();
        tokio::select! {
            _ = hand_over(&mut pipe, &mut unwritten) => {}
            _ = stop.changed() => {}
        }
        let left = unwritten.len() + unread(&pipe);
        _ = reports.send(Report::ReadInput(chunk.len().saturating_sub(left))).await;
        if left > 0 {
            return;
        }
    }
}

/// Returns once all of `bytes` have been read, or the reader has gone.
async fn hand_over(pipe: &mut pipe::Sender, bytes: &mut Bytes) -> io::Result<()> {
    pipe.write_all_buf(bytes).await?;
    let is_empty =
        || if unread(&*pipe) == 0 { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) };
    while !pipe.ready(Interest::WRITABLE).await?.is_write_closed() && pipe.try_io(is_empty).is_err()
    {
    }
    Ok(())
}
