//! The tail: a lane's newest records, which are still in memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::changes::Slot;
use crate::pressure::ChargedPayloads;
use crate::{Budget, Bytes, CommitNumber, Position, Positions, Record, Sequence};

/// The records that one commit appended to one lane.
pub(crate) struct RecordBatch {
    pub commit: CommitNumber,
    pub first: Position,
    pub first_sequence: Sequence,
    pub slots: Vec<Slot>,
    pub payloads: Arc<ChargedPayloads>,
}

impl RecordBatch {
    pub(crate) fn positions(&self) -> Range<Position> {
        self.first..self.first + self.slots.len() as u64
    }

    /// A record's sequence, the buffer that holds its payload, and the payload's range there.
    #[inline]
    pub(crate) fn locate(&self, position: Position) -> (Sequence, &Bytes, Range<usize>) {
        let slot = self.slots[(position - self.first) as usize];
        let sequence = Sequence(self.first_sequence.0.saturating_add(slot.order.into()));
        let (buffer, bytes) = self.payloads.bytes().locate(slot.bytes());
        (sequence, buffer, bytes)
    }
}

/// Record batches in ascending order of position. Each holds at least one live record.
#[derive(Default)]
pub(crate) struct Tail(VecDeque<Arc<RecordBatch>>);

impl Tail {
    pub(crate) fn batches(&self) -> impl Iterator<Item = &Arc<RecordBatch>> {
        self.0.iter()
    }

    /// The tail's first position. Live records before it are in segments.
    pub(crate) fn start(&self) -> Option<Position> {
        self.0.front().map(|batch| batch.first)
    }

    pub(crate) fn push(&mut self, batch: RecordBatch) {
        self.0.push_back(Arc::new(batch));
    }

    /// Frees the batches in which a removal has left no live record.
    pub(crate) fn prune(&mut self, removed: &Range<Position>, live: &Positions) {
        let mut start = self.index_of(removed.start);
        let mut end = self.0.partition_point(|batch| batch.first < removed.end);
        // Only the first and the last batch can extend beyond the removed range.
        let is_live = |index: usize| live.count(self.0[index].positions()) > 0;
        start += usize::from(start < end && is_live(start));
        end -= usize::from(start < end && is_live(end - 1));
        if start < end {
            self.drain(start..end);
        }
    }

    /// Frees the batches before `end`, which have been flushed to segments.
    pub(crate) fn release(&mut self, end: Position) {
        self.drain(0..self.index_of(end));
    }

    /// Reads live records starting at `from`. The lane must have no live record in a segment at or
    /// after `from`.
    pub(crate) fn read(
        &self,
        from: Position,
        live: &Positions,
        mut budget: Budget,
        out: &mut Vec<Record>,
    ) {
        for batch in self.0.range(self.index_of(from)..) {
            for range in live.ranges(from.max(batch.first)..batch.positions().end) {
                out.reserve(budget.records.min((range.end - range.start) as usize));
                for position in (range.start.0..range.end.0).map(Position) {
                    let (sequence, buffer, bytes) = batch.locate(position);
                    let record = Record {
                        position,
                        sequence,
                        payload: buffer.slice(bytes),
                    };
                    let more = budget.spend(&record);
                    out.push(record);
                    if !more {
                        return;
                    }
                }
            }
        }
    }

    /// The index of the first batch that ends after `position`.
    fn index_of(&self, position: Position) -> usize {
        self.0
            .partition_point(|batch| batch.positions().end <= position)
    }

    fn drain(&mut self, batches: Range<usize>) {
        self.0.drain(batches);
        if self.0.is_empty() {
            self.0.shrink_to(16);
        }
    }
}
