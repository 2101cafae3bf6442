//! Relaying the launcher's standard input to rank 0, when rank 0 cannot simply inherit it.

use std::io::{self, IsTerminal, Read};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;
use tokio::sync::mpsc;

use super::message::{Order, Report};
use super::process;

const CHUNK: usize = 256 << 10;
/// How often a launcher in the background looks whether it has the terminal again.
const RETRY: Duration = Duration::from_millis(200);

/// The launcher's end: sends `host` one chunk for each message on the returned channel.
pub(super) fn read_on_demand(
    host: mpsc::UnboundedSender<Order>,
) -> io::Result<mpsc::UnboundedSender<()>> {
    let (demand, mut demands) = mpsc::unbounded_channel();
    thread::Builder::new().name("unisono-input".into()).spawn(move || {
        process::fail_background_reads();
        let mut buffer = vec![0; CHUNK];
        while demands.blocking_recv().is_some() {
            let count = read(&mut buffer);
            _ = host.send(Order::Input(Bytes::copy_from_slice(&buffer[..count])));
        }
    })?;
    Ok(demand)
}

fn read(buffer: &mut [u8]) -> usize {
    let mut input = io::stdin();
    loop {
        match input.read(buffer).map_err(|error| error.raw_os_error()) {
            Ok(count) => return count,
            Err(Some(libc::EINTR | libc::EAGAIN)) => thread::sleep(RETRY),
            Err(Some(libc::EIO)) if input.is_terminal() => thread::sleep(RETRY),
            Err(_) => return 0,
        }
    }
}

/// The host's end: asks for a chunk whenever rank 0's pipe has taken the last.
pub(super) async fn feed(
    mut pipe: ChildStdin,
    mut chunks: mpsc::UnboundedReceiver<Bytes>,
    reports: mpsc::Sender<Report>,
) {
    while reports.send(Report::WantsInput).await.is_ok() {
        let Some(chunk) = chunks.recv().await else { return };
        if chunk.is_empty() || pipe.write_all(&chunk).await.is_err() {
            return;
        }
    }
}
