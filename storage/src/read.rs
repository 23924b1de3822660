//! The read path: reads from a lane's tail if the records are still in memory, and otherwise from
//! its segments.

use std::ops::Range;

use std::sync::Arc;

use crate::disk::{Access, File};
use crate::engine::Engine;
use crate::index::Index;
use crate::segment::{FileKind, Lookup, Reader, Segment};
use crate::{Budget, Bytes, Commit, Damage, Error, LaneId, Position, Record, Result, Store};

/// Bounds how long a read holds the state lock when the live records are scattered.
const MAX_RANGES: usize = 4096;

/// A record larger than this is read only through the handle's [`ReadLimiter`], if it has one.
const LARGE_RECORD_BYTES: usize = 1 << 20;

/// The callback of [`Store::with_read_limiter`].
pub(crate) type ReadLimiter = dyn Fn(usize) -> Box<dyn FnOnce(Bytes) -> Bytes> + Send + Sync;

enum Read {
    Records(Vec<Record>),
    /// The first record has this many bytes, which is more than was allowed.
    TooLarge(usize),
}

/// Why a read of a segment ended.
enum Stop {
    Done,
    TooLarge(usize),
    /// These positions are lost, and should have been in these bytes.
    Damaged(Range<Position>, Range<u64>),
}

/// The live records that a read wants from one file.
pub(crate) struct ColdRead {
    segment: Segment,
    wanted: Vec<Range<Position>>,
}

/// Reads from memory. If the first record is in a segment, returns what to read from that segment
/// instead.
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
        .take(MAX_RANGES)
        .map_while(|range| {
            let taken = left.min(range.end - range.start);
            left -= taken;
            (taken > 0).then(|| range.start..range.start + taken)
        });
    Ok(Some(ColdRead {
        wanted: wanted.collect(),
        segment: segment.clone(),
    }))
}

impl Store {
    /// Returns a handle that lets the caller limit the memory that reads of large records take.
    ///
    /// On this handle, [`read`](Self::read) and [`peek`](Self::peek) return each record of over 1
    /// MiB alone. They first call `limiter` with the record's size, on the reading thread and with
    /// none of the store's locks held, so it may block until memory is available.
    ///
    /// `limiter` returns a function, whose result replaces the record's payload. That function can
    /// attach a permit to the payload, to be released when the payload is dropped. If the read
    /// fails or finds no record, the function is dropped without being called.
    pub fn with_read_limiter(
        &self,
        limiter: impl Fn(usize) -> Box<dyn FnOnce(Bytes) -> Bytes> + Send + Sync + 'static,
    ) -> Self {
        Self {
            limiter: Some(Arc::new(limiter)),
            ..self.clone()
        }
    }

    pub(crate) fn read_limited(
        &self,
        lane: LaneId,
        from: Position,
        mut budget: Budget,
        quarantine_damage: bool,
    ) -> Result<Vec<Record>> {
        let mut max_bytes = self
            .limiter
            .as_ref()
            .map_or(usize::MAX, |_| LARGE_RECORD_BYTES);
        let mut admitted = None::<Box<dyn FnOnce(Bytes) -> Bytes>>;
        loop {
            match self
                .engine
                .read(lane, from, budget, max_bytes, quarantine_damage)?
            {
                Read::Records(mut records) => {
                    if let Some((pass, record)) = admitted.zip(records.first_mut()) {
                        record.payload = pass(std::mem::take(&mut record.payload));
                    }
                    return Ok(records);
                }
                // This arm runs a second time only if the record was removed while the limiter
                // blocked.
                Read::TooLarge(bytes) => {
                    drop(admitted);
                    admitted = self.limiter.as_ref().map(|limiter| limiter(bytes));
                    max_bytes = bytes;
                    budget.records = 1;
                }
            }
        }
    }
}

impl Read {
    /// The result of a read that stopped before a record of `too_large` bytes, if any.
    fn before(too_large: Option<usize>, records: Vec<Record>) -> Self {
        too_large
            .filter(|_| records.is_empty())
            .map_or(Self::Records(records), Self::TooLarge)
    }
}

impl Engine {
    /// Reads until a record is larger than `max_bytes`, or is damaged. With `quarantine_damage`,
    /// damaged records at the start are removed from the lane and reported.
    fn read(
        &self,
        lane: LaneId,
        mut from: Position,
        budget: Budget,
        max_bytes: usize,
        quarantine_damage: bool,
    ) -> Result<Read> {
        let mut records = Vec::new();
        loop {
            let state = self.state.lock();
            state.check_open()?;
            let Some(cold) = read_memory(&state.index, lane, from, budget, &mut records)? else {
                let mut sizes = records.iter().map(|one| one.payload.len()).enumerate();
                let large = sizes.find(|&(_, bytes)| bytes > max_bytes);
                records.truncate(large.map_or(usize::MAX, |(index, _)| index));
                return Ok(Read::before(large.map(|(_, bytes)| bytes), records));
            };
            drop(state);
            let dir = self.layout.segments_of(lane.queue);
            let file = cold.segment.open(dir, Access::Read)?;
            let stop = match &file {
                Some(file) => self.read_file(file, lane, &cold, budget, max_bytes, &mut records)?,
                None => Stop::Damaged(
                    cold.wanted[0].start..cold.segment.positions.end,
                    cold.segment.bytes.clone(),
                ),
            };
            match stop {
                Stop::Damaged(positions, _)
                    if records.is_empty() && self.is_reported(lane, &positions)? =>
                {
                    from = positions.end;
                }
                // Return the records before the damage first. The next read finds the damage again.
                Stop::Damaged(positions, bytes) if quarantine_damage && records.is_empty() => {
                    self.quarantine_damage(lane, &cold.segment, file.as_ref(), positions, bytes)?;
                }
                Stop::TooLarge(bytes) => return Ok(Read::before(Some(bytes), records)),
                Stop::Damaged(..) | Stop::Done => return Ok(Read::Records(records)),
            }
        }
    }

