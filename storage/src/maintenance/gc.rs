//! Garbage collection: rewrites a sparse segment, together with its small neighbours.
//!
//! The live records are copied to a `.tmp` file with a new id and salt, which is synced and then
//! renamed. The originals are unlinked only after a manifest that names the new segment is durable.
//! A crash at any point therefore leaves either all of the old segments or the new one.

use std::ops::Range;

use super::Maintenance;
use super::sweep::live_bytes;
use crate::disk::Access;
use crate::engine::Engine;
use crate::manifest::StoredLane;
use crate::segment::{FileKind, Lookup, Reader, Segment, Writer};
use crate::{LaneId, Result};

impl Maintenance {
    /// Returns false if a live record is damaged. The segment then stays, so that a read can report
    /// and quarantine the damage.
    pub(super) fn rewrite(&mut self, engine: &Engine, lane: LaneId, index: usize) -> Result<bool> {
        let Some(stored) = self.manifest.lane_mut(lane) else {
            return Ok(false);
        };
        let indices = with_neighbours(stored, index, engine.options.segment_bytes / 4);
        let id = self.manifest.next_segment;
        let merged = match self.copy_live(engine, lane, indices.clone()) {
            Ok(Some(merged)) => merged,
            failed => {
                self.discard(lane.queue, id);
                return failed.map(|_| false);
            }
        };

        let Some(stored) = self.manifest.lane_mut(lane) else {
            return Ok(false);
        };
        let covered = stored.segments[indices.start].positions.start
            ..stored.segments[indices.end - 1].positions.end;
        stored.flagged.remove(covered.clone());
        stored.flagged.insert_from(&stored.live, covered);
        let replaced: Vec<_> = stored
            .segments
            .splice(indices, [merged])
            .map(|segment| segment.id)
            .collect();
        self.expose_segments(engine, lane);
        engine.state.lock().statistics.rewrites += 1;
        for id in replaced {
            self.discard(lane.queue, id);
        }
        Ok(true)
    }

    fn copy_live(
        &mut self,
        engine: &Engine,
        lane: LaneId,
        indices: Range<usize>,
    ) -> Result<Option<Segment>> {
        let dir = engine.layout.segments_of(lane.queue);
        let mut writer = self.start_segment(engine, lane, FileKind::Temporary)?;
        let Some(stored) = self.manifest.lane_mut(lane) else {
            return Ok(None);
        };
        for segment in &stored.segments[indices] {
            if !copy_segment(engine, lane, stored, segment, &mut writer)? {
                return Ok(None);
            }
        }
        let (merged, file) = writer.finish()?;
        if lane.queue.is_durable() {
            file.sync()?;
        }
        dir.rename(
            &merged.id.file_name(FileKind::Temporary),
            &merged.id.file_name(FileKind::Records),
        )?;
        Ok(Some(merged))
    }
}

fn copy_segment(
    engine: &Engine,
    lane: LaneId,
    stored: &StoredLane,
    segment: &Segment,
    writer: &mut Writer,
) -> Result<bool> {
    let dir = engine.layout.segments_of(lane.queue);
    let Some(file) = segment.open(dir, Access::Read)? else {
        return Ok(false);
    };
    let mut reader = Reader::new(dir, &file, segment, segment.record_bytes())?;
    for position in stored.live.each(segment.positions.clone()) {
        let Lookup::Found((record, payload_crc)) = reader.record(position)? else {
            return Ok(false);
        };
        writer.push(position, record.sequence, &record.payload, payload_crc)?;
    }
    Ok(true)
}

/// Extends `index` to the neighbouring segments that fit into `max_bytes` together with it. A
/// neighbour counts at its full size, so that a large one that is still being drained is not
/// rewritten.
fn with_neighbours(lane: &StoredLane, index: usize, max_bytes: u64) -> Range<usize> {
    let mut total = live_bytes(lane, &lane.segments[index]);
    let mut fits = |segment: &&Segment| {
        let fits = total + segment.record_bytes() <= max_bytes;
        total += if fits { segment.record_bytes() } else { 0 };
        fits
    };
    let before = lane.segments[..index].iter().rev().take_while(&mut fits);
    let start = index - before.count();
    let after = lane.segments[index + 1..].iter().take_while(&mut fits);
    start..index + 1 + after.count()
}
