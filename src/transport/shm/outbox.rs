//! The sending end of the ring to one neighbour.

use std::collections::VecDeque;

use super::inbox::Producer;
use super::ring::FRONT;
use crate::buffer::Sheet;
use crate::buffer::pool::Pool;
use crate::region::Region;
use crate::sys::copy::STREAMABLE;
use crate::wire::{Head, MAX_PAYLOAD};

/// From this length up a payload goes in a [`Sheet`], since the ring comes round too soon for it.
const IN_SHEET: usize = STREAMABLE;

pub(super) struct Outbox {
    producer: Producer,
    pool: &'static Pool,
    /// Oldest first, each with the number of records up to the last that uses it. The ring's room
    /// bounds them, since a payload counts as its record's back wherever it is.
    sheets: VecDeque<(Sheet, u32)>,
    /// Frames that found the ring full, oldest first.
    backlog: VecDeque<(Head, Box<[u8]>)>,
    /// Whether anybody is left to read frames.
    pub is_open: bool,
}

impl Outbox {
    pub fn new(producer: Producer, pool: &'static Pool) -> Self {
        Self { producer, pool, sheets: VecDeque::new(), backlog: VecDeque::new(), is_open: true }
    }

    /// False if the frame went to the backlog.
    #[inline(always)]
    pub fn send(&mut self, head: Head, payload: &[u8]) -> bool {
        let sent = self.backlog.is_empty() && self.push(&head, payload);
        if !sent {
            self.backlog.push_back((head, payload.into()));
        }
        sent
    }

    /// Moves frames from the backlog to the ring. True if any moved.
    pub fn flush(&mut self) -> bool {
        let before = self.backlog.len();
        while let Some((head, payload)) = self.backlog.pop_front() {
            if !self.push(&head, &payload) {
                self.backlog.push_front((head, payload));
                break;
            }
        }
        self.backlog.len() < before
    }

    /// A record's front holds all of a frame if it can, and else the head. A head that is too long
    /// for it has no payload, and goes in the back.
    #[inline(always)]
    fn push(&mut self, head: &Head, payload: &[u8]) -> bool {
        match head.as_bytes() {
            head if head.len() + payload.len() <= FRONT => self.producer.push([head, payload], &[]),
            head if payload.len() >= IN_SHEET => self.push_in_sheet(head, payload),
            head if head.len() <= FRONT => self.producer.push([head, &[]], payload),
            head => self.producer.push([&[], &[]], head),
        }
    }

    /// The front holds the head, and then the payload's offset in our segment.
    #[inline(never)]
    fn push_in_sheet(&mut self, head: &[u8], payload: &[u8]) -> bool {
        if !self.producer.has_room(payload.len()) {
            return false;
        }
        let Some((piece, offset)) = self.cut(payload.len()) else {
            return self.producer.push([head, &[]], payload);
        };
        piece.publish(payload);
        self.producer.push_padded([head, &offset.to_le_bytes()], &[], payload.len())
    }

    /// Memory for the next record's payload, and its offset, unless the pool has run out.
    fn cut(&mut self, len: usize) -> Option<(Region, u64)> {
        let pushed = self.producer.pushed().wrapping_add(1);
        loop {
            if let Some((sheet, last_use)) = self.sheets.back_mut()
                && let Some(piece) = sheet.cut(len)
            {
                *last_use = pushed;
                return Some((piece, self.pool.offset_of(piece)?));
            }
            while self.sheets.front().is_some_and(|&(_, count)| self.producer.is_freed(count)) {
                self.sheets.pop_front();
            }
            self.sheets.push_back((Sheet::new(self.pool, len).ok()?, pushed));
        }
    }

    /// Gets ready for another payload of `len` bytes.
    #[inline(always)]
    pub fn prepare(&self, len: usize) {
        match len {
            ..=FRONT => {}
            IN_SHEET.. => self.sheets.back().iter().for_each(|(sheet, _)| sheet.prepare(len)),
            _ => self.producer.prepare(len),
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.backlog.is_empty()
    }

    pub fn has_room(&mut self) -> bool {
        self.is_flushed() && self.producer.has_room(MAX_PAYLOAD)
    }

    /// The sheets stay, since the neighbour may not have read them yet.
    pub fn close(&mut self) {
        self.is_open = false;
        self.backlog = VecDeque::new();
    }
}