    fn read_file(
        &self,
        file: &File,
        lane: LaneId,
        ColdRead { segment, wanted }: &ColdRead,
        mut budget: Budget,
        max_bytes: usize,
        out: &mut Vec<Record>,
    ) -> Result<Stop> {
        let span = wanted[wanted.len() - 1].end - wanted[0].start;
        let mean_bytes = segment.record_bytes().div_ceil(segment.records.max(1));
        let records = span.min(budget.bytes as u64 / mean_bytes.max(1) + 1);
        let dir = self.layout.segments_of(lane.queue);
        let mut reader = Reader::new(dir, file, segment, records.saturating_mul(mean_bytes))?;
        out.reserve(records.min(segment.records) as usize);
        let positions = wanted.iter().flat_map(|range| range.start.0..range.end.0);
        for position in positions.map(Position) {
            let located = reader.locate(position)?;
            if let Lookup::Found((header, _)) = &located
                && header.length as usize > max_bytes
            {
                return Ok(Stop::TooLarge(header.length as usize));
            }
            let record = match reader.load_record(located)? {
                Lookup::Found((record, _)) => record,
                Lookup::Lost { end, bytes } => return Ok(Stop::Damaged(position..end, bytes)),
            };
            let more = budget.spend(&record);
            out.push(record);
            if !more {
                break;
            }
        }
        reader.save_resume_point();
        Ok(Stop::Done)
    }

    /// Whether damaged records have been reported, and only wait for their removal.
    fn is_reported(&self, lane: LaneId, positions: &Range<Position>) -> Result<bool> {
        let state = self.state.lock();
        let lane = state.index.lane(lane)?;
        Ok(lane.is_none_or(|lane| lane.unreported(positions) == 0))
    }

    /// Quarantines damaged bytes, submits the removal of their records, and returns the damage as an
    /// error. Returns `Ok` if nothing is lost after all, because the segment has been replaced or
    /// the records removed.
    fn quarantine_damage(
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
        if self.options.replicated {
            let replica = &mut self.state.lock().replica;
            if !replica.given_up.remove(&(lane, positions.start)) {
                replica.suspects.insert((lane, positions.start));
                let name = segment.id.file_name(FileKind::Records);
                return Err(Error::replication(format_args!(
                    "the segment {name} is damaged, and waits to be healed from another node"
                )));
            }
            let all = positions.start.0..positions.end.0;
            all.for_each(|position| _ = replica.given_up.remove(&(lane, Position(position))));
        }
        let saved_copy = match file {
            Some(file) => self.layout.quarantine(file, segment.salt, bytes.clone())?,
            None => None,
        };
        let name = segment.id.file_name(FileKind::Records);
        if saved_copy.is_none() {
            self.layout.mark_missing(&name, bytes.start)?;
        }
        let mut state = self.state.lock();
        let found = state.index.lane_mut(lane);
        let records = found.map_or(0, |found| found.report_damage(&positions));
        if records == 0 {
            return Ok(());
        }
        state.statistics.damaged_records += records;
        let mut removal = Commit::new();
        removal.remove(lane, positions.clone());
        if self.options.replicated {
            state.replica.removals.push((lane, positions.clone()));
        } else if self.submit(&mut state, removal).is_ok() {
            // A store that is stopping, or is dropping the queue, refuses the removal.
            self.request_wal_flush(&mut state);
        }
        let dir = self.layout.segments_of(lane.queue);
        let path = dir.path().join(name);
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

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[test]
    fn a_large_record_is_read_alone_and_through_the_limiter_from_memory_and_from_disk() {
        const LARGE: usize = LARGE_RECORD_BYTES + 1;
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(&dir).unwrap();
        let queue = store.queue("q").unwrap();
        for bytes in [1, LARGE, 2] {
            queue.push(vec![0; bytes]).unwrap();
        }
        let asked = Arc::new(Mutex::new(Vec::new()));
        let noted = asked.clone();
        let limited = store.with_read_limiter(move |bytes| {
            noted.lock().push(bytes);
            Box::new(|payload| payload.slice(1..))
        });
        let sizes = |from| -> Vec<_> {
            let records = limited.read(queue.lane(), Position::MIN + from, Budget::records(9));
            let records = records.unwrap();
            records.iter().map(|one| one.payload.len()).collect()
        };
        for _ in 0..2 {
            assert_eq!([0, 1, 2].map(sizes), [[1], [LARGE - 1], [2]]);
            assert_eq!(std::mem::take(&mut *asked.lock()), [LARGE]);
            store.checkpoint().unwrap();
        }
    }
}
