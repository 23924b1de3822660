//! The write stage and the sync stage.

use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use crate::engine::{Engine, State};
use crate::index::Strictness;
use crate::wal::{Entry, Placement, Writer};
use crate::{Fsync, Result};

/// The outcome of an attempt to write a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteOutcome {
    /// A group was written, or the writer moved to the next extent.
    Advanced,
    /// Another thread holds the writer, or the WAL has no space until maintenance frees some.
    Stalled,
}

impl Engine {
    /// Runs both stages, whatever the batching policy says.
    pub(crate) fn write_group(&self, state: &mut MutexGuard<'_, State>) -> Result<WriteOutcome> {
        self.write_and_sync(state, 0)
    }

    /// Like [`write_group`](Self::write_group), as if the last `late` commits had been submitted
    /// during the write.
    pub(crate) fn write_and_sync(
        &self,
        state: &mut MutexGuard<'_, State>,
        late: usize,
    ) -> Result<WriteOutcome> {
        let mut outcome = WriteOutcome::Stalled;
        if !state.commits.awaits_sync() {
            outcome = self.run_write_stage(state, late)?;
        }
        if state.commits.awaits_sync() && !state.commits.is_syncing {
            self.run_sync_stage(state)?;
            outcome = WriteOutcome::Advanced;
        }
        Ok(outcome)
    }

    /// Writes all but the last `late` pending commits as one group, or a sync marker if there are
    /// none.
    pub(crate) fn run_write_stage(
        &self,
        state: &mut MutexGuard<'_, State>,
        late: usize,
    ) -> Result<WriteOutcome> {
        state.check_health()?;
        let commits = &mut state.commits;
        let Some(mut writer) = commits.take_writer() else {
            return Ok(WriteOutcome::Stalled);
        };
        commits.left_to_caller = None;
        let mut entries: Vec<_> = commits
            .log
            .entries(commits.written.next())
            .cloned()
            .collect();
        entries.truncate(entries.len().saturating_sub(late));
        let placement = writer.place_group(&entries, state.ring.has_spare());
        let count = match placement {
            Placement::Here(count) => Some(count),
            Placement::Oversized(length) => {
                match MutexGuard::unlocked(state, || writer.file().allocate(length)) {
                    Ok(()) => Some(1),
                    Err(error) if error.is_shortage() => {
                        state.ran_out_of_space = true;
                        state.activity += 1;
                        None
                    }
                    Err(error) => return Err(MutexGuard::unlocked(state, || self.poison(error))),
                }
            }
            Placement::NextExtent => None,
        };
        entries.truncate(count.unwrap_or(0));
        let has_advanced = match (placement, count) {
            (Placement::NextExtent, _) => self.move_writer(state, &mut writer)?,
            (_, Some(_)) => self
                .write_entries(state, &mut writer, entries)
                .map(|()| true)?,
            (_, None) => false,
        };
        state.ring.advance(writer.head());
        state.commits.put_writer(writer);
        self.wake_maintenance(state);
        self.apply_committed(state)?;
        Ok(if has_advanced {
            WriteOutcome::Advanced
        } else {
            WriteOutcome::Stalled
        })
    }

    /// Moves the writer to the next extent, and returns whether there was one.
    fn move_writer(&self, state: &mut MutexGuard<'_, State>, writer: &mut Writer) -> Result<bool> {
        if state.ring.has_spare() {
            MutexGuard::unlocked(state, || self.sync_wal())?;
        }
        let next = state.ring.take_first_spare();
        Ok(next.map(|next| writer.move_to(next)).is_some())
    }

    /// Stops both stages: takes the writer, and syncs all that it has written. Then runs `work`.
    pub(crate) fn with_writer<T>(&self, work: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        let mut writer = loop {
            state.check_health()?;
            match state.commits.take_writer() {
                Some(writer) => break writer,
                // The write stage ends without a notification.
                None => drop(self.progress.wait_for(&mut state, Duration::from_millis(1))),
            }
        };
        let result = MutexGuard::unlocked(&mut state, || {
            self.sync_wal()?;
            work(&mut writer)
        });
        state.ring.advance(writer.head());
        state.commits.put_writer(writer);
        self.wake_writer(&mut state);
        result
    }

