//! The full API of a store: commits, reads and progress.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::MutexGuard;

use crate::engine::{Engine, State};
use crate::layout::Layout;
use crate::lifecycle::Lifecycle;
use crate::lock::Lock;
use crate::maintenance::{Maintenance, Scope, Sweep};
use crate::queue::Cursors;
use crate::replication::ReplicaState;
use crate::segment::footprint;
use crate::{
    Admission, Attachment, Budget, Commit, CommitNumber, Error, LaneId, LaneStatus, Options,
    Position, Progress, QueueId, Receipt, Record, Result, Sequence,
};
use crate::{read, recovery};

/// A directory of queues.
///
/// Clones are cheap and share the store, and any number of threads may use it. Concurrent commits
/// share one write and one sync (group commit). The store stops cleanly when the last clone or
/// [`Queue`] is dropped.
///
/// [`Store::queue`] is the simple API. The other methods are for atomic changes to several queues,
/// for lanes and transient queues, and for callers that must not block.
///
/// [`Queue`]: crate::Queue
#[derive(Clone)]
pub struct Store {
    pub(crate) engine: Arc<Engine>,
    pub(crate) cursors: Arc<Cursors>,
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(crate) limiter: Option<Arc<read::ReadLimiter>>,
}

/// A queue and its used lanes, as of the last applied commit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueStatus {
    /// Its id.
    pub id: QueueId,
    /// The name that it was created with.
    pub name: String,
    /// The lanes that have been used, in the order of their numbers.
    pub lanes: Vec<LaneStatus>,
}

