//! The ready messages of one lane.

use std::ops::Range;

use mq_storage::{Budget, LaneId, LaneStatus, Position, Positions, Sequence};

use super::mark::Mark;
use super::read_ahead::{Sources, Window};
use super::{LaneIndex, Stop};
use crate::core::journal::Journal;
use crate::core::outbox::OVERHEAD_BYTES;
use crate::core::{Delivery, Mechanism, QueueKey};

pub(super) struct Lane {
    pub id: LaneId,
    /// Live in the store, or about to be, and held by no channel.
    pub ready: Positions,
    /// The position that the next message gets.
    pub end: Position,
    pub mark: Mark,
    pub window: Window,
}

impl Lane {
    pub(super) fn new(id: LaneId) -> Self {
        Self {
            id,
            ready: Positions::default(),
            end: Position::MIN,
            mark: Mark::new(id, Position::MIN),
            window: Window::default(),
        }
    }

    pub(super) fn restore(stored: LaneStatus) -> Self {
        let mark = Mark::new(stored.lane, stored.delivery_mark);
        Self {
            ready: stored.live,
            end: stored.end,
            mark,
            ..Self::new(stored.lane)
        }
    }

    pub(super) fn mechanism(&self) -> Mechanism {
        Mechanism::from_bits(self.id.number as u8)
    }

    /// The sequence of the first ready message; `None` while that is not at hand.
    #[inline]
    pub(super) fn head(
        &mut self,
        index: LaneIndex,
        wanted: Budget,
        sources: &mut Sources<'_>,
    ) -> Option<Sequence> {
        let first = self.ready.first()?;
        Some(
            self.window
                .seek(self.id, index, first, wanted, sources)?
                .sequence,
        )
    }

    /// Takes the head, and what follows it without a gap and was published `before`.
    #[inline]
    pub(super) fn take(
        &mut self,
        index: LaneIndex,
        before: Sequence,
        budget: &mut Budget,
        sources: &mut Sources<'_>,
        out: &mut Vec<Delivery>,
        mut next_tag: impl FnMut() -> u64,
    ) -> Result<Range<Position>, Stop> {
        let stretch = self.ready.ranges(Position::MIN..self.mark.allowed()).next();
        let Some(stretch) = stretch else {
            self.mark.note_stall();
            self.lead_mark(sources.queue, index, sources.journal);
            return Err(Stop::Waiting);
        };
        let (mut next, delivered) = (stretch.start, self.mark.delivered());
        out.reserve(budget.records.min(self.window.len()));
        while budget.records > 0
            && budget.bytes > 0
            && next < stretch.end
            && let Some(record) = self
                .window
                .pop_if(|record| record.position == next && record.sequence <= before)
        {
            budget.records -= 1;
            budget.bytes = budget
                .bytes
                .saturating_sub(record.payload.len() + OVERHEAD_BYTES);
            out.push(Delivery {
                tag: next_tag(),
                redelivered: next < delivered,
                envelope: record.payload,
            });
            next += 1;
        }
        let taken = stretch.start..next;
        self.ready.remove(taken.clone());
        self.mark.note_delivery(&taken);
        self.lead_mark(sources.queue, index, sources.journal);
        self.window.read_on(self.id, index, &self.ready, sources);
        Ok(taken)
    }

    /// Keeps the delivery mark ahead of the deliveries.
    #[inline]
    pub(super) fn lead_mark(&mut self, queue: QueueKey, index: LaneIndex, journal: &mut Journal) {
        if self.mark.is_behind(self.end) {
            let next = self.ready.first().unwrap_or(self.end);
            self.mark.lead(self.id, queue, index, next, journal);
        }
    }
}
