//! The background thread that writes the log when no caller does, and its deadlines.

use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::{Progress, Step};
use crate::engine::{Engine, State};
use crate::{CommitNumber, Fsync, Result};

/// How long removals wait to ride with a group that is written anyway.
const REMOVAL_DELAY: Duration = Duration::from_millis(20);

/// How long the log is quiet before it is sealed.
const SEAL_DELAY: Duration = Duration::from_millis(20);

/// After a slow sync of this many commits, the next group waits a little for company. Their writers
/// have just been answered, and most are about to commit again.
const CROWD: usize = 8;
const SLOW_SYNC: Duration = Duration::from_millis(2);
const PAUSE: Duration = Duration::from_millis(1);

/// How often a writer that has no room looks again, should nothing wake it.
pub(crate) const STALL_RETRY: Duration = Duration::from_millis(100);

/// What a turn of the thread came to.
pub(crate) enum Turn {
    Worked,
    /// Nothing can be done before this time, or at all.
    Rest(Option<Instant>),
}

#[derive(Default)]
pub(super) struct Timers {
    /// Commits through this one are written at once.
    urgent: CommitNumber,
    pending_since: Option<Instant>,
    unsynced_since: Option<Instant>,
    last_group: Option<Instant>,
    /// The thread starts no group before this.
    paused_until: Option<Instant>,
    /// Set while the thread sleeps: until when, if it has a deadline.
    asleep: Option<Option<Instant>>,
}

impl Timers {
    pub(super) fn note_pending(&mut self) {
        self.pending_since.get_or_insert_with(Instant::now);
    }

    pub(super) fn note_group(&mut self, now: Instant, took_all: bool) {
        self.last_group = Some(now);
        self.pending_since.take_if(|_| took_all);
    }

    /// After a group of `commits` that took this long to sync.
    pub(super) fn note_crowd(&mut self, commits: usize, synced: Range<Instant>) {
        let pauses = commits >= CROWD && synced.end - synced.start >= SLOW_SYNC;
        self.paused_until = pauses.then(|| synced.end + PAUSE);
    }

    /// After a group that was begun at `started`.
    pub(super) fn note_unsynced(&mut self, progress: Progress, started: Instant) {
        self.unsynced_since =
            (progress.synced < progress.reached).then(|| self.unsynced_since.unwrap_or(started));
    }

    /// After a sync that was begun at `started`.
    pub(super) fn note_sync(&mut self, progress: Progress, started: Instant) {
        self.unsynced_since = None;
        self.note_unsynced(progress, started);
    }

    pub(super) fn sync_due(&self, fsync: Fsync) -> Option<Instant> {
        match fsync {
            Fsync::Interval(interval) => self.unsynced_since?.checked_add(interval),
            Fsync::Always | Fsync::Never => None,
        }
    }
}

impl Engine {
    /// Has the commits that are pending now written without delay.
    pub(crate) fn hasten(&self, state: &mut State) {
        state.pipeline.timers.urgent = state.pipeline.progress.submitted;
        self.alert_writer(state);
    }

    /// Wakes the thread if it would otherwise sleep past a deadline.
    pub(crate) fn alert_writer(&self, state: &mut State) {
        let due = self
            .write_due(state)
            .into_iter()
            .chain(state.pipeline.timers.sync_due(self.options.fsync))
            .min();
        let late = |until: &mut Option<Instant>| {
            due.is_some_and(|due| until.is_none_or(|until| due < until))
        };
        if state.pipeline.timers.asleep.take_if(late).is_some() {
            self.writer_alarm.notify_one();
        }
    }

    /// The thread's life. It ends when the store closes or is poisoned.
    pub(crate) fn run_writer(&self) -> Result<()> {
        let mut state = self.state.lock();
        loop {
            let Turn::Rest(until) = self.take_turn(&mut state, Instant::now())? else {
                continue;
            };
            state.pipeline.timers.asleep = Some(until);
            match until {
                Some(until) => drop(self.writer_alarm.wait_until(&mut state, until)),
                None => self.writer_alarm.wait(&mut state),
            }
            state.pipeline.timers.asleep = None;
        }
    }

    /// Does one piece of the work that is due by `now`.
    pub(crate) fn take_turn(
        &self,
        state: &mut MutexGuard<'_, State>,
        now: Instant,
    ) -> Result<Turn> {
        state.check_open()?;
        let mut write = self.write_due(state);
        if write.is_some_and(|due| due <= now) {
            match self.write_group(state)? {
                Step::Advanced => return Ok(Turn::Worked),
                Step::Stalled => write = Some(now + STALL_RETRY),
            }
        }
        let sync = state.pipeline.timers.sync_due(self.options.fsync);
        if sync.is_some_and(|due| due <= now) {
            MutexGuard::unlocked(state, || self.sync_log())?;
            return Ok(Turn::Worked);
        }
        Ok(Turn::Rest(write.into_iter().chain(sync).min()))
    }

    /// When the next group is due. A thread that holds the writer alerts this one when it is done.
    fn write_due(&self, state: &State) -> Option<Instant> {
        let pipeline = &state.pipeline;
        let timers = &pipeline.timers;
        match timers.pending_since {
            _ if pipeline.is_writing() => None,
            Some(since) if timers.urgent > pipeline.progress.reached => {
                timers.paused_until.max(Some(since))
            }
            Some(since) => Some(since + REMOVAL_DELAY),
            None => timers
                .last_group
                .filter(|_| pipeline.wants_seal())
                .map(|last| last + SEAL_DELAY),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_crowd_on_a_slow_disk_makes_the_next_group_wait() {
        let (mut timers, start) = (Timers::default(), Instant::now());
        timers.note_crowd(CROWD, start..start + SLOW_SYNC);
        assert_eq!(timers.paused_until, Some(start + SLOW_SYNC + PAUSE));
        timers.note_crowd(CROWD, start..start + SLOW_SYNC / 2);
        assert_eq!(timers.paused_until, None);
        timers.note_crowd(CROWD - 1, start..start + SLOW_SYNC);
        assert_eq!(timers.paused_until, None);
    }
}
