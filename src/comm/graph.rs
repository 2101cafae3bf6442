//! Communicators whose ranks form a directed graph, of which each knows only its own edges.

use std::ops::Deref;

use super::neighbors::{Neighborhood, topology_calls};
use super::split::own;
use super::steps::Steps;
use super::{Communicator, Request};
use crate::actor::Session;
use crate::collective::{Neighbors, Pairing};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::Kind;

/// A communicator whose ranks form a directed graph. It derefs to [`Communicator`].
#[derive(Clone, Debug)]
pub struct Graph {
    neighborhood: Neighborhood,
    sources: Vec<usize>,
    destinations: Vec<usize>,
}

impl Communicator {
    /// A new communicator with these ranks, in which this one has an edge from each of `sources`
    /// and to each of `destinations`. It is a collective.
    ///
    /// Both ends must list an edge. A rank may list itself, and may list another several times:
    /// such edges pair up in order.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let workers: Vec<usize> = (1..world.size()).collect();
    /// let star = match world.rank() {
    ///     0 => world.graph_create(&[], &workers).await?,
    ///     _ => world.graph_create(&[0], &[]).await?,
    /// };
    /// let orders = star.neighbor_allgather(&[world.rank()]).await?;
    /// assert_eq!(orders, star.sources());
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](crate::Communicator#errors-of-every-collective).
    /// Also if a rank is out of range, or only one end lists an edge.
    ///
    /// # Dropping
    /// It runs to its end, and the new communicator is dropped.
    pub fn graph_create(&self, sources: &[usize], destinations: &[usize]) -> Request<Graph> {
        let script = self.count_edges("source", sources).and_then(|incoming| {
            let outgoing = self.count_edges("destination", destinations)?;
            Ok(async move |session: Session| {
                check_edges(Steps::new(&session, Kind::GraphCreate, 0), &incoming, &outgoing)
                    .await?;
                let members = Some(session.peers().members.clone());
                Self::open_child(&session, Kind::GraphCreate, members).await
            })
        });
        let (sources, destinations) = (sources.to_vec(), destinations.to_vec());
        let finish = |child| Graph::new(own(child), sources, destinations);
        self.start_child("graph_create", script, finish)
    }

    /// How often each rank is among `ends`.
    fn count_edges(&self, role: &str, ends: &[usize]) -> Result<Vec<usize>> {
        let mut counts = vec![0; self.size()];
        for &rank in ends {
            self.check_rank(role, rank)?;
            counts[rank] += 1;
        }
        Ok(counts)
    }
}

async fn check_edges(steps: Steps<'_>, incoming: &[usize], outgoing: &[usize]) -> Result<()> {
    let announced = steps.tell(Kind::Alltoall, outgoing, steps.size()).await?;
    let Some(source) = (0..steps.size()).find(|&rank| announced[rank] != incoming[rank]) else {
        return Ok(());
    };
    let (rank, theirs, ours) = (steps.rank(), announced[source], incoming[source]);
    let cause = format!(
        "the edges from rank {source} to rank {rank} disagree: \
         the source lists {theirs}, but the destination lists {ours}"
    );
    Err(Error::new(ErrorKind::Mismatch, cause).blaming(source))
}

impl Graph {
    fn new(comm: Communicator, sources: Vec<usize>, destinations: Vec<usize>) -> Self {
        let present = |ranks: &[usize]| ranks.iter().copied().map(Some).collect();
        let neighbors = Neighbors {
            sources: present(&sources),
            destinations: present(&destinations),
            pairing: Pairing::Graph,
        };
        Self { neighborhood: Neighborhood { comm, neighbors }, sources, destinations }
    }

    /// Gives this graph to another communicator of the same ranks.
    fn arrange(&self) -> impl FnOnce(Communicator) -> Self + use<> {
        let (sources, destinations) = (self.sources.clone(), self.destinations.clone());
        |comm| Self::new(comm, sources, destinations)
    }

    /// The ranks that this one receives from, in the order of their blocks.
    pub fn sources(&self) -> &[usize] {
        &self.sources
    }

    /// The ranks that this one sends to, in the order of their blocks.
    pub fn destinations(&self) -> &[usize] {
        &self.destinations
    }
}

topology_calls!(Graph, "let ring = world.graph_create(&[below, above], &[below, above]).await?;");

impl Deref for Graph {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.neighborhood.comm
    }
}
