//! Shared memory.

mod card;

pub(crate) use card::Card;
