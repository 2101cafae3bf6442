//! Ranks that disagree on a collective all get an error that shows both calls.

use unisono::op::{Max, Sum};
use unisono::{Algorithm, Any, Buffer, Communicator, Element, Error, ErrorKind};

use crate::job::{Job, Outcome, Wiring};

/// In elements: inside a slot, past it, and far past an eager message.
const LENGTHS: [usize; 3] = [1, 700, 100_000];

#[derive(Clone, Copy, Debug)]
enum Call {
    Barrier,
    Sum(usize),
    SumOfFloats(usize),
    Max(usize),
    Bcast { len: usize, root: usize },
    BcastOfFloats { len: usize, root: usize },
    Reduce { len: usize, root: usize },
    Gather { len: usize, root: usize },
    Allgather(usize),
    Scan(usize),
}

fn filled<T: Element>(value: T, len: usize) -> Buffer<T> {
    std::iter::repeat_n(value, len).collect()
}

impl Call {
    /// How an error shows it.
    fn shown(self) -> String {
        match self {
            Self::Barrier => "barrier()".into(),
            Self::Sum(len) => format!("allreduce({len} × u64, Sum)"),
            Self::SumOfFloats(len) => format!("allreduce({len} × f64, Sum)"),
            Self::Max(len) => format!("allreduce({len} × u64, Max)"),
            Self::Bcast { len, root } => format!("bcast({len} × u64, root {root})"),
            Self::BcastOfFloats { len, root } => format!("bcast({len} × f64, root {root})"),
            Self::Reduce { len, root } => format!("reduce({len} × u64, Sum, root {root})"),
            Self::Gather { len, root } => format!("gather({len} × u64, root {root})"),
            Self::Allgather(len) => format!("allgather({len} × u64)"),
            Self::Scan(len) => format!("scan({len} × u64, Sum)"),
        }
    }

    /// If it ends well, the ranks whose data it gave this one.
    async fn make(self, comm: &Communicator) -> Result<Vec<usize>, Error> {
        let (rank, everyone) = (comm.rank(), || (0..comm.size()).collect());
        let mine = |len| filled(rank as u64, len);
        let at_root = |root| if rank == root { everyone() } else { Vec::new() };
        match self {
            Self::Barrier => comm.barrier().await.map(|()| everyone()),
            Self::Sum(len) => comm.iallreduce(mine(len), Sum).await.map(|_| everyone()),
            Self::SumOfFloats(len) => {
                comm.iallreduce(vec![1f64; len], Sum).await.map(|_| everyone())
            }
            Self::Max(len) => comm.iallreduce(mine(len), Max).await.map(|_| everyone()),
            Self::Bcast { len, root } => {
                assert_eq!(comm.ibcast(mine(len), root).await?, vec![root as u64; len]);
                Ok(vec![root])
            }
            Self::BcastOfFloats { len, root } => {
                comm.ibcast(vec![1f64; len], root).await.map(|_| vec![root])
            }
            Self::Reduce { len, root } => {
                comm.ireduce(mine(len), root, Sum).await.map(|_| at_root(root))
            }
            Self::Gather { len, root } => {
                comm.gather(&mine(len), root).await.map(|_| at_root(root))
            }
            Self::Allgather(len) => comm.allgather(&mine(len)).await.map(|_| everyone()),
            Self::Scan(len) => comm.iscan(mine(len), Sum).await.map(|_| (0..=rank).collect()),
        }
    }
}

/// Rank `odd` makes the call `strange`, and the others `usual`.
async fn assert_caught(world: &Communicator, odd: usize, strange: Call, usual: Call) -> Outcome {
    let comm = world.dup().await?;
    world.barrier().await?;
    let case = format!("rank {odd} calls {strange:?} among {usual:?}");
    let is_odd = comm.rank() == odd;
    let error = match (if is_odd { strange } else { usual }).make(&comm).await {
        Err(error) => error,
        // A rank that needs nothing of those who differ may end well, and hear of it afterwards.
        Ok(sources) => {
            assert!(sources.iter().all(|&source| (source == odd) == is_odd), "{case}: a wrong Ok");
            comm.recv::<u8>(Any, 0).await.unwrap_err()
        }
    };
    let text = error.to_string();
    let shows_both = text.contains(&format!("rank {odd} called {}", strange.shown()))
        && text.contains(&format!(" called {}", usual.shown()));
    assert!(error.kind() == ErrorKind::Mismatch && shows_both, "{case}: {error:?}");
    assert_eq!(comm.barrier().await.unwrap_err().kind(), ErrorKind::Mismatch, "{case}");
    // Nobody may find the others gone before it has found the mismatch.
    Ok(world.barrier().await?)
}

