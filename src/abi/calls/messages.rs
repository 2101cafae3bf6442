//! Point to point: sends, receives and probes.

use super::*;
use crate::abi::comm::CommObject;
use crate::abi::handle::{Object, object};
use crate::abi::receive::{self, Reception, Wanted};
use crate::abi::request::{Operation, Pending};
use crate::abi::status::{Status, Statuses};
use crate::actor::Command;
use crate::comm::Request;
use crate::element::TypeCode;
use crate::protocol::{self, Envelope, SendMode, Target};
use crate::region::Region;
use crate::wire::Channel;

const NO_PROC: Handle<Message> = Handle::from_bits(0x129);
const FROM_NOBODY: Operation = Operation::Ended((Status::FROM_NOBODY, Ok(())));

/// A message that a matched probe has set aside.
struct Message {
    comm: Comm,
    envelope: Envelope,
}

impl Object for Message {
    object!(Message, Message, "message", null: 0x128, class: Request);
}

/// `lend` is [`Loan::input`] or [`Loan::copy`].
#[inline(always)]
fn start_send(
    comm: &CommObject,
    (data, to, tag): (Items, c_int, c_int),
    mode: SendMode,
    lend: impl FnOnce(&mut Loan, &[Items]) -> Result<Region>,
) -> Started {
    let (tag, mut loan) = (natural(tag, Class::Tag, "the tag")? as u64, Loan::default());
    let Some(to) = comm.peer(to)? else { return Ok(Request::ready(Ok(()))) };
    let (channel, data) =
        (Channel::User { tag, element: TypeCode::UNTYPED }, lend(&mut loan, &[data])?);
    let mode = if mode == SendMode::Standard { SendMode::Lent } else { mode };
    let send = protocol::Send { to, channel, data, mode };
    if comm.actor.try_send(&send) {
        return Ok(Request::ready(Ok(())));
    }
    let command = |_: &mut Loan, ticket| Command::Send(send, ticket);
    Ok(Request::start(&comm.actor, "send", loan, command, |_, _| Ok(())))
}

#[inline(always)]
fn start_receive(comm: &Communicator, wanted: Option<Wanted>, into: Items) -> Result<Operation> {
    let Some(wanted) = wanted else { return Ok(FROM_NOBODY) };
    match wanted.catch(comm, into) {
        Some(status) => Ok(Operation::Ended((status, Ok(())))),
        None => Reception::start(comm, wanted, into).map(Operation::Receive),
    }
}

fn start_exchange(
    comm: &CommObject,
    message @ (data, ..): (Items, c_int, c_int),
    (into, source, tag): (Items, c_int, c_int),
) -> Result<Operation> {
    let wanted = Wanted::new(comm, source, tag)?;
    let lend = if data.address == into.address { Loan::copy } else { Loan::input };
    let send = Operation::Plain(start_send(comm, message, SendMode::Standard, lend)?);
    Ok(Operation::Exchange(Box::new([send, start_receive(comm, wanted, into)?])))
}

/// Takes the message out of its handle, and shows `then` the receive and its communicator.
fn receive_matched(
    message: Out<Handle<Message>>,
    into: Items,
    then: impl FnOnce(&Comm, Operation) -> Result,
) -> Result {
    if message.get().0 == NO_PROC.0 {
        message.set(Handle::NULL)?;
        return then(crate::abi::comm::SELF.get()?, FROM_NOBODY);
    }
    let Message { comm, envelope } = message.free()?;
    let operation = if envelope.len > into.bytes() {
        Ok(Operation::Ended(receive::truncate(&comm, &envelope, into.bytes())))
    } else {
        Reception::start(&comm, Wanted::claimed(&envelope), into).map(Operation::Receive)
    };
    operation.and_then(|it| then(&comm, it)).map_err(|failure| failure.routed(comm.errors.route()))
}

#[inline(always)]
fn finish(comm: &Communicator, operation: Operation, status: Statuses) -> Result {
    let (outcome, result) = operation.wait(comm);
    status.put(outcome);
    result
}

/// Waits for a message unless there is a `flag`, and claims it if there is room for its handle.
fn probe(
    (source, tag, comm): (c_int, c_int, Handle<Comm>),
    flag: Option<Out<c_int>>,
    message: Option<Out<Handle<Message>>>,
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
        None => wanted.post(comm, target, Loan::default()).wait()?,
    };
    let Some(envelope) = envelope else { return found(false) };
    status.put(Status::of(&envelope));
    message.map_or(Ok(()), |message| message.create(Message { comm: comm.clone(), envelope }))?;
    found(true)
}

