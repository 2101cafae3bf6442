//! Arguments that cannot be right are errors that name the cause, on every rank.

use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use unisono::ErrorKind::{self, BufferTooSmall, InvalidArgument, Mismatch};
use unisono::op::Sum;
use unisono::{Communicator, Request, Result};

use crate::job::{Outcome, everywhere};

type Attempt = LocalBoxFuture<'static, Result<()>>;

fn attempt<T: 'static>(request: Request<T>) -> Attempt {
    request.map_ok(drop).boxed_local()
}

/// Asserts that `call` fails a duplicate of `world`, here or in the next call, for this `cause`.
async fn refused(
    world: &Communicator,
    (kind, cause): (ErrorKind, &str),
    call: impl AsyncFnOnce(&Communicator) -> Result<()>,
) -> Outcome {
    let comm = world.dup().await?;
    let error = call(&comm).await.and(comm.barrier().await).expect_err(cause);
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?} lacks {cause:?}");
    Ok(())
}

async fn all_invalid(
    world: &Communicator,
    cause: &str,
    calls: &[fn(&Communicator) -> Attempt],
) -> Outcome {
    for call in calls {
        refused(world, (InvalidArgument, cause), async |comm| call(comm).await).await?;
    }
    Ok(())
}

#[test]
fn a_root_out_of_range_is_named() {
    everywhere(3, async |world| {
        let calls: &[fn(&Communicator) -> Attempt] = &[
            |comm| attempt(comm.gather(&[1], 3)),
            |comm| attempt(comm.igather(1, [0; 3], 3)),
            |comm| attempt(comm.scatter(&[1; 3], 3)),
            |comm| attempt(comm.iscatter([1; 3], 0, 3)),
            |comm| attempt(comm.gatherv(&[1], 3)),
            |comm| attempt(comm.scatterv(&[1; 3], &[1; 3], 3)),
            |comm| attempt(comm.bcast_object(Some(&1), 3)),
            |comm| attempt(comm.gather_object(&1, 3)),
            |comm| attempt(comm.scatter_object(&[1; 3], 3)),
            |comm| attempt(comm.reduce_object(&1, 3, i32::max)),
        ];
        all_invalid(world, "root 3 is out of range: the communicator has 3 ranks", calls).await
    });
}

#[test]
fn counts_that_do_not_add_up_are_named() {
    everywhere(3, async |world| {
        let calls: &[fn(&Communicator) -> Attempt] = &[
            |comm| attempt(comm.reduce_scatter(&[1; 5], &[1, 2, 3], Sum)),
            |comm| attempt(comm.scatterv(&[1; 5], &[1, 2, 3], 1)),
            |comm| attempt(comm.alltoallv(&[1; 5], &[1, 2, 3])),
            // Only one rank is wrong.
            |comm| attempt(comm.alltoallv(&vec![1; 6 - comm.rank() / 2], &[1, 2, 3])),
        ];
        all_invalid(world, "the counts add up to 6, but the input has 5 elements", calls).await?;

        let calls: &[fn(&Communicator) -> Attempt] = &[
            |comm| attempt(comm.scatter(&[1; 5], 1)),
            |comm| attempt(comm.alltoall(&[1; 5])),
            |comm| attempt(comm.reduce_scatter_block(&[1; 5], Sum)),
        ];
        all_invalid(world, "5 elements, which do not divide into 3 equal blocks", calls).await?;

        let calls: &[fn(&Communicator) -> Attempt] = &[
            |comm| attempt(comm.igather([1; 2], [0; 5], 1)),
            |comm| attempt(comm.iscatter([1; 5], [0; 2], 1)),
            |comm| attempt(comm.iallgather([1; 2], [0; 5])),
            |comm| attempt(comm.ialltoall([1; 6], [0; 5])),
        ];
        all_invalid(world, "has 5 elements, but must hold 3 blocks of 2", calls).await?;

        let few = |comm: &Communicator| attempt(comm.reduce_scatter(&[1; 2], &[1, 1], Sum));
        all_invalid(world, "there are 2 counts, but there must be 3", &[few]).await?;
        let wrapping =
            |comm: &Communicator| attempt(comm.reduce_scatter(&[1], &[usize::MAX, 1, 1], Sum));
        all_invalid(world, "add up to 18446744073709551617", &[wrapping]).await?;
        let short = |comm: &Communicator| attempt(comm.ireduce_scatter_block([1; 6], 0, Sum));
        all_invalid(world, "the output has 1 elements, but this rank's block has 2", &[short])
            .await?;
        let nothing = |comm: &Communicator| attempt(comm.bcast_object::<u8>(None, 1));
        all_invalid(world, "the root passed no value", &[nothing]).await
    });
}

