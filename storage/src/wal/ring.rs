//! What the log's writer and the checkpoints tell each other: which extents are free, and where a
//! replay could start.

use std::collections::VecDeque;

use super::OpenExtent;
use crate::CommitNumber;

/// A place between two groups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Boundary {
    /// The first commit after it.
    pub next: CommitNumber,
    /// Tells the extent.
    pub salt: u64,
    pub offset: u64,
    /// How much of the log lies before it, counted from any fixed point.
    pub logged_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Ring {
    /// The extents that the writer takes next, in the manifest's order.
    pub spares: VecDeque<OpenExtent>,
    /// How many files the ring has.
    pub files: usize,
    /// From the last checkpoint to the head of the log; never empty.
    boundaries: VecDeque<Boundary>,
}

impl Ring {
    /// Whether the writer will soon have to wait unless files are recycled or added.
    pub(crate) fn runs_low(&self) -> bool {
        self.spares.len() < (self.files / 3).max(1)
    }

    /// Notes the new head of the log. Of two places before the same commit the later one is kept.
    pub(crate) fn advance(&mut self, head: Boundary) {
        self.boundaries.pop_back_if(|last| last.next == head.next);
        self.boundaries.push_back(head);
    }

    /// The latest place from which a replay finds `commit`.
    pub(crate) fn before(&self, commit: CommitNumber) -> Boundary {
        self.latest(|boundary| boundary.next <= commit)
    }

    /// The latest place that is at least `lag_bytes` behind the head, or else the earliest.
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

    /// Forgets the places before a checkpoint's.
    pub(crate) fn release(&mut self, checkpoint: Boundary) {
        self.boundaries.drain(
            ..self
                .boundaries
                .partition_point(|boundary| boundary.next < checkpoint.next),
        );
    }

    fn latest(&self, is_early_enough: impl FnMut(&Boundary) -> bool) -> Boundary {
        self.boundaries[self
            .boundaries
            .partition_point(is_early_enough)
            .saturating_sub(1)]
    }
}
