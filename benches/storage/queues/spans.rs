//! Numbers the records of stores that have keys but no queues.

use std::ops::Range;

use parking_lot::Mutex;

use crate::Result;

/// A key is its queue's number, followed by this many bits that count up.
const SEQUENCE_BITS: u32 = 40;

/// The keys that each queue holds. They are in memory, so a read never searches among removed keys.
pub(super) struct Spans(Vec<Mutex<Range<u64>>>);

impl Spans {
    /// `stored` finds the first and the last key among those that a queue may use.
    pub(super) fn load(
        queues: usize,
        stored: impl Fn(usize, Range<u64>) -> Result<Option<(u64, u64)>>,
    ) -> Result<Self> {
        let spans = (0..queues).map(|queue| {
            let start = (queue as u64 + 1) << SEQUENCE_BITS;
            let ends = stored(queue, start..start + (1 << SEQUENCE_BITS))?;
            let span = ends.map_or(start..start, |(first, last)| first..last + 1);
            Ok(Mutex::new(span))
        });
        spans.collect::<Result<_>>().map(Self)
    }

    /// Has `write` store `count` new keys. Writers to one queue take turns, so that it has no gap.
    pub(super) fn extend(
        &self,
        queue: usize,
        count: usize,
        write: impl FnOnce(Range<u64>) -> Result,
    ) -> Result {
        let mut span = self.0[queue].lock();
        write(span.end..span.end + count as u64)?;
        span.end += count as u64;
        Ok(())
    }

    /// Forgets and returns the oldest keys.
    pub(super) fn take(&self, queue: usize, count: usize) -> Range<u64> {
        let mut span = self.0[queue].lock();
        let taken = span.start..span.end.min(span.start + count as u64);
        span.start = taken.end;
        taken
    }
}
