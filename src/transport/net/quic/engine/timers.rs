//! Which connections are due for attention, at a cost that does not depend on how many are not.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use quinn_proto::ConnectionHandle;

use super::{Engine, LONGEST_TIMEOUT, Unread};

/// No connection is due before its entry. Most deadlines only move away, which is left to be found
/// out when the entry comes up.
#[derive(Default)]
pub(super) struct Timers {
    order: BTreeSet<(Instant, usize)>,
    /// By handle.
    entries: Vec<Option<Instant>>,
}

impl Timers {
    pub fn bring_forward(&mut self, handle: ConnectionHandle, deadline: Instant) {
        if self.entries.len() <= handle.0 {
            self.entries.resize(handle.0 + 1, None);
        }
        if self.entries[handle.0].is_none_or(|entry| deadline < entry) {
            self.remove(handle);
            self.entries[handle.0] = Some(deadline);
            self.order.insert((deadline, handle.0));
        }
    }

    pub fn remove(&mut self, handle: ConnectionHandle) {
        if let Some(entry) = self.entries.get_mut(handle.0).and_then(Option::take) {
            self.order.remove(&(entry, handle.0));
        }
    }

    fn first(&self) -> Option<(Instant, ConnectionHandle)> {
        self.order.first().map(|&(entry, handle)| (entry, ConnectionHandle(handle)))
    }
}

impl Engine {
    pub(super) fn next_timer(&self, now: Instant) -> Instant {
        self.timers.first().map_or(now + LONGEST_TIMEOUT, |(entry, _)| entry)
    }

    pub fn run_timers(&mut self, now: Instant, unread: Unread) {
        let next = self.next_timer(now);
        if now < next {
            return;
        }
        // Not even the keeper ran, so this process was suspended, probably with the whole job.
        let missed = now - next.max(std::mem::replace(&mut self.timers_ran_at, now));
        if missed > self.timeout / 4 {
            self.connections.iter_mut().flatten().for_each(|it| it.forgive_silence(missed, now));
        }
        // An answer may be waiting behind other datagrams. A flood of them buys only so much time.
        let longest_silence = self.timeout * if unread == Unread::Maybe { 2 } else { 1 };
        let due = self.timers.order.iter().take_while(|(entry, _)| *entry <= now);
        for handle in Vec::from_iter(due.map(|&(_, handle)| ConnectionHandle(handle))) {
            if self.deadline_of(handle).is_some_and(|deadline| deadline <= now) {
                self.attend_to(now, handle, longest_silence);
            }
            self.correct_timer(handle);
        }
    }

    fn attend_to(&mut self, now: Instant, handle: ConnectionHandle, longest_silence: Duration) {
        let Some(connection) = &mut self.connections[handle.0] else { return };
        if connection.silence(now) >= longest_silence {
            self.time_out(now, handle);
        } else {
            connection.run_timers(now, self.timeout);
            self.to_write.push(handle);
            self.react(now, handle);
        }
    }

    /// Makes the first entry exact, so that a sleeper is not woken for nothing.
    pub(super) fn correct_first_timer(&mut self) {
        while let Some((entry, handle)) = self.timers.first()
            && self.deadline_of(handle) != Some(entry)
        {
            self.correct_timer(handle);
        }
    }

    fn correct_timer(&mut self, handle: ConnectionHandle) {
        self.timers.remove(handle);
        if let Some(deadline) = self.deadline_of(handle) {
            self.timers.bring_forward(handle, deadline);
        }
    }

    fn deadline_of(&mut self, handle: ConnectionHandle) -> Option<Instant> {
        let connection = self.connections[handle.0].as_mut().filter(|it| it.ending.is_none())?;
        Some(connection.deadline(self.timeout))
    }
}
