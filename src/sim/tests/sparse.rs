//! A sparse exchange reaches the right ranks, at a cost that follows the partners and not the size.

use bytemuck::cast_slice;

use super::case::elements;
use crate::collective::sparse::{Tell, route};
use crate::collective::{Call, Counts};
use crate::element::ElementType;
use crate::error::Result;
use crate::sim::Simulation;
use crate::sim::rank::{Memory, Rank};
use crate::wire::Kind;

impl Tell for Rank<'_> {
    async fn tell_with(
        &self,
        kind: Kind,
        words: &[usize],
        len: usize,
        counts: Option<Box<Counts>>,
    ) -> Result<Vec<usize>> {
        let [input, output] =
            [words.len(), len].map(|len| self.allocate(len * size_of::<usize>(), Memory::Private));
        input.write(cast_slice(words));
        let call = Call::new(kind, ElementType::of::<usize>(), input, output);
        self.call(&Call { counts, ..call }, None).await?;
        Ok(elements(output))
    }
}

#[test]
fn a_thousand_ranks_send_a_message_for_each_partner_and_two_for_each_round() {
    const RANKS: usize = 1000;
    const ROUNDS: usize = 10;
    let partners = |rank: usize| {
        let mut random = fastrand::Rng::with_seed(rank as u64);
        Vec::from_iter(std::collections::BTreeSet::from_iter(
            (0..rank % 7).map(|_| random.usize(..RANKS)),
        ))
    };
    let graph: Vec<_> = (0..RANKS).map(partners).collect();
    let simulation = Simulation { placement: (0..RANKS as u32).collect(), ..Simulation::new(0, 1) };
    let outcome = simulation.run(async |rank| {
        let (from, to) = (rank.number, &graph[rank.number]);
        let counts = route(rank, (from, RANKS), to.clone(), vec![1; to.len()]).await?;
        let len = counts.recv.iter().sum();
        rank.tell_with(Kind::NeighborAlltoallv, &vec![from; to.len()], len, Some(counts.into()))
            .await
    });
    let outcome = outcome.unwrap();
    let mut sent = [0; RANKS];
    outcome.traffic.iter().for_each(|message| sent[message.from] += 1);
    for (rank, senders) in outcome.results.iter().enumerate() {
        assert!((0..RANKS).filter(|&from| graph[from].contains(&rank)).eq(senders.iter().copied()));
        assert!(sent[rank] <= graph[rank].len() + 2 * ROUNDS, "rank {rank} sent {}", sent[rank]);
    }
}
