//! What is known of one lane.

use std::ops::Range;

use super::tail::Tail;
use crate::segment::Segment;
use crate::{Attempts, LaneId, Position, Positions};

/// A lane, as of the commits that have been reached.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaneStatus {
    /// Which lane it is.
    pub lane: LaneId,
    /// The positions of its records.
    pub live: Positions,
    /// The position after the last one that was ever appended.
    pub end: Position,
    /// Records from here on have certainly not been handed out, provided that the reader commits a
    /// higher mark before it goes past this one. After a crash it tells which records may have been
    /// seen. The store only keeps it; it is 0 until it is set, and at most `end` after a start.
    pub delivery_mark: Position,
    /// A number that the caller keeps with the lane, such as the total size of its records, so that
    /// nothing has to be counted after a start. It is 0 until it is set.
    pub tally: u64,
    /// The counts that the caller has given its records.
    pub attempts: Attempts,
}

/// What the caller keeps with a lane.
#[derive(Clone, Default)]
pub(crate) struct Notes {
    pub delivery_mark: Position,
    pub tally: u64,
    pub attempts: Attempts,
}

#[derive(Default)]
pub(crate) struct Lane {
    pub number: u16,
    /// The position of the next append, counting commits that are not reached yet.
    pub next: Position,
    pub end: Position,
    pub live: Positions,
    pub notes: Notes,
    /// In rising order. They hold the live records before the tail.
    pub segments: Vec<Segment>,
    pub tail: Tail,
}

impl Lane {
    pub(crate) fn status(&self, lane: LaneId) -> LaneStatus {
        let Notes {
            delivery_mark,
            tally,
            attempts,
        } = self.notes.clone();
        LaneStatus {
            lane,
            live: self.live.clone(),
            end: self.end,
            delivery_mark,
            tally,
            attempts,
        }
    }

    /// Where the files end and the tail begins.
    pub(crate) fn stored_end(&self) -> Position {
        self.tail.start().unwrap_or(self.end)
    }

    /// Returns how many records went.
    pub(crate) fn remove(&mut self, positions: &Range<Position>) -> u64 {
        let removed = self.live.remove(positions.clone());
        if removed > 0 {
            self.tail.prune(positions, &self.live);
            self.notes.attempts.set(positions.clone(), 0);
        }
        removed
    }

    /// The segment that holds a live record before the tail.
    pub(crate) fn segment_of(&self, position: Position) -> Option<&Segment> {
        self.segments.get(
            self.segments
                .partition_point(|segment| segment.positions.end <= position),
        )
    }
}
