//! `exchange`, and the collectives on objects that go with it.

use std::collections::BTreeMap;

use unisono::{ErrorKind, op::Sum};

use crate::job::{Job, assert_fails, everywhere, watched};

/// What `from` has for each of its partners in a round.
fn blocks(round: usize, from: usize, size: usize) -> BTreeMap<usize, Vec<u32>> {
    let mut random = fastrand::Rng::with_seed((1000 * round + from) as u64);
    let block = |_| {
        let len = random.choice([0, 1, 9, 9, 300, if size < 10 { 40_000 } else { 2 }]).unwrap();
        (random.usize(..size), vec![random.u32(..); len])
    };
    (0..(round + from) % 4).map(block).collect()
}

async fn check_rounds(comm: &unisono::Communicator, rounds: usize) -> unisono::Result<()> {
    let (rank, size) = (comm.rank(), comm.size());
    let started: Vec<_> =
        (0..rounds).map(|round| comm.exchange(blocks(round, rank, size))).collect();
    for (round, arrivals) in started.into_iter().enumerate() {
        let expected =
            (0..size).filter_map(|from| Some((from, blocks(round, from, size).remove(&rank)?)));
        assert!(arrivals.await?.into_iter().map(|(from, block)| (from, block.into())).eq(expected));
    }
    Ok(())
}

#[test]
fn exchanges_in_flight_together_do_not_mix() {
    for ranks in [1, 5, 9] {
        everywhere(ranks, async |world| Ok(check_rounds(world, 30).await?));
    }
}

#[tokio::test]
async fn many_ranks_exchange_through_the_router() {
    let job = unisono::local(67, |world| async move { Ok(check_rounds(&world, 2).await?) });
    watched(job).await.unwrap();
}

#[test]
fn objects_are_shuffled_and_reduced() {
    everywhere(3, async |world| {
        let rank = world.rank();
        let words = [(0, "a"), (2, "b"), (0, "c")].map(|(to, word)| (to, format!("{word}{rank}")));
        let arrived: Vec<_> =
            world.exchange_objects(words).await?.into_iter().map(|it| it.1).collect();
        assert_eq!(arrived.concat(), ["a0c0a1c1a2c2", "", "b0b1b2"][rank]);
        let letters = [0, 1, 2].map(|to| vec![(rank, to); to]);
        assert_eq!(
            world.alltoall_object(&letters).await?,
            [0, 1, 2].map(|from| vec![(from, rank); rank])
        );
        assert_eq!(world.allreduce_object(&rank.to_string(), |a, b| a + &b).await?, "012");
        let joined = world.exchange([(rank, [1, 2]), (rank, [3, 4])]).await?;
        assert_eq!(joined[0].1, [1, 2, 3, 4]);
        Ok(())
    });
}

#[test]
fn a_bad_exchange_is_an_error_on_every_rank() {
    Job::new(3).run(async |world| {
        let comm = world.dup().await?;
        let outcome = comm.exchange([(if comm.rank() == 1 { 3 } else { 0 }, [1u8])]).await;
        if comm.rank() == 1 {
            assert_fails(outcome, ErrorKind::InvalidArgument, &["destination", "3"]);
        } else {
            assert!(outcome.is_err());
        }
        assert_eq!(world.iallreduce(1, Sum).await?, 3);
        Ok(())
    });
}
