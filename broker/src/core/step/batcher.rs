//! The core's side of the store: collects a step's changes into one *batch*, submits that as a commit, and
//! remembers who waits for which batch to be applied.

use std::collections::VecDeque;
use std::sync::Arc;

use mq_storage::{
    Admission, Bytes, Commit, CommitNumber, Error, LaneId, Position, QueueId, Sequence, Store,
};

use super::CommitLog;
use crate::core::api::{ChannelKey, QueueKey};

/// A batch takes no more publishes once it has this many bytes of them.
const LARGE_BYTES: usize = 1 << 20;

/// A batch with this much gains nothing from waiting for more.
const GROUP_BYTES: usize = 64 << 10;

/// A publisher that waits for its confirm causes about two waiters. A few are served faster without groups.
const GROUP_WAITERS: usize = 12;

/// What each copy of a message adds to a batch.
const COPY_BYTES: usize = 16;

/// The most that each copy of a message brings along: a schedule's key, a deadline and an id.
const EXTRA_BYTES: usize = 128;

/// How long work that the store has not admitted waits before it asks again.
pub(crate) fn wait_ms(admission: Admission) -> u64 {
    match admission {
        Admission::Open | Admission::Busy => 2,
        Admission::DiskFull => 100,
    }
}

/// Names a batch, also before it is submitted. The default names none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BatchId(u64);

/// What happens once a batch is applied.
pub(crate) enum Waiter {
    Confirms(ChannelKey),
    /// The queue's new messages can be read.
    Appended(QueueKey),
    Watermark(QueueKey, LaneId, Position),
    /// The queue gets a turn.
    Queue(QueueKey),
}

pub(crate) struct Batcher {
    pub store: Store,
    log: Arc<dyn CommitLog>,
    /// The changes of this step, and of any earlier ones that [have waited](Self::submit_unless_busy).
    pub commit: Commit,
    /// The sequence of the next append. Nobody else appends to the store.
    pub next_sequence: Sequence,
    next_transient: QueueId,
    open: BatchId,
    /// What the open batch appends.
    appended_bytes: usize,
    /// The commits that are not known to be applied.
    submitted: VecDeque<(BatchId, CommitNumber)>,
    /// The driver has offered to write this step's commits, so the store's thread need not.
    may_defer: bool,
    /// The store has left it to the driver to write the last commit.
    has_deferred: bool,
    applied: BatchId,
    /// How many changes to the definitions have been attached, and the batch of each unapplied one.
    attached: u64,
    unapplied_attached: VecDeque<BatchId>,
    waiters: VecDeque<(BatchId, Waiter)>,
    failure: Option<Error>,
    /// Changes that have to be in one batch are being made.
    is_atomic: bool,
}

impl Batcher {
    pub(crate) fn new(store: Store, log: Arc<dyn CommitLog>) -> Self {
        Self {
            next_sequence: store.next_sequence(),
            next_transient: store.next_transient_queue_id(),
            store,
            log,
            commit: Commit::new(),
            open: BatchId(1),
            appended_bytes: 0,
            submitted: VecDeque::new(),
            may_defer: false,
            has_deferred: false,
            applied: BatchId(0),
            attached: 0,
            unapplied_attached: VecDeque::new(),
            waiters: VecDeque::new(),
            failure: None,
            is_atomic: false,
        }
    }

    /// Names the open batch. Only a caller that puts something durable into it may wait for it.
    pub(crate) fn open_batch(&self) -> BatchId {
        self.open
    }

    #[inline]
    pub(crate) fn is_applied(&self, batch: BatchId) -> bool {
        batch <= self.applied
    }

    /// Adds a change of the definitions to the open batch.
    pub(super) fn attach(&mut self, change: &[u8]) {
        self.commit.attach(change);
        self.attached += 1;
        self.unapplied_attached.push_back(self.open);
    }

    /// How many changes to the definitions this core has made.
    pub(crate) fn attached(&self) -> u64 {
        self.attached
    }

    /// How many of those are not applied yet.
    pub(crate) fn unapplied_attached(&self) -> usize {
        self.unapplied_attached.len()
    }

    /// Once this batch is applied, every change to the definitions so far is on disk.
    pub(crate) fn last_attached(&self) -> BatchId {
        self.unapplied_attached.back().copied().unwrap_or_default()
    }

    /// Its id is not the number of the core's queue, since an earlier core may have used that id.
    pub(crate) fn create_transient_queue(&mut self) -> QueueId {
        let id = self.next_transient;
        self.next_transient = QueueId::transient(id.number() + 1);
        self.commit.create_queue(id, "");
        id
    }

    /// Has a batch written now, which might otherwise wait for a group commit.
    pub(crate) fn flush_now(&mut self, batch: BatchId) {
        if !self.is_applied(batch) {
            self.submit();
            self.log.request_flush();
        }
    }

    /// Waits for the open batch.
    pub(crate) fn wait(&mut self, waiter: Waiter) {
        self.waiters.push_back((self.open, waiter));
    }

    /// Waits for a batch that is not applied yet.
    pub(crate) fn wait_for(&mut self, batch: BatchId, waiter: Waiter) {
        let place = self.waiters.partition_point(|(other, _)| *other <= batch);
        self.waiters.insert(place, (batch, waiter));
    }

