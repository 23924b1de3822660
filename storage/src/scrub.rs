//! Verifies the live records in segments, so that damage is found before a reader needs them.

use std::fmt;
use std::ops::Range;

use crate::disk::{Access, File};
use crate::engine::Engine;
use crate::segment::{FileKind, Lookup, Reader, Segment};
use crate::{Damage, LaneId, Position, Positions, Result, Store, format};

/// How much one step of a [`Scrub`] reads, unless one record is larger.
const STEP_BYTES: u64 = 1 << 20;

/// One pass over the segments of the durable queues; see [`Store::scrub`]. Each item is one step,
/// which reads about 1 MiB, so the caller sets the pace.
pub struct Scrub {
    store: Store,
    /// The positions that are left of each segment. The last is next.
    pending: Vec<(LaneId, Range<Position>)>,
    /// The segment of the last step. It has a sparse index of its own, which no reader then keeps.
    segment: Option<Segment>,
    damaged_records: u64,
    is_done: bool,
}

/// What one step of a [`Scrub`] has found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Scrubbed {
    /// The size of the records that it has verified.
    pub bytes: u64,
    /// The damaged records. They stay in their lanes until a read reaches them.
    pub damage: Vec<Damage>,
}

impl Store {
    /// Starts a pass that verifies every live record which is in a segment now. Reads and commits
    /// continue meanwhile. It reads from the disk, and not from the page cache.
    ///
    /// A pass starts at a random segment, so that passes which are cut short still reach them all.
    /// A [replica](crate::replication) also marks each damaged segment for healing.
    pub fn scrub(&self) -> Scrub {
        let mut pending = self.engine.state.lock().index.durable_segments();
        let start = format::new_salt() % pending.len().max(1) as u64;
        pending.rotate_left(start as usize);
        Scrub {
            store: self.clone(),
            pending,
            segment: None,
            damaged_records: 0,
            is_done: false,
        }
    }
}

impl Iterator for Scrub {
    /// After an error, the pass goes on with the next segment.
    type Item = Result<Scrubbed>;

    fn next(&mut self) -> Option<Result<Scrubbed>> {
        if let Some((lane, positions)) = self.pending.pop() {
            return Some(self.step(lane, positions));
        }
        if !std::mem::replace(&mut self.is_done, true) {
            let statistics = &mut self.store.engine.state.lock().statistics;
            statistics.scrubs += 1;
            statistics.scrub_damaged_records = self.damaged_records;
        }
        None
    }
}

impl Scrub {
    fn step(&mut self, lane: LaneId, positions: Range<Position>) -> Result<Scrubbed> {
        let engine = &self.store.engine;
        engine.state.lock().check_open()?;
        let Some((current, live)) = engine.live_in_segment(lane, positions.clone()) else {
            return Ok(Scrubbed::default());
        };
        let evict = |segment: &Segment| {
            let file = segment.open(&engine.layout.queues, Access::Read)?;
            file.inspect(File::evict);
            Ok(())
        };
        let is_same = |last: &Segment| (last.id, &last.bytes) == (current.id, &current.bytes);
        let segment = match self.segment.take().filter(is_same) {
            Some(segment) => segment,
            None => evict(&current).map(|()| current.without_index())?,
        };
        let (scrubbed, next) = engine.verify(lane, &segment, &live, STEP_BYTES)?;
        if next < positions.end {
            self.pending.push((lane, next..positions.end));
        }
        if next < segment.positions.end {
            self.segment = Some(segment);
        } else {
            evict(&segment)?;
        }
        let state = &mut *engine.state.lock();
        for damage in &scrubbed.damage {
            self.damaged_records += damage.records;
            if engine.options.replicated {
                let suspect = (lane, damage.positions.start);
                state.replica.suspects.insert(suspect);
            }
        }
        let statistics = &mut state.statistics;
        statistics.scrubbed_bytes += scrubbed.bytes;
        statistics.scrub_damaged_records =
            statistics.scrub_damaged_records.max(self.damaged_records);
        Ok(scrubbed)
    }
}

impl fmt::Debug for Scrub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scrub").field(&self.store).finish()
    }
}

impl Engine {
    /// The first segment that may hold any of these positions, and those of them that are live in it.
    pub(crate) fn live_in_segment(
        &self,
        lane: LaneId,
        positions: Range<Position>,
    ) -> Option<(Segment, Positions)> {
        let state = self.state.lock();
        let lane = state.index.lane(lane).ok()??;
        let segment = lane.segment_of(positions.start)?.clone();
        let mut live = Positions::default();
        live.insert_from(
            &lane.live,
            positions.start..positions.end.min(segment.positions.end),
        );
        Some((segment, live))
    }

    /// Verifies the `live` records of a segment until it has read `max_bytes`, and quarantines the
    /// damaged bytes. Also returns the position at which to go on.
    pub(crate) fn verify(
        &self,
        lane: LaneId,
        segment: &Segment,
        live: &Positions,
        max_bytes: u64,
    ) -> Result<(Scrubbed, Position)> {
        let dir = &self.layout.queues;
        let file = segment.open(dir, Access::Read)?;
        let reader = file
            .as_ref()
            .map(|file| Reader::new(dir, file, segment, max_bytes));
        let mut reader = reader.transpose()?;
        let mut scrubbed = Scrubbed::default();
        let mut checked = Position::MIN;
        let mut next = segment.positions.end;
        for position in live.each(segment.positions.clone()) {
            if position < checked {
                continue;
            }
            if scrubbed.bytes >= max_bytes {
                next = position;
                break;
            }
            let (end, bytes) = match reader
                .as_mut()
                .map(|one| one.record(position))
                .transpose()?
            {
                Some(Lookup::Found((record, _))) => {
                    scrubbed.bytes += crate::segment::footprint(record.payload.len(), 1);
                    continue;
                }
                Some(Lookup::Lost { end, bytes }) => (end, bytes),
                None => (segment.positions.end, segment.bytes.clone()),
            };
            checked = end;
            // The segment may have been rewritten or drained, and then unlinked.
            let now = self.live_in_segment(lane, position..end);
            let Some((_, lost)) =
                now.filter(|(now, lost)| now.id == segment.id && !lost.is_empty())
            else {
                continue;
            };
            let save = |file| self.layout.quarantine(file, segment.salt, bytes.clone());
            scrubbed.damage.push(Damage {
                lane,
                positions: position..end,
                records: lost.len(),
                path: dir.path().join(segment.id.file_name(FileKind::Records)),
                saved_copy: file.as_ref().map_or(Ok(None), save)?,
                bytes,
            });
        }
        reader.inspect(Reader::save_resume_point);
        Ok((scrubbed, next))
    }
}
