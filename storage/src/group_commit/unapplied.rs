//! The end of the log: the commits that are not applied yet.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::wal::Entry;
use crate::{CommitNumber, LogId};

pub(crate) struct Unapplied {
    applied: LogId,
    entries: VecDeque<Arc<Entry>>,
}

impl Unapplied {
    pub(crate) fn after(applied: LogId) -> Self {
        Self {
            applied,
            entries: VecDeque::new(),
        }
    }

    /// The last commit that has been taken out to be applied.
    pub(crate) fn applied(&self) -> LogId {
        self.applied
    }

    pub(crate) fn last(&self) -> LogId {
        self.entries.back().map_or(self.applied, |last| last.id)
    }

    /// The id of this commit, which is the last applied one or later; the last id if the log is
    /// shorter.
    pub(crate) fn id_through(&self, commit: CommitNumber) -> LogId {
        let index = self
            .count_before(CommitNumber(commit.0.saturating_add(1)))
            .checked_sub(1);
        index.map_or(self.applied, |index| self.entries[index].id)
    }

    pub(crate) fn push(&mut self, entry: Entry) {
        self.entries.push_back(entry.into());
    }

    /// The commits from `first` on.
    pub(crate) fn entries(&self, first: CommitNumber) -> impl Iterator<Item = &Arc<Entry>> + Clone {
        self.entries.range(self.count_before(first)..)
    }

    /// Takes the first commit, unless it comes after `through`.
    pub(crate) fn pop(&mut self, through: CommitNumber) -> Option<Entry> {
        let entry = self
            .entries
            .pop_front_if(|entry| entry.id.index <= through)?;
        self.applied = entry.id;
        Some(Arc::unwrap_or_clone(entry))
    }

    /// Takes the commits from `first` on.
    pub(crate) fn truncate(&mut self, first: CommitNumber) -> VecDeque<Arc<Entry>> {
        self.entries.split_off(self.count_before(first))
    }

    fn count_before(&self, commit: CommitNumber) -> usize {
        self.entries
            .partition_point(|entry| entry.id.index < commit)
    }
}
