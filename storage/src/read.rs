//! Reads: from a lane's tail if the records are still there, and otherwise from its files.

use std::ops::Range;

use crate::disk::{Access, File};
use crate::engine::Engine;
use crate::index::Index;
use crate::segment::{FileKind, Lookup, Reader, Segment};
use crate::{Budget, Damage, Error, LaneId, Position, Record, Result};

/// Bounds the time for which a read holds the lock when live records are scattered.
const MAX_STRETCHES: usize = 4096;

/// The live records that a read wants from one file.
pub(crate) struct ColdRead {
    segment: Segment,
    wanted: Vec<Range<Position>>,
}

/// Reads from memory, or else says where on disk the first record is.
pub(crate) fn read_memory(
    index: &Index,
    id: LaneId,
    from: Position,
    budget: Budget,
    out: &mut Vec<Record>,
) -> Result<Option<ColdRead>> {
    let Some(lane) = index.lane(id)?.filter(|_| budget.records > 0) else {
        return Ok(None);
    };
    let first = lane.live.ranges(from..lane.stored_end()).next();
    let Some(segment) = first.and_then(|first| lane.segment_of(first.start)) else {
        lane.tail.read(from, &lane.live, budget, out);
        return Ok(None);
    };
    let mut left = budget.records as u64;
    let wanted = lane
        .live
        .ranges(from..segment.positions.end)
        .take(MAX_STRETCHES)
        .map_while(|stretch| {
            let taken = left.min(stretch.end - stretch.start);
            left -= taken;
            (taken > 0).then(|| stretch.start..stretch.start + taken)
        });
    Ok(Some(ColdRead {
        wanted: wanted.collect(),
        segment: segment.clone(),
    }))
}

impl Engine {
    /// With `give_up`, damaged records are taken out of the lane. Without, the read ends before them.
    pub(crate) fn read(
        &self,
        lane: LaneId,
        from: Position,
        budget: Budget,
        give_up: bool,
    ) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        loop {
            let state = self.state.lock();
            state.check_open()?;
            let Some(cold) = read_memory(&state.index, lane, from, budget, &mut records)? else {
                return Ok(records);
            };
            drop(state);
            let name = cold.segment.id.file_name(FileKind::Records);
            let file = self
                .layout
                .segments_of(lane.queue)
                .open(&name, Access::Read)?;
            let lost = match &file {
                Some(file) => self.read_file(file, lane, &cold, budget, &mut records)?,
                None => Some((
                    cold.wanted[0].start..cold.segment.positions.end,
                    cold.segment.bytes.clone(),
                )),
            };
            // The records before any damage come first. The next read meets it again.
            let Some((positions, bytes)) = lost.filter(|_| give_up && records.is_empty()) else {
                return Ok(records);
            };
            self.give_up(lane, &cold.segment, file.as_ref(), positions, bytes)?;
        }
    }

    /// Returns the positions and bytes at which it met damage.
    fn read_file(
        &self,
        file: &File,
        lane: LaneId,
        ColdRead { segment, wanted }: &ColdRead,
        mut budget: Budget,
        out: &mut Vec<Record>,
    ) -> Result<Option<(Range<Position>, Range<u64>)>> {
        let span = wanted[wanted.len() - 1].end - wanted[0].start;
        let mean_bytes = segment.record_bytes().div_ceil(segment.records.max(1));
        let records = span.min(budget.bytes as u64 / mean_bytes.max(1) + 1);
        let mut reader = Reader::new(
            self.layout.segments_of(lane.queue),
            file,
            segment,
            records.saturating_mul(mean_bytes),
        )?;
        out.reserve(records.min(segment.records) as usize);
        for position in wanted
            .iter()
            .flat_map(|stretch| stretch.start.0..stretch.end.0)
            .map(Position)
        {
            let record = match reader.record(position)? {
                Lookup::Found((record, _)) => record,
                Lookup::Lost { end, bytes } => return Ok(Some((position..end, bytes))),
            };
            let more = budget.spend(&record);
            out.push(record);
            if !more {
                break;
            }
        }
        reader.leave_bookmark();
        Ok(None)
    }

    /// Saves damaged bytes, takes their records out of the lane, and fails with the report. It
    /// succeeds if nothing is lost after all, because the file was replaced or the records removed.
    fn give_up(
        &self,
        lane: LaneId,
        segment: &Segment,
        file: Option<&File>,
        positions: Range<Position>,
        bytes: Range<u64>,
    ) -> Result<()> {
        let is_current = |index: &Index| {
            let current = index
                .lane(lane)?
                .and_then(|lane| lane.segment_of(positions.start));
            Ok(current.is_some_and(|current| current.id == segment.id))
        };
        if !is_current(&self.state.lock().index)? {
            return Ok(());
        }
        let saved_copy = match file {
            Some(file) => self.layout.quarantine(file, segment.salt, bytes.clone())?,
            None => None,
        };
        let mut state = self.state.lock();
        let records = state.index.forget(lane, &positions);
        state.statistics.damaged_records += records;
        self.alert_maintenance(&state);
        if records == 0 {
            return Ok(());
        }
        let path = self
            .layout
            .segments_of(lane.queue)
            .path()
            .join(segment.id.file_name(FileKind::Records));
        Err(Error::Damaged(Box::new(Damage {
            lane,
            positions,
            records,
            path,
            bytes,
            saved_copy,
        })))
    }
}
