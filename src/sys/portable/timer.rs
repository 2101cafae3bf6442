//! A timer that can be polled: a thread that rings a doorbell.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::sys::doorbell::{self, Button, Chime};

pub(crate) struct Timer {
    chime: Chime,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Clone, Copy)]
enum State {
    RingsAt(Instant),
    Rung,
    Dropped,
}

impl Timer {
    pub fn new() -> io::Result<Self> {
        let (chime, button) = doorbell::pair()?;
        let timer = Self { chime, shared: Arc::new((Mutex::new(State::Rung), Condvar::new())) };
        let shared = timer.shared.clone();
        let thread = thread::Builder::new().name("unisono-timer".into());
        thread.spawn(move || run(&shared, &button)).map(|_| timer)
    }

    pub fn start(&self, delay: Duration) {
        let (mut state, deadline) = (self.shared.0.lock().unwrap(), Instant::now() + delay);
        match std::mem::replace(&mut *state, State::RingsAt(deadline)) {
            // The thread will wake in time to see it.
            State::RingsAt(before) if before <= deadline => return,
            State::Rung => self.chime.silence(),
            _ => {}
        }
        self.shared.1.notify_one();
    }
}

fn run((state, changed): &(Mutex<State>, Condvar), button: &Button) {
    let mut state = state.lock().unwrap();
    loop {
        match *state {
            State::RingsAt(deadline) => match deadline.checked_duration_since(Instant::now()) {
                Some(left) => state = changed.wait_timeout(state, left).unwrap().0,
                None => {
                    *state = State::Rung;
                    button.press();
                }
            },
            State::Rung => state = changed.wait(state).unwrap(),
            State::Dropped => return,
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        *self.shared.0.lock().unwrap() = State::Dropped;
        self.shared.1.notify_one();
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.chime.as_fd()
    }
}
