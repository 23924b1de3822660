//! Decides what becomes of a segment that has lost some of its records: flags flipped, or a rewrite.
//!
//! Both wait until removals from it have stopped, since a segment that is being drained is about to
//! be unlinked.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Maintenance;
use crate::engine::Engine;
use crate::format::BLOCK_BYTES;
use crate::manifest::{Manifest, StoredLane};
use crate::segment::{Segment, SegmentId};
use crate::{GcThresholds, LaneId, Result};

/// A segment has settled when it has lost nothing for this long.
const SETTLE_TIME: Duration = Duration::from_secs(2);

/// A segment that never settles is swept this often.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// One background sweep reads about this much, so that it does not hold up a checkpoint.
const SWEEP_BYTES: u64 = 16 << 20;

/// What looking at a file costs, in bytes read, however small it is.
const FILE_COST_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Sweep {
    /// Some of the segments that have settled by this time.
    Settled(Instant),
    /// Flips every flag that is due, and rewrites nothing.
    Flags,
    /// Rewrites every segment that holds a removed record.
    Everything,
}

#[derive(Clone, Copy)]
pub(super) struct Unsettled {
    lane: LaneId,
    first_removal: Instant,
    last_removal: Instant,
    due: Instant,
}

/// The segments that an earlier run may have left work on.
pub(super) fn survey(manifest: &Manifest) -> BTreeMap<SegmentId, Unsettled> {
    let now = Instant::now();
    let lanes = manifest
        .queues
        .iter()
        .flat_map(|(id, queue)| queue.lanes.iter().map(|lane| (id.lane(lane.number), lane)));
    lanes
        .flat_map(|(lane, stored)| {
            let unsettled = Unsettled {
                lane,
                first_removal: now,
                last_removal: now,
                due: now + SETTLE_TIME,
            };
            let thinned = stored
                .segments
                .iter()
                .filter(|segment| live_records(stored, segment) < segment.records);
            thinned.map(move |segment| (segment.id, unsettled))
        })
        .collect()
}

fn live_records(lane: &StoredLane, segment: &Segment) -> u64 {
    lane.live.count(segment.positions.clone())
}

/// Exact once the flags are flipped. Until then, records count as being of the mean size.
pub(super) fn live_bytes(lane: &StoredLane, segment: &Segment) -> u64 {
    let flagged_bytes = u128::from(segment.record_bytes().saturating_sub(segment.dead_bytes));
    let flagged = lane.flagged.count(segment.positions.clone());
    (flagged_bytes * u128::from(live_records(lane, segment)) / u128::from(flagged.max(1))) as u64
}

fn is_sparse(lane: &StoredLane, segment: &Segment, gc: GcThresholds) -> bool {
    let live_bytes = live_bytes(lane, segment);
    let under =
        |live: u64, all: u64| live.saturating_mul(100) < all.saturating_mul(gc.live_percent);
    let frees_a_block = segment.record_bytes().saturating_sub(live_bytes) >= BLOCK_BYTES;
    frees_a_block
        && (under(live_records(lane, segment), segment.records)
            || under(live_bytes, segment.record_bytes()))
}

impl Maintenance {
    /// Notes that a segment has lost records.
    pub(super) fn unsettle(&mut self, lane: LaneId, id: SegmentId, now: Instant) {
        let first_removal = self
            .unsettled
            .get(&id)
            .map_or(now, |known| known.first_removal);
        let due = (now + SETTLE_TIME).min(first_removal + LONGEST_WAIT);
        self.unsettled.insert(
            id,
            Unsettled {
                lane,
                first_removal,
                last_removal: now,
                due,
            },
        );
    }

    pub(super) fn next_sweep(&self) -> Option<Instant> {
        self.unsettled.values().map(|unsettled| unsettled.due).min()
    }

    pub(crate) fn sweep(&mut self, engine: &Engine, sweep: Sweep) -> Result<()> {
        // A summary must describe no records that a crash can still cut off their file.
        self.publish_changes(engine)?;
        let (now, mut budget) = match sweep {
            Sweep::Settled(now) => (Some(now), SWEEP_BYTES),
            Sweep::Flags => (None, u64::MAX),
            Sweep::Everything => {
                self.unsettled = survey(&self.manifest);
                (None, u64::MAX)
            }
        };
        let due = self
            .unsettled
            .iter()
            .filter(|(_, unsettled)| now.is_none_or(|now| unsettled.due <= now));
        for id in due.map(|(id, _)| *id).collect::<Vec<_>>() {
            let Some(unsettled) = self.unsettled.remove(&id) else {
                continue;
            };
            if self.pins.hold(id) {
                self.postpone(id, unsettled, SETTLE_TIME);
                continue;
            }
            match self.settle(engine, id, unsettled, sweep) {
                Ok(read_bytes) => budget = budget.saturating_sub(read_bytes + FILE_COST_BYTES),
                Err(error) if error.is_unreadable() => {
                    tracing::warn!(%error, "leaving a queue file as it is for now");
                    self.postpone(id, unsettled, LONGEST_WAIT);
                }
                Err(error) if error.is_shortage() => self.postpone(id, unsettled, SETTLE_TIME),
                Err(error) => return Err(error),
            }
            if budget == 0 {
                break;
            }
        }
        self.publish_changes(engine)
    }

    fn publish_changes(&mut self, engine: &Engine) -> Result<()> {
        if self.unpublished {
            self.publish(engine)
        } else {
            Ok(())
        }
    }

    fn postpone(&mut self, id: SegmentId, unsettled: Unsettled, delay: Duration) {
        let due = Instant::now() + delay;
        self.unsettled.insert(id, Unsettled { due, ..unsettled });
    }

    /// Takes a segment one step on, and returns how many bytes that read.
    fn settle(
        &mut self,
        engine: &Engine,
        id: SegmentId,
        unsettled: Unsettled,
        sweep: Sweep,
    ) -> Result<u64> {
        let (lane, gc) = (unsettled.lane, engine.options.gc);
        let Some(stored) = self.manifest.lane_mut(lane) else {
            return Ok(0);
        };
        let Some(place) = stored.segments.iter().position(|segment| segment.id == id) else {
            return Ok(0);
        };
        let segment = &stored.segments[place];
        let (sparse, bytes) = (is_sparse(stored, segment, gc), segment.record_bytes());
        let unflipped =
            stored.flagged.count(segment.positions.clone()) > live_records(stored, segment);
        let aged = unsettled.last_removal.checked_add(gc.age);
        let rewrite = match sweep {
            Sweep::Settled(now) => {
                sparse
                    && (segment.records > gc.records
                        || bytes > gc.bytes
                        || aged.is_some_and(|aged| aged <= now))
            }
            Sweep::Flags => false,
            Sweep::Everything => true,
        };
        if rewrite && self.rewrite(engine, lane, place)? {
            return Ok(bytes);
        }
        if unflipped {
            self.flip_flags(engine, lane, place)?;
        }
        // The flips have told how many bytes are dead, which may make it sparse after all.
        let again = if unflipped {
            Some(unsettled.due)
        } else {
            aged.filter(|_| sparse)
        };
        if let Some(due) = again.filter(|_| !rewrite) {
            self.unsettled.insert(
                id,
                Unsettled {
                    due,
                    first_removal: due,
                    ..unsettled
                },
            );
        }
        Ok(if unflipped { bytes } else { 0 })
    }
}