macro_rules! sends {
    ($($name:ident $twin:ident $mode:ident,)*) => {$(
        export_both!(
            #[nonblocking($twin, comm)]
            fn $name(
                buffer: Address,
                count: c_int,
                datatype: Handle<Datatype>,
                to: c_int,
                tag: c_int,
                comm: Handle<Comm>,
            ) -> Started {
                let (comm, data) = (comm.get()?, Items::new(buffer, count, datatype)?);
                start_send(comm, (data, to, tag), SendMode::$mode, Loan::input)
            }
        );
    )*};
}

sends! { Send Isend Standard, Rsend Irsend Standard, Ssend Issend Synchronous, }

export!(
    fn Recv(
        buffer: Address,
        count: c_int,
        datatype: Handle<Datatype>,
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        status: Statuses,
    ) -> Result {
        let (comm, into) = (comm.get()?, Items::new(buffer, count, datatype)?);
        finish(comm, start_receive(comm, Wanted::new(comm, source, tag)?, into)?, status)
    }

    fn Irecv(
        buffer: Address,
        count: c_int,
        datatype: Handle<Datatype>,
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        request: Out<Handle<Pending>>,
    ) -> Result {
        let (comm, into) = (comm.get()?, Items::new(buffer, count, datatype)?);
        request.start(comm, || start_receive(comm, Wanted::new(comm, source, tag)?, into))
    }

    fn Sendrecv(
        send: Address,
        send_count: c_int,
        send_type: Handle<Datatype>,
        to: c_int,
        send_tag: c_int,
        recv: Address,
        recv_count: c_int,
        recv_type: Handle<Datatype>,
        source: c_int,
        recv_tag: c_int,
        comm: Handle<Comm>,
        status: Statuses,
    ) -> Result {
        let (comm, data) = (comm.get()?, Items::new(send, send_count, send_type)?);
        let into = Items::new(recv, recv_count, recv_type)?;
        finish(comm, start_exchange(comm, (data, to, send_tag), (into, source, recv_tag))?, status)
    }

    fn Isendrecv(
        send: Address,
        send_count: c_int,
        send_type: Handle<Datatype>,
        to: c_int,
        send_tag: c_int,
        recv: Address,
        recv_count: c_int,
        recv_type: Handle<Datatype>,
        source: c_int,
        recv_tag: c_int,
        comm: Handle<Comm>,
        request: Out<Handle<Pending>>,
    ) -> Result {
        let (comm, data) = (comm.get()?, Items::new(send, send_count, send_type)?);
        let into = Items::new(recv, recv_count, recv_type)?;
        request.start(comm, || start_exchange(comm, (data, to, send_tag), (into, source, recv_tag)))
    }

    fn Sendrecv_replace(
        buffer: Address,
        count: c_int,
        datatype: Handle<Datatype>,
        to: c_int,
        send_tag: c_int,
        source: c_int,
        recv_tag: c_int,
        comm: Handle<Comm>,
        status: Statuses,
    ) -> Result {
        let (comm, both) = (comm.get()?, Items::new(buffer, count, datatype)?);
        finish(comm, start_exchange(comm, (both, to, send_tag), (both, source, recv_tag))?, status)
    }

    fn Isendrecv_replace(
        buffer: Address,
        count: c_int,
        datatype: Handle<Datatype>,
        to: c_int,
        send_tag: c_int,
        source: c_int,
        recv_tag: c_int,
        comm: Handle<Comm>,
        request: Out<Handle<Pending>>,
    ) -> Result {
        let (comm, both) = (comm.get()?, Items::new(buffer, count, datatype)?);
        request.start(comm, || start_exchange(comm, (both, to, send_tag), (both, source, recv_tag)))
    }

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
        message: Out<Handle<Message>>,
        status: Statuses,
    ) -> Result {
        probe((source, tag, comm), None, Some(message), status)
    }

    fn Improbe(
        source: c_int,
        tag: c_int,
        comm: Handle<Comm>,
        flag: Out<c_int>,
        message: Out<Handle<Message>>,
        status: Statuses,
    ) -> Result {
        probe((source, tag, comm), Some(flag), Some(message), status)
    }

    fn Mrecv(
        buffer: Address,
        count: c_int,
        datatype: Handle<Datatype>,
        message: Out<Handle<Message>>,
        status: Statuses,
    ) -> Result {
        let into = Items::new(buffer, count, datatype)?;
        receive_matched(message, into, |comm, receive| finish(comm, receive, status))
    }

    fn Imrecv(
        buffer: Address,
        count: c_int,
        datatype: Handle<Datatype>,
        message: Out<Handle<Message>>,
        request: Out<Handle<Pending>>,
    ) -> Result {
        let into = Items::new(buffer, count, datatype)?;
        receive_matched(message, into, |comm, receive| request.start(comm, || Ok(receive)))
    }
);
