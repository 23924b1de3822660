//! The store's WAL as the log of a consensus protocol such as Raft. The protocol itself is not here.
//!
//! A store that is opened with [`Options::replicated`](crate::Options::replicated) applies a commit
//! only once it is both synced there and *committed*, which the consensus layer decides. Until then
//! the commit is held, also across a restart, and can be truncated.
//!
//! ```
//! use mq_storage::replication::Entry;
//! use mq_storage::{Commit, CommitNumber, LogId, Options, QueueId, Store};
//! # let dirs = [tempfile::tempdir()?, tempfile::tempdir()?];
//!
//! let mut options = Options::small();
//! options.replicated = true;
//! let leader = Store::open_with(&dirs[0], options.clone())?;
//! let follower = Store::open_with(&dirs[1], options)?;
//!
//! let mut commit = Commit::new();
//! commit.create_queue(QueueId::durable(1), "jobs");
//! let batch = leader.log()?.prepare(commit)?.expect("the queue is durable");
//! let id = LogId { term: 1, index: CommitNumber::new(1) };
//! for store in [&leader, &follower] {
//!     store.log()?.append(Entry { id, batch: batch.clone() })?;
//!     store.sync()?;
//! }
//! for store in [&leader, &follower] {
//!     store.log()?.commit(id.index)?;
//! }
//! assert_eq!(leader.digest(), follower.digest());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod export;
mod heal;
mod read;
mod receive;
mod state;

pub use crate::batch::Batch;
pub use crate::vote::{MAX_VOTE_BYTES, Vote};
pub use export::Export;
pub use heal::DamagedSegment;
pub use receive::{IncomingSnapshot, ReceivedSnapshot};
pub(crate) use state::ReplicaState;

use parking_lot::Mutex;

use crate::vote::VoteFile;
use crate::{Admission, Commit, CommitNumber, Error, LogId, Result, Store};

/// One entry of the log, which is one commit.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its term and index.
    pub id: LogId,
    /// Its changes.
    pub batch: Batch,
}

/// Which entries a log holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bounds {
    /// The entry before the oldest one that can be read.
    pub purged: LogId,
    /// The last entry that has been applied.
    pub applied: LogId,
    /// The last entry that has been appended.
    pub last: LogId,
}

/// The log of a replicated store. [`Store::watch`] and [`Store::progress`] tell when its entries are
/// synced and applied.
///
/// No call of `append` or `commit` may overlap with `truncate` or [`install`](ReceivedSnapshot::install).
#[derive(Clone, Debug)]
pub struct Log {
    store: Store,
}

impl Store {
    /// The store's log. Fails unless the store is [replicated](crate::Options::replicated).
    pub fn log(&self) -> Result<Log> {
        let log = Log {
            store: self.clone(),
        };
        log.vote_file()?;
        Ok(log)
    }
}

impl Log {
    /// The leader's first half of [`Store::submit`]: validates a commit, applies its changes to
    /// transient queues, and returns the rest, if any, with its positions assigned.
    ///
    /// Batches must be appended in the order in which they were prepared. If one is not appended, call
    /// [`Store::reset_volatile_state`] before preparing another.
    pub fn prepare(&self, mut commit: Commit) -> Result<Option<Batch>> {
        let engine = &self.store.engine;
        let mut state = engine.state.lock();
        for (lane, positions) in std::mem::take(&mut state.replica.removals) {
            if state.index.accepts_changes(lane.queue) {
                commit.remove(lane, positions);
            }
        }
        let (mut batch, _) = engine.prepare(&mut state, commit)?;
        if let Some(batch) = &mut batch {
            state.replica.prepared += 1;
            batch.serial = state.replica.prepared;
        }
        Ok(batch)
    }

    /// Says that the prepared batches may never be applied, because this replica no longer leads. The
    /// calls of [`Store::wait_until_applied`] that are under way then fail.
    pub fn abandon_prepared(&self) {
        let engine = &self.store.engine;
        let replica = &mut engine.state.lock().replica;
        replica.appended = replica.prepared;
        replica.abandonments += 1;
        engine.progress.notify_all();
    }

    /// Asks whether a batch from another replica may be appended now. Uncommitted entries never make
    /// the store [`Busy`](Admission::Busy), since it may take a later entry to commit them.
    pub fn admit(&self, batch: &mut Batch) -> Admission {
        let engine = &self.store.engine;
        let mut state = engine.state.lock();
        if batch.footprint > 0 && engine.require_space(&mut state, batch.footprint).is_err() {
            return Admission::DiskFull;
        }
        if state.pressure.is_over_memory_when_applied() {
            return Admission::Busy;
        }
        batch.is_admitted = true;
        Admission::Open
    }

