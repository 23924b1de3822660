//! The state that callers' threads, the WAL's threads and the maintenance thread share.
//!
//! One lock guards the [`State`], and no file is read, written or synced while it is held. The lock
//! order is `maintenance`, then `sync_lock`, then `state`.

use std::sync::{Arc, OnceLock};

use parking_lot::{Condvar, Mutex};

use crate::changes::Changes;
use crate::group_commit::GroupCommit;
use crate::index::{Index, Strictness};
use crate::layout::Layout;
use crate::maintenance::Maintenance;
use crate::pressure::{ChargedPayloads, Pressure};
use crate::replication::ReplicaState;
use crate::vote::VoteFile;
use crate::wal::Ring;
use crate::{CommitNumber, Error, Options, Result, Statistics};

pub(crate) struct Engine {
    pub options: Options,
    pub layout: Layout,
    pub state: Mutex<State>,
    pub maintenance: Mutex<Maintenance>,
    /// Serializes the syncs of the WAL. The kernel reports a write error to only one sync, so a
    /// concurrent sync would wrongly report success.
    pub sync_lock: Mutex<()>,
    /// `None` unless the store is replicated.
    pub vote: Option<Mutex<VoteFile>>,
    /// Signalled when commits have been applied, or when memory or WAL space may have been freed.
    pub progress: Condvar,
    pub writer_wakeup: Condvar,
    pub second_writer_wakeup: Condvar,
    pub maintenance_wakeup: Condvar,
    pub watcher: OnceLock<Box<dyn Fn() + Send + Sync>>,
    pub log_watcher: OnceLock<Box<dyn Fn() + Send + Sync>>,
    pub attachment_watcher: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

pub(crate) struct State {
    pub index: Index,
    pub commits: GroupCommit,
    pub ring: Ring,
    pub pressure: Pressure,
    pub replica: ReplicaState,
    /// Only the cumulative fields are kept here. The gauges are computed on request.
    pub statistics: Statistics,
    /// Increases with every change, so that maintenance and waiting readers can tell that there was one.
    pub activity: u64,
    /// The maintenance thread has no timer running, so the next change must wake it.
    pub maintenance_asleep: bool,
    /// The WAL could not get disk space, so the next job must release the reserve.
    pub ran_out_of_space: bool,
    pub closing: bool,
    pub failure: Option<Error>,
}

impl State {
    /// Makes a commit visible.
    pub(crate) fn apply(
        &mut self,
        number: CommitNumber,
        changes: Changes,
        payloads: Arc<ChargedPayloads>,
        strictness: Strictness,
    ) -> Result<()> {
        let apply = |payloads: &_| self.index.apply(number, changes, payloads, strictness);
        self.pressure.apply_and_grow(payloads, apply)
    }

    /// Rebuilds the index's overlay, which drops what was prepared and is not in the log.
    pub(crate) fn reset_overlay(&mut self) {
        let unapplied = self.commits.log().entries(CommitNumber::default());
        self.index
            .reset_overlay(unapplied.map(|entry| &entry.changes));
    }

    /// Drops the unapplied commits after `last` from memory.
    pub(crate) fn truncate(&mut self, last: CommitNumber) {
        for entry in self.commits.truncate(last) {
            self.pressure.cancel(&entry.payloads);
        }
        self.reset_overlay();
    }

    /// Records the first failure, and returns it.
    pub(crate) fn fail(&mut self, cause: Error) -> Error {
        self.failure
            .get_or_insert_with(|| cause.into_fatal())
            .clone()
    }

    /// Fails once the store is poisoned.
    pub(crate) fn check_health(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Fails if the store is poisoned or closing.
    pub(crate) fn check_open(&self) -> Result<()> {
        self.check_health()?;
        if self.closing {
            Err(Error::Closed)
        } else {
            Ok(())
        }
    }
}

impl Engine {
    /// Stops the store until it is reopened, and returns the error that every later call gets.
    pub(crate) fn poison(&self, cause: Error) -> Error {
        let mut state = self.state.lock();
        let failure = state.fail(cause);
        let wakers = state.commits.take_wakers();
        drop(state);
        wakers.for_each(std::task::Waker::wake);
        self.wake_threads();
        self.notify_progress();
        failure
    }

    pub(crate) fn wake_threads(&self) {
        self.writer_wakeup.notify_all();
        self.second_writer_wakeup.notify_all();
        self.maintenance_wakeup.notify_all();
    }

    /// Wakes the threads that wait for progress, and calls the watcher. The caller must not hold
    /// the state lock.
    pub(crate) fn notify_progress(&self) {
        self.progress.notify_all();
        for watcher in [&self.log_watcher, &self.watcher] {
            watcher.get().inspect(|watcher| watcher());
        }
    }

    /// Wakes the maintenance thread if it has no timer running, or if memory or WAL files are
    /// short.
    pub(crate) fn wake_maintenance(&self, state: &State) {
        if state.maintenance_asleep || state.pressure.wants_flush() || state.ring.runs_low() {
            self.maintenance_wakeup.notify_one();
        }
    }
}
