//! Validates a decoded manifest.
//!
//! The engine uses the manifest's numbers as indices, loop bounds and allocation sizes. A checksum
//! proves only that they were read as written, so a manifest that contradicts itself is treated as
//! damaged.

use std::collections::BTreeSet;

use crate::format::{BLOCK_BYTES, MAX_COUNT};
use crate::manifest::{Manifest, StoredLane};
use crate::segment::{RECORD_HEADER_BYTES, Segment};
use crate::wal::{Extent, files_of};
use crate::{CommitNumber, Positions};

impl Manifest {
    pub(crate) fn is_valid(&self) -> bool {
        let counts = [
            self.generation,
            self.synced.0,
            self.next_sequence.0,
            self.next_segment.0,
        ];
        counts.into_iter().all(|count| count < MAX_COUNT)
            && self.has_valid_wal()
            && self.has_valid_queues()
    }

    fn has_valid_wal(&self) -> bool {
        let replays = !self.wal.is_empty() || self.replay_after.index == self.synced;
        let retained = self.retained.iter().map(|extent| extent.start.next);
        let mut salts = BTreeSet::new();
        let mut files = BTreeSet::new();
        replays
            && [self.replay_after.index, self.applied.index, self.synced].is_sorted()
            && self.attachments.last() <= self.applied.index
            && [CommitNumber(0)]
                .into_iter()
                .chain(retained)
                .chain([self.replay_after.index.next()])
                .is_sorted_by(|one, next| one < next)
            && files_of(&self.wal).all(|extent| files.insert(extent.file))
            && (self.wal.iter()).all(|extent| is_valid_extent(extent) && salts.insert(extent.salt))
    }

    fn has_valid_queues(&self) -> bool {
        let mut files = BTreeSet::from_iter(&self.garbage);
        let mut durable = self.queues.iter().filter(|(id, _)| id.is_durable());
        durable.all(|(id, queue)| {
            let mut segments = queue.lanes.iter().flat_map(|lane| &lane.segments);
            id.number() < self.next_queue
                && queue
                    .lanes
                    .is_sorted_by(|one, next| one.number < next.number)
                && queue.lanes.iter().all(is_valid_lane)
                && segments
                    .all(|segment| segment.id < self.next_segment && files.insert(&segment.id))
        })
    }
}

/// `start` may exceed `end`, after a commit that was larger than the file.
fn is_valid_extent(extent: &Extent) -> bool {
    let is_boundary = |offset: u64| {
        (BLOCK_BYTES..MAX_COUNT).contains(&offset) && offset.is_multiple_of(BLOCK_BYTES)
    };
    [extent.start, extent.end, extent.file_bytes]
        .into_iter()
        .all(is_boundary)
        && extent.end <= extent.file_bytes
        && extent.file_bytes > BLOCK_BYTES
        && extent.file.0 < MAX_COUNT
}

fn is_valid_lane(lane: &StoredLane) -> bool {
    let segments = &lane.segments;
    let is_stored = |set: &Positions| {
        let in_files = segments
            .iter()
            .map(|segment| set.count(segment.positions.clone()).min(segment.records));
        in_files.sum::<u64>() == set.len()
    };
    lane.end.0 < MAX_COUNT
        && segments.iter().all(is_valid_segment)
        && segments.is_sorted_by(|one, next| one.positions.end <= next.positions.start)
        && segments
            .last()
            .is_none_or(|last| last.positions.end <= lane.end)
        && is_stored(&lane.live)
        && is_stored(&lane.flagged)
        && lane
            .metadata
            .attempts
            .iter()
            .all(|(_, counted)| counted.len() <= lane.live.len())
}

fn is_valid_segment(segment: &Segment) -> bool {
    !segment.positions.is_empty()
        && segment.bytes.end < MAX_COUNT
        && segment.dead_bytes < MAX_COUNT
        && segment.records <= segment.record_bytes() / RECORD_HEADER_BYTES as u64
}
