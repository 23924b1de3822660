//! Rebuilds the index from a checkpoint and the commits after it, for recovery and the offline check.

use std::collections::VecDeque;

use crate::batch::Batch;
use crate::index::{Index, Strictness};
use crate::layout::Layout;
use crate::manifest::Manifest;
use crate::pressure::Pressure;
use crate::wal::{Frame, Replayer};
use crate::{CommitNumber, Error, LogId, Result};

/// The state that the replayed commits add up to.
pub(crate) struct Replay {
    pub index: Index,
    pub pressure: Pressure,
    pub applied: LogId,
    /// The checkpoint may already contain the changes of the commits through this one.
    checkpointed: CommitNumber,
    divergence: Option<Error>,
}

impl Replay {
    pub(crate) fn new(manifest: &Manifest, memory_bytes: u64) -> Self {
        Self {
            index: Index::from_manifest(manifest),
            pressure: Pressure::new(memory_bytes),
            applied: manifest.applied,
            checkpointed: manifest.applied.index,
            divergence: None,
        }
    }

    /// For a salvage, in which commits may be missing.
    pub(crate) fn lenient(manifest: &Manifest) -> Self {
        Self {
            checkpointed: CommitNumber::MAX,
            ..Self::new(manifest, 0)
        }
    }

    pub(crate) fn apply(&mut self, id: LogId, batch: Batch) {
        let strictness = if id.index > self.checkpointed {
            Strictness::Strict
        } else {
            Strictness::Lenient
        };
        let (changes, payloads) = self.pressure.charge(batch, true);
        let apply = |payloads: &_| self.index.apply(id.index, changes, payloads, strictness);
        if let Err(error) = self.pressure.apply_and_grow(payloads, apply) {
            self.divergence.get_or_insert(error);
        }
        if id.index > self.applied.index {
            self.applied = id;
        }
    }

    /// Fails if a commit did not fit the state before it.
    pub(crate) fn check(&self, layout: &Layout) -> Result<()> {
        self.divergence.as_ref().map_or(Ok(()), |divergence| {
            Err(layout.needs_repair(layout.wal.path(), 0, divergence.to_string()))
        })
    }
}

/// Passes on the commits that are known to be committed, and holds the rest.
pub(crate) struct Holdback<F> {
    committed: CommitNumber,
    held: VecDeque<(LogId, Batch)>,
    apply: F,
}

impl<F: FnMut(LogId, Batch)> Holdback<F> {
    /// Unless the store is replicated, every commit in the WAL is committed.
    pub(crate) fn new(manifest: &Manifest, apply: F) -> Self {
        Self {
            committed: if manifest.is_replicated {
                manifest.applied.index
            } else {
                CommitNumber::MAX
            },
            held: VecDeque::new(),
            apply,
        }
    }

    pub(crate) fn into_held(self) -> VecDeque<(LogId, Batch)> {
        self.held
    }
}

impl<F: FnMut(LogId, Batch)> Replayer for Holdback<F> {
    fn push(&mut self, frame: Frame<'_>) {
        self.held.push_back((frame.id, frame.into_batch()));
        self.commit(self.committed);
    }

    fn commit(&mut self, through: CommitNumber) {
        self.committed = self.committed.max(through);
        while let Some((id, batch)) = self.held.pop_front_if(|(id, _)| id.index <= self.committed) {
            (self.apply)(id, batch);
        }
    }
}
