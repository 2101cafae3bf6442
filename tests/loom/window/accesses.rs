//! Puts, gets and accumulates that race.

use std::sync::Arc;

use loom::thread;

use super::memory::{Action, Memory};
use super::update::{Number, Update};
use crate::sys::sync::AtomicU64;

type Words = [AtomicU64; 2];

/// What each of two ranks got, and then the first word.
fn race(first: fn(&Words) -> u64, second: fn(&Words) -> u64) -> [u64; 3] {
    let words = Arc::new(Words::default());
    let shared = words.clone();
    let other = thread::spawn(move || second(&shared));
    [first(&words), other.join().unwrap(), get(&words, 0)]
}

fn put(words: &Words, word: usize) {
    Memory(words).perform(Action::Put, 8 * word, &1u64.to_le_bytes(), &mut []);
}

fn get(words: &Words, word: usize) -> u64 {
    let mut found = [0; 8];
    Memory(words).perform(Action::Get, 8 * word, &[], &mut found);
    u64::from_le_bytes(found)
}

#[test]
fn whoever_gets_a_flag_gets_what_was_put_before_it() {
    loom::model(|| {
        let write = |words: &Words| {
            (0..2).for_each(|word| put(words, word));
            0
        };
        assert_ne!(race(|words| get(words, 1) << 1 | get(words, 0), write)[0], 0b10);
    });
}

#[test]
fn a_put_that_has_ended_is_seen_by_all() {
    fn put_and_get<const OWN: usize>(words: &Words) -> u64 {
        put(words, OWN);
        get(words, 1 - OWN)
    }
    loom::model(|| assert_ne!(race(put_and_get::<0>, put_and_get::<1>)[..2], [0, 0]));
}

#[test]
fn narrow_elements_of_one_word_lose_no_update() {
    fn add_and_put<const AT: usize>(words: &Words) -> u64 {
        let mut old = [0];
        Memory(words).perform(Action::GetAccumulate(Update(Number::U8)), 0, &[1], &mut old);
        Memory(words).perform(Action::Put, AT, &[AT as u8], &mut []);
        old[0].into()
    }
    crate::check(3, || {
        let [first, second, word] = race(add_and_put::<1>, add_and_put::<2>);
        assert_eq!((first + second, word), (1, 0x02_01_02));
    });
}
