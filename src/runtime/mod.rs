//! What one rank has for all its communicators: the endpoint, the router, the progress threads, and
//! the way that callers wait.

pub(crate) mod backoff;
mod directory;
mod endpoint;
mod progress;
pub(crate) mod remains;
mod router;
mod routes;
pub(crate) mod waiter;

pub(crate) use directory::{ActorId, Entry};
pub(crate) use endpoint::{Endpoint, Job, Loss, Parting, Peer, Transports};
