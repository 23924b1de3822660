//! Buffers a lane's next records, so that taking messages never blocks on the disk.
//!
//! Records in the store's memory are borrowed for one step. Records on disk are read by the driver
//! in chunks. A lane's chunks grow while it keeps reading, and shrink as more queues share the
//! read-ahead memory.

use std::collections::VecDeque;

use mq_storage::{Budget, Error, LaneId, Position, Positions, Record};

use super::Backlog;
use crate::core::api::QueueKey;
use crate::core::step::{Context, LaneReader, READ_RETRY_MS, Timer};

const MIN_CHUNK_BYTES: usize = 16 << 10;
const MAX_CHUNK_BYTES: usize = 1 << 20;
const MAX_CHUNK_RECORDS: usize = 8192;

/// The budget for the chunks of all queues together. No chunk shrinks below the minimum, even if
/// that exceeds the budget.
const TOTAL_CHUNK_BYTES: usize = 8 << 20;

/// A larger record is read by the driver even if it is in the store's memory. The driver waits
/// until the memory budget has room for the record, because each queue's delivery may copy it.
const MAX_BORROWED_BYTES: usize = 4 << 20;

/// A buffer that has been unused for this long, or at most twice as long, is dropped.
pub(crate) const STALE_MS: u64 = 1000;

/// Which of a lane's messages a buffer reads.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Ready,
    DeadLetters,
    Waiting,
}

/// Records of one lane that have been read ahead, in ascending order of position.
#[derive(Default)]
pub(super) struct ReadBuffer {
    records: VecDeque<Record>,
    /// The records came from the store's memory.
    borrowed: bool,
    reader: LaneReader,
    /// The buffer has been used since the last check for stale buffers.
    used: bool,
    chunk_bytes: usize,
    /// The next chunk is read when fewer records than this are left.
    low_water: usize,
}

impl ReadBuffer {
    pub(super) fn is_reading(&self) -> bool {
        self.reader.is_reading()
    }

    #[inline]
    pub(super) fn pop_if(&mut self, wanted: impl FnOnce(&mut Record) -> bool) -> Option<Record> {
        self.records.pop_front_if(wanted)
    }

    pub(super) fn clear(&mut self) {
        self.records = VecDeque::new();
    }

    pub(super) fn drop_borrowed(&mut self) {
        if std::mem::take(&mut self.borrowed) {
            self.clear();
        }
    }

    /// Brings the record at `position` to the front. `None` if the record is not readable yet, or
    /// must be read from disk.
    #[inline]
    pub(super) fn seek(
        &mut self,
        source: (QueueKey, LaneId),
        position: Position,
        wanted: Budget,
        cx: &mut Context,
    ) -> Option<&Record> {
        self.used = true;
        while self.pop_if(|record| record.position < position).is_some() {}
        let is_wanted = |record: &&Record| record.position == position;
        if self.records.front().filter(is_wanted).is_none() {
            self.fetch(source, position, wanted, cx);
        }
        self.records.front().filter(is_wanted)
    }

    fn fetch(
        &mut self,
        source: (QueueKey, LaneId),
        from: Position,
        wanted: Budget,
        cx: &mut Context,
    ) {
        // A requeued message lies before the buffered records. Those are kept, and only the gap is
        // read.
        let gap = self.records.front().map_or(MAX_CHUNK_RECORDS, |front| {
            MAX_CHUNK_RECORDS.min((front.position - from) as usize)
        });
        let budget = Budget {
            records: wanted.records.min(gap),
            ..wanted
        };
        let Some(mut records) = LaneReader::read_memory(source.1, from, budget, cx) else {
            return self.read_disk(source, from, gap, cx);
        };
        // Such a large record can only be the last, because it exceeds the read's budget.
        let large = records.pop_if(|last| last.payload.len() > MAX_BORROWED_BYTES);
        if large.is_some() && records.is_empty() {
            return self.read_disk(source, from, gap, cx);
        }
        self.borrowed = true;
        self.add(records);
    }

    /// While a lane is read from disk, requests the next chunk before the buffer runs empty.
    #[inline]
    pub(super) fn read_ahead(
        &mut self,
        source: (QueueKey, LaneId),
        ready: &Positions,
        cx: &mut Context,
    ) {
        if !self.borrowed
            && self.records.len() < self.low_water
            && let Some(last) = self.records.back()
            && let Some(next) = ready.ranges(last.position + 1..Position::MAX).next()
        {
            self.low_water = 0;
            self.read_disk(source, next.start, MAX_CHUNK_RECORDS, cx);
        }
    }

    fn read_disk(
        &mut self,
        source: (QueueKey, LaneId),
        from: Position,
        records: usize,
        cx: &mut Context,
    ) {
        if self.is_reading() {
            return;
        }
        let readers = &mut cx.pools.read_ahead;
        if readers.is_empty() {
            cx.timers.set(cx.uptime + STALE_MS, Timer::ReadAhead);
        }
        readers.insert(source.0);
        self.chunk_bytes = (4 * self.chunk_bytes)
            .min(TOTAL_CHUNK_BYTES / readers.len())
            .clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
        let budget = Budget {
            records,
            bytes: self.chunk_bytes,
        };
        self.reader.read_disk(source, from, budget, cx);
    }

    fn add(&mut self, records: Vec<Record>) {
        let (Some(front), Some(back), Some(first)) =
            (self.records.front(), self.records.back(), records.first())
        else {
            if self.records.is_empty() {
                self.records = records.into();
            }
            return;
        };
        if first.position > back.position {
            return self.records.extend(records);
        }
        let front = front.position;
        for record in records.into_iter().rev().filter(|one| one.position < front) {
            self.records.push_front(record);
        }
    }
}

impl Backlog {
    /// Collects the results of finished reads, and adds their failures to `errors`.
    pub(crate) fn finish_reads(&mut self, cx: &Context, errors: &mut Vec<Error>) {
        let before = self.len();
        for lane in &mut self.lanes {
            for purpose in 0..lane.buffers.len() {
                let buffer = &mut lane.buffers[purpose];
                let Some(result) = buffer.reader.finish() else {
                    continue;
                };
                buffer.used = true;
                match result.inspect_err(|error| errors.push(error.clone())) {
                    Ok(records) => {
                        buffer.low_water = records.len();
                        buffer.add(records);
                    }
                    Err(Error::Damaged(damage)) => {
                        lane.lost.insert(damage.positions.clone());
                        lane.forget_own_ttls(damage.positions.clone());
                        self.ready -= lane.ready.remove(damage.positions);
                    }
                    Err(_) => self.reads_paused_until = Some(cx.uptime + READ_RETRY_MS),
                }
            }
        }
        for schedule in self.schedules.iter_mut().flatten() {
            schedule.finish_reads(cx, errors);
        }
        self.damaged += before - self.len();
    }

    /// Drops the buffers that have not been used since the last call. Returns whether any buffer is
    /// still in use.
    pub(crate) fn drop_stale_buffers(&mut self) -> bool {
        let mut in_use = false;
        for buffer in self.lanes.iter_mut().flat_map(|lane| &mut lane.buffers) {
            if !std::mem::take(&mut buffer.used) && !buffer.is_reading() {
                *buffer = ReadBuffer::default();
            }
            in_use |= buffer.is_reading() || !buffer.records.is_empty();
        }
        in_use
    }
}