    fn write_entries(
        &self,
        state: &mut MutexGuard<'_, State>,
        writer: &mut Writer,
        entries: Vec<std::sync::Arc<Entry>>,
    ) -> Result<()> {
        let commits = &mut state.commits;
        let last = entries.last().map_or(commits.written, |last| last.id.index);
        // A sync marker needs no sync of its own. Losing it loses no data, only the proof that the
        // previous group was synced.
        let will_sync = entries
            .iter()
            .any(|entry| commits.fsync == Fsync::Always || !entry.changes.attachment.is_empty());
        let mut marks = commits.marks;
        if !commits.is_replicated || marks.committed > last {
            marks.committed = last;
        }
        let now = Instant::now();
        let rest = commits.log.entries(last.next()).map(|entry| &**entry);
        commits.batching.start_group(now, will_sync, rest);
        commits.last_write = now;
        let logged_before = writer.head().logged_bytes;
        MutexGuard::unlocked(state, || {
            let written = writer.write(&entries, marks, will_sync);
            written.map_err(|error| self.poison(error))
        })?;
        state.statistics.log_written_bytes += writer.head().logged_bytes - logged_before;
        let commits = &mut state.commits;
        commits.logged_marks = marks;
        commits.written = last;
        if will_sync {
            commits.must_sync = last;
        }
        if commits.marks.synced < last {
            commits.unsynced_since.get_or_insert(now);
        }
        Ok(())
    }

    pub(super) fn run_sync_stage(&self, state: &mut MutexGuard<'_, State>) -> Result<()> {
        state.commits.is_syncing = true;
        // A large group may be due now that a sync has begun.
        self.wake_writer(state);
        let outcome = MutexGuard::unlocked(state, || self.sync_wal());
        state.commits.is_syncing = false;
        outcome
    }

    /// Makes the written commits durable. This needs neither the writer nor disk space.
    #[track_caller]
    pub(crate) fn sync_wal(&self) -> Result<()> {
        let sync_lock = self.sync_lock.lock();
        let state = self.state.lock();
        state.check_health()?;
        let written = state.commits.written;
        if written <= state.commits.marks.synced {
            return Ok(());
        }
        let file = state.commits.file.clone();
        drop(state);
        let started = Instant::now();
        file.sync().map_err(|error| self.poison(error))?;
        let ended = Instant::now();
        let mut state = self.state.lock();
        drop(sync_lock);
        state.statistics.syncs.add(ended - started);
        let commits = &mut state.commits;
        commits.marks.synced = written;
        commits.unsynced_since = (written < commits.written).then_some(started);
        commits.batching.end_sync(ended);
        self.apply_committed(&mut state)?;
        if !state.commits.is_syncing {
            self.wake_writer(&mut state);
        }
        Ok(())
    }

    /// Applies the commits that are flushed and committed, and tells those who wait.
    pub(crate) fn apply_committed(&self, state: &mut MutexGuard<'_, State>) -> Result<()> {
        state.check_health()?;
        let commits = &mut state.commits;
        let before = (commits.flushed, commits.applied());
        commits.flushed = if commits.awaits_sync() {
            commits.flushed.max(commits.marks.synced)
        } else {
            commits.written
        };
        if !commits.is_replicated {
            commits.marks.committed = commits.flushed;
        }
        let through = commits.flushed.min(commits.marks.committed);
        if before == (commits.flushed, through) {
            return Ok(());
        }
        let now = Instant::now();
        let last_attachment = state.index.attachments().last();
        while let Some(entry) = state.commits.log.pop(through) {
            if !entry.changes.only_removes() {
                state.statistics.commits.add(now - entry.submitted);
            }
            let applied = state.apply(
                entry.id.index,
                entry.changes,
                entry.payloads,
                Strictness::Strict,
            );
            if let Err(error) = applied {
                // Before the lock is released, so that nothing sees a part of the commit.
                let failure = state.fail(error);
                return Err(MutexGuard::unlocked(state, || self.poison(failure)));
            }
        }
        state.activity += 1;
        self.wake_maintenance(state);
        let has_attachments = state.index.attachments().last() > last_attachment;
        let waiting = state.commits.wakers.split_off(&through.next());
        let applied = std::mem::replace(&mut state.commits.wakers, waiting);
        MutexGuard::unlocked(state, || {
            self.notify_progress();
            applied.into_values().for_each(Waker::wake);
            if let Some(watcher) = self.attachment_watcher.get().filter(|_| has_attachments) {
                watcher();
            }
        });
        Ok(())
    }
}
