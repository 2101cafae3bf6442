//! serde values, and what becomes of those that cannot travel.

use std::collections::BTreeMap;

use futures_util::{FutureExt, StreamExt};
use serde::ser::{Error as _, SerializeSeq};
use serde::{Deserialize, Serialize, Serializer};
use unisono::{Any, ErrorKind, Result};

use crate::job::everywhere;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Task {
    Rest,
    Count(BTreeMap<String, Vec<u64>>),
}

fn task(rank: usize) -> Task {
    match rank {
        0 => Task::Rest,
        _ => Task::Count([(format!("rank {rank}"), vec![7; 6000 * (rank - 1)])].into()),
    }
}

/// Encodes as a byte, which decodes if it is `Fine`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "u8")]
enum Moody {
    Fine,
    Unencodable,
    Endless,
    Undecodable,
}

const FAULTS: [(Moody, ErrorKind, &str); 3] = [
    (Moody::Unencodable, ErrorKind::Encoding, "not today"),
    (Moody::Endless, ErrorKind::Limit, "past the limit of 268435456 bytes"),
    (Moody::Undecodable, ErrorKind::Encoding, "cannot decode"),
];

impl Serialize for Moody {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Fine | Self::Undecodable => serializer.serialize_u8(*self as u8),
            Self::Unencodable => Err(S::Error::custom("not today")),
            Self::Endless => {
                // Untouched zeros cost nothing, and the encoder must refuse them without a copy.
                let (mut all, piece) = (
                    serializer.serialize_seq(Some(usize::MAX))?,
                    bytes::Bytes::from(vec![0; 256 << 20]),
                );
                loop {
                    all.serialize_element(&piece)?;
                }
            }
        }
    }
}

impl TryFrom<u8> for Moody {
    type Error = &'static str;

    fn try_from(byte: u8) -> Result<Self, Self::Error> {
        if byte == Self::Fine as u8 { Ok(Self::Fine) } else { Err("it is not fine") }
    }
}

#[track_caller]
fn assert_blames<T: std::fmt::Debug>(
    result: Result<T>,
    sender: usize,
    kind: ErrorKind,
    cause: &str,
) {
    let error = result.unwrap_err();
    let text = error.to_string();
    assert_eq!((error.kind(), error.rank()), (kind, Some(sender)), "{error}");
    assert!(text.contains(cause) && text.contains(&format!("rank {sender}")), "{error}");
}

#[test]
fn objects_arrive_by_every_call() {
    everywhere(3, async |world| {
        let (rank, all) = (world.rank(), Vec::from_iter((0..3).map(task)));
        let mine = &all[rank];
        let sent = world.send_object(mine, (rank + 1) % 3, 4);
        let (received, status) = world.recv_object::<Task>(Any, Any).await?;
        assert_eq!((&received, status.tag()), (&all[(rank + 2) % 3], 4));
        sent.await?;

        assert_eq!(world.allgather_object(mine).await?, all);
        assert_eq!(world.allgather_object(&()).await?, [(); 3]);
        for root in 0..3 {
            let is_root = rank == root;
            assert_eq!(world.bcast_object(is_root.then_some(mine), root).await?, all[root]);
            assert_eq!(world.gather_object(mine, root).await?.as_ref(), is_root.then_some(&all));
            assert_eq!(world.scatter_object(if is_root { &all } else { &[] }, root).await?, *mine);
            let join = |left, right| format!("{left} {right}");
            let joined = world.reduce_object(&rank.to_string(), root, join).await?;
            assert_eq!(joined.as_deref(), is_root.then_some("0 1 2"));
        }
        Ok(())
    });
}

