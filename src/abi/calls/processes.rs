//! Spawning, ports and names.

use std::ffi::{OsString, c_char};
use std::time::Duration;

use super::communicators::free;
use super::*;
use crate::abi::meeting::meet;
use crate::abi::port::{self, Port};
use crate::abi::spawn::{self, Application};

/// A string that only the root need pass.
type Word = Array<c_char>;

fn word_of(word: Word) -> Result<OsString> {
    Ok(path_of(word.text()?.read()).into())
}

/// `arguments` is null, or ends with a null pointer.
fn application(
    program: Word,
    arguments: Array<Word>,
    ranks: c_int,
    info: Handle<Info>,
) -> Result<Application> {
    let mut words = Vec::new();
    while arguments.addr() != 0
        && let Some(&word) = arguments.read(words.len() + 1)?.last().filter(|word| word.addr() != 0)
    {
        words.push(word_of(word)?);
    }
    let (program, ranks) =
        (word_of(program)?, natural(ranks, Class::Arg, "the number of processes")?);
    Ok(Application {
        program,
        arguments: words,
        ranks,
        directory: info.text("wdir")?,
        path: info.text("path")?,
    })
}

fn start(
    comm: Handle<Comm>,
    root: c_int,
    (new, codes): (New<Comm>, Array<c_int>),
    applications: impl FnOnce() -> Result<Vec<Application>>,
) -> Result {
    let comm = comm.get()?.intra()?;
    let mut asked = 0;
    let children = meet(comm, comm.root(root)?, |ours| {
        let applications = applications()?;
        asked = applications.iter().map(|it| it.ranks).sum();
        spawn::start(&applications, ours)
    });
    let (count, code) = match &children {
        Ok(children) => (children.get()?.peers.len(), 0),
        Err(_) => (asked, Class::Spawn as c_int),
    };
    codes.fill(if codes.addr() == 0 { 0 } else { count }, std::iter::repeat_n(code, count))?;
    new.set(children?)
}

/// Sends `ours` over a connected socket, and receives as much.
fn trade<const N: usize>(socket: c_int, ours: [u8; N]) -> Result<[u8; N]> {
    use std::io::{Read, Write};
    natural(socket, Class::Arg, "the descriptor")?;
    // SAFETY: by C it is open during the call.
    let socket = unsafe { std::os::fd::BorrowedFd::borrow_raw(socket) }.try_clone_to_owned();
    let mut theirs = [0; N];
    socket
        .map(std::fs::File::from)
        .and_then(|mut it| it.write_all(&ours).and_then(|()| it.read_exact(&mut theirs)))
        .map_err(|error| Class::Other.because(format!("the socket cannot be used: {error}")))?;
    Ok(theirs)
}

export!(
    fn Comm_spawn(
        program: Word,
        arguments: Array<Word>,
        ranks: c_int,
        info: Handle<Info>,
        root: c_int,
        comm: Handle<Comm>,
        new: New<Comm>,
        codes: Array<c_int>,
    ) -> Result {
        start(comm, root, (new, codes), || Ok(vec![application(program, arguments, ranks, info)?]))
    }

    fn Comm_spawn_multiple(
        count: c_int,
        programs: Array<Word>,
        arguments: Array<Array<Word>>,
        ranks: Array<c_int>,
        infos: Array<Handle<Info>>,
        root: c_int,
        comm: Handle<Comm>,
        new: New<Comm>,
        codes: Array<c_int>,
    ) -> Result {
        start(comm, root, (new, codes), || {
            let count = natural(count, Class::Arg, "the count")?;
            let (programs, ranks, infos) =
                (programs.read(count)?, ranks.read(count)?, infos.read(count)?);
            let arguments = arguments.read(if arguments.addr() == 0 { 0 } else { count })?;
            let words = |at: usize| arguments.get(at).copied().unwrap_or(Array::NULL);
            (0..count)
                .map(|at| application(programs[at], words(at), ranks[at], infos[at]))
                .collect()
        })
    }

    fn Comm_get_parent(parent: New<Comm>) -> Result {
        parent.set(*spawn::PARENT.lock().unwrap())
    }

    fn Open_port(info: Handle<Info>, name: Text) -> Result {
        info.hints().and_then(|_| name.write(Port::open()?, MAX_PORT_NAME)).map(drop)
    }

    fn Close_port(name: Text) -> Result {
        Port::close(&name.read())
    }

    fn Comm_accept(
        name: Word,
        _info: Handle<Info>,
        root: c_int,
        comm: Handle<Comm>,
        new: New<Comm>,
    ) -> Result {
        let comm = comm.get()?.intra()?;
        new.set(meet(comm, comm.root(root)?, |ours| {
            let name = name.text()?.read();
            Port::named(&name)?.accept(ours, || Port::named(&name).map(drop))
        })?)
    }

    fn Comm_connect(
        name: Word,
        info: Handle<Info>,
        root: c_int,
        comm: Handle<Comm>,
        new: New<Comm>,
    ) -> Result {
        let comm = comm.get()?.intra()?;
        new.set(meet(comm, comm.root(root)?, |ours| {
            let timeout =
                info.number("timeout")?.map(|seconds| Duration::from_secs(seconds.max(1) as u64));
            port::connect(&name.text()?.read(), timeout, ours)
        })?)
    }

    fn Comm_join(socket: c_int, new: New<Comm>) -> Result {
        let (port, mut ours) = (Port::new(None)?, [0; MAX_PORT_NAME]);
        ours.iter_mut().zip(port.name.bytes()).for_each(|(to, byte)| *to = byte);
        let theirs = trade(socket, ours)?;
        let name = theirs.split(|&byte| byte == 0).next().unwrap_or_default();
        new.set(meet(crate::abi::comm::SELF.get()?, 0, |side| match ours < theirs {
            true => port.accept(side, || Ok(())),
            false => port::connect(name, None, side),
        })?)
    }

    fn Comm_disconnect(comm: Out<Handle<Comm>>) -> Result {
        let object = comm.get().freeable()?;
        let route = object.errors.route();
        object.barrier().wait().map_err(Into::into).and(free(comm)).map_err(|it| it.routed(route))
    }

    fn Publish_name(service: Text, _info: Handle<Info>, name: Text) -> Result {
        port::publish(&service.read(), &name.read())
    }

    fn Lookup_name(service: Text, _info: Handle<Info>, name: Text) -> Result {
        name.write(port::look_up(&service.read())?, MAX_PORT_NAME).map(drop)
    }

    fn Unpublish_name(service: Text, _info: Handle<Info>, _name: Text) -> Result {
        port::unpublish(&service.read())
    }
);
