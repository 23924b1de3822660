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

mod read;
mod transfer;

pub use crate::batch::Batch;
pub use crate::vote::{MAX_VOTE_BYTES, Vote};
pub use transfer::ReceivedSnapshot;

use parking_lot::Mutex;

use crate::vote::VoteFile;
use crate::{Commit, CommitNumber, Error, LogId, Result, Store};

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
/// Calls of `append`, `commit`, `truncate` and [`install`](ReceivedSnapshot::install) must not overlap.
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
    pub fn prepare(&self, commit: Commit) -> Result<Option<Batch>> {
        let engine = &self.store.engine;
        Ok(engine.prepare(&mut engine.state.lock(), commit)?.0)
    }

    /// Adds an entry to the end of the log, and returns without blocking.
    ///
    /// # Errors
    ///
    /// [`DiskFull`](Error::DiskFull) if another replica has prepared the batch, and this one has no
    /// space for its records.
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
    /// call, all entries count as needed.
    pub fn retain_from(&self, first: CommitNumber) {
        let engine = &self.store.engine;
        let mut state = engine.state.lock();
        if state.retain_from.replace(first) < Some(first) {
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

    fn vote_file(&self) -> Result<&Mutex<VoteFile>> {
        let file = self.store.engine.vote.as_ref();
        file.ok_or_else(|| Error::replication("the store is not replicated"))
    }
}
