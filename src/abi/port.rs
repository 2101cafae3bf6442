//! Ports, where two groups' leaders find each other, and the names that they are published under.
//!
//! A port's name holds a TCP address and a secret. A caller only proves there that it knows the
//! secret. The two leaders then join a job of their own, and talk within that.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::failure::{Class, Failure, Result};
use super::job;
use super::meeting::{self, Place, Side};
use crate::config::Secret;

/// How long a caller has to prove itself.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often a port that waits looks whether it should go on.
const GLANCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

static OPEN: Mutex<BTreeMap<Vec<u8>, Arc<Port>>> = Mutex::new(BTreeMap::new());
/// Links, and their targets.
static PUBLISHED: Mutex<BTreeMap<PathBuf, PathBuf>> = Mutex::new(BTreeMap::new());

pub struct Port {
    listener: TcpListener,
    secret: Secret,
    /// How other machines reach it.
    host: String,
    pub name: String,
}

/// A random word, whether the caller is on this machine, and the proof.
type Greeting = [u8; 32 + 1 + 32];

fn failed(error: io::Error) -> Failure {
    Class::Port.because(format!("the port cannot be used: {error}"))
}

impl Port {
    /// It listens at `address`, or else where this rank does.
    pub fn new(address: Option<IpAddr>) -> Result<Self> {
        let (config, place) = (&job::everyone()?.actor.endpoint.config, Place::here());
        let address = address.or(config.address);
        let ip = address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let choices =
            Vec::from_iter(config.ports.clone().unwrap_or(0..=0).map(|port| (ip, port).into()));
        let listener = TcpListener::bind::<&[std::net::SocketAddr]>(&choices).map_err(failed)?;
        let port =
            listener.set_nonblocking(true).and(listener.local_addr()).map_err(failed)?.port();
        let (secret, host) = (Secret::generate(), address.map_or(place.host, |ip| ip.to_string()));
        let name = format!("unisono/{host}/{port}/{:x}/{}", place.machine, secret.to_hex());
        Ok(Self { listener, secret, host, name })
    }

    pub fn open() -> Result<String> {
        let port = Arc::new(Self::new(None)?);
        OPEN.lock().unwrap().insert(port.name.clone().into(), port.clone());
        Ok(port.name.clone())
    }

    pub fn named(name: &[u8]) -> Result<Arc<Self>> {
        let port = OPEN.lock().unwrap().get(name).cloned();
        port.ok_or_else(|| Class::Port.because("this process has no port of that name open"))
    }

    pub fn close(name: &[u8]) -> Result {
        Self::named(name).map(|_| drop(OPEN.lock().unwrap().remove(name)))
    }

