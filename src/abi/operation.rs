//! Operations that have started.

use std::task::{Context, Poll, Waker};

use super::failure::{Class, Result};
use super::receive::{Ending, Reception};
use super::status::Status;
use crate::comm::Request;

pub enum Operation {
    /// A send, a collective or an access to a window.
    Plain(Request<()>),
    Receive(Reception),
    /// A send and a receive.
    Exchange(Box<[Operation; 2]>),
    /// One that works out its own ending.
    Other(Request<Ending>),
    Gated(Box<Gate>),
    Ended(Ending),
    /// A persistent request's, while it is not started.
    Inactive,
}

/// An operation that begins once the program has said that each of its parts is ready.
pub struct Gate {
    is_ready: Vec<bool>,
    missing: usize,
    waiter: Waker,
    begin: Box<dyn Fn() -> Result<Operation> + Send>,
}

impl Operation {
    pub const DONE: Self = Self::Ended((Status::EMPTY, Ok(())));

    pub fn gated(parts: usize, begin: impl Fn() -> Result<Self> + Send + 'static) -> Result<Self> {
        if parts == 0 {
            return begin();
        }
        let (is_ready, waiter, begin) =
            (vec![false; parts], Waker::noop().clone(), Box::new(begin));
        Ok(Self::Gated(Box::new(Gate { is_ready, missing: parts, waiter, begin })))
    }

    pub fn mark_ready(&mut self, part: usize) -> Result {
        let Self::Gated(gate) = self else {
            return Err(Class::Request.because("the request is not waiting for that"));
        };
        match gate.is_ready.get_mut(part) {
            Some(is_ready @ false) => *is_ready = true,
            _ => {
                return Err(
                    Class::Arg.because(format!("part {part} is out of range, or ready already"))
                );
            }
        }
        gate.missing -= 1;
        if gate.missing == 0 {
            // The waiter needs the lock that our caller holds, so it finds what follows.
            gate.waiter.wake_by_ref();
            *self =
                (gate.begin)().unwrap_or_else(|failure| Self::Ended((Status::EMPTY, Err(failure))));
        }
        Ok(())
    }

    #[inline(always)]
    pub fn wait(self) -> Ending {
        match self {
            Self::Plain(request) => (Status::EMPTY, request.wait().map_err(Into::into)),
            Self::Receive(reception) => reception.wait(),
            Self::Ended(ending) => ending,
            other => other.wait_at_length(),
        }
    }

    #[inline(never)]
    fn wait_at_length(self) -> Ending {
        match self {
            Self::Exchange(both) => {
                let [send, mut receive] = *both;
                let (_, sent) = send.wait();
                if sent.is_err() {
                    receive.cancel();
                }
                let (status, received) = receive.wait();
                (status, sent.and(received))
            }
            Self::Other(request) => {
                request.wait().unwrap_or_else(|error| (Status::EMPTY, Err(error.into())))
            }
            _ => (Status::EMPTY, Ok(())),
        }
    }

    pub fn test(&mut self) -> bool {
        match self {
            Self::Plain(request) => request.test(),
            Self::Receive(reception) => reception.request.test(),
            Self::Exchange(both) => both.iter_mut().all(Self::test),
            Self::Other(request) => request.test(),
            Self::Gated(_) => false,
            Self::Ended(_) | Self::Inactive => true,
        }
    }

    pub fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Plain(request) => request.poll_end(cx),
            Self::Receive(reception) => reception.request.poll_end(cx),
            Self::Exchange(both) => {
                // To poll one that has ended would count as progress, and keep the waiter awake.
                if !matches!(both[0], Self::Ended(_)) {
                    std::task::ready!(both[0].poll_end(cx));
                    both[0] = Self::Ended(std::mem::replace(&mut both[0], Self::Inactive).wait());
                }
                both[1].poll_end(cx)
            }
            Self::Other(request) => request.poll_end(cx),
            Self::Gated(gate) => {
                gate.waiter.clone_from(cx.waker());
                Poll::Pending
            }
            Self::Ended(_) | Self::Inactive => Poll::Ready(()),
        }
    }

    /// Only a receive can be cancelled. Anything else goes on to its end.
    pub fn cancel(&mut self) {
        if let Self::Receive(reception) = self {
            reception.request.withdraw();
        }
    }

    pub fn receives(&self) -> bool {
        matches!(self, Self::Receive(_) | Self::Exchange(_))
    }
}
