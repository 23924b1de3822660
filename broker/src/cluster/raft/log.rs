//! The store's WAL as openraft's log.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mq_storage::replication::{self, Batch};
use mq_storage::{Admission, CommitNumber, Error};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;

use super::cache::Cache;
use super::types::{Entry, LogId, Memory, Types, Vote, log_id, to_batch, to_entry};
use crate::cluster::local::Local;
use crate::cluster::wire::{EntryId, NodeId};

/// How much one request to a follower holds, from memory and from the disk.
const SENT_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 4 << 20;

/// A follower reads no further while it holds this much that is not synced. One entry counts as at most half.
const UNSYNCED_BYTES: usize = 64 << 20;

/// An append that is not synced yet: its last entry, whom to tell, and the memory that it holds.
type Unsynced = (CommitNumber, IOFlushed<Types>, Vec<Memory>);

/// The log, and what the parts around it share.
pub(super) struct Storage {
    pub local: Arc<Local>,
    pub cache: Mutex<Cache>,
    /// The followers that are getting a snapshot, or catching up after one.
    pub rebuilding: Mutex<BTreeSet<NodeId>>,
    unsynced: Mutex<VecDeque<Unsynced>>,
    memory: Arc<Semaphore>,
    progress: Notify,
    /// The last entry that is not to be read, though the store may hold it.
    unreadable: AtomicU64,
    retain_from: AtomicU64,
    committed: AtomicU64,
}

impl Storage {
    pub(super) fn open(local: Arc<Local>) -> io::Result<Arc<Self>> {
        let applied = local.log.bounds().applied;
        let mut cache = Cache::after(log_id(applied));
        // These are in the store's memory.
        let held = local.log.read(
            CommitNumber::new(applied.index.get() + 1)..CommitNumber::MAX,
            usize::MAX,
        );
        for entry in held.map_err(io::Error::other)? {
            cache.push(to_entry(entry.id.into(), entry.batch, None)?);
        }
        let storage = Arc::new(Self {
            unreadable: local
                .identity
                .read(|identity| identity.founding_entry.index)
                .into(),
            local,
            cache: Mutex::new(cache),
            rebuilding: Mutex::default(),
            unsynced: Mutex::default(),
            memory: Semaphore::new(UNSYNCED_BYTES).into(),
            progress: Notify::new(),
            retain_from: AtomicU64::new(0),
            committed: AtomicU64::new(0),
        });
        let watched = Arc::downgrade(&storage);
        storage
            .local
            .log
            .watch(move || _ = watched.upgrade().inspect(|storage| storage.note_progress()));
        Ok(storage)
    }

    /// Waits until a follower has room for a batch. Raft could only stop if the store refused it later.
    pub(super) async fn admit(&self, mut batch: Batch) -> (Batch, Option<Memory>) {
        let bytes = batch.encoded_bytes().min(UNSYNCED_BYTES / 2) as u32;
        let memory = self.memory.clone().acquire_many_owned(bytes).await;
        while self.local.log.admit(&mut batch) != Admission::Open {
            sleep(Duration::from_millis(2)).await;
        }
        (batch, memory.ok().map(Arc::new))
    }

    /// Runs on the thread that has synced.
    fn note_progress(&self) {
        let mut unsynced = self.unsynced.lock();
        let synced = self
            .local
            .replica
            .store
            .progress()
            .map(|progress| progress.synced);
        let is_done =
            |(last, ..): &mut (_, _, _)| synced.as_ref().map_or(true, |synced| *last <= *synced);
        while let Some((_, callback, _)) = unsynced.pop_front_if(is_done) {
            callback.io_completed(synced.clone().map(drop).map_err(io::Error::other));
        }
        drop(unsynced);
        self.progress.notify_waiters();
    }

