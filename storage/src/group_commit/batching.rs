//! The batching policy: when the pending commits are written as one group.
//!
//! | the pending commits | are written |
//! | --- | --- |
//! | Wait behind a sync, and are large | At once, so that the write overlaps with that sync |
//! | Wait behind a sync | After that sync, by the rules below |
//! | Are large, or a caller has asked for a flush | At once |
//! | Include as many awaited commits as the last sync found callers | At once |
//! | Include fewer | After the *commit delay*: the usual time of a sync for each 16 callers, and at most 1 ms |
//! | Only remove records | After 20 ms |
//!
//! The callers that a sync has just answered are likely to commit again. The commit delay lets them
//! share the next sync, and a caller that is alone never waits for it.

use std::time::{Duration, Instant};

use crate::wal::Entry;

/// How long commits wait that no caller is likely to wait for.
pub(super) const LONGEST_DELAY: Duration = Duration::from_millis(20);
const LONGEST_COMMIT_DELAY: Duration = Duration::from_millis(1);
/// About this many callers can commit again in the time of a fast sync.
const CALLERS_PER_SYNC_TIME: usize = 16;
/// A group of this size costs more than its sync, so waiting for further commits gains little.
const LARGE_BYTES: usize = 64 << 10;
/// A group of this size takes long enough to prepare for a second thread to be worth waking.
const OVERLAPPED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Batching {
    pending: Pending,
    /// The awaited commits that are written and wait for their sync.
    syncing: usize,
    /// When the last group began, if it was small and waits for its sync.
    small_group_start: Option<Instant>,
    /// How many callers were waiting when the last sync ended.
    callers: usize,
    last_sync_end: Option<Instant>,
    /// A moving average of the time to write and sync a small group.
    sync_time: Duration,
}

#[derive(Default)]
struct Pending {
    since: Option<Instant>,
    bytes: usize,
    /// How many small commits a caller is likely to wait for.
    awaited: usize,
    awaited_since: Option<Instant>,
    is_urgent: bool,
}

impl Batching {
    pub(super) fn add(&mut self, entry: &Entry) {
        let pending = &mut self.pending;
        pending.since.get_or_insert(entry.submitted);
        pending.bytes += entry.frame_bytes();
        if entry.frame_bytes() < LARGE_BYTES && !entry.changes.only_removes() {
            pending.awaited += 1;
            pending.awaited_since.get_or_insert(entry.submitted);
        }
    }

    /// A caller waits for one of the pending commits, even if they only remove records.
    pub(super) fn note_waiter(&mut self) {
        let pending = &mut self.pending;
        if pending.awaited == 0 && pending.since.is_some() {
            pending.awaited = 1;
            pending.awaited_since = pending.since;
        }
    }

    pub(super) fn request_flush(&mut self) {
        self.pending.is_urgent = self.pending.since.is_some();
    }

    /// When the next group is due; `None` if there is none, or if it waits for the sync.
    pub(super) fn due(&self, is_behind_sync: bool) -> Option<Instant> {
        let pending = &self.pending;
        let since = pending.since?;
        if is_behind_sync {
            return (pending.bytes >= OVERLAPPED_BYTES).then_some(since);
        }
        Some(match pending.awaited_since {
            _ if pending.is_urgent || pending.bytes >= LARGE_BYTES => since,
            Some(_) if pending.awaited >= self.callers => since,
            Some(first) => {
                let start = self.last_sync_end.map_or(first, |end| end.max(first));
                let syncs = self.callers.div_ceil(CALLERS_PER_SYNC_TIME) as u32;
                start + (self.sync_time * syncs).min(LONGEST_COMMIT_DELAY)
            }
            None => since + LONGEST_DELAY,
        })
    }

    /// Whether one caller is alone, and its group is likely to be synced within the longest commit delay.
    pub(super) fn is_quick(&self) -> bool {
        self.callers <= 1
            && self.pending.bytes < LARGE_BYTES
            && self.sync_time < LONGEST_COMMIT_DELAY
    }

