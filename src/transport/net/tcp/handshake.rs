//! From a TCP connection to a [`Channel`] between two ranks of the job.
//!
//! After the TLS handshake the caller sends a [`Greeting`], and the other side a [`Reply`].

use std::io;
use std::sync::Arc;

use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, UnbufferedStatus};
use rustls::{AlertDescription, CertificateError, ClientConfig, ServerConfig};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Lane;
use super::records::{HEADER, LONGEST_RECORD, Schedule, Session, record_len};
use crate::transport::net::GIVEN_UP;
use crate::transport::net::credentials::{OF_ANOTHER_JOB, of_another_version};
use crate::wire::codec;

const MOST_GREETING: usize = 64;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Greeting {
    pub from: usize,
    pub to: usize,
    /// `None` for a connection that only shows that its ends are alive.
    pub lane: Option<Lane>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Reply {
    /// The rank that has answered.
    Reached(usize),
    /// It counts the caller as lost.
    GivenUp,
}

pub(super) struct Channel {
    pub socket: TcpStream,
    pub session: Box<Session>,
}

/// The two kinds of connection have these methods in common, but no trait.
macro_rules! shake_hands {
    ($connection:expr, $socket:expr, $schedule:path) => {{
        let (mut connection, mut socket) = ($connection.map_err(io::Error::other)?, $socket);
        socket.set_nodelay(true)?;
        let (mut incoming, mut outgoing, mut failure) = (Vec::new(), Vec::new(), None);
        loop {
            let UnbufferedStatus { discard, state } = connection.process_tls_records(&mut incoming);
            let mut wants_record = false;
            match state {
                Ok(ConnectionState::EncodeTlsData(mut record)) => {
                    let mut room = vec![0; LONGEST_RECORD];
                    let len = record.encode(&mut room).map_err(io::Error::other)?;
                    outgoing.extend(&room[..len]);
                }
                Ok(ConnectionState::TransmitTlsData(flight)) => {
                    socket.write_all(&std::mem::take(&mut outgoing)).await?;
                    flight.done();
                }
                Ok(ConnectionState::WriteTraffic(_)) if failure.is_none() => break,
                Ok(ConnectionState::BlockedHandshake) if failure.is_none() => wants_record = true,
                // One more round gives the alert that tells the other side why.
                Err(error) if failure.is_none() => failure = Some(error),
                _ => {
                    // To close with bytes unread would reset the connection, and might lose the alert.
                    let _ = socket.write_all(&outgoing).await.and(socket.shutdown().await);
                    let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
                    return Err(failure.map_or(io::ErrorKind::InvalidData.into(), io::Error::other));
                }
            }
            incoming.drain(..discard);
            if wants_record {
                incoming.extend(read_record(&mut socket).await?);
            }
        }
        let (secrets, schedule) =
            connection.dangerous_into_kernel_connection().map_err(io::Error::other)?;
        let session = Session::new(secrets, $schedule(schedule)).map_err(io::Error::other)?;
        Channel { socket, session: Box::new(session) }
    }};
}

impl Channel {
    pub async fn call(
        socket: TcpStream,
        tls: Arc<ClientConfig>,
        greeting: Greeting,
    ) -> io::Result<Self> {
        let name = "unisono".try_into().expect("it is a valid name");
        let mut channel =
            shake_hands!(UnbufferedClientConnection::new(tls, name), socket, Schedule::Client);
        channel.send(&codec::encode::<MOST_GREETING>(&greeting).map_err(io::Error::other)?).await?;
        let Greeting { from, to, .. } = greeting;
        let reply = codec::decode::<MOST_GREETING, _>(&channel.receive().await?);
        match reply.map_err(io::Error::other)? {
            Reply::Reached(rank) if rank == to => Ok(channel),
            Reply::Reached(rank) => Err(io::Error::other(format!(
                "rank {from} asked for rank {to}, and reached rank {rank}"
            ))),
            Reply::GivenUp => Err(io::Error::other(GIVEN_UP)),
        }
    }

    /// The caller waits for a [`reply`](Self::reply).
    pub async fn answer(socket: TcpStream, tls: Arc<ServerConfig>) -> io::Result<(Self, Greeting)> {
        let mut channel =
            shake_hands!(UnbufferedServerConnection::new(tls), socket, Schedule::Server);
        let greeting = codec::decode::<MOST_GREETING, _>(&channel.receive().await?);
        Ok((channel, greeting.map_err(io::Error::other)?))
    }

    pub async fn reply(&mut self, reply: Reply) -> io::Result<()> {
        self.send(&codec::encode::<MOST_GREETING>(&reply).map_err(io::Error::other)?).await
    }

    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut record = Vec::new();
        self.session.write(&mut record, bytes);
        self.session.seal(&mut record);
        self.socket.write_all(&record).await
    }

    pub async fn receive(&mut self) -> io::Result<Vec<u8>> {
        loop {
            let mut record = read_record(&mut self.socket).await?;
            if let bytes @ [_, ..] = self.session.open(&mut record).map_err(io::Error::other)? {
                return Ok(bytes.to_vec());
            }
        }
    }
}

/// It reads no further, since what follows may be for other keys or another reader.
async fn read_record(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut header = [0; HEADER];
    socket.read_exact(&mut header).await?;
    let mut record = header.to_vec();
    record.resize(record_len(&header).map_err(io::Error::other)?, 0);
    socket.read_exact(&mut record[HEADER..]).await?;
    Ok(record)
}

/// What the other side did, to follow its name in a sentence.
pub(super) fn describe(error: &io::Error) -> String {
    use rustls::Error::{AlertReceived, InvalidCertificate};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(AlertReceived(AlertDescription::NoApplicationProtocol)) => of_another_version(),
        Some(
            AlertReceived(AlertDescription::UnknownCA)
            | InvalidCertificate(CertificateError::UnknownIssuer),
        ) => OF_ANOTHER_JOB.into(),
        _ => format!("cannot be reached: {error}"),
    }
}
