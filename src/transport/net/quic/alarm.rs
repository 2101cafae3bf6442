//! The descriptor that a sleeping progress thread waits on: a poller over a timer and the socket.
//!
//! A timer that has rung stays readable until the next [`Alarm::set`], which precedes every sleep.
//! So from then on nobody can be asleep, and the alarm needs no upkeep at all.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::lock;
use super::socket::Socket;
use crate::sys::Interest;
use crate::sys::poller::Poller;
use crate::sys::timer::Timer;

/// A socket in a poller costs each datagram a callback. Once the alarm has gone unused for this
/// long, two system calls to take the socket out and put it back are cheaper.
const DISUSE: Duration = Duration::from_millis(2);

/// How often to look at a socket that the poller had no room for.
const BLIND_NAP: Duration = Duration::from_millis(1);

pub(super) struct Alarm {
    poller: Poller,
    timer: Timer,
    socket: Arc<Socket>,
    setting: Mutex<Setting>,
}

struct Setting {
    rings_at: Instant,
    hears_socket: bool,
}

impl Alarm {
    pub fn new(socket: Arc<Socket>) -> io::Result<Self> {
        let (poller, timer) = (Poller::new()?, Timer::new()?);
        poller.add(&timer, 0, Interest::Input)?;
        let now = Instant::now();
        let setting = Mutex::new(Setting { rings_at: now, hears_socket: false });
        let alarm = Self { poller, timer, socket, setting };
        alarm.set(now, now);
        Ok(alarm)
    }

    /// Makes the descriptor readable from `deadline` on, and whenever a datagram waits.
    pub fn set(&self, now: Instant, mut deadline: Instant) {
        let mut setting = lock(&self.setting);
        if !setting.hears_socket {
            match self.poller.add(&*self.socket, 0, Interest::Input) {
                Ok(()) => setting.hears_socket = true,
                Err(_) => deadline = deadline.min(now + BLIND_NAP),
            }
        }
        if deadline != setting.rings_at {
            self.start_timer(&mut setting, now, deadline);
        }
        self.poller.refresh();
    }

    /// Sees to it that a sleeper, if there can be one, wakes by `deadline`.
    pub fn bring_forward(&self, now: Instant, deadline: Instant) {
        let mut setting = lock(&self.setting);
        if deadline.max(now) < setting.rings_at {
            self.start_timer(&mut setting, now, deadline);
        } else if setting.hears_socket && now > setting.rings_at + DISUSE {
            setting.hears_socket = self.poller.delete(&*self.socket).is_err();
        }
    }

    fn start_timer(&self, setting: &mut Setting, now: Instant, deadline: Instant) {
        self.timer.start(deadline.saturating_duration_since(now));
        setting.rings_at = deadline.max(now);
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
