//! Lets in the callers that know the secret, however many others call.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use tokio::task::{AbortHandle, JoinSet};

use super::channel::{Channel, Credentials, Refusal, Side};
use super::socket::{Listener, Stream};

/// The most callers that may be proving themselves at once. One more turns away the one that has
/// waited longest, which calls again if it is a rank.
pub(super) const MAX_UNPROVEN: usize = 256;

pub(super) struct Door {
    listener: Listener,
    credentials: Arc<Credentials>,
    handshakes: JoinSet<Result<(Channel, Vec<u8>), Refusal>>,
    oldest_first: VecDeque<AbortHandle>,
    /// The last refusal of what may have been a rank set up wrongly.
    pub suspicion: Option<Refusal>,
}

impl Door {
    pub fn new(listener: Listener, credentials: &Credentials) -> Self {
        Self {
            listener,
            credentials: Arc::new(credentials.clone()),
            handshakes: JoinSet::new(),
            oldest_first: VecDeque::new(),
            suspicion: None,
        }
    }

    /// The next caller, with its first message. Loses nothing if it is dropped.
    pub async fn admit(&mut self) -> io::Result<(Channel, Vec<u8>)> {
        loop {
            tokio::select! {
                biased;
                Some(handshake) = self.handshakes.join_next() => match handshake {
                    Ok(Ok(caller)) => return Ok(caller),
                    Ok(Err(Refusal::Unreachable(_) | Refusal::Stranger | Refusal::Running)) | Err(_) => {}
                    Ok(Err(refusal)) => {
                        tracing::warn!("turned away a process that {refusal}");
                        self.suspicion = Some(refusal);
                    }
                },
                stream = self.listener.accept(), if self.handshakes.len() <= MAX_UNPROVEN => {
                    self.challenge(stream?);
                }
            }
        }
    }

    fn challenge(&mut self, stream: Stream) {
        self.oldest_first.retain(|handshake| !handshake.is_finished());
        if self.oldest_first.len() == MAX_UNPROVEN
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            oldest.abort();
        }
        let credentials = self.credentials.clone();
        let handshake = async move {
            let mut channel = Channel::open(stream, Side::Listener, &credentials).await?;
            let first = channel.receive().await?;
            Ok((channel, first))
        };
        self.oldest_first.push_back(self.handshakes.spawn(handshake));
    }
}
