//! The word that the store keeps beside a message: how often it has been returned, and what it waits for.

use std::ops::Range;

use mq_storage::{Attempts, Position};

use super::lane::Lane;
use crate::core::features::death::Reason;
use crate::core::journal::Journal;

/// The message waits for its next attempt.
const WAITING: u32 = 1 << 30;
/// Its own time to live has run out.
const OVERDUE: u32 = 1 << 29;
const MAX_COUNT: u32 = OVERDUE - 1;

/// A message that is condemned for one of these has this word. A start finds the other reasons again
/// by itself.
const MARKS: [(Reason, u32); 2] = [
    (Reason::Rejected, u32::MAX),
    (Reason::DeliveryLimit, u32::MAX - 1),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Word(pub u32);

impl Word {
    #[inline]
    pub(super) fn of(all: &Attempts, position: Position) -> Self {
        Self(if all.is_empty() { 0 } else { all.get(position) })
    }

    pub(super) fn condemned(reason: Reason) -> Option<Self> {
        let found = MARKS.into_iter().find(|(marked, _)| *marked == reason);
        found.map(|(_, word)| Self(word))
    }

    /// Why the message is to be dead-lettered, if it is.
    pub(super) fn doom(self) -> Option<Reason> {
        let marked = MARKS.into_iter().find(|(_, word)| *word == self.0);
        marked
            .map(|(reason, _)| reason)
            .or((self.0 & OVERDUE != 0).then_some(Reason::Expired))
    }

    #[inline]
    pub(super) fn count(self) -> u32 {
        self.0 & MAX_COUNT
    }

    pub(super) fn is_waiting(self) -> bool {
        self.0 & WAITING != 0 && self.doom().is_none()
    }

    pub(super) fn once_more(self) -> Self {
        Self((self.count() + 1).min(MAX_COUNT))
    }

    pub(super) fn waiting(self) -> Self {
        Self(self.count() | WAITING)
    }

    pub(super) fn ready(self) -> Self {
        Self(self.count())
    }

    pub(super) fn overdue(self) -> Self {
        Self(self.count() | OVERDUE)
    }
}

/// Whether a word that the store has says that its message waits for a retry.
pub(in crate::core) fn is_waiting(word: u32) -> bool {
    Word(word).is_waiting()
}

impl Lane {
    #[inline]
    pub(super) fn word(&self, position: Position) -> Word {
        Word::of(&self.attempts, position)
    }

    pub(super) fn set_word(
        &mut self,
        positions: Range<Position>,
        Word(word): Word,
        journal: &mut Journal,
    ) {
        self.attempts.set(positions.clone(), word);
        if self.id.queue.is_durable() {
            journal.commit.set_attempts(self.id, positions, word);
        }
    }
}
