//! The thread that makes and accepts connections, and tells whether peers are alive.
//!
//! It runs none of the user's code, so a rank that is stuck in an operator still answers.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::net::sockopt;
use rustls::{ClientConfig, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::Lane;
use super::handshake::{Channel, Greeting, Reply, describe};
use super::records::Session;
use crate::error::{Error, ErrorKind};
use crate::sys::flag::Flag;
use crate::transport::net::{Credentials, Setup, lock};

/// Waits are counted in this many parts of the peer timeout. A suspension spoils only one.
const TICKS: u32 = 20;
/// A peer is asked for a sign of life after this many ticks, and called anew after as many more.
const PING_TICKS: u32 = 4;
/// Strangers can tie up no more sockets than this, each for `HANDSHAKE_LIMIT`, or for
/// `CROWDED_LIMIT` while others wait.
const MOST_HANDSHAKES: usize = 256;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(20);
const CROWDED_LIMIT: Duration = Duration::from_secs(2);
/// Less than the minutes after which firewalls forget a quiet connection.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub(super) enum Order {
    Call(Lane),
    Watch,
    /// Asks for [`Event::Due`] after this long.
    Remind(Duration),
    /// Asks for [`Event::Lost`] after the peer timeout.
    AwaitGoodbye,
    /// Ends an earlier `Watch`.
    Unwatch,
    /// Ends all the earlier orders about the peer.
    Forget,
}

pub(super) enum Event {
    Called(Lane, Link),
    Answered(Lane, Link),
    /// The peer wants to know if this rank goes.
    Watched,
    Due,
    /// A call has failed.
    Unreachable(Error),
    Lost(Error),
}

/// A connection that carries frames from its caller.
pub(super) struct Link {
    pub socket: std::net::TcpStream,
    pub session: Box<Session>,
}

pub(super) struct Shared {
    setup: Setup,
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
    /// By rank.
    pub has_met: Box<[AtomicBool]>,
    /// By rank. These get no sign of life, or they would wait for this rank for ever.
    pub has_given_up_on: Box<[AtomicBool]>,
    pub events: Mutex<Vec<(usize, Event)>>,
    /// It is raised after each event.
    pub doorbell: Flag,
}

/// Dropping it ends the thread.
pub(super) struct Connector {
    orders: Option<mpsc::UnboundedSender<(usize, Order)>>,
    thread: Option<JoinHandle<()>>,
}

impl Connector {
    pub fn start(shared: Arc<Shared>, listener: std::net::TcpListener) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = {
            let _within = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let (orders, ordered) = mpsc::unbounded_channel();
        let serve = move || {
            runtime.spawn(shared.clone().listen(listener));
            runtime.block_on(shared.obey(ordered));
        };
        let thread = thread::Builder::new().name("unisono-tcp".into()).spawn(serve)?;
        Ok(Self { orders: Some(orders), thread: Some(thread) })
    }

    pub fn order(&self, peer: usize, order: Order) {
        _ = self.orders.as_ref().map(|orders| orders.send((peer, order)));
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        self.orders = None;
        // It fails only if the thread has panicked, and so has said why.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    pub fn new(setup: &Setup, credentials: &Credentials, doorbell: Flag) -> Self {
        let by_rank = || setup.addresses.iter().map(|_| AtomicBool::new(false)).collect();
        Self {
            has_met: by_rank(),
            has_given_up_on: by_rank(),
            setup: setup.clone(),
            client: credentials.tls_client.clone(),
            server: credentials.tls_server.clone(),
            events: Mutex::default(),
            doorbell,
        }
    }

    pub fn ring(&self) {
        self.doorbell.raise();
    }

    fn report(&self, peer: usize, event: Event) {
        lock(&self.events).push((peer, event));
        self.ring();
    }

    /// The error for a `peer` that did `what`.
    pub fn failure(&self, peer: usize, what: &str) -> Error {
        let address = self.setup.addresses[peer];
        Error::new(ErrorKind::PeerFailed, format!("rank {peer} at {address} {what}")).blaming(peer)
    }

    async fn obey(self: Arc<Self>, mut orders: mpsc::UnboundedReceiver<(usize, Order)>) {
        let mut tasks = HashMap::<usize, Vec<(bool, AbortHandle)>>::new();
        while let Some((peer, order)) = orders.recv().await {
            let tasks = tasks.entry(peer).or_default();
            if let Order::Forget | Order::Unwatch = order {
                let ends =
                    |(is_watch, _): &mut (bool, _)| *is_watch || matches!(order, Order::Forget);
                tasks.extract_if(.., ends).for_each(|(_, task)| task.abort());
                continue;
            }
            let is_watch = matches!(order, Order::Watch);
            let shared = self.clone();
            let task = async move { shared.report(peer, shared.carry_out(peer, order).await) };
            tasks.push((is_watch, tokio::spawn(task).abort_handle()));
        }
    }

