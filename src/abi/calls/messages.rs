//! Point to point: sends, receives and probes.

use super::*;
use crate::abi::argument::Argument;
use crate::abi::buffered;
use crate::abi::export::{both_widths, checked};
use crate::abi::handle::{Object, object};
use crate::abi::receive::{IfDeserted, Reception, Wanted};
use crate::abi::request::tend_orphans;
use crate::actor::Command;
use crate::element::TypeCode;
use crate::protocol::{self, Envelope, SendMode, Target};
use crate::wire::Channel;

const NO_PROC: Handle<Message> = Handle::from_bits(0x129);
pub(super) const FROM_NOBODY: Operation = Operation::Ended((Status::FROM_NOBODY, Ok(())));

/// A message that a matched probe has set aside.
struct Message {
    comm: Comm,
    envelope: Envelope,
}

impl Object for Message {
    object!(Message, Message, "message", null: 0x128, class: Request);
}

/// The core's rank and tag. `None` for `MPI_PROC_NULL`.
#[inline(always)]
pub(super) fn destination(
    comm: &CommObject,
    to: c_int,
    tag: c_int,
) -> Result<Option<(usize, u64)>> {
    let tag = natural(tag, Class::Tag, "the tag")? as u64;
    Ok(comm.peer(to)?.map(|to| (to, tag)))
}

/// `lend` is [`Loan::input`] or [`Loan::copy`].
#[inline(always)]
pub(super) fn start_send(
    comm: &Communicator,
    (data, to): (Items, Option<(usize, u64)>),
    mode: SendMode,
    lend: impl FnOnce(&mut Loan, &[Items]) -> Result<Region>,
) -> Started {
    let (Some((to, tag)), mut loan) = (to, Loan::default()) else {
        return Ok(Request::ready(Ok(())));
    };
    let (channel, data) =
        (Channel::User { tag, element: TypeCode::UNTYPED }, lend(&mut loan, &[data])?);
    let send = protocol::Send { to, channel, data, mode };
    if comm.actor.try_send(&send) {
        return Ok(Request::ready(Ok(())));
    }
    let command = |_: &mut Loan, ticket| Command::Send(send, ticket);
    Ok(Request::start(&comm.actor, "send", loan, command, |_, _| Ok(())))
}

/// A buffered send has no `mode`. Its communicator's buffer is found by `handle`.
#[inline(always)]
fn send_in(
    mode: Option<SendMode>,
    (comm, handle): (&CommObject, Handle<Comm>),
    message @ (data, to): (Items, Option<(usize, u64)>),
) -> Started {
    if let Some(mode) = mode.or(to.is_none().then_some(SendMode::Lent)) {
        return start_send(comm, message, mode, Loan::input);
    }
    buffered::send(handle.0, comm.is_of_session, data.bytes(), || {
        start_send(comm, message, SendMode::Lent, Loan::copy)
    })?;
    Ok(Request::ready(Ok(())))
}

#[inline(always)]
pub(super) fn start_receive(
    comm: &Communicator,
    wanted: Option<Wanted>,
    into: Items,
    deserted: IfDeserted,
) -> Result<Operation> {
    let Some(wanted) = wanted else { return Ok(FROM_NOBODY) };
    match wanted.catch(comm, into) {
        Some(status) => Ok(Operation::Ended((status, Ok(())))),
        None => Reception::start(comm, wanted, into, deserted).map(Operation::Receive),
    }
}

/// A call that blocks cannot be cancelled, but another thread may still send to it.
#[inline(always)]
fn while_blocked(source: c_int) -> IfDeserted {
    if source == ANY_SOURCE && environment::has_threads() {
        IfDeserted::Stay
    } else {
        IfDeserted::Fail
    }
}

fn start_exchange(
    comm: &CommObject,
    (data, to, send_tag): (Items, c_int, c_int),
    (into, source, tag): (Items, c_int, c_int),
) -> Result<Operation> {
    let (to, wanted) = (destination(comm, to, send_tag)?, Wanted::new(comm, source, tag)?);
    let lend = if data.address == into.address { Loan::copy } else { Loan::input };
    let send = Operation::Plain(start_send(comm, (data, to), SendMode::Lent, lend)?);
    Ok(Operation::Exchange(Box::new([
        send,
        start_receive(comm, wanted, into, while_blocked(source))?,
    ])))
}

