//! Protocols that an actor hosts beside messages and collectives.

use std::any::Any;

use super::{Calls, Peers, Ticket};
use crate::error::{Error, Result};
use crate::failure::Recovery;
use crate::wire::ServiceId;

/// A state machine that exchanges [`Body::Service`](crate::wire::Body::Service) frames. Its methods
/// run under the actor's baton.
pub(crate) trait Service: Any + Send {
    /// An error means that `from` broke the protocol, and poisons the communicator.
    fn receive(&mut self, peers: &Peers, from: usize, payload: &[u8]) -> Result<()>;

    /// Called on every turn.
    fn advance(&mut self, _peers: &Peers) {}

    /// Nothing more will come from `rank`.
    fn departed(&mut self, peers: &Peers, rank: usize, why: &Error);

    /// `rank` has died or left the job, whether or not it had closed the communicator before.
    fn gone(&mut self, _peers: &Peers, _rank: usize, _why: &Error) {}

    /// No more calls will come. Whatever could wait for ever must be withdrawn.
    fn finalizing(&mut self, _peers: &Peers, _why: &Error) {}

    /// The communicator is poisoned or revoked.
    fn poisoned(&mut self, peers: &Peers, why: &Error);

    /// This rank is done with the communicator, and no service is busy.
    fn closed(&mut self, _peers: &Peers) {}

    /// The rank is leaving the job: every pending operation must end now.
    fn stopped(&mut self, peers: &Peers, why: &Error);

    /// Whether operations are pending. That keeps the communicator from closing, and gets it turns.
    fn is_busy(&self) -> bool;

    /// Whether peers may still need this service or its memory, which keeps a closed actor alive.
    fn is_needed(&self, _peers: &Peers) -> bool {
        false
    }

    /// Whether peers that ask must not be told yet that the actor has closed.
    fn hides_closing(&self, peers: &Peers) -> bool {
        self.is_needed(peers)
    }

    /// The ranks that pending operations wait for. After a long wait they are asked if they are there.
    fn awaited(&self) -> Vec<usize>;

    /// Those of them that a report should name.
    fn holding_up(&self) -> Vec<usize> {
        self.awaited()
    }

    /// What a report calls the pending operations.
    fn describe(&self) -> &'static str {
        "a window operation"
    }
}

/// Work for an actor's services, which ends the ticket that it is given or stores it.
pub(crate) type ServiceCall = Box<dyn FnOnce(&mut Services, &Peers, Result<()>, Ticket) + Send>;

#[derive(Default)]
pub(crate) struct Services(Vec<(ServiceId, Box<dyn Service>)>);

impl Services {
    pub fn has(&self, id: ServiceId) -> bool {
        self.0.iter().any(|(known, _)| *known == id)
    }

    /// The service `id`, made by `create` if this is its first use.
    pub fn get<S: Service>(&mut self, id: ServiceId, create: impl FnOnce() -> S) -> &mut S {
        if self.find(id).is_none() {
            self.0.push((id, Box::new(create())));
        }
        let service = self.find(id).map(|service| service as &mut dyn Any);
        service.and_then(<dyn Any>::downcast_mut).expect("a service id has one type")
    }

    fn find(&mut self, id: ServiceId) -> Option<&mut dyn Service> {
        self.0.iter_mut().find(|(known, _)| *known == id).map(|(_, service)| &mut **service)
    }

    /// A frame for a service that does not exist here is dropped, unless any rank may start it.
    pub(crate) fn receive(
        &mut self,
        peers: &Peers,
        id: ServiceId,
        from: usize,
        payload: &[u8],
    ) -> Result<()> {
        match id {
            ServiceId::AGREEMENT => Recovery::of(self, peers).receive(peers, from, payload),
            ServiceId::CALLS => Calls::of(self).receive(peers, from, payload),
            _ => self.find(id).map_or(Ok(()), |service| service.receive(peers, from, payload)),
        }
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &dyn Service> {
        self.0.iter().map(|(_, service)| &**service)
    }

    #[inline]
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut dyn Service> {
        self.0.iter_mut().map(|(_, service)| &mut **service)
    }
}