#[test]
fn a_bad_object_names_its_sender_and_the_communicator_lives_on() {
    everywhere(3, async |world| {
        let rank = world.rank();
        for (bad, kind, cause) in FAULTS {
            let mine = if rank == 1 { bad } else { Moody::Fine };
            let sender_knows = rank == 1 && bad != Moody::Undecodable;
            let expect = |result: Result<()>, fails: bool| match fails {
                true => assert_blames(result, 1, kind, cause),
                false => result.unwrap(),
            };
            expect(world.bcast_object(Some(&mine), 1).await.map(drop), true);
            expect(world.allgather_object(&mine).await.map(drop), true);
            expect(world.gather_object(&mine, 0).await.map(drop), rank == 0 || sender_knows);
            expect(
                world.reduce_object(&mine, 0, |left, _| left).await.map(drop),
                rank == 0 || sender_knows,
            );
            let dealt = world.scatter_object(&[Moody::Fine, Moody::Fine, mine], 1).await;
            expect(dealt.map(drop), rank == 2 || sender_knows);

            if rank == 1 {
                expect(world.send_object(&bad, 0, 0).await, sender_knows);
                world.send_object(&Moody::Fine, 0, 0).await?;
            } else if rank == 0 {
                if bad == Moody::Undecodable {
                    expect(world.recv_object::<Moody>(Any, 0).await.map(drop), true);
                }
                assert_eq!(world.recv_object::<Moody>(Any, 0).await?.0, Moody::Fine);
            }
        }
        Ok(world.barrier().await?)
    });
}

#[test]
fn hostile_lengths_and_depths_are_errors() {
    #[derive(Debug, Deserialize)]
    struct List(#[expect(dead_code)] Option<Box<List>>);
    everywhere(2, async |world| {
        if world.rank() == 1 {
            world.send_object(&u64::MAX, 0, 0).await?;
            world.send_object(&(u64::MAX, 1u64), 0, 0).await?;
            // After the length, each byte opens another level.
            world.send_object(&bytes::Bytes::from(vec![1; 1 << 20]), 0, 1).await
        } else {
            assert_blames(
                world.recv_object::<String>(1, 0).await,
                1,
                ErrorKind::Encoding,
                "String",
            );
            assert_blames(world.recv_object::<Vec<u64>>(1, 0).await, 1, ErrorKind::Encoding, "Vec");
            let deep = world.recv_object::<(u64, List)>(1, 1).await;
            assert_blames(deep, 1, ErrorKind::Encoding, "nested too deeply");
            Ok(())
        }?;
        Ok(())
    });
}

#[test]
fn a_dropped_receive_or_stream_loses_no_object() {
    everywhere(2, async |world| {
        let other = 1 - world.rank();
        let sent = [2, 0, 1].map(|number| world.send_object(&task(number), other, 0));
        let mut complete = world.recv_object::<Task>(other, 0);
        while !complete.test() {
            tokio::task::yield_now().await;
        }
        drop(complete);
        drop(world.incoming::<Task>(other, 0));

        let mut stream = world.incoming::<Task>(other, 0);
        for number in [2, 0, 1] {
            let arrival = match stream.next().now_or_never() {
                Some(arrival) => arrival,
                None => stream.next().await,
            };
            assert_eq!(arrival.unwrap()?.0, task(number));
        }
        for sent in sent {
            sent.await?;
        }
        Ok(())
    });
}

#[test]
fn a_stream_passes_bad_objects_and_ends_with_its_senders() {
    everywhere(3, async |world| {
        let comm = world.dup().await?;
        if world.rank() == 0 {
            let arrivals: Vec<_> = comm.incoming::<Moody>(Any, Any).collect().await;
            let good = arrivals.iter().filter(|arrival| arrival.is_ok()).count();
            assert_eq!((good, arrivals.len()), (4, 6), "{arrivals:?}");
            assert!(comm.incoming::<Moody>(None, 0).next().await.is_none());
        } else {
            for value in [Moody::Fine, Moody::Undecodable, Moody::Fine] {
                comm.send_object(&value, 0, 0).await?;
            }
        }
        drop(comm);

        // A message that is no object stays in line, so the stream must not offer it for ever.
        let sent = world.send(&[1u8], world.rank(), 0);
        let arrivals: Vec<_> = world.incoming::<u8>(world.rank(), 0).collect().await;
        assert!(matches!(&arrivals[..], [Err(error)] if error.kind() == ErrorKind::Mismatch));
        assert_eq!(world.recv::<u8>(world.rank(), 0).await?.0, [1]);
        Ok(sent.await?)
    });
}
