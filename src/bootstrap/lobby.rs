//! Where newcomers wait to be admitted, and what they and the member at the door say to each other.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{interval, sleep};

use super::channel::Channel;
use super::door::Door;
use super::placement::Machine;
use super::processes::shared_settings;
use super::star::{decode, encode};
use super::{Doorway, Member, Plan};
use crate::config::{Config, Secret, Transport};

/// How often a newcomer hears that its door is still attended.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(500);

/// A newcomer's first message.
#[derive(Serialize, Deserialize)]
pub(super) struct Knock {
    pub member: Member,
    /// Those on which ranks must agree, as text.
    pub settings: String,
}

/// To a newcomer.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Asks it to listen, as this rank of the plan, and to answer where.
    Listen(Box<Plan>, usize),
    /// Asks it to connect to the members at these addresses, and to answer whether it has.
    Connect(Vec<SocketAddr>),
    /// All have.
    Commit,
    /// The plan is off, and it goes on waiting.
    Cancel,
    Refuse(String),
    Heartbeat,
}

/// From a newcomer, with the count of the orders that it has had.
#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Listening(Option<SocketAddr>),
    Connected,
    Failed,
}

type Errand = (Order, oneshot::Sender<Answer>);

/// A newcomer at this rank's door. Dropping it hangs up.
pub(crate) struct Candidate {
    pub member: Member,
    /// How many plans with it have come to nothing.
    pub failures: u32,
    errands: mpsc::UnboundedSender<Errand>,
}

impl Candidate {
    pub fn is_there(&self) -> bool {
        !self.errands.is_closed()
    }

    /// The answer is an error if the newcomer has gone, or has had another order since.
    pub fn tell(&self, order: Order) -> oneshot::Receiver<Answer> {
        let (answer, answered) = oneshot::channel();
        _ = self.errands.send((order, answer));
        answered
    }

    /// Refuses the newcomer for a cause, and hangs up.
    pub fn dismisser(&self) -> impl FnOnce(String) + use<> {
        let errands = self.errands.clone();
        move |cause| _ = errands.send((Order::Refuse(cause), oneshot::channel().0))
    }
}

/// A thread that attends a door. Dropping it closes the door, and hangs up on those who wait.
pub(crate) struct Lobby {
    waiting: Arc<Mutex<Vec<Candidate>>>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Lobby {
    pub fn open(doorway: &Doorway, secret: &Secret, config: &Config) -> io::Result<Self> {
        let (waiting, (stop, stopped)) = (Arc::<Mutex<_>>::default(), oneshot::channel());
        let (opened, outcome) = std::sync::mpsc::channel();
        let (doorway, secret, config, list) =
            (doorway.clone(), secret.clone(), config.clone(), Arc::clone(&waiting));
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime
                .block_on(async {
                    let door = doorway.open(&secret, &config)?;
                    _ = opened.send(Ok(()));
                    tokio::select! {
                        () = attend(door, &list, &config) => {}
                        _ = stopped => {}
                    }
                    // The last orders, a commit perhaps, get their turn.
                    tokio::task::yield_now().await;
                    Ok(())
                })
                .or_else(|error| opened.send(Err(error)).map_err(io::Error::other))
        };
        let thread = thread::Builder::new()
            .name("unisono-lobby".into())
            .spawn(|| drop::<io::Result<()>>(run()))?;
        let lobby = Self { waiting, stop: Some(stop), thread: Some(thread) };
        outcome
            .recv()
            .unwrap_or_else(|_| Err(io::Error::other("no runtime could be started")))
            .map(|()| lobby)
    }

    pub fn has_candidates(&self) -> bool {
        self.waiting.lock().unwrap().iter().any(Candidate::is_there)
    }

    /// Oldest first.
    pub fn take(&self) -> Vec<Candidate> {
        std::mem::take(&mut self.waiting.lock().unwrap())
    }

    pub fn put_back(&self, candidates: Vec<Candidate>) {
        self.waiting.lock().unwrap().splice(..0, candidates);
    }
}

impl Drop for Lobby {
    fn drop(&mut self) {
        self.stop = None;
        // It fails only if the thread has panicked, and so has said why.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

async fn attend(mut door: Door, waiting: &Mutex<Vec<Candidate>>, config: &Config) {
    loop {
        let Ok((channel, first)) = door.admit().await else {
            // Out of descriptors, perhaps.
            sleep(HEARTBEAT).await;
            continue;
        };
        let Ok(Knock { mut member, settings }) = decode(&first) else { continue };
        let called = channel.stream().local_ip().filter(|ip| !ip.is_loopback());
        member.outside = member.outside.or(called);
        let (errands, to_run) = mpsc::unbounded_channel();
        tokio::spawn(converse(channel, to_run));
        let candidate = Candidate { member, failures: 0, errands };
        match objection(&candidate.member, &settings, config) {
            Some(cause) => drop(candidate.tell(Order::Refuse(cause))),
            None => {
                let mut waiting = waiting.lock().unwrap();
                waiting.retain(Candidate::is_there);
                waiting.push(candidate);
            }
        }
    }
}

fn objection(newcomer: &Member, settings: &str, config: &Config) -> Option<String> {
    let own = shared_settings(config);
    if settings != own {
        return Some(format!(
            "settings differ: the job has {own}, but this process has {settings}"
        ));
    }
    let is_far = || Machine::this().is_ok_and(|own| own != newcomer.machine);
    (config.transport == Transport::Shm && is_far())
        .then(|| "the transport is shm, but this process is on another host".into())
}

/// Ends when either side hangs up.
async fn converse(
    mut channel: Channel,
    mut errands: mpsc::UnboundedReceiver<Errand>,
) -> Option<()> {
    let (mut heartbeat, mut orders, mut awaited) = (interval(HEARTBEAT), 0u64, None);
    loop {
        let order = tokio::select! {
            errand = errands.recv() => {
                let (order, answer) = errand?;
                (orders, awaited) = (orders + 1, Some(answer));
                order
            }
            _ = heartbeat.tick() => Order::Heartbeat,
            received = channel.receive() => {
                let (count, answer): (u64, Answer) = decode(&received.ok()?).ok()?;
                _ = awaited.take_if(|_| count == orders).map(|it| it.send(answer));
                continue;
            }
        };
        let is_last = matches!(order, Order::Refuse(_));
        is_last.then(|| errands.close());
        channel.send(&encode(&order).ok()?, &[]).await.ok().filter(|()| !is_last)?;
    }
}
