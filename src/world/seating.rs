//! Which of the waiting newcomers get in, and under what numbers. Every member works out the same.

use std::collections::HashSet;

use crate::topology::Incarnation;

/// What the members have asked for.
pub(super) enum Goal {
    /// All who wait, once there are at least this many.
    Grow(usize),
    /// One for each of these processes that is gone. They are in rank order.
    Repair(Vec<Incarnation>),
}

/// By index among the members, or among the candidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Occupant {
    Member(usize),
    Candidate(usize),
}

impl Goal {
    /// The fewest newcomers that will do, with this many members left.
    pub fn needs(&self, members: usize) -> usize {
        match self {
            Self::Grow(at_least) => *at_least,
            Self::Repair(former) => former.len() - members,
        }
    }

    /// The next generation in rank order, unless too few are waiting. Of two for one seat, the first counts.
    pub fn seat(
        &self,
        members: &[Incarnation],
        candidates: &[Incarnation],
    ) -> Option<Vec<Occupant>> {
        let mut taken: HashSet<_> = members.iter().filter_map(|it| it.seat).collect();
        let mut free: Vec<_> = (0..candidates.len())
            .filter(|&at| candidates[at].seat.is_none_or(|it| taken.insert(it)))
            .collect();
        if free.len() < self.needs(members.len()) {
            return None;
        }
        let Self::Repair(former) = self else {
            return Some(
                (0..members.len())
                    .map(Occupant::Member)
                    .chain(free.into_iter().map(Occupant::Candidate))
                    .collect(),
            );
        };
        let mut survivors = members.iter().enumerate().peekable();
        let mut heir = |dead: &Incarnation| {
            let at = free
                .iter()
                .position(|&at| dead.seat.is_some() && candidates[at].seat == dead.seat)?;
            Some(Occupant::Candidate(free.remove(at)))
        };
        let places: Vec<_> = former
            .iter()
            .map(|process| match survivors.next_if(|(_, it)| *it == process) {
                Some((at, _)) => Some(Occupant::Member(at)),
                None => heir(process),
            })
            .collect();
        let mut others = free.into_iter().map(Occupant::Candidate);
        places.into_iter().map(|place| place.or_else(|| others.next())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Occupant::{Candidate, Member};
    use super::*;

    fn seated(seat: impl Into<Option<usize>>) -> Incarnation {
        Incarnation { seat: seat.into(), serial: 1 }
    }

    #[test]
    fn a_replacement_takes_its_own_seat_and_anyone_takes_the_rest() {
        let former: Vec<_> = (0..4).map(Incarnation::founder).collect();
        let (members, goal) = ([former[1], former[3]], Goal::Repair(former));
        let waiting = [seated(3), seated(None), seated(2), seated(2), seated(None)];
        assert_eq!(
            goal.seat(&members, &waiting).unwrap(),
            [Candidate(1), Member(0), Candidate(2), Member(1)]
        );
        assert_eq!(goal.seat(&members, &[seated(3), seated(2), seated(2)]), None);
    }

    #[test]
    fn growth_takes_all_whose_seats_are_free() {
        let (members, waiting) = ([Incarnation::founder(0)], [seated(0), seated(7), seated(None)]);
        assert_eq!(
            Goal::Grow(1).seat(&members, &waiting).unwrap(),
            [Member(0), Candidate(1), Candidate(2)]
        );
        assert_eq!(Goal::Grow(3).seat(&members, &waiting), None);
    }
}
