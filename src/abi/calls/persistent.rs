//! Starting persistent requests, and those that the program itself completes in parts or whole.

use super::messages::{destination, start_receive, start_send};
use super::*;
use crate::abi::argument::Argument;
use crate::abi::receive::{IfDeserted, Wanted};
use crate::abi::request::{Callbacks, CancelFunction, FreeFunction, QueryFunction};
use crate::protocol::SendMode;

/// A partitioned message, which goes whole once every partition is ready.
struct Partitioned {
    /// Other messages must not match it.
    scope: Communicator,
    data: Items,
    partitions: usize,
    /// Its tag also tells it from the others that have the same: they pair up in the order of their making.
    peer: Option<(usize, u64)>,
}

impl Partitioned {
    fn new(
        comm: &CommObject,
        (buffer, partitions, count, datatype): (Address, c_int, i64, Handle<Datatype>),
        peer: c_int,
        tag: c_int,
        sends: bool,
    ) -> Result<Self> {
        let partitions = natural(partitions, Class::Arg, "the number of partitions")?;
        let data = Items::blocks(buffer, partitions, count, datatype)?;
        let peer = destination(comm, peer, tag)?.map(|(rank, tag)| {
            let mut made = comm.partitioned.lock().unwrap();
            (
                rank,
                *made.entry((rank, tag, sends)).and_modify(|it| *it += 1).or_default() << 32 | tag,
            )
        });
        Ok(Self { scope: comm.scope(0), data, partitions, peer })
    }
}

fn mark_ready(request: Handle<Pending>, mut partitions: impl Iterator<Item = c_int>) -> Result {
    let mut operation = request.get()?.operation();
    partitions.try_for_each(|it| operation.mark_ready(natural(it, Class::Arg, "a partition")?))
}

export!(
    fn Start(request: Out<Handle<Pending>>) -> Result {
        request.get().get()?.start()
    }

    fn Startall(count: c_int, requests: Array<Handle<Pending>>) -> Result {
        let requests = requests.read(natural(count, Class::Count, "the count")?)?;
        requests.iter().try_for_each(|request| request.get()?.start())
    }

    fn Psend_init(
        buffer: Address,
        partitions: c_int,
        count: i64,
        datatype: Handle<Datatype>,
        to: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        info: Handle<Info>,
        request: New<Pending>,
    ) -> Result {
        let comm = info.hints().and(comm.get())?;
        let Partitioned { scope, data, partitions, peer } =
            Partitioned::new(comm, (buffer, partitions, count, datatype), to, tag, true)?;
        request.persist(comm, Vec::from_iter(datatype.hold()), move || {
            let scope = scope.clone();
            Operation::gated(partitions, move || {
                start_send(&scope, (data, peer), SendMode::Lent, Loan::input).map(Operation::Plain)
            })
        })
    }

    fn Precv_init(
        buffer: Address,
        partitions: c_int,
        count: i64,
        datatype: Handle<Datatype>,
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        info: Handle<Info>,
        request: New<Pending>,
    ) -> Result {
        let comm = info.hints().and(comm.get())?;
        let Partitioned { scope, data, partitions, peer } =
            Partitioned::new(comm, (buffer, partitions, count, datatype), source, tag, false)?;
        let mut wanted = Wanted::new(comm, source, tag)?;
        wanted.iter_mut().for_each(|wanted| wanted.pattern.tag = peer.map(|(_, tag)| tag));
        request.partition(comm, Vec::from_iter(datatype.hold()), Some(partitions), move || {
            start_receive(&scope, wanted, data, IfDeserted::Fail)
        })
    }

    fn Pready(partition: c_int, request: Handle<Pending>) -> Result {
        mark_ready(request, partition..=partition)
    }

    fn Pready_range(first: c_int, last: c_int, request: Handle<Pending>) -> Result {
        mark_ready(request, first..=last)
    }

    fn Pready_list(count: c_int, partitions: Array<c_int>, request: Handle<Pending>) -> Result {
        mark_ready(
            request,
            partitions.read(natural(count, Class::Arg, "the length")?)?.iter().copied(),
        )
    }

    fn Parrived(request: Handle<Pending>, partition: c_int, flag: Out<c_int>) -> Result {
        if request.is_null() {
            return flag.set(1);
        }
        let (pending, other) =
            (request.get()?, || Class::Request.because("it is no partitioned receive"));
        index(partition, pending.partitions().ok_or_else(other)?, Class::Arg, "partition")?;
        let has_ended = pending.operation().test();
        flag.set(has_ended.into())?;
        // That also unpacks the data.
        has_ended.then(|| pending.peek()).flatten().map_or(Ok(()), |(_, result)| result)
    }

    fn Grequest_start(
        query: Option<QueryFunction>,
        free: Option<FreeFunction>,
        cancel: Option<CancelFunction>,
        state: Address,
        request: New<Pending>,
    ) -> Result {
        request.generalize(Callbacks { query, free, cancel, state })
    }

    fn Grequest_complete(request: Handle<Pending>) -> Result {
        request.complete_generalized()
    }
);
