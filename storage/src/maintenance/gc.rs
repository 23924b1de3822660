//! Garbage collection: rewrites a sparse segment, together with its small neighbours.
//!
//! The live records are copied to a `.tmp` file with a new id and salt, which is synced and then
//! renamed. The originals are unlinked only after a manifest that names the new segment is durable.
//! A crash at any point therefore leaves either all of the old segments or the new one.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Maintenance;
use super::sweep::live_bytes;
use crate::disk::Access;
use crate::engine::Engine;
use crate::manifest::StoredLane;
use crate::segment::{FileKind, Lookup, Reader, Segment, Writer};
use crate::{LaneId, Position, Record, Result, Sequence};

/// Intact copies of damaged records, from another replica.
type Copies = BTreeMap<Position, Record>;

impl Maintenance {
    /// Returns false if a live record is damaged. The segment then stays, so that a read can report
    /// and quarantine the damage.
    pub(super) fn rewrite(&mut self, engine: &Engine, lane: LaneId, index: usize) -> Result<bool> {
        let Some(stored) = self.manifest.lane_mut(lane) else {
            return Ok(false);
        };
        let indices = with_neighbours(stored, index, engine.options.segment_bytes / 4);
        self.replace(engine, lane, indices, None)
    }

    /// Rewrites the segment that has lost the records of which these are copies.
    pub(crate) fn heal(&mut self, engine: &Engine, lane: LaneId, copies: &Copies) -> Result<()> {
        let segments = self
            .manifest
            .lane_mut(lane)
            .map_or(&[][..], |stored| &stored.segments);
        let has_lost = |segment: &Segment| copies.range(segment.positions.clone()).next().is_some();
        if let Some(index) = segments.iter().position(has_lost) {
            self.replace(engine, lane, index..index + 1, Some(copies))?;
            self.publish(engine)?;
        }
        Ok(())
    }

    /// With `copies`, a damaged record is replaced by its copy, or else by an empty record that is
    /// damaged too.
    fn replace(
        &mut self,
        engine: &Engine,
        lane: LaneId,
        indices: Range<usize>,
        copies: Option<&Copies>,
    ) -> Result<bool> {
        let id = self.manifest.next_segment;
        let merged = match self.copy_live(engine, lane, indices.clone(), copies) {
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
        copies: Option<&Copies>,
    ) -> Result<Option<Segment>> {
        let dir = engine.layout.segments_of(lane.queue);
        let mut writer = self.start_segment(engine, lane, FileKind::Temporary)?;
        let Some(stored) = self.manifest.lane_mut(lane) else {
            return Ok(None);
        };
        for segment in &stored.segments[indices.clone()] {
            if !copy_segment(engine, lane, stored, segment, copies, &mut writer)? {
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
    copies: Option<&Copies>,
    writer: &mut Writer,
) -> Result<bool> {
    let dir = engine.layout.segments_of(lane.queue);
    let file = segment.open(dir, Access::Read)?;
    let reader = file
        .as_ref()
        .map(|file| Reader::new(dir, file, segment, segment.record_bytes()));
    let mut reader = reader.transpose()?;
    for position in stored.live.each(segment.positions.clone()) {
        let found = reader
            .as_mut()
            .map(|reader| reader.record(position))
            .transpose()?;
        match (found, copies.map(|copies| copies.get(&position))) {
            (Some(Lookup::Found((record, crc))), _) => {
                writer.push(position, record.sequence, &record.payload, crc)?
            }
            (_, Some(Some(copy))) => writer.push(
                position,
                copy.sequence,
                &copy.payload,
                crc32fast::hash(&copy.payload),
            )?,
            // The manifest requires a record at each live position.
            (_, Some(None)) => {
                writer.push(position, Sequence::default(), &[], !crc32fast::hash(&[]))?
            }
            (_, None) => {
                if engine.options.replicated && lane.queue.is_durable() {
                    engine
                        .state
                        .lock()
                        .replica
                        .suspects
                        .insert((lane, position));
                }
                return Ok(false);
            }
        }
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