#[test]
fn an_output_too_short_on_one_rank_is_named_on_all() {
    fn room(comm: &Communicator) -> Vec<i32> {
        vec![0; if comm.rank() == 1 { 5 } else { 6 }]
    }
    everywhere(3, async |world| {
        let why = (BufferTooSmall, "the result has 6 elements, but the output holds 5");
        let calls: &[fn(&Communicator) -> Attempt] = &[
            |comm| attempt(comm.igatherv([1; 2], room(comm), 1)),
            |comm| attempt(comm.iscatterv([1; 18], room(comm), &[6; 3], 0)),
            |comm| attempt(comm.iallgatherv([1; 2], room(comm))),
            |comm| attempt(comm.ialltoallv([1; 6], room(comm), &[2; 3])),
        ];
        for call in calls {
            refused(world, why, async |comm| call(comm).await).await?;
        }
        refused(world, why, async |comm| {
            let ring = comm.cart_create(&[3], &[true]).await?;
            let exchange = ring.ineighbor_alltoallv([1; 6], room(comm), &[3; 2]).await;
            exchange.and(ring.barrier().await)
        })
        .await
    });
}

#[test]
fn a_topology_that_does_not_fit_is_named() {
    everywhere(3, async |world| {
        let square = |comm: &Communicator| attempt(comm.cart_create(&[2, 2], &[true; 2]));
        all_invalid(world, "[2, 2] does not fit: it has 4 places, for 3 ranks", &[square]).await?;
        let periods = |comm: &Communicator| attempt(comm.cart_create(&[3, 1], &[true]));
        all_invalid(world, "there are 1 periods, but the grid has 2 dimensions", &[periods])
            .await?;
        let edge = |comm: &Communicator| attempt(comm.graph_create(&[], &[7]));
        all_invalid(world, "destination 7 is out of range", &[edge]).await?;

        let alone = world.split(Some(world.rank() as u64), 0).await?.unwrap();
        let error = alone.create(&world.group()).await.unwrap_err();
        assert!(error.to_string().contains("which this communicator lacks"), "{error}");

        let line = world.cart_create(&[3], &[false]).await?;
        assert!(
            line.shift(1, 1).unwrap_err().to_string().ends_with("no dimension 1: the grid has 1")
        );
        assert!(
            line.rank_at(&[3]).unwrap_err().to_string().ends_with("[3] is outside a grid of [3]")
        );
        assert_eq!(line.coords_of(3).unwrap_err().kind(), InvalidArgument);
        let error = line.neighbor_alltoallv(&[1; 3], &[1, 1]).await.unwrap_err();
        assert!(error.to_string().contains("the counts add up to 2"), "{error}");
        Ok(())
    });
}

#[test]
fn ranks_that_disagree_are_told_so() {
    everywhere(3, async |world| {
        let is_odd_one = world.rank() == 2;
        let (dims, order) = if is_odd_one { ([1, 3], [2, 1, 0]) } else { ([3, 1], [0, 1, 2]) };
        let grid = async |comm: &Communicator| comm.cart_create(&dims, &[true; 2]).await.map(drop);
        refused(world, (Mismatch, "passed different grids"), grid).await?;

        let group = world.group().include(&order)?;
        let create = async |comm: &Communicator| comm.create(&group).await.map(drop);
        refused(world, (Mismatch, "passed different groups"), create).await?;

        let destinations: &[usize] = if is_odd_one { &[0] } else { &[] };
        let graph =
            async |comm: &Communicator| comm.graph_create(&[], destinations).await.map(drop);
        refused(world, (Mismatch, "the edges from rank 2 to rank 0 disagree"), graph).await?;

        let sum =
            async |comm: &Communicator| comm.reduce_scatter(&[1; 3], &order, Sum).await.map(drop);
        refused(world, (Mismatch, "in counts with digest"), sum).await?;

        let types = async |comm: &Communicator| match is_odd_one {
            true => comm.alltoallv(&[1u32; 3], &[1; 3]).await.map(drop),
            false => comm.alltoallv(&[1f32; 3], &[1; 3]).await.map(drop),
        };
        refused(world, (Mismatch, "alltoallv(u32)"), types).await
    });
}
