//! TLS over TCP. The kernel cuts it into packets, so its cost hardly depends on their size.
//!
//! A connection carries frames only from its caller, so two ranks never have to settle on one.

mod connector;
mod handshake;
mod outbox;
mod receiver;
mod records;
mod sender;

use std::collections::HashMap;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::connector::{Connector, Event, Order, Shared};
use self::receiver::{Caller, Inbox, Input, READ_LEN};
use self::sender::Sender;
use super::framing::violation;
use super::{Credentials, GOODBYE, Network, Setup, lock};
use crate::config::Transport;
use crate::error::{Error, Result};
use crate::sys::Interest;
use crate::sys::flag::Flag;
use crate::sys::poller::Poller;
use crate::transport::Sink;
use crate::wire::{Body, Frame};

/// The sockets that one poll serves.
const BATCH: usize = 4;

/// Each has a connection of its own, so that a large message holds up no small one.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Lane {
    Ordered,
    Bulk,
}

/// What the poller reports.
#[derive(Clone, Copy)]
enum Token {
    Doorbell,
    Input(usize, Lane),
    Room(usize, Lane),
}

pub(super) struct Tcp {
    poller: Arc<Poller>,
    shared: Arc<Shared>,
    sender: Mutex<Sender>,
    /// The only lock that is held while a sink runs.
    receiver: Mutex<Receiver>,
    /// Whether the sender's lock is worth taking in a flush or a poll.
    has_work: AtomicBool,
    /// Whether a thread may be asleep on the poller.
    is_awaited: AtomicBool,
    /// Whether there is no other way to any peer.
    pub is_alone: bool,
}

#[derive(Default)]
struct Receiver {
    /// `None` once the sink has had its loss.
    callers: HashMap<usize, Option<Caller>>,
    /// Peers that are lost as soon as nothing of theirs is left to read.
    silent: Vec<(usize, Error)>,
    buffer: Vec<u8>,
}

impl Lane {
    fn of(frame: &Frame) -> Self {
        if matches!(frame.body, Body::Data { .. }) { Self::Bulk } else { Self::Ordered }
    }
}

impl From<Token> for usize {
    fn from(token: Token) -> Self {
        match token {
            Token::Doorbell => 0,
            Token::Input(peer, lane) => (peer + 1) << 2 | lane as usize,
            Token::Room(peer, lane) => (peer + 1) << 2 | lane as usize | 2,
        }
    }
}

impl From<usize> for Token {
    fn from(key: usize) -> Self {
        let lane = [Lane::Ordered, Lane::Bulk][key & 1];
        match (key >> 2).checked_sub(1) {
            None => Self::Doorbell,
            Some(peer) if key & 2 == 0 => Self::Input(peer, lane),
            Some(peer) => Self::Room(peer, lane),
        }
    }
}

impl Tcp {
    pub fn new(setup: &Setup, listener: TcpListener, credentials: &Credentials) -> Result<Self> {
        let start = || -> std::io::Result<_> {
            let (poller, doorbell) = (Arc::new(Poller::new()?), Flag::new()?);
            poller.add(&doorbell, Token::Doorbell.into(), Interest::Input)?;
            let shared = Arc::new(Shared::new(setup, credentials, doorbell));
            let connector = Connector::start(shared.clone(), listener)?;
            let sender = Mutex::new(Sender::new(setup.addresses.len(), poller.clone(), connector));
            let (receiver, has_work, is_awaited) = Default::default();
            Ok(Self { poller, shared, sender, receiver, has_work, is_awaited, is_alone: false })
        };
        start().map_err(|error| Error::io("set up TCP", error))
    }

    fn with_sender<R>(&self, work: impl FnOnce(&mut Sender) -> R) -> R {
        let mut sender = lock(&self.sender);
        let result = work(&mut sender);
        self.has_work.store(sender.has_work(), Relaxed);
        result
    }

    /// Connects to a peer whose life something else watches.
    pub fn call(&self, peer: usize) {
        lock(&self.sender).call(peer, &[Lane::Ordered, Lane::Bulk]);
    }

