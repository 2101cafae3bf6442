//! Asking the other ranks what they are doing, with no launcher and no help from their programs.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::{Answers, RankStatus};
use crate::runtime::Endpoint;
use crate::wire::{Body, Context, Frame, MAX_PAYLOAD, ServiceId, codec};

/// How long ranks have to say what they are doing.
pub(crate) const TIME_TO_ANSWER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Inquiries {
    /// This rank's own, each of which hears every answer.
    open: Mutex<Vec<mpsc::Sender<(usize, RankStatus)>>>,
    /// The ranks that wait for this one's answer. While there are any, a thread is making it.
    askers: Mutex<BTreeSet<usize>>,
}

fn frame(service: ServiceId) -> Frame {
    Frame { context: Context::WORLD, body: Body::Service(service) }
}

impl Endpoint {
    /// Blocks until every rank that is still there has answered, or its time is up.
    pub fn inquire(&self) -> Answers {
        let (open, heard) = mpsc::channel();
        self.inquiries.open.lock().unwrap().push(open);
        let mut silent: BTreeSet<_> =
            (0..self.world_size()).filter(|&rank| self.routes.departure(rank).is_none()).collect();
        silent.iter().for_each(|&rank| self.send(rank, &frame(ServiceId::INQUIRY), &[]));
        self.flush();
        let (deadline, mut answers) = (Instant::now() + TIME_TO_ANSWER, Answers::default());
        while !silent.is_empty()
            && let Ok((rank, status)) =
                heard.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            silent.remove(&rank);
            answers.add(rank, status);
        }
        answers
    }

    /// A malformed answer counts as none.
    pub fn hear_answer(&self, rank: usize, payload: &[u8]) {
        if let Ok(status) = codec::decode::<{ 16 * MAX_PAYLOAD }, RankStatus>(payload) {
            self.inquiries
                .open
                .lock()
                .unwrap()
                .retain(|it| it.send((rank, status.clone())).is_ok());
        }
    }

    /// Taking stock may wait for a busy actor, so another thread does it.
    pub fn answer(&self, asker: usize) {
        let mut askers = self.inquiries.askers.lock().unwrap();
        let (is_first, own) = (askers.is_empty(), |it: &Arc<Self>| std::ptr::eq(&**it, self));
        askers.insert(asker);
        if is_first {
            let builder = thread::Builder::new().name("unisono-answer".into());
            let endpoint = self.generations().into_iter().find(own);
            if endpoint.and_then(|it| builder.spawn(move || it.answer_all()).ok()).is_none() {
                askers.clear();
            }
        }
    }

    fn answer_all(&self) {
        let mut status = RankStatus::of(&self.generations());
        status.communicators.sort_by_key(|view| view.pending.is_empty());
        let payload = loop {
            match codec::encode::<MAX_PAYLOAD>(&status) {
                Ok(payload) => break payload,
                Err(_) => {
                    status.communicators.truncate(status.communicators.len() / 2);
                    status.waits_for.truncate(MAX_PAYLOAD / 32);
                }
            }
        };
        let askers = std::mem::take(&mut *self.inquiries.askers.lock().unwrap());
        askers.into_iter().for_each(|rank| self.send(rank, &frame(ServiceId::ANSWER), &payload));
        self.flush();
    }
}
