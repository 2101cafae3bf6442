//! MPICH's `mpiexec`, whose variables name neither the job nor rank 0's host. Both can be had over
//! the socket that it leaves open, in the lines of `key=value` words of the PMI-1 protocol.

use std::io;
use std::os::fd::{BorrowedFd, RawFd};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::{Job, Site, required};
use crate::bootstrap::placement::host_name;
use crate::bootstrap::star::{Deadline, Seat, failure, timed_out};
use crate::bootstrap::venue::Venue;
use crate::config::Variables;
use crate::error::Result;

/// Four times the protocol's longest line.
const MAX_LINE: u64 = 4096;

const HOST_KEY: &str = "unisono-coordinator";

/// Looks up the coordinator's site, unless it is `known`.
pub(super) async fn job(
    variables: &Variables,
    seat: Seat,
    known: Option<Site>,
    deadline: Deadline,
) -> Result<Job> {
    let mut server = required(variables, "PMI_FD", Server::inherit)?;
    let own_host = variables.text("PMI_HOSTNAME")?.map_or_else(host_name, str::to_owned);
    let conversation = async {
        server.ask("init pmi_version=1 pmi_subversion=1").await?;
        let name = server.ask("get_my_kvsname").await?.field("kvsname")?.to_owned();
        let site = match known {
            Some(site) => site,
            None => {
                if seat.rank == 0 {
                    server
                        .ask(&format!("put kvsname={name} key={HOST_KEY} value={own_host}"))
                        .await?;
                }
                server.ask("barrier_in").await?;
                let reply = server.ask(&format!("get kvsname={name} key={HOST_KEY}")).await?;
                Site::At(Venue::on(reply.field("value")?))
            }
        };
        server.ask("finalize").await?;
        io::Result::Ok(Job { name, site })
    };
    match tokio::time::timeout_at(deadline.at, conversation).await {
        Ok(job) => job.map_err(|error| failure(format!("cannot talk to mpiexec: {error}"))),
        Err(_) => Err(timed_out(
            deadline.allowed,
            "mpiexec still waits for some ranks; with UNISONO_COORDINATOR set, they are named",
        )),
    }
}

struct Server(BufReader<UnixStream>);

impl Server {
    fn inherit(number: &str) -> io::Result<Self> {
        let number: RawFd = number.parse::<u16>().map_err(io::Error::other)?.into();
        // SAFETY: the launcher opened this descriptor for us, and nothing in the process owns it.
        // It is only duplicated, which fails cleanly if the variable is wrong and it is not open.
        let socket = unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned()?;
        // A wrapper script may have closed it, and the number have gone to some file since.
        rustix::net::sockopt::socket_type(&socket)?;
        let socket = std::os::unix::net::UnixStream::from(socket);
        socket.set_nonblocking(true)?;
        Ok(Self(BufReader::new(UnixStream::from_std(socket)?)))
    }

    async fn ask(&mut self, command: &str) -> io::Result<Reply> {
        self.0.write_all(format!("cmd={command}\n").as_bytes()).await?;
        let mut reply = Reply(String::new());
        if (&mut self.0).take(MAX_LINE).read_line(&mut reply.0).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match reply.field("rc") {
            Ok(code) if code != "0" => Err(reply.unexpected()),
            _ => Ok(reply),
        }
    }
}

struct Reply(String);

impl Reply {
    fn field(&self, key: &str) -> io::Result<&str> {
        let mut words = self.0.split_whitespace();
        words.find_map(|word| word.strip_prefix(key)?.strip_prefix('=')).ok_or(self.unexpected())
    }

    fn unexpected(&self) -> io::Error {
        io::Error::other(format!("it answered {:?}", self.0.trim()))
    }
}