    /// Waits for a condition that the store's progress brings about.
    pub(super) async fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        loop {
            let progress = self.progress.notified();
            if condition() {
                return;
            }
            progress.await;
        }
    }

    /// openraft needs its writes to become durable in their order.
    pub(super) async fn synced(&self) {
        self.wait_until(|| self.unsynced.lock().is_empty()).await;
    }

    /// The index of the last entry that cannot be sent from the log.
    pub(super) fn purged(&self) -> u64 {
        self.unreadable
            .load(Relaxed)
            .max(self.local.log.bounds().purged.index.get())
    }

    /// Gives up on reading the entries that are applied.
    pub(super) fn purge_applied(&self) {
        self.unreadable
            .fetch_max(self.cache.lock().applied().index, Relaxed);
    }

    pub(super) fn committed(&self) -> u64 {
        self.committed.load(Relaxed)
    }

    pub(super) fn retained_from(&self) -> u64 {
        self.retain_from.load(Relaxed)
    }

    pub(super) fn retain_from(&self, first: u64, is_pinned: bool) {
        self.retain_from.store(first, Relaxed);
        self.local
            .log
            .retain_from(CommitNumber::new(first), is_pinned);
    }

    /// Reads from the cache, or else from the store as far as the cache. It may stop early.
    async fn read(&self, wanted: Range<u64>) -> Result<io::Result<Vec<Entry>>, Error> {
        let end = {
            let cache = self.cache.lock();
            if wanted.start >= cache.start() {
                return Ok(Ok(cache.read(wanted, SENT_BYTES)));
            }
            wanted.end.min(cache.start())
        };
        let wanted = CommitNumber::new(wanted.start)..CommitNumber::new(end);
        let entries = self
            .local
            .blocking(|local| local.log.read(wanted, READ_BYTES))
            .await?;
        Ok(entries
            .into_iter()
            .map(|entry| to_entry(entry.id.into(), entry.batch, None))
            .collect())
    }
}

#[derive(Clone)]
pub(super) struct LogStore(pub Arc<Storage>);

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => self.0.purged() + 1,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last + 1,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        let mut entries = Vec::new();
        while let next = start + entries.len() as u64
            && next < end
        {
            let more = self.0.read(next..end).await.map_err(io::Error::other)??;
            if more.is_empty() {
                break;
            }
            entries.extend(more);
        }
        Ok(entries)
    }

    /// The store drops old entries by itself, and any error here would stop Raft. So an entry that is
    /// gone gives an empty result, which fails that one request. The follower then gets a snapshot.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.0.read(start..end).await.unwrap_or_else(|_| {
            self.0.unreadable.fetch_max(start, Relaxed);
            Ok(Vec::new())
        })
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self
            .0
            .local
            .identity
            .read(|identity| identity.ballot)
            .map(Into::into))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let bounds = self.0.local.log.bounds();
        let purged = match self.0.purged() {
            index if index == bounds.purged.index.get() => log_id(bounds.purged),
            index if index >= bounds.applied.index.get() => log_id(bounds.applied),
            // Only the founding entry is left.
            _ => self
                .0
                .local
                .identity
                .read(|identity| identity.founding_entry)
                .into(),
        };
        Ok(LogState {
            last_purged_log_id: Some(purged),
            last_log_id: Some(log_id(bounds.last)),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.0.synced().await;
        let ballot = Some((*vote).into());
        let saved = self
            .0
            .local
            .blocking(move |local| local.identity.update(|identity| identity.ballot = ballot));
        saved.await.map_err(io::Error::other)
    }

    /// The store applies each committed entry by itself, as soon as it has synced it.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        let Some(committed) = committed.filter(|id| self.0.cache.lock().holds(*id)) else {
            return Ok(());
        };
        self.0.committed.store(committed.index, Relaxed);
        self.0
            .local
            .log
            .commit(CommitNumber::new(committed.index))
            .map_err(io::Error::other)
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        callback: IOFlushed<Types>,
    ) -> io::Result<()> {
        let local = &self.0.local;
        let mut memory = Vec::new();
        for mut entry in entries {
            let id = mq_storage::LogId::from(EntryId::from(entry.log_id));
            if let EntryPayload::Normal(proposal) = &mut entry.payload {
                proposal
                    .proposer
                    .take()
                    .inspect(|proposer| proposer.appended(id.index, &proposal.batch));
                memory.extend(proposal.memory.take());
            }
            let batch = Arc::unwrap_or_clone(to_batch(&entry, local));
            local
                .log
                .append(replication::Entry { id, batch })
                .map_err(io::Error::other)?;
            self.0.cache.lock().push(entry);
        }
        self.0
            .unsynced
            .lock()
            .push_back((local.log.bounds().last.index, callback, memory));
        // The leader has done the batching.
        local.replica.store.request_wal_flush();
        self.0.note_progress();
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.0.synced().await;
        let last = last.map_or(0, |last| last.index);
        loop {
            match self
                .0
                .local
                .blocking(move |local| local.log.truncate(CommitNumber::new(last)))
                .await
            {
                // A failure that leaves the store running is a lack of space or descriptors.
                Err(Error::Io { .. }) => sleep(Duration::from_millis(100)).await,
                truncated => break truncated.map_err(io::Error::other)?,
            }
        }
        self.0.cache.lock().truncate_after(last);
        Ok(())
    }

    /// openraft only ever purges what the store has dropped.
    async fn purge(&mut self, _: LogId) -> io::Result<()> {
        Ok(())
    }
}