/// Takes the message out of its handle, and shows `then` the receive and its communicator, if any.
fn receive_matched(
    message: Out<Handle<Message>>,
    into: Items,
    then: impl FnOnce(Option<&Comm>, Operation) -> Result,
) -> Result {
    if message.get().0 == NO_PROC.0 {
        message.set(Handle::NULL)?;
        return then(None, FROM_NOBODY);
    }
    let Message { comm, envelope } = message.free()?;
    let operation =
        start_receive(&comm, Some(Wanted::claimed(&comm, &envelope)), into, IfDeserted::Fail);
    operation
        .and_then(|it| then(Some(&comm), it))
        .map_err(|failure| failure.routed(comm.errors.route()))
}

#[inline(always)]
fn finish(operation: Operation, status: Statuses) -> Result {
    let (outcome, result) = operation.wait();
    status.put(outcome);
    tend_orphans();
    result
}

/// Waits for a message unless there is a `flag`, and claims it if there is room for its handle.
fn probe(
    (source, tag, comm): (c_int, c_int, Handle<Comm>),
    flag: Option<Out<c_int>>,
    message: Option<New<Message>>,
    status: Statuses,
) -> Result {
    let comm = comm.get()?;
    let target = if message.is_some() { Target::Claim } else { Target::Probe };
    let found = |is_found: bool| flag.map_or(Ok(()), |flag| flag.set(is_found.into()));
    let Some(wanted) = Wanted::new(comm, source, tag)? else {
        status.put(Status::FROM_NOBODY);
        message.map_or(Ok(()), |message| message.set(NO_PROC))?;
        return found(true);
    };
    let envelope = match flag {
        Some(_) => wanted.look(comm, target)?,
        None => Some(wanted.await_envelope(comm, target, while_blocked(source))?),
    };
    let Some(envelope) = envelope else { return found(false) };
    status.put(Status::of(&envelope, comm.peers.start));
    message.map_or(Ok(()), |message| message.create(Message { comm: comm.clone(), envelope }))?;
    found(true)
}

/// The blocking, nonblocking and persistent forms of a send.
macro_rules! send {
    (@form $suffix:literal, $name:ident $twin:ident $mode:expr) => {
        checked!(concat!("MPI_", stringify!($name), $suffix), (
            buffer: Address, count: Count, datatype: Handle<Datatype>, to: c_int, tag: c_int, comm: Handle<Comm>
        ) {
            let (on, data) = (comm.get()?, Items::new(buffer, count, datatype)?);
            send_in($mode, (on, comm), (data, destination(on, to, tag)?))?.wait()?;
            tend_orphans();
            Ok(())
        });
        checked!(concat!("MPI_", stringify!($twin), $suffix), (
            buffer: Address, count: Count, datatype: Handle<Datatype>, to: c_int, tag: c_int, comm: Handle<Comm>,
            request: New<Pending>
        ) {
            let (on, data) = (comm.get()?, Items::new(buffer, count, datatype)?);
            let message = (data, destination(on, to, tag)?);
            request.start(on, || send_in($mode, (on, comm), message).map(Operation::Plain))
        });
        checked!(concat!("MPI_", stringify!($name), "_init", $suffix), (
            buffer: Address, count: Count, datatype: Handle<Datatype>, to: c_int, tag: c_int, comm: Handle<Comm>,
            request: New<Pending>
        ) {
            let (on, data) = (comm.get()?.clone(), Items::new(buffer, count, datatype)?);
            let message = (data, destination(&on, to, tag)?);
            let begin = move || send_in($mode, (&on, comm), message).map(Operation::Plain);
            request.persist(comm.get()?, Vec::from_iter(datatype.hold()), begin)
        });
    };
}

both_widths!(send!(Send Isend Some(SendMode::Lent)));
both_widths!(send!(Rsend Irsend Some(SendMode::Lent)));
both_widths!(send!(Ssend Issend Some(SendMode::Synchronous)));
both_widths!(send!(Bsend Ibsend None));

