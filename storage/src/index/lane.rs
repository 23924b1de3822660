//! The in-memory state of one lane.

use std::ops::Range;

use super::tail::Tail;
use crate::segment::{RECORD_HEADER_BYTES, Segment};
use crate::{Attempts, LaneId, Position, Positions};

/// A lane's state, as of the last applied commit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaneStatus {
    /// Which lane it is.
    pub lane: LaneId,
    /// The positions of its records.
    pub live: Positions,
    /// The position after the last one that was ever appended.
    pub end: Position,
    /// A high-water mark for deliveries, which the caller maintains. If the reader commits a higher
    /// mark before it delivers past this one, then after a crash only records below the mark can
    /// have been delivered. The store only stores the mark. It is 0 until it is set, and at most
    /// `end` after a restart.
    pub delivery_mark: Position,
    /// A counter that the caller stores with the lane, such as the total size of its records, so
    /// that nothing has to be recounted after a restart. It is 0 until it is set.
    pub tally: u64,
    /// The attempt count that the caller has set for each record.
    pub attempts: Attempts,
}

/// The values that the caller stores with a lane. The public API calls the counter a tally.
#[derive(Clone, Default)]
pub(crate) struct LaneMetadata {
    pub delivery_mark: Position,
    pub counter: u64,
    pub attempts: Attempts,
}

#[derive(Default)]
pub(crate) struct Lane {
    pub number: u16,
    /// The position of the next append, counting commits that are submitted but not yet applied.
    pub next: Position,
    /// The delivery mark that an earlier reader has left in the log; 0 once another is set. If it is
    /// beyond `next`, it counts as the lane's end, and the next commit that appends logs that.
    pub inherited_mark: Position,
    pub end: Position,
    pub live: Positions,
    pub metadata: LaneMetadata,
    /// In ascending order of position. They hold the live records that precede the tail.
    pub segments: Vec<Segment>,
    pub tail: Tail,
    /// The live records that a read has reported as damaged. Later reads skip them.
    pub damaged: Option<Box<Positions>>,
}

impl Lane {
    pub(crate) fn status(&self, lane: LaneId) -> LaneStatus {
        LaneStatus {
            lane,
            live: self.live.clone(),
            end: self.end,
            delivery_mark: if self.inherited_mark > self.next {
                self.metadata.delivery_mark.min(self.end)
            } else {
                self.metadata.delivery_mark
            },
            tally: self.metadata.counter,
            attempts: self.metadata.attempts.clone(),
        }
    }

    /// See [`Store::live_bytes`](crate::Store::live_bytes).
    pub(crate) fn live_bytes(&self) -> u64 {
        let in_segments = self.segments.iter().map(|segment| {
            (
                segment.positions.clone(),
                segment.records,
                segment.record_bytes(),
            )
        });
        let in_tail = self.tail.batches().map(|batch| {
            let bytes: usize = batch
                .slots
                .iter()
                .map(|slot| RECORD_HEADER_BYTES + slot.bytes().len())
                .sum();
            (batch.positions(), batch.slots.len() as u64, bytes as u64)
        });
        let live_part = |(positions, records, bytes): (_, u64, u64)| {
            bytes / records.max(1) * self.live.count(positions)
        };
        in_segments.chain(in_tail).map(live_part).sum()
    }

    /// The position at which the segments end and the tail begins.
    pub(crate) fn stored_end(&self) -> Position {
        self.tail.start().unwrap_or(self.end)
    }

    /// Returns how many records were removed.
    pub(crate) fn remove(&mut self, positions: &Range<Position>) -> u64 {
        let removed = self.live.remove(positions.clone());
        if removed > 0 {
            self.tail.prune(positions, &self.live);
            self.metadata.attempts.set(positions.clone(), 0);
            self.damaged.take_if(|damaged| {
                damaged.remove(positions.clone());
                damaged.is_empty()
            });
        }
        removed
    }

    /// How many live records in a range have not been reported as damaged.
    pub(crate) fn unreported(&self, positions: &Range<Position>) -> u64 {
        let reported = self.damaged.as_ref();
        self.live.count(positions.clone()) - reported.map_or(0, |all| all.count(positions.clone()))
    }

    /// Returns how many records had not been reported before.
    pub(crate) fn report_damage(&mut self, positions: &Range<Position>) -> u64 {
        let records = self.unreported(positions);
        if records > 0 {
            let damaged = self.damaged.get_or_insert_default();
            damaged.insert_from(&self.live, positions.clone());
        }
        records
    }

    /// The segment that holds a live record before the tail.
    pub(crate) fn segment_of(&self, position: Position) -> Option<&Segment> {
        let is_before = |segment: &Segment| segment.positions.end <= position;
        self.segments.get(self.segments.partition_point(is_before))
    }
}