    #[inline]
    pub(crate) fn admit(&mut self, envelope_bytes: usize, copies: usize) -> Admission {
        let bytes = envelope_bytes + EXTRA_BYTES;
        let mut admission = self.store.admit(&mut self.commit, bytes, copies);
        // Once for each batch is enough, but for a large message.
        if admission == Admission::Open
            && (self.appended_bytes == 0 || bytes * copies >= LARGE_BYTES)
        {
            admission = self.log.admission((bytes * copies) as u64);
        }
        if admission == Admission::Busy {
            // Removals that wait may free memory.
            self.log.request_flush();
        }
        admission
    }

    /// Whether too few nodes of a cluster have the disk space for another message.
    pub(crate) fn is_majority_full(&self) -> bool {
        self.log.admission(0) == Admission::DiskFull
    }

    /// For a small record that cannot wait for memory. Returns false if the disk is full.
    pub(crate) fn make_room(&mut self, bytes: usize) -> bool {
        self.store.reserve_disk_space(&mut self.commit, bytes)
    }

    #[inline]
    pub(crate) fn append(&mut self, lanes: &[LaneId], parts: &[&[u8]]) {
        self.count_append(lanes, parts.iter().map(|part| part.len()).sum());
        self.commit.append(lanes, parts);
    }

    pub(crate) fn append_shared(&mut self, lanes: &[LaneId], payload: &Bytes) {
        self.count_append(lanes, payload.len());
        self.commit.append_shared(lanes, payload);
    }

    #[inline]
    fn count_append(&mut self, lanes: &[LaneId], bytes: usize) {
        self.appended_bytes += bytes + lanes.len() * COPY_BYTES;
        self.next_sequence.0 += 1;
    }

    /// Keeps batches far below the store's limit, and lets the store see how much memory they take.
    #[inline]
    pub(crate) fn submit_if_large(&mut self) {
        if self.appended_bytes >= LARGE_BYTES {
            self.submit();
        }
    }

    #[inline]
    pub(super) fn start_atomic(&mut self) {
        self.submit_if_large();
        assert!(!self.is_atomic, "atomic groups do not nest");
        self.is_atomic = true;
    }

    #[inline]
    pub(super) fn end_atomic(&mut self) {
        self.is_atomic = false;
    }

    pub(crate) fn start_deferring(&mut self, defers: bool) {
        self.may_defer = defers;
    }

    pub(crate) fn finish_deferring(&mut self) -> bool {
        self.may_defer = false;
        std::mem::take(&mut self.has_deferred)
    }

    /// Makes sure that the store knows of every message.
    #[inline]
    pub(crate) fn submit_appends(&mut self) {
        if self.appended_bytes > 0 {
            self.submit();
        }
    }

    /// Group commit for a cluster, where each batch costs every node work: while the log is busy, a few
    /// appends stay in the open batch. The step that sees the log's progress submits them.
    pub(crate) fn submit_unless_busy(&mut self) {
        let may_wait = self.waiters.len() >= GROUP_WAITERS
            && (1..GROUP_BYTES).contains(&self.appended_bytes)
            && self.last_attached() != self.open;
        if !(may_wait && self.log.holds_back()) {
            self.submit();
        }
    }

    pub(crate) fn submit(&mut self) {
        assert!(!self.is_atomic, "an atomic group would be split");
        let appends = std::mem::take(&mut self.appended_bytes) > 0;
        let commit = std::mem::take(&mut self.commit);
        if commit.is_empty() || self.failure.is_some() {
            return;
        }
        let is_awaited = appends || self.has_deferred || self.last_attached() == self.open;
        match self.log.submit(commit, self.may_defer && is_awaited) {
            // Only transient queues changed, so there is nothing to wait for, and the id is reused.
            Ok(submitted) if submitted.number == CommitNumber::default() => {}
            Ok(submitted) => {
                self.submitted.push_back((self.open, submitted.number));
                self.has_deferred = submitted.is_left_to_caller;
                self.open.0 += 1;
            }
            Err(error) => self.fail(error),
        }
    }

    /// Learns how far the store has got.
    pub(crate) fn catch_up(&mut self) {
        let applied = match self.log.applied() {
            Ok(applied) => applied,
            Err(error) => return self.fail(error),
        };
        let is_applied = |(_, number): &mut (_, CommitNumber)| *number <= applied;
        while let Some((batch, _)) = self.submitted.pop_front_if(is_applied) {
            self.applied = batch;
        }
        let attached = &mut self.unapplied_attached;
        attached.drain(..attached.partition_point(|batch| *batch <= self.applied));
    }

    pub(crate) fn next_due(&mut self) -> Option<Waiter> {
        self.waiters
            .pop_front_if(|(batch, _)| *batch <= self.applied)
            .map(|(_, waiter)| waiter)
    }

    /// Ends the core if another may have taken over. It then answers and delivers nothing more.
    #[inline]
    pub(super) fn check_current(&mut self) {
        if !self.log.is_current() {
            self.fail(Error::Closed);
        }
    }

    pub(crate) fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    pub(crate) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }
}