export_counted!(
    fn Recv_init(
        buffer: Address,
        count: Count,
        datatype: Handle<Datatype>,
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        request: New<Pending>,
    ) -> Result {
        let (on, into) = (comm.get()?.clone(), Items::new(buffer, count, datatype)?);
        let wanted = Wanted::new(&on, source, tag)?;
        let begin = move || start_receive(&on, wanted, into, IfDeserted::Stay);
        request.persist(comm.get()?, Vec::from_iter(datatype.hold()), begin)
    }

    fn Recv(
        buffer: Address,
        count: Count,
        datatype: Handle<Datatype>,
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        status: Statuses,
    ) -> Result {
        let (comm, into) = (comm.get()?, Items::new(buffer, count, datatype)?);
        finish(
            start_receive(comm, Wanted::new(comm, source, tag)?, into, while_blocked(source))?,
            status,
        )
    }

    fn Irecv(
        buffer: Address,
        count: Count,
        datatype: Handle<Datatype>,
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        request: New<Pending>,
    ) -> Result {
        let (comm, into) = (comm.get()?, Items::new(buffer, count, datatype)?);
        request.start(comm, || {
            start_receive(comm, Wanted::new(comm, source, tag)?, into, IfDeserted::Stay)
        })
    }

    fn Sendrecv(
        send: Address,
        send_count: Count,
        send_type: Handle<Datatype>,
        to: c_int,
        send_tag: c_int,
        recv: Address,
        recv_count: Count,
        recv_type: Handle<Datatype>,
        source: c_int,
        recv_tag: c_int,
        comm: Handle<Comm>,
        status: Statuses,
    ) -> Result {
        let (comm, data) = (comm.get()?, Items::new(send, send_count, send_type)?);
        let into = Items::new(recv, recv_count, recv_type)?;
        finish(start_exchange(comm, (data, to, send_tag), (into, source, recv_tag))?, status)
    }

    fn Isendrecv(
        send: Address,
        send_count: Count,
        send_type: Handle<Datatype>,
        to: c_int,
        send_tag: c_int,
        recv: Address,
        recv_count: Count,
        recv_type: Handle<Datatype>,
        source: c_int,
        recv_tag: c_int,
        comm: Handle<Comm>,
        request: New<Pending>,
    ) -> Result {
        let (comm, data) = (comm.get()?, Items::new(send, send_count, send_type)?);
        let into = Items::new(recv, recv_count, recv_type)?;
        request.start(comm, || start_exchange(comm, (data, to, send_tag), (into, source, recv_tag)))
    }

    fn Sendrecv_replace(
        buffer: Address,
        count: Count,
        datatype: Handle<Datatype>,
        to: c_int,
        send_tag: c_int,
        source: c_int,
        recv_tag: c_int,
        comm: Handle<Comm>,
        status: Statuses,
    ) -> Result {
        let (comm, both) = (comm.get()?, Items::new(buffer, count, datatype)?);
        finish(start_exchange(comm, (both, to, send_tag), (both, source, recv_tag))?, status)
    }

    fn Isendrecv_replace(
        buffer: Address,
        count: Count,
        datatype: Handle<Datatype>,
        to: c_int,
        send_tag: c_int,
        source: c_int,
        recv_tag: c_int,
        comm: Handle<Comm>,
        request: New<Pending>,
    ) -> Result {
        let (comm, both) = (comm.get()?, Items::new(buffer, count, datatype)?);
        request.start(comm, || start_exchange(comm, (both, to, send_tag), (both, source, recv_tag)))
    }

    fn Mrecv(
        buffer: Address,
        count: Count,
        datatype: Handle<Datatype>,
        message: Out<Handle<Message>>,
        status: Statuses,
    ) -> Result {
        let into = Items::new(buffer, count, datatype)?;
        receive_matched(message, into, |_, receive| finish(receive, status))
    }

    fn Imrecv(
        buffer: Address,
        count: Count,
        datatype: Handle<Datatype>,
        message: Out<Handle<Message>>,
        request: New<Pending>,
    ) -> Result {
        let into = Items::new(buffer, count, datatype)?;
        receive_matched(message, into, |comm, receive| match comm {
            Some(comm) => request.start(comm, || Ok(receive)),
            None => request.start_on(None, || Ok(receive)),
        })
    }
);

export!(
    fn Probe(source: c_int, tag: c_int, comm: Handle<Comm>, status: Statuses) -> Result {
        probe((source, tag, comm), None, None, status)
    }

    fn Iprobe(
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        flag: Out<c_int>,
        status: Statuses,
    ) -> Result {
        probe((source, tag, comm), Some(flag), None, status)
    }

    fn Mprobe(
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        message: New<Message>,
        status: Statuses,
    ) -> Result {
        probe((source, tag, comm), None, Some(message), status)
    }

    fn Improbe(
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        flag: Out<c_int>,
        message: New<Message>,
        status: Statuses,
    ) -> Result {
        probe((source, tag, comm), Some(flag), Some(message), status)
    }
);