/// Tries each pair at each length on each wiring, with the first rank as the odd one and then the last.
fn catch_everywhere(pairs: impl Fn(usize) -> Vec<(Call, Call)>) {
    for (ranks, wiring) in Wiring::ALL.into_iter().flat_map(|it| [(2, it), (5, it)]) {
        Job::new(ranks).wiring(wiring).run(async |world| {
            for (one, other) in LENGTHS.into_iter().flat_map(&pairs) {
                assert_caught(world, 0, one, other).await?;
                assert_caught(world, world.size() - 1, one, other).await?;
            }
            Ok(())
        });
    }
}

#[test]
fn another_collective() {
    catch_everywhere(|len| {
        vec![
            (Call::Barrier, Call::Sum(len)),
            (Call::Bcast { len, root: 0 }, Call::Reduce { len, root: 0 }),
            (Call::Allgather(len), Call::Sum(len)),
            (Call::Scan(len), Call::Gather { len, root: 1 }),
        ]
    });
}

#[test]
fn another_root() {
    catch_everywhere(|len| {
        vec![
            (Call::Bcast { len, root: 0 }, Call::Bcast { len, root: 1 }),
            (Call::Bcast { len, root: 1 }, Call::Bcast { len, root: 0 }),
            (Call::Reduce { len, root: 0 }, Call::Reduce { len, root: 1 }),
            (Call::Gather { len, root: 1 }, Call::Gather { len, root: 0 }),
        ]
    });
}

#[test]
fn another_element_type() {
    catch_everywhere(|len| {
        vec![
            (Call::SumOfFloats(len), Call::Sum(len)),
            (Call::BcastOfFloats { len, root: 0 }, Call::Bcast { len, root: 0 }),
        ]
    });
}

#[test]
fn another_operator() {
    catch_everywhere(|len| vec![(Call::Max(len), Call::Sum(len))]);
}

#[test]
fn another_length() {
    catch_everywhere(|len| {
        vec![
            (Call::Sum(len + 1), Call::Sum(len)),
            (Call::Allgather(len), Call::Allgather(len + 1)),
            (Call::Bcast { len: len + 1, root: 0 }, Call::Bcast { len, root: 0 }),
        ]
    });
}

#[test]
fn lengths_that_choose_different_algorithms() {
    const LONG: usize = 1 << 20;
    async fn algorithm(comm: &Communicator, len: usize) -> Result<Option<Algorithm>, Error> {
        let mut sum = comm.iallreduce(filled(0u64, len), Sum);
        (&mut sum).await?;
        Ok(sum.algorithm())
    }
    for wiring in Wiring::ALL {
        Job::new(5).wiring(wiring).run(async |world| {
            let choices = [algorithm(world, 1).await?, algorithm(world, LONG).await?];
            // Two hosts choose again for each level, under one name.
            assert!(choices[0] != choices[1] || choices[0] == Some(Algorithm::Hierarchical));
            let calls: [fn(usize) -> Call; 3] = [
                Call::Sum,
                |len| Call::Bcast { len, root: 1 },
                |len| Call::Reduce { len, root: 1 },
            ];
            for (call, odd) in calls.into_iter().flat_map(|call| [0, 1, 4].map(|odd| (call, odd))) {
                assert_caught(world, odd, call(1), call(LONG)).await?;
                assert_caught(world, odd, call(LONG), call(1)).await?;
            }
            Ok(())
        });
    }
}

#[test]
fn another_forced_algorithm() {
    for wiring in Wiring::ALL {
        Job::new(4).wiring(wiring).run(async |world| {
            for forced in [Algorithm::Ring, Algorithm::Rabenseifner, Algorithm::Staged] {
                let comm = world.dup().await?;
                world.barrier().await?;
                let comm = if world.rank() == 2 { comm.with_algorithm(forced) } else { comm };
                let error = comm.iallreduce(vec![1u64; 700], Sum).await.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
                assert!(error.to_string().contains("forced algorithm"), "{error}");
            }
            Ok(())
        });
    }
}

/// Rank 0 has returned when rank 2's stray message comes, while rank 1 waits for rank 2 in vain.
#[test]
fn a_mismatch_that_is_found_late_ends_the_call_on_those_who_wait() {
    Job::new(3).wiring(Wiring::Quic).run(async |world| {
        let comm = world.dup().await?.with_algorithm(Algorithm::Binomial);
        if world.rank() == 0 {
            comm.ireduce(1u64, 1, Sum).await?;
        }
        world.barrier().await?;
        if world.rank() == 2 {
            drop(comm.ireduce(1u64, 0, Sum));
        }
        let error = match world.rank() {
            1 => comm.ireduce(1u64, 1, Sum).await.unwrap_err(),
            _ => comm.recv::<u8>(Any, 0).await.unwrap_err(),
        };
        assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
        Ok(world.barrier().await?)
    });
}
