//! Splits, groups, grids and graphs.

use unisono::op::Sum;
use unisono::{Algorithm, Any, Communicator, Route};

use crate::job::{Job, Outcome, everywhere};

/// Asserts that `comm`'s ranks are these of the world, by its own word and by asking them.
async fn assert_members(world: &Communicator, comm: &Communicator, members: &[usize]) -> Outcome {
    assert_eq!(comm.group().world_ranks(), members);
    assert_eq!(comm.allgather(&[world.rank()]).await?, members);
    Ok(())
}

#[test]
fn a_split_orders_by_key_and_then_by_rank() {
    everywhere(5, async |world| {
        let rank = world.rank();
        let color = [Some(u64::MAX), Some(0), None, Some(u64::MAX), Some(u64::MAX)][rank];
        match world.split(color, [5, 0, 0, 5, 1][rank]).await? {
            None => assert_eq!(rank, 2),
            Some(part) if rank == 1 => assert_members(world, &part, &[1]).await?,
            Some(part) => assert_members(world, &part, &[4, 0, 3]).await?,
        }
        assert!(world.split(None, 0).await?.is_none());

        let is_near =
            |&other: &usize| other == rank || world.route_to(other).unwrap() == Route::Shm;
        let near: Vec<_> = (0..5).filter(is_near).collect();
        assert_members(world, &world.split_by_host().await?, &near).await
    });
}

#[test]
fn groups_become_communicators() {
    everywhere(4, async |world| {
        let reversed = world.create(&world.group().include(&[3, 2, 1, 0])?).await?.unwrap();
        let pair = reversed.group().include(&[0, 3])?;
        match reversed.create(&pair).await? {
            Some(comm) => assert_members(world, &comm, &[3, 0]).await?,
            None => assert!([1, 2].contains(&world.rank())),
        }

        let rest = world.group().difference(&pair);
        let own = if pair.rank_of(world.rank()).is_some() { &pair } else { &rest };
        assert_members(world, &world.create(own).await?.unwrap(), own.world_ranks()).await?;
        assert!(world.create(&pair.intersection(&rest)).await?.is_none());
        Ok(())
    });
}

#[test]
fn a_grid_knows_its_neighbours_and_its_rows() {
    everywhere(6, async |world| {
        let grid = world.cart_create(&[3, 2], &[false, true]).await?;
        let rank = grid.rank();
        let (row, column) = (rank / 2, rank % 2);
        assert_eq!((grid.coords(), grid.rank_at(&[row, column])?), (&[row, column][..], rank));
        assert_eq!(grid.coords_of(3)?, [1, 1]);
        let (above, below) = (rank.checked_sub(2), Some(rank + 2).filter(|&rank| rank < 6));
        assert_eq!(grid.shift(0, 1)?, (above, below));
        assert_eq!(grid.shift(1, -1)?, (Some(rank ^ 1), Some(rank ^ 1)));

        let line = grid.sub(&[true, false]).await?;
        assert_eq!(
            (line.dims(), line.periods(), line.coords()),
            (&[3][..], &[false][..], &[row][..])
        );
        assert_members(world, &line, &[column, column + 2, column + 4]).await?;
        let point = line.sub(&[false]).await?;
        assert_eq!((point.size(), point.neighbor_alltoall::<u8>(&[]).await?.len()), (1, 0));
        assert_eq!(grid.iallreduce(1, Sum).await?, 6);
        Ok(())
    });
}

#[test]
fn what_goes_down_a_grid_arrives_from_above() {
    everywhere(6, async |world| {
        // With two places both neighbours are one rank, and with one place they are this rank.
        let grid = world.cart_create(&[3, 2, 1], &[false, true, true]).await?;
        let rank = grid.rank();
        let mut sources = Vec::new();
        for dimension in 0..3 {
            sources.extend(<[_; 2]>::from(grid.shift(dimension, 1)?));
        }
        let each = |absent, value: fn(usize, usize) -> usize| -> Vec<_> {
            let from = |(side, source): (usize, &Option<_>)| {
                source.map_or(absent, |from| value(from, side ^ 1))
            };
            sources.iter().enumerate().map(from).collect()
        };
        let label = |rank, side| 10 * rank + side + 1;
        let labels: Vec<_> = (0..6).map(|side| label(rank, side)).collect();

        assert_eq!(grid.neighbor_allgather(&[rank]).await?, each(0, |from, _| from));
        assert_eq!(grid.ineighbor_allgather(rank, vec![99; 6]).await?.1, each(99, |from, _| from));
        assert_eq!(grid.neighbor_alltoall(&labels).await?, each(0, label));
        assert_eq!(grid.ineighbor_alltoall(labels.clone(), vec![99; 6]).await?.1, each(99, label));

        let data: Vec<_> = labels.iter().flat_map(|&label| vec![label; label]).collect();
        let parts = grid.neighbor_alltoallv(&data, &labels).await?;
        assert!(parts.parts().eq(each(0, label).into_iter().map(|label| vec![label; label])));
        let room = vec![99; parts.len() + 1];
        let (_, filled, counts) = grid.ineighbor_alltoallv(data, room, &labels).await?;
        assert_eq!((filled, &counts[..]), ([&parts[..], &[99]].concat(), parts.counts()));
        Ok(())
    });
}

