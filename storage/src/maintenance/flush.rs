//! Flushes a lane's live records from memory to its segments.

use std::sync::Arc;

use super::Maintenance;
use crate::disk::File;
use crate::engine::Engine;
use crate::index::RecordBatch;
use crate::segment::{FileKind, Segment, SegmentId, Writer};
use crate::{LaneId, Positions, Result};

impl Maintenance {
    /// Writes the records and adds them to the lane in the manifest. On failure, adds none of them.
    pub(super) fn flush(
        &mut self,
        engine: &Engine,
        lane: LaneId,
        batches: &[Arc<RecordBatch>],
        live: &Positions,
    ) -> Result<()> {
        let first_new = self.manifest.next_segment;
        let written = match self.write_batches(engine, lane, batches, live) {
            Ok(written) => written,
            Err(error) => {
                for id in first_new.0..self.manifest.next_segment.0 {
                    self.discard(lane.queue, SegmentId(id));
                }
                return Err(error);
            }
        };
        for (segment, file) in written {
            if let Some(stored) = self.manifest.lane_mut(lane) {
                let fresh = segment.positions.start.max(batches[0].first)..segment.positions.end;
                stored.flagged.insert_from(live, fresh);
                stored.flagged.shrink();
                stored.segments.pop_if(|last| last.id == segment.id);
                stored.segments.reserve_exact(1);
                stored.segments.push(segment);
            }
            if lane.queue.is_durable() {
                self.unsynced.add(file)?;
            }
        }
        Ok(())
    }

    fn write_batches(
        &mut self,
        engine: &Engine,
        lane: LaneId,
        batches: &[Arc<RecordBatch>],
        live: &Positions,
    ) -> Result<Vec<(Segment, File)>> {
        let is_full = |length: u64| length >= engine.options.segment_bytes;
        let last = self
            .manifest
            .lane_mut(lane)
            .and_then(|stored| stored.segments.last());
        let dir = engine.layout.segments_of(lane.queue);
        let resumed = match last.filter(|last| !is_full(last.bytes.end)) {
            Some(last) => Writer::resume(dir, lane.queue.is_durable(), last)?,
            None => None,
        };
        let mut writer = match resumed {
            Some(writer) => writer,
            None => self.start_segment(engine, lane, FileKind::Records)?,
        };
        let mut written = Vec::new();
        let mut full = false;
        for batch in batches {
            for position in live.each(batch.positions()) {
                if full {
                    let next = self.start_segment(engine, lane, FileKind::Records)?;
                    written.push(std::mem::replace(&mut writer, next).finish()?);
                }
                let (sequence, buffer, bytes) = batch.locate(position);
                let payload = &buffer[bytes];
                writer.push(position, sequence, payload, crc32fast::hash(payload))?;
                full = is_full(writer.length());
            }
        }
        written.push(writer.finish()?);
        Ok(written)
    }

    pub(super) fn start_segment(
        &mut self,
        engine: &Engine,
        lane: LaneId,
        kind: FileKind,
    ) -> Result<Writer> {
        let id = self.new_segment_id();
        self.dir_changed |= lane.queue.is_durable();
        let dir = engine.layout.segments_of(lane.queue);
        let file = dir.create_file(&id.file_name(kind))?;
        let queue = self.manifest.queues().get(&lane.queue);
        let name = queue.map_or("", |queue| &queue.name);
        Ok(Writer::create(file, id, lane, name))
    }
}
