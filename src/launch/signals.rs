//! The signals that the launcher acts on.

use std::future::poll_fn;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::task::Poll;

use rustix::process::Signal;
use tokio::signal::unix;

use super::process;

pub(super) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let hangup = (!process::is_ignored(Signal::HUP)).then_some(Signal::HUP);
        let wanted = [Signal::INT, Signal::TERM, Signal::TSTP, Signal::USR1, Signal::QUIT];
        let catch = |signal: Signal| Ok((signal, unix::signal(signal.as_raw().into())?));
        wanted.into_iter().chain(hangup).map(catch).collect::<io::Result<_>>().map(Self)
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let caught = streams.find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Such as "signal 9 (SIGKILL)".
pub(super) fn name(signal: i32) -> String {
    ExitStatus::from_raw(signal).to_string().replace(':', "")
}
