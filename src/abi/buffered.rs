//! The buffers that a program attaches for buffered sends.
//!
//! A message waits in the library's own memory. The buffer's size only limits how much may wait.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::argument::Address;
use super::failure::{Class, Result};
use super::handle::{Handle, Object};
use crate::comm::Request;

/// `MPI_BUFFER_AUTOMATIC`, which has no limit.
const AUTOMATIC: Address = Address(2);

static ALL: Mutex<BTreeMap<Holder, Attached>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// By its handle.
    Comm(usize),
    Session(usize),
    Process,
}

struct Attached {
    address: Address,
    size: usize,
    /// With their lengths. Several flushes may wait for one.
    sends: Vec<(usize, Arc<Mutex<Request<()>>>)>,
}

impl Holder {
    pub fn of<T: Object>(handle: Handle<T>, kind: fn(usize) -> Self) -> Result<Self> {
        handle.get().map(|_| kind(handle.0))
    }

    pub fn attach(self, address: Address, size: usize) -> Result {
        let mut all = ALL.lock().unwrap();
        if all.contains_key(&self) {
            return Err(Class::Buffer.because("a buffer is attached already"));
        }
        let size = if address == AUTOMATIC { 0 } else { size };
        all.insert(self, Attached { address, size, sends: Vec::new() });
        Ok(())
    }

    pub fn detach(self) -> Result<(Address, usize)> {
        self.flush().wait()?;
        Ok(self.forget())
    }

    /// Its sends go on.
    pub fn forget(self) -> (Address, usize) {
        ALL.lock().unwrap().remove(&self).map_or((Address(0), 0), |it| (it.address, it.size))
    }

    /// Ends when the sends so far have.
    pub fn flush(self) -> Request<()> {
        let all = ALL.lock().unwrap();
        let sends = all.get(&self).into_iter().flat_map(|attached| &attached.sends);
        let sends = Vec::from_iter(sends.map(|(_, send)| send.clone()));
        // Polled rather than awaited, since a request wakes only its latest waiter.
        let await_all = move || {
            while !sends.iter().all(|send| send.lock().unwrap().test()) {
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
            Ok(())
        };
        Request::on_thread("unisono-flush", await_all)
    }
}

/// Runs `send` if there is room: in the communicator's buffer, or else a session's, or else the process's.
pub fn send(
    comm: usize,
    is_of_session: bool,
    bytes: usize,
    send: impl FnOnce() -> Result<Request<()>>,
) -> Result {
    let mut all = ALL.lock().unwrap();
    let serves = |holder: &Holder| match *holder {
        Holder::Comm(handle) => handle == comm,
        Holder::Session(_) => is_of_session,
        Holder::Process => true,
    };
    let Some((_, attached)) = all.iter_mut().find(|(holder, _)| serves(holder)) else {
        return Err(Class::Buffer.because("no buffer is attached"));
    };
    attached.sends.retain(|(_, send)| !send.lock().unwrap().test());
    let (used, size) = (attached.sends.iter().map(|(len, _)| len).sum::<usize>(), attached.size);
    if used + bytes > size && attached.address != AUTOMATIC {
        let cause = format!(
            "{bytes} bytes do not fit the attached buffer, which has {used} of {size} in use"
        );
        return Err(Class::Buffer.because(cause));
    }
    attached.sends.push((bytes, Arc::new(Mutex::new(send()?))));
    Ok(())
}
