use std::sync::atomic::AtomicU64;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::keeper::{Keeper, Lost};
use super::note::{Ask, LockId, Note, PIECE};
use super::target::is_sound;
use crate::window::claims::Claims;
use crate::window::claims::Mode::{Exclusive, Shared};
use crate::window::memory::{Action, Memory};
use crate::window::update::{Number, Rule, Update};

const ID: LockId = LockId(0);

fn words<const N: usize>() -> [AtomicU64; N] {
    [const { AtomicU64::new(0) }; N]
}

fn verdicts(keeper: &mut Keeper) -> Vec<(usize, Note)> {
    std::mem::take(&mut keeper.verdicts)
}

#[test]
fn the_target_refuses_what_is_not_in_its_part() {
    let sound = |action, at, len, data: &[u8]| is_sound(Ask::Access { action, at, len }, data, 20);
    let add = Action::Accumulate(Update::new(Number::I32, Rule::Sum).unwrap());
    assert!(sound(Action::Get, 12, 8, &[]) && sound(Action::Put, 20, 0, &[]));
    assert!(sound(add, 16, 4, &[0; 4]));
    assert!(!sound(Action::Get, 13, 8, &[]), "past the end");
    assert!(!sound(Action::Get, usize::MAX, 2, &[]), "wrapping around");
    assert!(!sound(Action::Put, 0, 4, &[0; 24]), "more data than it says");
    assert!(!sound(add, 6, 4, &[0; 4]), "across two words");
    assert!(!sound(Action::CompareAndSwap(Number::U32), 0, 8, &[0; 16]), "two elements");
    let long = Ask::Access { action: Action::Get, at: 0, len: PIECE + 1 };
    assert!(!is_sound(long, &[], usize::MAX), "an answer that no frame holds");
}

#[test]
fn a_waiting_writer_holds_back_later_readers_on_both_paths() {
    let (words, mut keeper) = (words::<3>(), Keeper::default());
    let claims = Claims::new(&words);
    assert!(claims.stake(0, Shared));
    keeper.request(claims, (5, ID), Exclusive);
    keeper.request(claims, (6, ID), Shared);
    assert!(!claims.stake(1, Shared) && claims.withdraw(1, Shared));
    assert_eq!(verdicts(&mut keeper), []);

    assert!(claims.withdraw(0, Shared));
    keeper.grant(claims);
    assert_eq!(verdicts(&mut keeper), [(5, Note::Granted(ID))]);
    keeper.release(claims, (5, ID));
    assert_eq!(verdicts(&mut keeper), [(6, Note::Granted(ID))]);
    assert!(claims.look_free(Shared) && !claims.look_free(Exclusive));
}

#[test]
fn a_lost_reader_fails_writers_alone() {
    let (words, mut keeper) = (words::<3>(), Keeper::default());
    let claims = Claims::new(&words);
    assert!(claims.stake(1, Shared));
    keeper.request(claims, (5, ID), Exclusive);
    keeper.request(claims, (6, ID), Shared);
    keeper.lose(claims, Lost { rank: 2, local: Some(1), has_died: true });
    let denied = Note::Denied { id: ID, holder: 2, has_died: true };
    assert_eq!(verdicts(&mut keeper), [(5, denied), (6, Note::Granted(ID))]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_request_is_served_in_bounds_or_refused(
        codes in (0..15u8, 0..14u8, 0..14u8),
        (at, len, times) in (0..28u8, 0..10u8, 0..3usize),
    ) {
        let mut payload = vec![codes.0, codes.1, codes.2, 0, len, 0, 0, 0, at, 0, 0, 0, 0, 0, 0, 0];
        payload.resize(16 + times * usize::from(len), 0xa5);
        let Some((note, data)) = Note::decode(&payload) else { return Ok(()) };
        prop_assert_eq!(Note::decode(&note.encode()).map(|(again, _)| again), Some(note));
        if let Note::Ask(ask @ Ask::Access { action, at, len }) = note && is_sound(ask, data, 20) {
            let (words, mut beyond) = (words::<3>(), [1; 4]);
            Memory(&words).perform(action, at, data, &mut vec![0; action.output_len(len)]);
            Memory(&words).perform(Action::Get, 20, &[], &mut beyond);
            prop_assert_eq!(beyond, [0; 4]);
        }
    }

    #[test]
    fn copies_at_any_alignment_agree_with_a_plain_array(
        puts in prop::collection::vec((0..=100usize, prop::collection::vec(any::<u8>(), 0..=156)), 3),
        (at, len) in (0..=100usize, 0..=156usize),
    ) {
        let (words, mut plain, mut found) = (words::<32>(), [0; 256], vec![0; len]);
        for (at, bytes) in puts {
            Memory(&words).perform(Action::Put, at, &bytes, &mut []);
            plain[at..][..bytes.len()].copy_from_slice(&bytes);
        }
        Memory(&words).perform(Action::Get, at, &[], &mut found);
        prop_assert_eq!(found, &plain[at..][..len]);
    }
}
