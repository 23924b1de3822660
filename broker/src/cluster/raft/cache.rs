//! The newest entries, in memory: all that Raft has yet to apply, and some that a follower has yet to get.

use std::collections::VecDeque;
use std::ops::Range;

use openraft::EntryPayload;

use super::types::{Entry, LogId};

/// Beyond this, applied entries are dropped, and a slow follower gets them from the disk.
const MAX_BYTES: usize = 16 << 20;

pub(super) struct Cache {
    entries: VecDeque<Entry>,
    bytes: usize,
    applied: LogId,
    /// The oldest entry that a follower of this node needs.
    needed: u64,
}

fn size(entry: &Entry) -> usize {
    match &entry.payload {
        EntryPayload::Normal(proposal) => size_of::<Entry>() + proposal.batch.encoded_bytes(),
        _ => size_of::<Entry>(),
    }
}

impl Cache {
    pub(super) fn after(applied: LogId) -> Self {
        Self {
            entries: VecDeque::new(),
            bytes: 0,
            applied,
            needed: u64::MAX,
        }
    }

    pub(super) fn applied(&self) -> LogId {
        self.applied
    }

    pub(super) fn push(&mut self, entry: Entry) {
        self.bytes += size(&entry);
        self.entries.push_back(entry);
    }

    /// The index of the oldest entry, or of the next one if there is none.
    pub(super) fn start(&self) -> u64 {
        self.entries
            .front()
            .map_or(self.applied.index + 1, |first| first.log_id.index)
    }

    pub(super) fn holds(&self, id: LogId) -> bool {
        let offset = id.index.checked_sub(self.start());
        offset
            .and_then(|offset| self.entries.get(offset as usize))
            .is_some_and(|entry| entry.log_id == id)
    }

    /// It stops once it has `max_bytes`. The range must not begin before [`start`](Self::start).
    pub(super) fn read(&self, wanted: Range<u64>, max_bytes: usize) -> Vec<Entry> {
        let skipped = ((wanted.start - self.start()) as usize).min(self.entries.len());
        let mut bytes = 0;
        let entries = self.entries.range(skipped..).take_while(|entry| {
            let has_room = bytes < max_bytes;
            bytes += size(entry);
            has_room && entry.log_id.index < wanted.end
        });
        entries.cloned().collect()
    }

    pub(super) fn truncate_after(&mut self, index: u64) {
        while let Some(entry) = self.entries.pop_back_if(|entry| entry.log_id.index > index) {
            self.bytes -= size(&entry);
        }
    }

    pub(super) fn set_applied(&mut self, applied: LogId) {
        self.applied = applied;
        self.set_needed(self.needed);
    }

    pub(super) fn set_needed(&mut self, needed: u64) {
        self.needed = needed;
        while let Some(entry) = self.entries.pop_front_if(|entry| {
            let index = entry.log_id.index;
            index <= self.applied.index && (index < needed || self.bytes > MAX_BYTES)
        }) {
            self.bytes -= size(&entry);
        }
    }
}
