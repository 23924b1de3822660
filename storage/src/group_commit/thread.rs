//! Who runs the stages: a caller that waits, or else the WAL's two threads.
//!
//! The first thread keeps the timers, and does all the work of a lightly loaded store. The second is
//! woken only for a stage that is due while the other stage runs.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, MutexGuard};

use super::{Stage, WriteOutcome};
use crate::engine::{Engine, State};
use crate::{CommitNumber, Result};

/// How often a writer that is out of WAL space retries, in case nothing wakes it.
pub(crate) const STALL_RETRY: Duration = Duration::from_millis(100);

/// What a thread does after it has looked for work.
pub(crate) enum NextAction {
    Continue,
    /// No work is due before this time; `None` if no work is scheduled.
    Sleep(Option<Instant>),
}

/// The state of the first thread.
#[derive(Default)]
pub(super) enum ThreadState {
    #[default]
    Awake,
    /// Holds the time at which the thread wakes by itself, if any.
    Asleep(Option<Instant>),
}

fn sleep(wakeup: &Condvar, state: &mut MutexGuard<'_, State>, until: Option<Instant>) {
    match until {
        Some(until) => drop(wakeup.wait_until(state, until)),
        None => wakeup.wait(state),
    }
}

impl Engine {
    /// Has the pending commits written without delay.
    pub(crate) fn request_wal_flush(&self, state: &mut State) {
        state.commits.batching.request_flush();
        state.commits.left_to_caller = None;
        self.wake_writer(state);
    }

    /// Wakes a WAL thread if a stage would otherwise start late.
    pub(crate) fn wake_writer(&self, state: &mut State) {
        let commits = &mut state.commits;
        let Some((due, _)) = commits.next_stage() else {
            return;
        };
        match commits.thread {
            ThreadState::Asleep(until) if until.is_none_or(|until| due < until) => {
                commits.thread = ThreadState::Awake;
                self.writer_wakeup.notify_one();
            }
            ThreadState::Awake if commits.awaits_sync() && commits.is_busy() => {
                self.second_writer_wakeup.notify_one();
            }
            _ => {}
        }
    }

    /// The first thread's main loop. It ends when the store closes or is poisoned.
    pub(crate) fn run_writer(&self) -> Result<()> {
        let mut state = self.state.lock();
        loop {
            state.check_open()?;
            if let NextAction::Sleep(until) = self.do_due_work(&mut state, Instant::now())? {
                state.commits.thread = ThreadState::Asleep(until);
                sleep(&self.writer_wakeup, &mut state, until);
                state.commits.thread = ThreadState::Awake;
            }
        }
    }

    /// The second thread's main loop.
    pub(crate) fn run_second_writer(&self) -> Result<()> {
        let mut state = self.state.lock();
        loop {
            state.check_open()?;
            if let NextAction::Sleep(_) = self.do_due_work(&mut state, Instant::now())? {
                self.wake_writer(&mut state);
                self.second_writer_wakeup.wait(&mut state);
            }
        }
    }

    /// Blocks until commit `number` is written, and synced if it has to be. Unless the store is
    /// replicated, the commit is then applied.
    pub(crate) fn wait(
        &self,
        state: &mut MutexGuard<'_, State>,
        number: CommitNumber,
    ) -> Result<()> {
        state.commits.note_waiter(number);
        while state.commits.flushed < number.min(state.commits.log.last().index) {
            state.check_health()?;
            if let NextAction::Sleep(until) = self.do_due_work(state, Instant::now())? {
                sleep(&self.progress, state, until);
            }
        }
        self.wake_writer(state);
        Ok(())
    }

    /// Like [`wait`](Self::wait), for all submitted commits and with no commit delay.
    pub(crate) fn flush(&self, state: &mut MutexGuard<'_, State>) -> Result<()> {
        state.check_open()?;
        state.commits.batching.request_flush();
        let submitted = state.commits.log.last().index;
        self.wait(state, submitted)
    }

    /// Runs one stage, if any is due by `now`.
    pub(crate) fn do_due_work(
        &self,
        state: &mut MutexGuard<'_, State>,
        now: Instant,
    ) -> Result<NextAction> {
        match state.commits.next_stage() {
            Some((due, Stage::Sync)) if due <= now => self.run_sync_stage(state)?,
            Some((due, Stage::Write)) if due <= now => {
                if self.run_write_stage(state, 0)? == WriteOutcome::Stalled {
                    let sync_due = state
                        .commits
                        .sync_due()
                        .filter(|_| !state.commits.is_syncing);
                    if sync_due.is_none_or(|due| due > now) {
                        // Poll, because nothing signals when another program frees disk space.
                        let retry = sync_due.into_iter().chain([now + STALL_RETRY]).min();
                        return Ok(NextAction::Sleep(retry));
                    }
                    self.run_sync_stage(state)?;
                }
            }
            next => return Ok(NextAction::Sleep(next.map(|(due, _)| due))),
        }
        Ok(NextAction::Continue)
    }
}