impl Store {
    /// Opens the store in a directory, and creates both if necessary. After a crash it recovers
    /// automatically.
    ///
    /// # Errors
    ///
    /// [`Locked`](Error::Locked) if the directory is in use,
    /// [`NeedsRepair`](Error::NeedsRepair) if commits may have been damaged, and
    /// [`UnknownVersion`](Error::UnknownVersion) if a newer release wrote it. In these cases
    /// the directory is left untouched.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(dir, Options::default())
    }

    /// Like [`open`](Self::open), with other settings.
    pub fn open_with(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        Self::lock(dir, options)?.open()
    }

    /// Opens the store in a locked directory, and starts no thread.
    pub(crate) fn recover(layout: Layout, options: Options, lock: Lock) -> Result<Self> {
        let engine = Arc::new(recovery::open(layout, options, &lock)?);
        Ok(Self {
            lifecycle: Arc::new(Lifecycle::new(engine.clone(), lock)),
            engine,
            cursors: Arc::default(),
            limiter: None,
        })
    }

    /// The absolute path of the store's directory. A caller may keep its own files there, under
    /// names that the store does not use.
    pub fn path(&self) -> &Path {
        self.engine.layout.root.path()
    }

    /// Submits a commit, and blocks until it is applied. It is then as durable as the
    /// [`Fsync`](crate::Fsync) policy says: by default, it survives a power cut.
    ///
    /// A commit that appends first waits until memory is available, so a fast writer cannot outrun
    /// the disk.
    ///
    /// # Errors
    ///
    /// After [`Poisoned`](Error::Poisoned) the commit may or may not be on disk. After any
    /// other error, such as [`DiskFull`](Error::DiskFull), nothing of it has happened.
    pub fn commit(&self, mut commit: Commit) -> Result<Receipt> {
        let mut state = self.engine.state.lock();
        let wanted = commit.footprint();
        while wanted > commit.granted()
            && self.engine.admit(&mut state, &mut commit, wanted) == Admission::Busy
        {
            state.check_open()?;
            self.engine.progress.wait(&mut state);
        }
        let (number, appended) = self.engine.submit(&mut state, commit)?;
        self.engine.wait(&mut state, number)?;
        Ok(Receipt::new(self.engine.clone(), number, appended))
    }

    /// Submits a commit, and returns without blocking. Until the commit is applied, a crash may
    /// lose it.
    ///
    /// Commits are applied in the order of submission. A commit that only removes records waits up
    /// to 20 ms to share a sync with another, unless a caller waits for it. Changes to transient
    /// queues are visible at once.
    ///
    /// A pending commit is held in memory: wait for receipts, or ask [`admit`](Self::admit) first.
    ///
    /// # Errors
    ///
    /// After an error, nothing of the commit has happened.
    pub fn submit(&self, commit: Commit) -> Result<Receipt> {
        self.enqueue(commit, false)
    }

    /// Like [`submit`](Self::submit), for a caller that can write the commit itself.
    ///
    /// If no other caller is committing, and a write is due at once and is likely to take under a millisecond, the store
    /// [leaves it to the caller](Receipt::is_left_to_caller). The caller then waits for the commit,
    /// with [`Receipt::wait`] or [`wait_until_applied`](Self::wait_until_applied), which writes it
    /// and saves two context switches. If nobody waits and nobody calls
    /// [`request_wal_flush`](Self::request_wal_flush), the write starts within 20 ms.
    pub fn submit_deferred(&self, commit: Commit) -> Result<Receipt> {
        self.enqueue(commit, true)
    }

    fn enqueue(&self, commit: Commit, may_defer: bool) -> Result<Receipt> {
        let only_removes = commit.durable_changes().only_removes();
        let mut state = self.engine.state.lock();
        let (number, appended) = self.engine.submit(&mut state, commit)?;
        let is_left_to_caller = may_defer && self.engine.leave_to_caller(&mut state);
        // Removals free memory.
        if only_removes && !is_left_to_caller && state.pressure.is_over_base_limit() {
            self.engine.request_wal_flush(&mut state);
        } else {
            self.engine.wake_writer(&mut state);
        }
        Ok(Receipt::new(self.engine.clone(), number, appended).left_to_caller(is_left_to_caller))
    }

    /// Asks whether `copies` more records of `payload_bytes` may be appended to `commit` now. It
    /// does not block, and is cheap enough to call before every append.
    #[inline]
    pub fn admit(&self, commit: &mut Commit, payload_bytes: usize, copies: usize) -> Admission {
        let wanted = commit.footprint() + footprint(payload_bytes, copies);
        if wanted <= commit.granted() {
            return Admission::Open;
        }
        self.engine
            .admit(&mut self.engine.state.lock(), commit, wanted)
    }

    /// Like [`admit`](Self::admit) for one record, but ignores the memory limit. Use it only for
    /// small records that cannot wait.
    ///
    /// Returns true if the commit, with that record added, will not be refused for lack of space.
    /// Returns false if the disk is full.
    pub fn reserve_disk_space(&self, commit: &mut Commit, payload_bytes: usize) -> bool {
        let wanted = commit.footprint() + footprint(payload_bytes, 1);
        if self.admit(commit, payload_bytes, 1) == Admission::Busy {
            commit.grant(wanted);
        }
        wanted <= commit.granted()
    }

    /// Asks the background thread to write all pending commits now, including removals and
    /// [deferred](Self::submit_deferred) commits.
    ///
    /// It does not block, and syncs only as the [`Fsync`](crate::Fsync) policy says. Use
    /// [`watch`](Self::watch) and [`progress`](Self::progress) to learn when the commits are
    /// applied.
    pub fn request_wal_flush(&self) {
        self.engine.request_wal_flush(&mut self.engine.state.lock());
    }

    /// The last commit that has been submitted, synced, committed and applied.
    ///
    /// # Errors
    ///
    /// [`Poisoned`](Error::Poisoned) once the disk has failed.
    pub fn progress(&self) -> Result<Progress> {
        let state = self.engine.state.lock();
        state.check_health().map(|()| state.commits.progress())
    }

    /// Registers `watcher`, which is called whenever [`progress`](Self::progress) may have changed,
    /// or the store may no longer be [`Busy`](Admission::Busy). It runs on the thread that made the
    /// change: one of the store's threads, or a caller that waits for a commit. It should only wake
    /// another thread. Calling [`close`](Self::close) from it can deadlock.
    ///
    /// A store has one watcher: this returns false if it has one already.
    pub fn watch(&self, watcher: impl Fn() + Send + Sync + 'static) -> bool {
        self.engine.watcher.set(Box::new(watcher)).is_ok()
    }

    /// Reads a lane's records in order, starting with the first at or after `from`. It does not
    /// remove them.
    ///
    /// It may return fewer records than the budget allows, but returns an empty list only if there
    /// are none. It sees only applied commits.
    ///
    /// # Errors
    ///
    /// [`Damaged`](Error::Damaged), once, if the first record is damaged. Read again to
    /// continue. The store submits the removal of the damaged records. A replica fails with
    /// [`Replication`](Error::Replication) instead, until they are
    /// [healed or given up](crate::replication::Log::next_damage).
    pub fn read(&self, lane: LaneId, from: Position, budget: Budget) -> Result<Vec<Record>> {
        self.read_limited(lane, from, budget, true)
    }

    /// Like [`read`](Self::read), but stops before a damaged record, and neither removes nor
    /// reports it. The lane's consumer still gets the error from its own read.
    pub fn peek(&self, lane: LaneId, from: Position, budget: Budget) -> Result<Vec<Record>> {
        self.read_limited(lane, from, budget, false)
    }

    /// Like [`read`](Self::read), but never waits for the disk, so an event loop can call it.
    ///
    /// Returns true after appending the records to `out`, or if there are none. Returns false, and
    /// appends nothing, if the first record is on disk; use `read` for it. It does not call the
    /// [read limiter](Self::with_read_limiter).
    pub fn read_from_memory(
        &self,
        lane: LaneId,
        from: Position,
        budget: Budget,
        out: &mut Vec<Record>,
    ) -> Result<bool> {
        let state = self.engine.state.lock();
        state.check_open()?;
        Ok(read::read_memory(&state.index, lane, from, budget, out)?.is_none())
    }

    /// About how many bytes the live records of these queues take, in memory or on disk. Within a
    /// file or a commit, it takes the removed records to be of the mean size.
    pub fn live_bytes(&self, queues: impl IntoIterator<Item = QueueId>) -> u64 {
        let state = self.engine.state.lock();
        let lanes = queues
            .into_iter()
            .filter_map(|id| state.index.queue(id))
            .flat_map(|queue| &queue.lanes);
        lanes.map(|lane| lane.live_bytes()).sum()
    }

    /// All queues, in the order of their ids.
    pub fn queues(&self) -> Vec<QueueStatus> {
        let state = self.engine.state.lock();
        let queues = state.index.queues().map(|(id, queue)| {
            let lanes = queue
                .lanes
                .iter()
                .map(|lane| lane.status(id.lane(lane.number)))
                .collect();
            QueueStatus {
                id,
                name: queue.name.to_string(),
                lanes,
            }
        });
        let mut queues: Vec<_> = queues.collect();
        queues.sort_unstable_by_key(|queue| queue.id);
        queues
    }

    /// The lowest id that a new durable queue may have.
    pub fn next_queue_id(&self) -> QueueId {
        self.engine.state.lock().index.next_durable_queue()
    }

    /// The lowest id that a new transient queue may have.
    pub fn next_transient_queue_id(&self) -> QueueId {
        self.engine.state.lock().index.next_transient_queue()
    }

    /// Prepares the store for a new user, as reopening it would. It drops the transient queues,
    /// forgets the batches that were [prepared](crate::replication::Log::prepare) and not appended,
    /// and lowers each [delivery mark](LaneStatus::delivery_mark) to the end of its lane. Call it
    /// when all commits are [applied](Self::wait_until_applied).
    pub fn reset_volatile_state(&self) -> Result<()> {
        let mut state = self.engine.state.lock();
        let mut commit = Commit::new();
        let transient = state.index.queues().filter(|(id, _)| !id.is_durable());
        transient.for_each(|(id, _)| commit.drop_queue(id));
        self.engine.submit(&mut state, commit)?;
        state.reset_overlay();
        state.index.forget_damage();
        Ok(())
    }

    /// The attachments of the applied commits after this one, in order, except for those that have
    /// been released.
    pub fn attachments(&self, after: CommitNumber) -> Vec<Attachment> {
        let state = self.engine.state.lock();
        state.index.attachments().after(after).cloned().collect()
    }

    /// The size of the attachments that are applied and not released.
    pub fn attachment_bytes(&self) -> u64 {
        self.engine.state.lock().index.attachments().bytes()
    }

    /// Drops the attachments of the commits through this one. After a crash, they may be back.
    pub fn release_attachments(&self, through: CommitNumber) {
        let mut state = self.engine.state.lock();
        let before = state.index.attachments().last_released();
        state.index.release_attachments(through);
        if state.index.attachments().last_released() > before {
            state.activity += 1;
            self.engine.wake_maintenance(&state);
        }
    }

    /// The commit of the newest attachment that has been released; 0 if there is none.
    pub fn last_released_attachment(&self) -> CommitNumber {
        self.engine.state.lock().index.attachments().last_released()
    }

    /// Like [`watch`](Self::watch), for a watcher that is called only when there are new
    /// [`attachments`](Self::attachments).
    pub fn watch_attachments(&self, watcher: impl Fn() + Send + Sync + 'static) -> bool {
        self.engine
            .attachment_watcher
            .set(Box::new(watcher))
            .is_ok()
    }

    /// The sequence that the first append of the next submitted commit will get.
    ///
    /// Each call of [`Commit::append`] uses one sequence, however many lanes it names. A caller
    /// that is the only one to submit commits can therefore predict the sequence of each record.
    pub fn next_sequence(&self) -> Sequence {
        self.engine.state.lock().index.next_sequence()
    }

    /// Blocks until every commit submitted so far would survive a power cut, whatever the policy.
    pub fn sync(&self) -> Result<()> {
        self.engine.flush(&mut self.engine.state.lock())?;
        self.engine.sync_wal()
    }

    /// Flushes every durable record to its lane's segments, which empties the WAL. An idle store
    /// does this automatically.
    pub fn checkpoint(&self) -> Result<()> {
        let mut state = self.engine.state.lock();
        self.engine.flush(&mut state)?;
        let scope = Scope::sliced(state.commits.applied().next());
        drop(state);
        // In slices, so that the maintenance thread can serve new commits in between.
        while self.maintain(|maintenance, engine| maintenance.checkpoint(engine, scope))? > 0 {}
        Ok(())
    }

    /// Reclaims the disk space of every removed record now, ignoring the
    /// [thresholds](crate::GcThresholds). Reads and commits continue meanwhile, until memory is
    /// short.
    pub fn compact(&self) -> Result<()> {
        self.checkpoint()?;
        self.maintain(|maintenance, engine| maintenance.sweep(engine, Sweep::Everything))
    }

    /// Stops the store for all of its clones, and unlocks the directory. Every submitted commit
    /// then survives a power cut. Dropping the last clone does the same, but can only log a
    /// failure.
    pub fn close(&self) -> Result<()> {
        self.lifecycle.close()
    }

    /// Runs a job on the caller's thread, and keeps the directory locked until it is done.
    pub(crate) fn maintain<T>(
        &self,
        job: impl FnOnce(&mut Maintenance, &Engine) -> Result<T>,
    ) -> Result<T> {
        self.lifecycle.while_open(|| self.engine.maintain(job))
    }

    /// Blocks until every commit submitted or prepared so far is applied, so that a read sees it. If no other
    /// thread is writing the WAL, the calling thread does so.
    ///
    /// # Errors
    ///
    /// [`Closed`](Error::Closed) or [`Poisoned`](Error::Poisoned) if the store has
    /// stopped.
    pub fn wait_until_applied(&self) -> Result<()> {
        let mut state = self.engine.state.lock();
        let ReplicaState {
            prepared,
            abandonments,
            ..
        } = state.replica;
        let wait = |state: &mut MutexGuard<'_, State>| {
            state.check_open()?;
            if state.replica.abandonments != abandonments {
                return Err(Error::replication("the replica no longer leads"));
            }
            self.engine.progress.wait(state);
            Ok(())
        };
        while state.replica.appended < prepared {
            wait(&mut state)?;
        }
        let submitted = state.commits.progress().submitted;
        self.engine.flush(&mut state)?;
        while state.commits.applied() < submitted.min(state.commits.progress().submitted) {
            wait(&mut state)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.path()).finish()
    }
}
