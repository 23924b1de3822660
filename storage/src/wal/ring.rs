//! The state that the WAL's writer shares with checkpoints: which extents are free, and where a
//! replay could start.

use std::collections::VecDeque;

use super::{Extent, OpenExtent, Retained, WalFileId, files_of};
use crate::{CommitNumber, LogId};

/// A point in the WAL between two groups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Boundary {
    /// The first commit after the boundary.
    pub next: CommitNumber,
    /// The term of the commit before `next`.
    pub previous_term: u64,
    pub file: WalFileId,
    /// Identifies the extent.
    pub salt: u64,
    pub offset: u64,
    /// The number of WAL bytes before the boundary, counted from an arbitrary origin.
    pub logged_bytes: u64,
}

impl Boundary {
    /// The start of an extent whose first commit follows `previous`.
    pub(crate) fn start_of(extent: &Extent, previous: LogId, logged_bytes: u64) -> Self {
        Self {
            next: previous.index.next(),
            previous_term: previous.term,
            file: extent.file,
            salt: extent.salt,
            offset: extent.start,
            logged_bytes,
        }
    }

    /// The last commit before the boundary.
    pub(crate) fn previous(&self) -> LogId {
        LogId {
            term: self.previous_term,
            index: self.next.previous(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Ring {
    /// The extents that the writer takes next, in the manifest's order.
    spares: VecDeque<OpenExtent>,
    /// The size of the ring's files.
    bytes: u64,
    /// The starts of the extents that are kept for followers. They precede `boundaries`.
    retained: Vec<Boundary>,
    /// From the last checkpoint to the head of the WAL; never empty.
    boundaries: VecDeque<Boundary>,
}

impl Ring {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn has_spare(&self) -> bool {
        !self.spares.is_empty()
    }

    pub(crate) fn has_retained(&self) -> bool {
        !self.retained.is_empty()
    }

    /// Queues extents for the writer.
    pub(crate) fn add_spares(&mut self, spares: impl IntoIterator<Item = OpenExtent>) {
        self.spares.extend(spares);
    }

    /// Follows a manifest that has been published.
    pub(crate) fn follow(&mut self, wal: &[Extent], retained: &[Retained], replay_after: LogId) {
        self.bytes = files_of(wal).map(|extent| extent.file_bytes).sum();
        self.retained = retained.iter().map(|extent| extent.start).collect();
        let is_earlier = |boundary: &Boundary| boundary.next <= replay_after.index;
        let earlier = self.boundaries.partition_point(is_earlier);
        self.boundaries.drain(..earlier);
    }

    /// Takes the extent that the writer uses next.
    pub(crate) fn take_first_spare(&mut self) -> Option<OpenExtent> {
        self.spares.pop_front()
    }

    /// Takes all spare extents, so that their files can be changed or deleted.
    pub(crate) fn take_spares(&mut self) -> Vec<OpenExtent> {
        std::mem::take(&mut self.spares).into()
    }

    /// Whether the writer will soon have to wait unless files are recycled or added.
    pub(crate) fn runs_low(&self) -> bool {
        let spare_bytes = self.spares.iter().map(|spare| spare.extent.file_bytes);
        spare_bytes.sum::<u64>() < self.bytes / 3
    }

    /// Records the new head of the WAL. If two boundaries precede the same commit, only the later
    /// one is kept.
    pub(crate) fn advance(&mut self, head: Boundary) {
        self.boundaries.pop_back_if(|last| last.next == head.next);
        self.boundaries.push_back(head);
    }

    /// Forgets the boundaries of the commits from `first` on, and returns them.
    pub(crate) fn truncate(&mut self, first: CommitNumber) -> VecDeque<Boundary> {
        let kept = self.boundaries.partition_point(|one| one.next < first);
        self.boundaries.split_off(kept)
    }

    /// The boundary before the oldest commit that can be read.
    pub(crate) fn start(&self) -> Boundary {
        *self.retained.first().unwrap_or(&self.boundaries[0])
    }

    /// The latest boundary before a written commit, and the first commit that is not to be read from
    /// there; `None` if the commit is too old.
    pub(crate) fn find(&self, commit: CommitNumber) -> Option<(Boundary, CommitNumber)> {
        let is_by = |boundary: &Boundary| boundary.next <= commit;
        if let Some(index) = self.boundaries.partition_point(is_by).checked_sub(1) {
            return Some((self.boundaries[index], self.boundaries.get(index + 1)?.next));
        }
        let index = self.retained.partition_point(is_by).checked_sub(1)?;
        let following = self.retained.get(index + 1).unwrap_or(&self.boundaries[0]);
        Some((self.retained[index], following.next))
    }

    /// The first boundary of each extent that has commits before `checkpoint`.
    pub(crate) fn extents_before(&self, checkpoint: Boundary) -> Vec<Boundary> {
        let earlier = self.boundaries.iter().copied();
        let mut starts: Vec<_> = earlier
            .take_while(|one| one.next < checkpoint.next)
            .collect();
        starts.dedup_by_key(|start| start.salt);
        starts
    }

    /// The latest boundary from which a replay finds `commit`.
    pub(crate) fn before(&self, commit: CommitNumber) -> Boundary {
        self.latest(|boundary| boundary.next <= commit)
    }

    /// The latest boundary that is at least `lag_bytes` behind the head, or else the earliest.
    pub(crate) fn behind_head(&self, lag_bytes: u64) -> Boundary {
        self.latest(|boundary| boundary.logged_bytes + lag_bytes <= self.logged_bytes())
    }

    /// The count of logged bytes at the head.
    pub(crate) fn logged_bytes(&self) -> u64 {
        self.boundaries.back().map_or(0, |head| head.logged_bytes)
    }

    /// How much a replay would read.
    pub(crate) fn used_bytes(&self) -> u64 {
        self.logged_bytes() - self.latest(|_| false).logged_bytes
    }

    fn latest(&self, is_early_enough: impl FnMut(&Boundary) -> bool) -> Boundary {
        let count = self.boundaries.partition_point(is_early_enough);
        self.boundaries[count.saturating_sub(1)]
    }
}