    /// As [`send`](Network::send), to such a peer.
    pub fn send_unwatched(&self, peer: usize, frame: &Frame, payload: &[u8]) {
        self.with_sender(|sender| sender.send(peer, frame, payload));
    }

    /// Watches `peer` after a `delay`, unless [`stand_down`](Self::stand_down) comes first.
    pub fn stand_by(&self, peer: usize, delay: Duration) {
        lock(&self.sender).stand_by(peer, Order::Remind(delay));
    }

    /// Something else watches `peer` from now on.
    pub fn stand_down(&self, peer: usize) {
        lock(&self.sender).stand_down(peer);
    }

    /// Counts `peer` as lost unless its goodbye comes within the peer timeout.
    pub fn await_goodbye(&self, peer: usize) {
        lock(&self.sender).order(peer, Order::AwaitGoodbye);
    }

    fn hear(&self, receiver: &mut Receiver, peer: usize, event: Event, sink: &mut dyn Sink) {
        let Some(caller) = receiver.callers.entry(peer).or_insert_with(|| Some(Caller::default()))
        else {
            return;
        };
        match event {
            Event::Called(lane, link) => {
                if self.with_sender(|sender| sender.connect(peer, lane, link)) {
                    sink.reached(peer);
                    self.with_sender(|sender| sender.note_reported(peer));
                }
            }
            Event::Answered(lane, _) if caller.inboxes[lane as usize].is_some() => {}
            Event::Answered(lane, link) => {
                let token = Token::Input(peer, lane).into();
                match self.poller.add(&link.socket, token, Interest::Input) {
                    Ok(()) => caller.inboxes[lane as usize] = Some(Inbox::new(link)),
                    Err(error) => {
                        self.lose(receiver, peer, Error::io("watch a socket", error), sink)
                    }
                }
            }
            Event::Watched => self.watch(peer),
            Event::Due if lock(&self.sender).is_on_standby(peer) => self.watch(peer),
            Event::Due => {}
            // It may have spoken and closed, with its last frames still on their way.
            Event::Unreachable(_)
                if self.is_alone && caller.inboxes.iter().any(Option::is_some) =>
            {
                lock(&self.sender).abandon(peer);
                self.await_goodbye(peer);
            }
            Event::Unreachable(cause) if lock(&self.sender).is_reported(peer) => {
                receiver.silent.push((peer, cause))
            }
            Event::Unreachable(cause) => {
                // Credit bounds what this lane holds.
                while self.read(receiver, peer, Lane::Ordered, sink) {}
                lock(&self.sender).abandon(peer);
                match &receiver.callers[&peer] {
                    Some(it) if it.has_said_goodbye() => {}
                    // It has left, and the rest of its data is on the other lane.
                    Some(it) if it.has_ended(Lane::Ordered) => self.await_goodbye(peer),
                    Some(_) => sink.unreachable(peer, cause),
                    None => {}
                }
            }
            // A call that fails says so itself, and one that goes through needs watching.
            Event::Lost(_) if lock(&self.sender).is_calling(peer) => {
                lock(&self.sender).watch_anew(peer)
            }
            Event::Lost(cause) => receiver.silent.push((peer, cause)),
        }
    }

    /// True if anything came.
    fn read(&self, receiver: &mut Receiver, peer: usize, lane: Lane, sink: &mut dyn Sink) -> bool {
        let Some(Some(caller)) = receiver.callers.get_mut(&peer) else { return false };
        receiver.buffer.resize(READ_LEN, 0);
        let had_said_goodbye = caller.has_said_goodbye();
        lock(&self.sender).end_burst(peer);
        let deliver = |frame, payload: &[u8]| sink.frame(peer, frame, payload);
        let cause = match caller.read(lane, &mut receiver.buffer, deliver) {
            Ok(Input::Nothing) => return false,
            Ok(Input::Some) => {
                if caller.has_said_goodbye() && !had_said_goodbye {
                    lock(&self.sender).note_departure(peer);
                    sink.frame(peer, GOODBYE, &[]);
                }
                return true;
            }
            Ok(Input::End(_)) if caller.has_ended(lane) || !caller.is_committed => {
                caller.inboxes[lane as usize] = None;
                had_said_goodbye.then(|| lock(&self.sender).abandon(peer));
                return true;
            }
            Ok(Input::End(what)) => self.shared.failure(peer, &what),
            Err(fault) => violation(format!("rank {peer} sent {fault}")).blaming(peer),
        };
        self.lose(receiver, peer, cause, sink);
        true
    }