    async fn carry_out(&self, peer: usize, order: Order) -> Event {
        let limit = humantime::format_duration(self.setup.peer_timeout);
        let silence = || Event::Lost(self.failure(peer, &format!("has been silent for {limit}")));
        match order {
            Order::Call(lane) => {
                let called = self.patiently(TICKS, self.call(peer, Some(lane))).await;
                let what = match called.map(|channel| Link::new(channel?)) {
                    Some(Ok(link)) => return Event::Called(lane, link),
                    Some(Err(error)) => describe(&error),
                    None => format!("did not answer within {limit}"),
                };
                Event::Unreachable(self.failure(peer, &what))
            }
            Order::Watch => {
                self.watch(peer).await;
                silence()
            }
            Order::AwaitGoodbye => {
                self.patiently(TICKS, std::future::pending::<()>()).await;
                silence()
            }
            Order::Remind(after) => {
                sleep(after).await;
                Event::Due
            }
            Order::Unwatch | Order::Forget => unreachable!("it starts no task"),
        }
    }

    fn tick(&self) -> Duration {
        self.setup.peer_timeout / TICKS
    }

    async fn patiently<T>(&self, ticks: u32, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        for _ in 0..ticks {
            if let Ok(done) = timeout(self.tick(), &mut work).await {
                return Some(done);
            }
        }
        None
    }

    async fn call(&self, peer: usize, lane: Option<Lane>) -> io::Result<Channel> {
        let socket = self.connect(self.setup.addresses[peer]).await?;
        let greeting = Greeting { from: self.setup.rank, to: peer, lane };
        let channel = Channel::call(socket, self.client.clone(), greeting).await?;
        self.has_met[peer].store(true, SeqCst);
        Ok(channel)
    }

    /// TCP doubles its pauses, and might sleep through the end of a cut. So each tick tries anew.
    async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let mut attempts = JoinSet::new();
        loop {
            attempts.spawn(TcpStream::connect(address));
            if let Ok(Some(outcome)) = timeout(self.tick(), attempts.join_next()).await {
                match outcome? {
                    Err(error) if error.kind() == io::ErrorKind::HostUnreachable => {
                        sleep(self.tick()).await
                    }
                    outcome => return outcome,
                }
            }
        }
    }

    /// Returns when `peer` has been silent for the peer timeout. A connection that falls silent is
    /// replaced, for the same reason.
    async fn watch(&self, peer: usize) {
        let reach = async || loop {
            match self.call(peer, None).await {
                Ok(channel) => return channel,
                Err(_) => sleep(self.tick()).await,
            }
        };
        let Some(mut channel) = self.patiently(TICKS + 1, reach()).await else { return };
        loop {
            sleep(self.tick() * PING_TICKS).await;
            let replace = async {
                sleep(self.tick() * PING_TICKS).await;
                reach().await
            };
            let sign_of_life = async {
                tokio::select! {
                    Ok(_) = async { channel.send(&[0]).await.and(channel.receive().await) } => None,
                    fresh = replace => Some(fresh),
                }
            };
            let Some(fresh) = self.patiently(TICKS - PING_TICKS, sign_of_life).await else {
                return;
            };
            channel = fresh.unwrap_or(channel);
        }
    }

    async fn listen(self: Arc<Self>, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
        while let Ok(permit) = handshakes.clone().acquire_owned().await {
            let Ok((socket, from)) = listener.accept().await else {
                // Out of descriptors, perhaps.
                sleep(self.tick().min(Duration::from_millis(100))).await;
                continue;
            };
            let shared = self.clone();
            tokio::spawn(async move {
                let answer = Channel::answer(socket, shared.server.clone());
                let (mut answer, mut waited) = (Box::pin(answer), Duration::ZERO);
                let answered = loop {
                    let answered = timeout(CROWDED_LIMIT, &mut answer).await;
                    waited += CROWDED_LIMIT;
                    let is_crowded = permit.semaphore().available_permits() == 0;
                    if answered.is_ok() || is_crowded || waited >= HANDSHAKE_LIMIT {
                        break answered;
                    }
                };
                drop(permit);
                let served = async {
                    let (channel, greeting) = answered??;
                    shared.serve(channel, greeting).await
                };
                if let Err(error) = served.await {
                    tracing::debug!(%from, %error, "a call has ended");
                }
            });
        }
    }

    async fn serve(&self, mut channel: Channel, greeting: Greeting) -> io::Result<()> {
        let Greeting { from, to, lane } = greeting;
        if to != self.setup.rank || from >= self.has_met.len() {
            return channel.reply(Reply::Reached(self.setup.rank)).await;
        }
        let is_welcome = || !self.has_given_up_on[from].load(SeqCst);
        if !is_welcome() {
            return channel.reply(Reply::GivenUp).await;
        }
        self.has_met[from].store(true, SeqCst);
        channel.reply(Reply::Reached(to)).await?;
        if let Some(lane) = lane {
            self.report(from, Event::Answered(lane, Link::new(channel)?));
            return Ok(());
        }
        self.report(from, Event::Watched);
        keep_alive(&channel.socket)?;
        while let ping = channel.receive().await?
            && is_welcome()
        {
            channel.send(&ping).await?;
        }
        Ok(())
    }
}

impl Link {
    fn new(Channel { socket, session }: Channel) -> io::Result<Self> {
        keep_alive(&socket)?;
        Ok(Self { socket: socket.into_std()?, session })
    }
}

fn keep_alive(socket: &TcpStream) -> io::Result<()> {
    sockopt::set_socket_keepalive(socket, true)?;
    Ok(sockopt::set_tcp_keepidle(socket, KEEPALIVE)?)
}
