//! A rank's part of a window, and the operations on it. Both paths end here.
//!
//! The memory is only ever seen as `[AtomicU64]`, because racing atomics of different widths are
//! undefined too. A narrower element is changed by a compare-and-swap on the word that holds it.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::update::{Number, Rule, Update, bits};
use crate::sys::sync::{AtomicU64, fence};

pub(super) const WORD: usize = size_of::<u64>();
/// Words copied between two checks of the loop's end: a cache line.
const LINE: usize = 8;

const _: () = assert!(cfg!(target_endian = "little"), "a word's first bytes are its low bits");

/// What an operation does to its bytes of the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Put,
    Get,
    Accumulate(Update),
    GetAccumulate(Update),
    /// On one element. The input is the expected value, and then the new one.
    CompareAndSwap(Number),
}

impl Action {
    /// The bytes that it takes from the origin, if it covers `len` of the window's.
    #[inline(always)]
    pub fn input_len(self, len: usize) -> usize {
        match self {
            Self::Get => 0,
            Self::CompareAndSwap(_) => 2 * len,
            Self::Put | Self::Accumulate(_) | Self::GetAccumulate(_) => len,
        }
    }

    /// The bytes that it gives back.
    #[inline(always)]
    pub fn output_len(self, len: usize) -> usize {
        if matches!(self, Self::Put | Self::Accumulate(_)) { 0 } else { len }
    }

    /// Whether `bytes` are whole, aligned elements, and as many as it can take.
    #[inline(always)]
    pub fn fits(self, bytes: &Range<usize>) -> bool {
        match self {
            Self::Put | Self::Get => true,
            Self::Accumulate(update) | Self::GetAccumulate(update) => {
                (bytes.start | bytes.end).is_multiple_of(update.number().size())
            }
            Self::CompareAndSwap(number) => {
                bytes.start.is_multiple_of(number.size()) && bytes.len() == number.size()
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Memory<'a>(pub &'a [AtomicU64]);

impl Memory<'_> {
    /// Does `action` from byte `at` on. It must fit, and get the input and output that it asks for.
    #[inline(always)]
    pub fn perform(self, action: Action, at: usize, input: &[u8], output: &mut [u8]) {
        match action {
            Action::Put => self.write(at, input),
            Action::Get => self.read(at, output),
            Action::Accumulate(update) => {
                let size = update.number().size();
                for (index, operand) in input.chunks_exact(size).enumerate() {
                    self.update(at + index * size, update, bits(operand));
                }
            }
            Action::GetAccumulate(update) => {
                let size = update.number().size();
                for from in (0..input.len() / size).map(|index| index * size) {
                    let old = self.update(at + from, update, bits(&input[from..from + size]));
                    output[from..from + size].copy_from_slice(&old.to_le_bytes()[..size]);
                }
            }
            Action::CompareAndSwap(number) => {
                let size = number.size();
                let (expected, new) = (bits(&input[..size]), bits(&input[size..]));
                let old = self.change(at, size, |old| (old == expected).then_some(new));
                output.copy_from_slice(&old.to_le_bytes()[..size]);
            }
        }
    }

    /// Returns the element's old value.
    #[inline(always)]
    fn update(self, at: usize, update: Update, operand: u64) -> u64 {
        let (word, size) = (&self.0[at / WORD], update.number().size());
        match (update.number(), update.rule()) {
            (Number::U64 | Number::I64, Rule::Sum) => word.fetch_add(operand, SeqCst),
            (_, Rule::Replace) if size == WORD => word.swap(operand, SeqCst),
            (_, Rule::NoOp) => self.change(at, size, |_| None),
            _ => self.change(at, size, |old| Some(update.apply(old, operand))),
        }
    }

    /// Replaces `len` bytes of one word with what `next` makes of them, and returns the old ones.
    #[inline(always)]
    fn change(self, at: usize, len: usize, next: impl Fn(u64) -> Option<u64>) -> u64 {
        let (word, shift, mask) = (&self.0[at / WORD], at % WORD * 8, u64::MAX >> (64 - len * 8));
        let mut seen = word.load(SeqCst);
        while let Some(new) = next(seen >> shift & mask) {
            let merged = seen & !(mask << shift) | new << shift;
            match word.compare_exchange_weak(seen, merged, SeqCst, SeqCst) {
                Ok(_) => break,
                Err(now) => seen = now,
            }
        }
        seen >> shift & mask
    }

    #[inline]
    fn write(self, at: usize, bytes: &[u8]) {
        // Whoever reads these bytes also sees this rank's earlier operations.
        fence(Release);
        let (head, rest) = bytes.split_at(head_len(at, bytes.len()));
        let (whole, tail) = rest.as_chunks::<WORD>();
        for (at, edge) in [(at, head), (at + bytes.len() - tail.len(), tail)] {
            if !edge.is_empty() {
                self.change(at, edge.len(), |_| Some(bits(edge)));
            }
        }
        let (lines, last) = self.0[at.div_ceil(WORD)..][..whole.len()].as_chunks::<LINE>();
        let (new_lines, new_last) = whole.as_chunks::<LINE>();
        for (line, new) in lines.iter().zip(new_lines) {
            store(line, new);
        }
        store(last, new_last);
        // The end of a put means that everyone can see it.
        fence(SeqCst);
    }

    #[inline]
    fn read(self, at: usize, bytes: &mut [u8]) {
        let end = at + bytes.len();
        let (head, rest) = bytes.split_at_mut(head_len(at, bytes.len()));
        let (whole, tail) = rest.as_chunks_mut::<WORD>();
        for (at, edge) in [(at, head), (end - tail.len(), tail)] {
            if !edge.is_empty() {
                let found = self.change(at, edge.len(), |_| None);
                edge.copy_from_slice(&found.to_le_bytes()[..edge.len()]);
            }
        }
        let (lines, last) = self.0[at.div_ceil(WORD)..][..whole.len()].as_chunks::<LINE>();
        let (found_lines, found_last) = whole.as_chunks_mut::<LINE>();
        for (line, found) in lines.iter().zip(found_lines) {
            load(line, found);
        }
        load(last, found_last);
        // Later operations see all that came before the values just read.
        fence(Acquire);
    }
}

/// How many of the `len` bytes at `at` come before the first whole word.
#[inline]
fn head_len(at: usize, len: usize) -> usize {
    len.min(at.next_multiple_of(WORD) - at)
}

#[inline(always)]
fn store(words: &[AtomicU64], new: &[[u8; WORD]]) {
    for (word, new) in words.iter().zip(new) {
        word.store(u64::from_le_bytes(*new), Relaxed);
    }
}

#[inline(always)]
fn load(words: &[AtomicU64], found: &mut [[u8; WORD]]) {
    for (word, found) in words.iter().zip(found) {
        *found = word.load(Relaxed).to_le_bytes();
    }
}