    fn lose(&self, receiver: &mut Receiver, peer: usize, cause: Error, sink: &mut dyn Sink) {
        lock(&self.sender).abandon(peer);
        let caller = receiver.callers.insert(peer, None).flatten();
        if caller.is_some_and(|caller| !caller.has_said_goodbye()) {
            sink.lost(peer, cause);
        }
    }
}

impl Network for Tcp {
    fn send(&self, peer: usize, frame: &Frame, payload: &[u8]) {
        self.with_sender(|sender| {
            sender.watch(peer);
            sender.send(peer, frame, payload);
        });
    }

    fn flush(&self) {
        let leaves_work = |sender: &mut Sender| {
            sender.flush();
            sender.has_work() && self.is_awaited.swap(false, Relaxed)
        };
        if self.has_work.load(Relaxed) && self.with_sender(leaves_work) {
            self.shared.ring();
        }
    }

    fn has_room(&self, peer: usize) -> bool {
        lock(&self.sender).has_room(peer)
    }

    fn poll(&self, sink: &mut dyn Sink) -> bool {
        let receiver = &mut *lock(&self.receiver);
        let mut moved = self.has_work.load(Relaxed) && self.with_sender(Sender::flush_all);
        self.poller.for_each_ready::<BATCH>(|key| {
            moved = true;
            match Token::from(key) {
                Token::Input(peer, lane) => _ = self.read(receiver, peer, lane, sink),
                Token::Room(peer, lane) => lock(&self.sender).write(peer, lane),
                Token::Doorbell => {
                    self.shared.doorbell.lower();
                    let events = std::mem::take(&mut *lock(&self.shared.events));
                    events.into_iter().for_each(|(peer, it)| self.hear(receiver, peer, it, sink));
                }
            }
        });
        for (peer, cause) in std::mem::take(&mut receiver.silent) {
            moved = true;
            match [Lane::Ordered, Lane::Bulk].map(|lane| self.read(receiver, peer, lane, sink)) {
                [false, false] => self.lose(receiver, peer, cause, sink),
                _ => receiver.silent.push((peer, cause)),
            }
        }
        moved | (self.has_work.load(Relaxed) && self.with_sender(Sender::flush_all))
    }

    fn watch(&self, peer: usize) {
        lock(&self.sender).watch(peer);
    }

    fn has_met(&self, peer: usize) -> bool {
        self.shared.has_met[peer].load(SeqCst)
    }

    fn abandon(&self, peer: usize) {
        self.shared.has_given_up_on[peer].store(true, SeqCst);
        lock(&self.sender).abandon(peer);
    }

    fn carriers(&self, _: usize) -> Transport {
        Transport::Tcp
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.poller.as_fd()]
    }

    fn prepare_to_sleep(&self) {
        // Under the lock, so that a flush sees either the flag or no work.
        self.with_sender(|sender| {
            self.is_awaited.store(true, Relaxed);
            (sender.has_work() && sender.flush_all()).then(|| self.shared.ring());
        });
    }

    fn say_goodbye(&self) {
        self.with_sender(Sender::say_goodbye);
    }

    fn is_flushed(&self) -> bool {
        lock(&self.sender).is_flushed()
    }

    fn close(&self) {
        lock(&self.sender).close();
        lock(&self.receiver).callers.values_mut().for_each(|caller| *caller = None);
    }
}
