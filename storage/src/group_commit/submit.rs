//! Submits commits: validates them, assigns their positions, and adds them to the log.

use std::time::Instant;

use crate::batch::Batch;
use crate::engine::{Engine, State};
use crate::index::{Appended, Strictness};
use crate::wal::Entry;
use crate::{Commit, CommitNumber, Error, LogId, Result, Sequence};

impl Engine {
    /// Applies a commit's transient half and logs its durable half. Does not wake the WAL thread.
    pub(crate) fn submit(
        &self,
        state: &mut State,
        commit: Commit,
    ) -> Result<(CommitNumber, Appended)> {
        if self.options.replicated && !commit.durable_changes().is_empty() {
            return Err(Error::replication(
                "the durable queues of a replicated store change only through its log",
            ));
        }
        let (batch, appended) = self.prepare(state, commit)?;
        let mut id = LogId::default();
        if let Some(batch) = batch {
            id = state.commits.log.last();
            id.index = id.index.next();
            self.append(state, id, batch);
        }
        Ok((id.index, appended))
    }

    /// Applies a commit's transient half, and returns its durable half unless that is empty.
    pub(crate) fn prepare(
        &self,
        state: &mut State,
        mut commit: Commit,
    ) -> Result<(Option<Batch>, Appended)> {
        state.check_open()?;
        commit.check_limits()?;
        state.index.check(commit.durable_changes())?;
        state.index.check(commit.transient_changes())?;
        if commit.footprint() > commit.granted() {
            self.require_space(state, commit.footprint())?;
        }
        let end_sequence = Sequence(state.index.next_sequence().0 + commit.appends());
        let mut appended = Appended::new();
        let [transient, durable] = commit.into_batches().map(|mut batch| {
            state.index.prepare(&mut batch.changes, &mut appended);
            Some(batch).filter(|batch| !batch.changes.is_empty())
        });
        state.index.advance_sequence(end_sequence);
        if let Some(batch) = transient {
            let (changes, payloads) = state.pressure.charge(batch, false);
            state.apply(
                CommitNumber::default(),
                changes,
                payloads,
                Strictness::Lenient,
            )?;
            state.activity += 1;
            self.wake_maintenance(state);
        }
        Ok((durable, appended))
    }

    /// Adds a batch to the end of the log. Does not wake the WAL thread.
    pub(crate) fn append(&self, state: &mut State, id: LogId, batch: Batch) {
        let (changes, payloads) = state.pressure.charge(batch, true);
        let entry = Entry::new(id, changes, payloads);
        state.commits.batching.add(&entry);
        state.commits.log.push(entry);
        state.commits.left_to_caller = None;
        state.activity += 1;
        self.wake_maintenance(state);
    }

    /// Leaves the next group to the calling thread if it is due now and will not block that thread for
    /// long. Returns whether it did.
    pub(crate) fn leave_to_caller(&self, state: &mut State) -> bool {
        let commits = &mut state.commits;
        let now = Instant::now();
        let is_due = commits.write_due().is_some_and(|due| due <= now);
        let is_left = is_due && commits.writer.is_some() && commits.batching.is_quick();
        commits.left_to_caller = is_left.then_some(now);
        is_left
    }
}