    /// Waits for a caller, for as long as `goes_on` allows.
    pub fn accept(&self, ours: &Side, mut goes_on: impl FnMut() -> Result) -> Result<Side> {
        loop {
            match self.listener.accept() {
                Ok((caller, _)) => {
                    if let Ok((secret, is_here)) = self.hear(&caller) {
                        return swap(&secret, 0, (!is_here).then_some(&self.host), ours);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    goes_on()?;
                    _ = poll(&mut [PollFd::new(&self.listener, PollFlags::IN)], Some(&GLANCE));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => return Err(failed(error)),
            }
        }
    }

    /// The challenge also shows that the caller has not given up meanwhile.
    fn hear(&self, mut caller: &TcpStream) -> io::Result<(Secret, bool)> {
        let (challenge, mut greeting): (_, Greeting) = (Secret::generate().0, [0; _]);
        caller.set_nonblocking(false).and(caller.set_read_timeout(Some(PATIENCE)))?;
        caller.write_all(&challenge)?;
        caller.read_exact(&mut greeting)?;
        let (said, proof) = greeting.split_at(33);
        let context = [&challenge, said].concat();
        // Each challenge is tried once, so the time that this takes tells nothing.
        let is_proven = self.secret.derive("proof", &context).0 == proof;
        let secret = is_proven.then(|| self.secret.derive("meeting", &context));
        caller.write_all(&[is_proven.into()])?;
        Ok((secret.ok_or(io::ErrorKind::PermissionDenied)?, said[32] != 0))
    }
}

/// It waits until the port's owner accepts or closes it, or for the `timeout`.
pub fn connect(name: &[u8], timeout: Option<Duration>, ours: &Side) -> Result<Side> {
    let name = String::from_utf8_lossy(name);
    let parsed =
        <[&str; 5]>::try_from(Vec::from_iter(name.trim().split('/'))).ok().and_then(|it| {
            Some((
                it[1],
                it[2].parse::<u16>().ok()?,
                u64::from_str_radix(it[3], 16).ok()?,
                it[4].parse::<Secret>().ok()?,
            ))
        });
    let (host, port, machine, secret) =
        parsed.ok_or_else(|| Class::Port.because(format!("{name:?} is no port's name")))?;
    let is_here = machine == Place::here().machine;
    let call = || {
        let host = if is_here && host.parse::<IpAddr>().is_err() { "127.0.0.1" } else { host };
        let (mut stream, mut challenge, mut is_proven) =
            (TcpStream::connect((host, port))?, [0; 32], [0]);
        stream.set_read_timeout(timeout)?;
        stream.read_exact(&mut challenge)?;
        let said = [&Secret::generate().0[..], &[is_here.into()]].concat();
        let context = [&challenge, &said[..]].concat();
        stream.write_all(&[&said[..], &secret.derive("proof", &context).0].concat())?;
        stream.read_exact(&mut is_proven)?;
        (is_proven == [1])
            .then(|| secret.derive("meeting", &context))
            .ok_or(io::ErrorKind::PermissionDenied.into())
    };
    swap(&call().map_err(failed)?, 1, (!is_here).then_some(host), ours)
}

fn swap(secret: &Secret, rank: usize, host: Option<&str>, ours: &Side) -> Result<Side> {
    let pair = meeting::join(secret, rank, 2, host)?;
    let theirs = meeting::swap_over(&pair, 1 - rank, 0, ours)?;
    Ok(pair.finalize().wait().map(|()| theirs)?)
}

/// A name is a link in the user's home, whose target is the port's name.
fn link_for(service: &[u8]) -> io::Result<PathBuf> {
    let folder = std::env::home_dir().ok_or(io::ErrorKind::NotFound)?.join(".unisono/names");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    Ok(folder.join(Secret([0; 32]).derive("service", service).to_hex()))
}

fn no_service(class: Class, service: &[u8]) -> impl Fn(io::Error) -> Failure {
    move |error| {
        class.because(format!("the name {} in ~/.unisono/names: {error}", service.escape_ascii()))
    }
}

/// It replaces what a job that was killed may have left.
pub fn publish(service: &[u8], port: &[u8]) -> Result {
    let publish = |link: PathBuf| {
        _ = fs::remove_file(&link);
        let target = PathBuf::from(&*String::from_utf8_lossy(port));
        std::os::unix::fs::symlink(&target, &link)?;
        PUBLISHED.lock().unwrap().insert(link, target);
        Ok(())
    };
    link_for(service).and_then(publish).map_err(no_service(Class::Service, service))
}

pub fn look_up(service: &[u8]) -> Result<String> {
    let port =
        link_for(service).and_then(fs::read_link).map_err(no_service(Class::Name, service))?;
    Ok(port.display().to_string())
}

/// Another job may have published the name since.
fn withdraw((link, target): (PathBuf, PathBuf)) -> io::Result<()> {
    if fs::read_link(&link).is_ok_and(|now| now == target) { fs::remove_file(link) } else { Ok(()) }
}

pub fn unpublish(service: &[u8]) -> Result {
    let remove = |link| {
        withdraw(PUBLISHED.lock().unwrap().remove_entry(&link).ok_or(io::ErrorKind::NotFound)?)
    };
    link_for(service).and_then(remove).map_err(no_service(Class::Service, service))
}

pub fn unpublish_all() {
    std::mem::take(&mut *PUBLISHED.lock().unwrap()).into_iter().for_each(|it| _ = withdraw(it));
}
