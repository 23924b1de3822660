//! A lane's newest records, which are still in memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::changes::Slot;
use crate::pressure::Payloads;
use crate::{Budget, CommitNumber, Position, Positions, Record, Sequence};

/// The records that one commit appended to one lane.
pub(crate) struct Run {
    pub commit: CommitNumber,
    pub first: Position,
    pub first_sequence: Sequence,
    pub slots: Vec<Slot>,
    pub payloads: Arc<Payloads>,
}

impl Run {
    pub(crate) fn positions(&self) -> Range<Position> {
        self.first..self.first + self.slots.len() as u64
    }

    /// A record's sequence, and where its payload is.
    #[inline]
    pub(crate) fn locate(&self, position: Position) -> (Sequence, Range<usize>) {
        let slot = self.slots[(position - self.first) as usize];
        (
            Sequence(self.first_sequence.0.saturating_add(slot.order.into())),
            slot.bytes(),
        )
    }
}

/// Runs in rising order. Each holds at least one live record.
#[derive(Default)]
pub(crate) struct Tail(VecDeque<Arc<Run>>);

impl Tail {
    pub(crate) fn runs(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.0.iter()
    }

    /// Live records from here on are in memory, and those before it are in files.
    pub(crate) fn start(&self) -> Option<Position> {
        self.0.front().map(|run| run.first)
    }

    pub(crate) fn push(&mut self, run: Run) {
        self.0.push_back(Arc::new(run));
    }

    /// Lets go of the runs that a removal has left with nothing live.
    pub(crate) fn prune(&mut self, removed: &Range<Position>, live: &Positions) {
        let mut start = self.index_of(removed.start);
        let mut end = self.0.partition_point(|run| run.first < removed.end);
        // Only the runs at the two ends can reach outside the removed range.
        let is_live = |index: usize| live.count(self.0[index].positions()) > 0;
        start += usize::from(start < end && is_live(start));
        end -= usize::from(start < end && is_live(end - 1));
        if start < end {
            self.drain(start..end);
        }
    }

    /// Lets go of the runs before `end`, which are in files now.
    pub(crate) fn release(&mut self, end: Position) {
        self.drain(0..self.index_of(end));
    }

    /// Reads live records from `from`, which is not before the start of the tail.
    pub(crate) fn read(
        &self,
        from: Position,
        live: &Positions,
        mut budget: Budget,
        out: &mut Vec<Record>,
    ) {
        for run in self.0.range(self.index_of(from)..) {
            for stretch in live.ranges(from.max(run.first)..run.positions().end) {
                out.reserve(budget.records.min((stretch.end - stretch.start) as usize));
                for position in (stretch.start.0..stretch.end.0).map(Position) {
                    let (sequence, bytes) = run.locate(position);
                    let record = Record {
                        position,
                        sequence,
                        payload: run.payloads.bytes.slice(bytes),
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

    /// The first run that ends after `position`.
    fn index_of(&self, position: Position) -> usize {
        self.0
            .partition_point(|run| run.positions().end <= position)
    }

    fn drain(&mut self, runs: Range<usize>) {
        self.0.drain(runs);
        if self.0.is_empty() {
            self.0.shrink_to(16);
        }
    }
}
