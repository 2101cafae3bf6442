//! What a rank tells its launcher: its operations when asked, and a timeline if one is wanted.

use std::sync::Arc;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use super::membership::Membership;
use crate::diagnostics::{Event, RankStatus, Recorder};
use crate::error::Result;
use crate::launch::{TraceEvent, tether};
use crate::runtime::Job;
use crate::topology::Incarnation;

pub(super) fn attach(membership: &Arc<Membership>) -> Result<()> {
    if membership.config.trace {
        let clock = WallClock::now();
        let recorder = Recorder::start(move |events| {
            tether::trace(
                &events.into_iter().flat_map(|lap| clock.events(lap)).collect::<Vec<_>>(),
            );
        })?;
        let recorder = membership.recorder.get_or_init(|| recorder);
        membership.endpoints().iter().for_each(|it| _ = it.recorder.set(recorder.clone()));
    }
    tether::attach(membership.clone());
    Ok(())
}

impl tether::Rank for Membership {
    fn status(&self) -> RankStatus {
        RankStatus::of(&self.endpoints())
    }

    fn note_death(&self, process: Incarnation) {
        self.endpoints().iter().for_each(|endpoint| endpoint.note_death(process));
    }
}

/// The wall clock is read once, so that setting it cannot reorder a rank's operations.
#[derive(Clone, Copy)]
struct WallClock {
    origin: Instant,
    origin_unix_nanos: u64,
}

impl WallClock {
    fn now() -> Self {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { origin: Instant::now(), origin_unix_nanos: since_1970.as_nanos() as u64 }
    }

    /// The operation, and the part of it for which its caller waited.
    fn events(self, lap: Event) -> impl Iterator<Item = TraceEvent> {
        let event = |name, track, start: Instant| TraceEvent {
            name,
            track,
            start_unix_nanos: self.origin_unix_nanos + (start - self.origin).as_nanos() as u64,
            nanos: (lap.ended - start).as_nanos() as u64,
            detail: lap.detail.clone(),
        };
        let wait = lap
            .first_awaited
            .map(|start| event(format!("wait for {}", lap.operation), "waiting".into(), start));
        std::iter::once(event(lap.operation.into(), lap.communicator, lap.started)).chain(wait)
    }
}
