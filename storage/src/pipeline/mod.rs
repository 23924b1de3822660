//! A commit's way from submitted to reached to synced.
//!
//! Whoever holds the log's [`Writer`] writes all that is pending as one group. That is a thread that
//! waits for its own commit, which so saves two hops, or else the background thread.

mod thread;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use parking_lot::MutexGuard;

use crate::commit::Draft;
use crate::disk::File;
use crate::engine::{Engine, State};
use crate::wal::{Entry, Room, Writer};
use crate::{Commit, CommitNumber, Error, Fsync, LaneId, Position, Result};
pub(crate) use thread::STALL_RETRY;
use thread::Timers;

/// How far the commits have got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The last one that was submitted.
    pub submitted: CommitNumber,
    /// Commits through this one are visible, and survive what the [`Fsync`] policy says.
    pub reached: CommitNumber,
    /// Commits through this one survive a power cut, whatever the policy.
    pub synced: CommitNumber,
}

pub(crate) struct Pipeline {
    pub progress: Progress,
    pending: Vec<Entry>,
    /// `None` while a thread is writing.
    writer: Option<Writer>,
    /// The only log file that can hold unsynced commits.
    file: Arc<File>,
    /// The log says of itself that it is synced through this commit.
    sealed: CommitNumber,
    /// The futures that wait for a commit.
    pub wakers: BTreeMap<CommitNumber, Waker>,
    timers: Timers,
}

impl Pipeline {
    /// Goes on after `last`, which is on disk.
    pub(crate) fn new(writer: Writer, last: CommitNumber) -> Self {
        Self {
            progress: Progress {
                submitted: last,
                reached: last,
                synced: last,
            },
            pending: Vec::new(),
            file: writer.file().clone(),
            writer: Some(writer),
            sealed: last,
            wakers: BTreeMap::new(),
            timers: Timers::default(),
        }
    }

    pub(crate) fn is_writing(&self) -> bool {
        self.writer.is_none()
    }

    fn wants_seal(&self) -> bool {
        self.sealed < self.progress.synced
    }
}

/// What an attempt to write came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// A group was written, or the writer got closer to one.
    Advanced,
    /// Another thread has the writer, or there is no room until maintenance makes some.
    Stalled,
}

/// The positions that a commit's appends got.
pub(crate) type Appended = Vec<(LaneId, Range<Position>)>;

impl Engine {
    /// Applies a commit's transient half and queues its durable half. Wakes no writer.
    pub(crate) fn submit(
        &self,
        state: &mut State,
        mut commit: Commit,
    ) -> Result<(CommitNumber, Appended)> {
        state.check_open()?;
        commit.check_limits()?;
        state.index.check(&commit.durable.changes)?;
        state.index.check(&commit.transient.changes)?;
        if commit.footprint() > commit.granted && self.grant(state, commit.footprint()).is_none() {
            return Err(Error::DiskFull(self.layout.root.path().to_owned()));
        }

        let (mut number, mut appended) = (CommitNumber::default(), Appended::new());
        for (
            Draft {
                mut changes,
                payloads,
                footprint,
                ..
            },
            durable,
        ) in [(commit.transient, false), (commit.durable, true)]
        {
            if changes.is_empty() {
                continue;
            }
            state.index.prepare(&mut changes, &mut appended);
            let payloads = state
                .pressure
                .charge(&changes, payloads, footprint, durable);
            if durable {
                let pipeline = &mut state.pipeline;
                number = pipeline.progress.submitted.next();
                pipeline.progress.submitted = number;
                pipeline.timers.note_pending();
                pipeline.pending.push(Entry::new(number, changes, payloads));
            } else {
                state.apply(number, changes, payloads);
            }
        }
        state.index.next_sequence.0 += u64::from(commit.appends);
        state.activity += 1;
        self.alert_maintenance(state);
        Ok((number, appended))
    }

    /// Blocks until a commit is reached, and writes groups itself when nobody else does.
    pub(crate) fn wait(
        &self,
        state: &mut MutexGuard<'_, State>,
        number: CommitNumber,
    ) -> Result<()> {
        while state.pipeline.progress.reached < number {
            match self.write_group(state)? {
                Step::Advanced => {}
                Step::Stalled if state.pipeline.is_writing() => self.progress.wait(state),
                // Nobody announces the space that another program frees.
                Step::Stalled => drop(self.progress.wait_for(state, STALL_RETRY)),
            }
        }
        self.alert_writer(state);
        Ok(())
    }

