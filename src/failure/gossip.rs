//! News for the whole job, which each rank passes on to O(log p) neighbours.
//!
//! A rank's neighbours are those at distances ±1, ±2, ±4… In a small job they are everyone, and
//! nothing is passed on.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Abort;
use crate::actor::Closure;
use crate::diagnostics::warn;
use crate::protocol::agreement::RankSet;
use crate::runtime::Endpoint;
use crate::wire::{Body, Context, Frame, MAX_PAYLOAD, ServiceId, codec};

/// Up to this many ranks, to talk to everyone takes at most twice the connections.
pub(crate) const FULL_MESH: usize = 16;
/// Longer than news takes from one rank to the next, a handshake included.
const QUIET: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub(crate) enum News {
    /// This rank has left, and all that it sent has arrived.
    Left(usize),
    /// Some rank waits to hear of any death, so each must watch its neighbours.
    Monitor,
    /// Some rank has lost this one. Each finds out for itself whether it can still reach it.
    Suspect(usize),
    Abort(Abort),
    Evicted(usize),
    /// UDP does not pass between these two. It goes only towards rank 0, which says so.
    NoUdp(usize, usize),
}

#[derive(Default)]
pub(crate) struct Gossip(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The ranks that this one will hear no more from.
    gone: RankSet,
    /// The news that has been passed on.
    left: RankSet,
    suspects: RankSet,
    evicted: RankSet,
    is_monitoring: bool,
    has_aborted: bool,
    lacks_udp: bool,
}

/// The ranks at distances ±1, ±2, ±4… from `rank`.
pub(crate) fn neighbours(rank: usize, size: usize) -> Vec<usize> {
    let distances = (0..).map(|power| 1usize << power).take_while(|&distance| distance < size);
    let mut ranks: Vec<_> =
        distances.flat_map(|d| [(rank + d) % size, (rank + size - d) % size]).collect();
    ranks.sort_unstable();
    ranks.dedup();
    ranks
}

impl News {
    /// `None` unless it makes sense in a job of `size` ranks.
    pub fn decode(payload: &[u8], size: usize) -> Option<Self> {
        let news = codec::decode::<MAX_PAYLOAD, Self>(payload).ok()?;
        (!matches!(news, Self::Left(rank) | Self::Suspect(rank) | Self::Evicted(rank) if rank >= size)).then_some(news)
    }
}

impl Gossip {
    pub fn knows_evicted(&self, rank: usize) -> bool {
        self.0.lock().unwrap().evicted.contains(rank)
    }
}

impl Endpoint {
    fn is_small(&self) -> bool {
        self.world_size() <= FULL_MESH
    }

    /// Those that are still there. If none is, on one side, the nearest rank there stands in.
    fn living_neighbours(&self) -> Vec<usize> {
        let (rank, size, known) = (self.rank, self.world_size(), self.gossip.0.lock().unwrap());
        let mut ranks = if self.is_small() { (0..size).collect() } else { neighbours(rank, size) };
        let is_there = |&other: &usize| other != rank && !known.gone.contains(other);
        for step in [1, size - 1] {
            let at = |distance: usize| (rank + step * distance) % size;
            if !(0..size.ilog2()).any(|power| is_there(&at(1 << power))) {
                ranks.extend((1..size).map(at).find(is_there).filter(|_| !self.is_small()));
            }
        }
        ranks.retain(is_there);
        ranks
    }

    fn tell(&self, ranks: &[usize], news: &News) {
        let frame = Frame { context: Context::WORLD, body: Body::Service(ServiceId::NEWS) };
        let payload = codec::encode::<MAX_PAYLOAD>(news).expect("news is short");
        ranks.iter().for_each(|&rank| self.send(rank, &frame, &payload));
        self.flush();
    }

    /// Connects to the neighbours, so that a goodbye reaches them and their deaths are noticed.
    pub fn watch_neighbours(&self) {
        self.living_neighbours().into_iter().for_each(|rank| self.watch(rank));
    }

    /// Starts `news` on its way.
    pub fn spread(&self, news: News) {
        match news {
            News::Abort(abort) => {
                self.gossip.0.lock().unwrap().has_aborted = true;
                self.tell(&self.living_neighbours(), &news);
                abort.flush(self);
            }
            news => self.pass_on(news),
        }
    }

    /// Acts on `news`, unless it is old. The router must not be held.
    pub fn pass_on(&self, news: News) {
        // These lead to calls, which would hold up a rank that is saying goodbye.
        if matches!(news, News::Suspect(_) | News::Monitor)
            && self.routes.closure() == Some(Closure::Stopped)
        {
            return;
        }
        let mut known = self.gossip.0.lock().unwrap();
        let is_fresh = match news {
            News::Left(rank) => known.left.insert(rank),
            News::Suspect(rank) => known.suspects.insert(rank) && known.is_monitoring,
            News::Evicted(rank) => known.evicted.insert(rank),
            News::Monitor => !std::mem::replace(&mut known.is_monitoring, true),
            News::Abort(_) => !std::mem::replace(&mut known.has_aborted, true),
            News::NoUdp(..) => !std::mem::replace(&mut known.lacks_udp, true),
        };
        if !is_fresh {
            return;
        }
        let suspects = matches!(news, News::Monitor).then(|| known.suspects.clone());
        drop(known);
        match (&news, self.rank) {
            (News::NoUdp(one, other), 0) => {
                let text =
                    format!("UDP had no answer between ranks {one} and {other}, so TCP stands in");
                warn(0, None, &text);
            }
            (News::NoUdp(..), rank) => self.tell(&[rank & (rank - 1)], &news),
            (&News::Evicted(evicted), rank) if evicted == rank => {}
            // Its first teller may die halfway, and a stopped rank passes on nothing.
            (&News::Evicted(evicted), _) => {
                self.tell(&[self.living_neighbours(), vec![evicted]].concat(), &news)
            }
            _ if self.is_small() => {}
            _ => self.tell(&self.living_neighbours(), &news),
        }
        for rank in suspects.iter().flat_map(RankSet::iter) {
            self.watch(rank);
            self.tell(&self.living_neighbours(), &News::Suspect(rank));
        }
        match news {
            News::Suspect(rank) => self.watch(rank),
            News::Evicted(rank) => self.evict(rank),
            News::Abort(abort) => {
                (!self.is_small()).then(|| abort.flush(self));
                self.obey(abort);
            }
            _ => {}
        }
    }

    /// Ranks often leave together, and the news of one may need another to pass it on.
    pub fn relay_until_quiet(&self, deadline: Instant) {
        let heard = || self.gossip.0.lock().unwrap().left.clone();
        let mut before = RankSet::default();
        while before != heard() && Instant::now() < deadline {
            before = heard();
            self.flush_until(deadline);
            std::thread::sleep(QUIET);
        }
    }

    /// Notes that nothing more will come from `rank`, and whether that is for want of a goodbye.
    pub fn note_gone(&self, rank: usize, has_failed: bool) {
        let mut known = self.gossip.0.lock().unwrap();
        known.gone.insert(rank);
        let is_monitoring = known.is_monitoring;
        drop(known);
        if has_failed {
            self.pass_on(News::Suspect(rank));
        }
        // When all leave together, a stand-in may have left too, and a call to it waits out the timeout.
        let wants_stand_in = match self.routes.closure() {
            None => true,
            Some(closure) => has_failed && closure != Closure::Stopped,
        };
        if is_monitoring && wants_stand_in {
            self.watch_neighbours();
        }
    }
}
