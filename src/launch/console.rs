//! The one writer of the launcher's standard output and error, so that lines never mix.
//!
//! It has a thread of its own: a reader that falls behind holds back the ranks, but not the
//! launcher's timers and signals.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::sync::mpsc;

use super::output::{Chunk, Stream};

const QUEUED_CHUNKS: usize = 16;

/// Starts the writer. The receiver gives an error if standard output fails, and closes once every
/// sender is gone and all is written.
pub(super) fn open(label: bool) -> io::Result<(mpsc::Sender<Chunk>, mpsc::Receiver<io::Error>)> {
    let (sender, mut chunks) = mpsc::channel::<Chunk>(QUEUED_CHUNKS);
    let (failure, failures) = mpsc::channel(1);
    thread::Builder::new().name("unisono-console".into()).spawn(move || {
        let (out, err) = (io::stdout(), io::stderr());
        let identity = |fd| rustix::fs::fstat(fd).ok().map(|file| (file.st_dev, file.st_ino));
        let one_file = identity(out.as_fd()) == identity(err.as_fd());
        let mut pages = [Page { label, unfinished: None }; 2];
        while let Some(chunk) = chunks.blocking_recv() {
            let text = pages[usize::from(chunk.stream == Stream::Err && !one_file)].set(&chunk);
            match chunk.stream {
                Stream::Out => {
                    if let Err(error) = write_all(out.as_fd(), &text) {
                        _ = failure.try_send(error);
                    }
                }
                // There is nowhere left to complain.
                Stream::Err => _ = write_all(err.as_fd(), &text),
            }
        }
    })?;
    Ok((sender, failures))
}

/// The state of one file that is being written.
#[derive(Clone, Copy)]
struct Page {
    label: bool,
    /// Whose line the file ends in the middle of.
    unfinished: Option<(Option<usize>, Stream)>,
}

impl Page {
    /// The bytes to write for `chunk`.
    fn set(&mut self, chunk: &Chunk) -> Vec<u8> {
        let source = (chunk.rank, chunk.stream);
        let mut text = Vec::with_capacity(chunk.text.len());
        if self.unfinished.take_if(|other| *other != source).is_some() {
            text.push(b'\n');
        }
        match chunk.rank.filter(|_| self.label) {
            None => text.extend_from_slice(&chunk.text),
            Some(rank) => {
                let label = format!("[{rank}] ");
                for line in chunk.text.split_inclusive(|&byte| byte == b'\n') {
                    if self.unfinished.take().is_none() {
                        text.extend_from_slice(label.as_bytes());
                    }
                    text.extend_from_slice(line);
                }
            }
        }
        self.unfinished = (!chunk.text.ends_with(b"\n")).then_some(source);
        text
    }
}

/// Also waits on a file that another process has made non-blocking.
fn write_all(file: BorrowedFd<'_>, mut text: &[u8]) -> io::Result<()> {
    while !text.is_empty() {
        match rustix::io::write(file, text) {
            Ok(count) => text = &text[count..],
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&file, PollFlags::OUT)], None),
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(label: bool, chunks: &[(usize, &'static str)]) -> String {
        let mut page = Page { label, unfinished: None };
        let set = |&(rank, text): &(usize, &'static str)| {
            page.set(&Chunk { rank: Some(rank), stream: Stream::Out, text: text.into() })
        };
        String::from_utf8(chunks.iter().flat_map(set).collect()).unwrap()
    }

    #[test]
    fn an_unfinished_line_is_continued_only_by_its_own_rank() {
        let chunks = [(0, "a"), (0, "b\n\nc"), (1, "d\n"), (0, "e")];
        assert_eq!(printed(false, &chunks), "ab\n\nc\nd\ne");
        assert_eq!(printed(true, &chunks), "[0] ab\n[0] \n[0] c\n[1] d\n[0] e");
    }
}