    /// The disk space that new records may use. It is measured again if it is below `enough`.
    pub fn room_bytes(&self, enough: u64) -> u64 {
        let engine = &self.store.engine;
        let known = engine.state.lock().pressure.usable_bytes();
        if known < enough
            && let Ok(free_bytes) = engine.layout.root.free_bytes()
        {
            engine.update_usable_bytes(&mut engine.state.lock(), free_bytes);
        }
        known
    }

    /// Like [`Store::watch`], for the consensus layer's own watcher.
    pub fn watch(&self, watcher: impl Fn() + Send + Sync + 'static) -> bool {
        self.store.engine.log_watcher.set(Box::new(watcher)).is_ok()
    }

    /// Adds an entry to the end of the log, and returns without blocking.
    ///
    /// # Errors
    ///
    /// [`DiskFull`](Error::DiskFull) if the batch was neither prepared nor
    /// [admitted](Self::admit) here, and there is no space for its records.
    pub fn append(&self, Entry { id, batch }: Entry) -> Result<()> {
        let engine = &self.store.engine;
        let mut state = engine.state.lock();
        state.check_open()?;
        let last = state.commits.log().last();
        if id.index != last.index.next() || id.term < last.term {
            return Err(Error::replication(format_args!(
                "{id} cannot follow {last}"
            )));
        }
        if !batch.is_admitted && batch.footprint > 0 {
            engine.require_space(&mut state, batch.footprint)?;
        }
        state.replica.appended = state.replica.appended.max(batch.serial);
        state.index.reserve(&batch.changes);
        engine.append(&mut state, id, batch);
        engine.wake_writer(&mut state);
        Ok(())
    }

    /// Declares the appended entries through this one committed, and applies those that are synced.
    ///
    /// # Errors
    ///
    /// [`Poisoned`](Error::Poisoned) if an entry [does not fit](Error::Diverged) the state before it.
    pub fn commit(&self, through: CommitNumber) -> Result<()> {
        let engine = &self.store.engine;
        let mut state = engine.state.lock();
        state.check_open()?;
        state.commits.commit(through);
        engine.apply_committed(&mut state)?;
        engine.wake_writer(&mut state);
        Ok(())
    }

    /// Drops the entries after `last`, which must not be committed, and blocks until that is durable.
    /// It also forgets the batches that were prepared and not appended.
    pub fn truncate(&self, last: CommitNumber) -> Result<()> {
        let state = self.store.engine.state.lock();
        let committed = state.commits.progress().committed;
        if last < committed {
            return Err(Error::replication(format_args!(
                "the log cannot be cut after entry {last}, since entry {committed} is committed"
            )));
        }
        let last = state.commits.log().id_through(last);
        drop(state);
        self.store
            .maintain(|maintenance, engine| maintenance.truncate_log(engine, last))
    }

    /// Which entries the log holds.
    pub fn bounds(&self) -> Bounds {
        let state = self.store.engine.state.lock();
        Bounds {
            purged: state.ring.start().previous(),
            applied: state.commits.log().applied(),
            last: state.commits.log().last(),
        }
    }

    /// Says that no follower needs an entry before this one. Later ones stay readable, as far as
    /// [`retention_bytes`](crate::Options::retention_bytes) and the free space allow. Until the first
    /// call, all entries count as needed. With `is_pinned`, only the free space limits them.
    pub fn retain_from(&self, first: CommitNumber, is_pinned: bool) {
        let engine = &self.store.engine;
        let mut state = engine.state.lock();
        let was_pinned = std::mem::replace(&mut state.replica.is_pinned, is_pinned);
        let has_advanced = std::mem::replace(&mut state.replica.retain_from, first) < first;
        if has_advanced || was_pinned && !is_pinned {
            state.activity += 1;
            engine.wake_maintenance(&state);
        }
    }

    /// The vote that was last saved.
    pub fn vote(&self) -> Result<Vote> {
        Ok(self.vote_file()?.lock().vote().clone())
    }

    /// Saves a vote, and blocks until it is durable. It waits for no checkpoint and for no entry.
    pub fn save_vote(&self, vote: Vote) -> Result<()> {
        let engine = &self.store.engine;
        let mut file = self.vote_file()?.lock();
        engine.state.lock().check_open()?;
        file.save(vote).map_err(|error| match error {
            Error::TooLarge { .. } => error,
            _ => engine.poison(error),
        })
    }

    /// Commits every entry, and closes the store. It is no replica afterwards, and has no vote.
    pub fn detach(self) -> Result<()> {
        self.commit(self.bounds().last.index)?;
        self.store.checkpoint()?;
        self.store
            .maintain(|maintenance, engine| maintenance.detach(engine))?;
        self.store.close()
    }

    fn vote_file(&self) -> Result<&Mutex<VoteFile>> {
        let file = self.store.engine.vote.as_ref();
        file.ok_or_else(|| Error::replication("the store is not replicated"))
    }
}