    /// A group begins. `rest` are the commits that stay pending, because they do not fit.
    pub(super) fn start_group<'a>(
        &mut self,
        now: Instant,
        will_sync: bool,
        rest: impl Iterator<Item = &'a Entry>,
    ) {
        let group = self.reset(rest);
        if will_sync {
            self.syncing += group.awaited.saturating_sub(self.pending.awaited);
        } else {
            self.callers = 0;
        }
        self.small_group_start = (will_sync && group.bytes < LARGE_BYTES).then_some(now);
    }

    /// Replaces the pending commits, after a truncation.
    pub(super) fn set_pending<'a>(&mut self, entries: impl Iterator<Item = &'a Entry>) {
        self.reset(entries);
    }

    fn reset<'a>(&mut self, entries: impl Iterator<Item = &'a Entry>) -> Pending {
        let before = std::mem::take(&mut self.pending);
        entries.for_each(|entry| self.add(entry));
        self.request_flush();
        before
    }

    pub(super) fn end_sync(&mut self, now: Instant) {
        if self.syncing > 0 {
            self.callers = std::mem::take(&mut self.syncing) + self.pending.awaited;
        }
        self.last_sync_end = Some(now);
        if let Some(start) = self.small_group_start.take() {
            // One stalled sync must not make the disk count as slow for long.
            let time = (now - start).min(2 * LONGEST_COMMIT_DELAY);
            self.sync_time = (7 * self.sync_time + time) / 8;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::Batch;
    use crate::changes::Changes;
    use crate::pressure::Pressure;
    use crate::{Bytes, LogId};

    /// Adds a commit, and returns when it was submitted.
    fn add(batching: &mut Batching, bytes: usize, is_awaited: bool) -> Instant {
        let changes = Changes {
            attachment: vec![0; usize::from(is_awaited)],
            ..Changes::default()
        };
        let batch = Batch::new(changes, Bytes::from(vec![0; bytes]).into());
        let (changes, payloads) = Pressure::default().charge(batch, true);
        let entry = Entry::new(LogId::default(), changes, payloads);
        batching.add(&entry);
        entry.submitted
    }

    /// A policy that has seen many groups of this many callers, each synced in `time`.
    fn after_groups(callers: usize, time: Duration) -> Batching {
        let mut batching = Batching::default();
        let start = Instant::now().checked_sub(time).unwrap();
        for _ in 0..100 {
            (0..callers).for_each(|_| _ = add(&mut batching, 0, true));
            batching.start_group(start, true, std::iter::empty());
            batching.end_sync(start + time);
        }
        batching
    }

    #[test]
    fn a_caller_that_is_alone_never_waits() {
        let mut batching = after_groups(1, LONGEST_COMMIT_DELAY / 4);
        let submitted = add(&mut batching, 0, true);
        assert_eq!(batching.due(false), Some(submitted));
        assert!(batching.is_quick());
    }

    #[test]
    fn a_group_waits_for_the_callers_of_the_last_one_but_no_longer_than_the_commit_delay() {
        let mut batching = after_groups(3, 10 * LONGEST_COMMIT_DELAY);
        let first = add(&mut batching, 0, true);
        add(&mut batching, 0, true);
        assert_eq!(batching.due(false), Some(first + LONGEST_COMMIT_DELAY));
        add(&mut batching, 0, true);
        assert_eq!(batching.due(false), Some(first));
        assert!(!batching.is_quick());
    }

    #[test]
    fn removals_wait_until_a_caller_waits_for_them() {
        let mut batching = Batching::default();
        let submitted = add(&mut batching, 0, false);
        assert_eq!(batching.due(false), Some(submitted + LONGEST_DELAY));
        batching.note_waiter();
        assert_eq!(batching.due(false), Some(submitted));
    }

    #[test]
    fn only_a_large_group_is_written_while_the_last_one_syncs() {
        let mut batching = after_groups(3, LONGEST_COMMIT_DELAY);
        let first = add(&mut batching, LARGE_BYTES, true);
        assert_eq!(
            [true, false].map(|syncs| batching.due(syncs)),
            [None, Some(first)]
        );
        add(&mut batching, OVERLAPPED_BYTES, true);
        assert_eq!(batching.due(true), Some(first));
    }
}