    /// Writes what is pending as one group, or a seal if nothing is.
    pub(crate) fn write_group(&self, state: &mut MutexGuard<'_, State>) -> Result<Step> {
        state.check_health()?;
        let Some(mut writer) = state.pipeline.writer.take() else {
            return Ok(Step::Stalled);
        };
        let step = match writer.room_for(&state.pipeline.pending, !state.ring.spares.is_empty()) {
            Room::Here(count) => self.write_entries(state, &mut writer, count)?,
            Room::Oversized(length) => {
                match MutexGuard::unlocked(state, || writer.file().allocate(length)) {
                    Ok(()) => self.write_entries(state, &mut writer, 1)?,
                    Err(error) if error.is_shortage() => Step::Stalled,
                    Err(error) => return Err(MutexGuard::unlocked(state, || self.poison(error))),
                }
            }
            Room::NextExtent if state.ring.spares.is_empty() => Step::Stalled,
            Room::NextExtent => {
                MutexGuard::unlocked(state, || self.sync_log())?;
                if let Some(next) = state.ring.spares.pop_front() {
                    writer.move_to(next);
                    state.pipeline.file = writer.file().clone();
                }
                Step::Advanced
            }
        };
        state.ring.advance(writer.head());
        state.pipeline.writer = Some(writer);
        self.alert_maintenance(state);
        if step == Step::Advanced {
            let waiting = state.pipeline.progress.reached.next();
            let waiting = state.pipeline.wakers.split_off(&waiting);
            let reached = std::mem::replace(&mut state.pipeline.wakers, waiting);
            MutexGuard::unlocked(state, || {
                self.announce();
                reached.into_values().for_each(Waker::wake);
            });
        }
        Ok(step)
    }

    /// Writes a group as if the last `late` commits had come only after it was taken.
    #[cfg(any(test, feature = "simulation"))]
    pub(crate) fn write_group_without(&self, late: usize) -> Result<Step> {
        let mut state = self.state.lock();
        let early = state.pipeline.pending.len().saturating_sub(late);
        let late = state.pipeline.pending.split_off(early);
        let step = self.write_group(&mut state);
        state.pipeline.pending.extend(late);
        step
    }

    fn write_entries(
        &self,
        state: &mut MutexGuard<'_, State>,
        writer: &mut Writer,
        count: usize,
    ) -> Result<Step> {
        let pipeline = &mut state.pipeline;
        let entries: Vec<_> = pipeline.pending.drain(..count).collect();
        let (synced, now) = (pipeline.progress.synced, Instant::now());
        let overdue = pipeline
            .timers
            .sync_due(self.options.fsync)
            .is_some_and(|due| due <= now);
        // A seal needs no sync of its own. If it is lost, so is nothing but a piece of evidence.
        let sync = count > 0 && (self.options.fsync == Fsync::Always || overdue);
        pipeline.timers.note_group(now, pipeline.pending.is_empty());
        let logged_before = writer.head().logged_bytes;
        let written = MutexGuard::unlocked(state, || {
            writer
                .write(&entries, synced, sync)
                .map_err(|error| self.poison(error))?;
            let written = Instant::now();
            if sync {
                self.sync_file(writer.file()).map(|()| written)
            } else {
                Ok(written)
            }
        })?;

        let reached = Instant::now();
        state.statistics.log_written_bytes += writer.head().logged_bytes - logged_before;
        if sync {
            state.statistics.syncs.add(reached - written);
            state.pipeline.timers.note_crowd(count, written..reached);
        }
        for Entry {
            number,
            changes,
            payloads,
            submitted,
            ..
        } in entries
        {
            if !changes.only_removes() {
                state.statistics.commits.add(reached - submitted);
            }
            state.apply(number, changes, payloads);
            state.pipeline.progress.reached = number;
        }
        let pipeline = &mut state.pipeline;
        pipeline.sealed = synced;
        if sync {
            pipeline.progress.synced = pipeline.progress.reached;
        }
        pipeline.timers.note_unsynced(pipeline.progress, now);
        Ok(Step::Advanced)
    }

    /// Makes the commits that have been reached durable. It needs neither the writer nor disk space.
    #[track_caller]
    pub(crate) fn sync_log(&self) -> Result<()> {
        let (progress, file) = {
            let state = self.state.lock();
            state.check_health()?;
            (state.pipeline.progress, state.pipeline.file.clone())
        };
        if progress.synced < progress.reached {
            let started = Instant::now();
            self.sync_file(&file)?;
            let mut state = self.state.lock();
            state.statistics.syncs.add(started.elapsed());
            let pipeline = &mut state.pipeline;
            pipeline.progress.synced = pipeline.progress.synced.max(progress.reached);
            pipeline.timers.note_sync(pipeline.progress, started);
            self.alert_writer(&mut state);
        }
        Ok(())
    }

    #[track_caller]
    fn sync_file(&self, file: &File) -> Result<()> {
        let mut failure = self.sync_turn.lock();
        if failure.is_none() {
            *failure = file.sync().err();
        }
        failure
            .clone()
            .map_or(Ok(()), |error| Err(self.poison(error)))
    }
}