#[test]
fn a_graph_may_have_loops_double_edges_sinks_and_strangers() {
    const EDGES: [(usize, usize); 6] = [(1, 2), (0, 1), (0, 0), (0, 2), (0, 1), (1, 0)];
    everywhere(4, async |world| {
        let rank = world.rank();
        let incoming = || (0..6).filter(|&edge| EDGES[edge].1 == rank);
        let outgoing = || (0..6).filter(|&edge| EDGES[edge].0 == rank);
        let sources: Vec<_> = incoming().map(|edge| EDGES[edge].0).collect();
        let destinations: Vec<_> = outgoing().map(|edge| EDGES[edge].1).collect();
        let graph = world.graph_create(&sources, &destinations).await?;
        assert_eq!((graph.sources(), graph.destinations()), (&sources[..], &destinations[..]));
        assert_eq!(graph.neighbor_allgather(&[rank]).await?, sources);

        let sent: Vec<_> = outgoing().collect();
        let (_, edges) = graph.ineighbor_alltoall(sent, vec![99; sources.len()]).await?;
        assert!(edges.into_iter().eq(incoming()));

        let block = |edge| vec![edge; 5000 * edge];
        let data: Vec<_> = outgoing().flat_map(block).collect();
        let counts: Vec<_> = outgoing().map(|edge| block(edge).len()).collect();
        assert!(graph.neighbor_alltoallv(&data, &counts).await?.parts().eq(incoming().map(block)));
        Ok(())
    });
}

#[test]
fn copies_of_a_grid_or_a_graph_keep_its_topology() {
    Job::new(3).run(async |world| {
        let (rank, forced) = (world.rank(), Algorithm::Pairwise);
        let (previous, next) = ((rank + 2) % 3, (rank + 1) % 3);
        let grid = world.cart_create(&[3], &[true]).await?;
        let grids = [grid.dup().await?, grid.scope(1), grid.with_algorithm(forced)];
        for copy in &grids {
            assert_eq!(copy.neighbor_allgather(&[rank]).await?, [previous, next]);
        }
        let graph = world.graph_create(&[previous], &[next]).await?;
        for copy in [graph.dup().await?, graph.scope(1), graph.with_algorithm(forced)] {
            assert_eq!(copy.neighbor_allgather(&[rank]).await?, [previous]);
        }

        // Only the last is the grid's own communicator.
        let sends = [0, 1, 2].map(|index: usize| grids[index].isend(index, rank, 0));
        assert_eq!(grid.recv::<usize>(rank, Any).await?.0, [2]);
        assert_eq!(grids[1].recv::<usize>(rank, Any).await?.0, [1]);
        assert_eq!(grids[0].recv::<usize>(rank, Any).await?.0, [0]);
        futures_util::future::try_join_all(sends).await?;
        Ok(())
    });
}

/// The rows of the example's three tables: the size, the throughput and the algorithm.
fn rows(stdout: &str) -> Vec<(usize, f64, &str)> {
    let row = |line| {
        let mut words = str::split_whitespace(line);
        Some((words.next()?.parse().ok()?, words.next()?.parse().ok()?, words.next()?))
    };
    let rows: Vec<_> = stdout.lines().filter_map(row).collect();
    assert!(rows.iter().map(|row| row.0).eq((0..60).map(|at| (at % 20 + 1) * 100)), "{stdout}");
    rows
}

#[test]
fn the_grid_example_checks_its_sums() {
    let finished = Job::new(4).example("grid_reduce_scatter", &[]);
    finished.assert_ok();
    assert!(finished.stdout.starts_with("(X, Y, Z, T) is [2, 2, 1, 1], of size 4\n"));
    assert!(rows(&finished.stdout).iter().all(|row| row.1 > 0.0));
}

#[test]
fn the_grid_example_has_no_cliff_in_the_model() {
    let finished = Job::new(1).example("grid_reduce_scatter", &["--simulate", "8192"]);
    finished.assert_ok();
    for line in ["of size 8192\n", "of size 128\n", "of size 64\n", "(Z, T), modelled\n"] {
        assert!(finished.stdout.contains(line), "{}", finished.stdout);
    }
    for table in rows(&finished.stdout).chunks(20) {
        assert!(table.windows(2).all(|step| step[1].1 > 0.75 * step[0].1), "{table:?}");
    }
}
