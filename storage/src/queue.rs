//! The simple, blocking API: named queues with `push`, `read` and `ack`.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{Budget, Commit, LaneId, Position, Positions, QueueId, Receipt, Record, Result, Store};

/// The cursor of each queue, which all handles on that queue share.
pub(crate) type Cursors = Mutex<HashMap<QueueId, Arc<Mutex<Cursor>>>>;

/// Which records `read` has yet to hand out.
#[derive(Default)]
pub(crate) struct Cursor {
    next: Position,
    released: Positions,
}

/// A durable FIFO queue that hands each record to one reader, until that reader acknowledges it.
///
/// Clones are cheap, and all handles on a queue share one read cursor. A record that was read but
/// not acknowledged is handed out again after the store is reopened, so each record is processed at
/// least once.
#[derive(Clone)]
pub struct Queue {
    store: Store,
    lane: LaneId,
    cursor: Arc<Mutex<Cursor>>,
}

impl Store {
    /// Returns the durable queue of this name. If there is none, creates it in a commit of its own.
    ///
    /// A name is any text of up to [`MAX_NAME_BYTES`](crate::MAX_NAME_BYTES); it is never a file
    /// name.
    pub fn queue(&self, name: &str) -> Result<Queue> {
        let mut state = self.engine.state.lock();
        state.check_open()?;
        let id = match state.index.queue_named(name) {
            Some(id) => id,
            None => {
                let id = state.index.next_durable_queue();
                let mut commit = Commit::new();
                commit.create_queue(id, name);
                let (number, _) = self.engine.submit(&mut state, commit)?;
                self.engine.wait(&mut state, number)?;
                id
            }
        };
        drop(state);
        let cursor = self.cursors.lock().entry(id).or_default().clone();
        Ok(Queue {
            store: self.clone(),
            lane: id.lane(0),
            cursor,
        })
    }
}

impl Queue {
    /// The lane that holds this queue's records, for use in a [`Commit`].
    pub fn lane(&self) -> LaneId {
        self.lane
    }

    /// Appends a record. When this returns, the record survives a crash and, under the default
    /// [`Fsync`](crate::Fsync) policy, a power cut. It fails as [`Store::commit`] does.
    pub fn push(&self, payload: impl AsRef<[u8]>) -> Result<Position> {
        Ok(self.push_all([payload])?.start)
    }

    /// Like [`push`](Self::push), for many records with one sync. A crash keeps all of them or
    /// none.
    pub fn push_all(
        &self,
        payloads: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Range<Position>> {
        let mut commit = Commit::new();
        let mut payloads = payloads.into_iter().peekable();
        let first_bytes = payloads.peek().map_or(0, |first| first.as_ref().len());
        commit.expect_bytes(first_bytes.saturating_mul(payloads.size_hint().0));
        payloads.for_each(|payload| commit.append(&[self.lane], &[payload.as_ref()]));
        let receipt = self.store.commit(commit)?;
        let appended = receipt.appended().first().cloned();
        Ok(appended.map(|(_, positions)| positions).unwrap_or_default())
    }

    /// Hands out up to `max` of the oldest records that no reader holds. It stops after about 4
    /// MiB, and returns an empty list only if there is no such record. The records stay in the
    /// queue until they are acknowledged.
    ///
    /// # Errors
    ///
    /// [`Damaged`](crate::Error::Damaged), once, for records that were lost. Read again to
    /// continue.
    pub fn read(&self, max: usize) -> Result<Vec<Record>> {
        let mut cursor = self.cursor.lock();
        loop {
            let released = cursor.released.ranges(Position::MIN..Position::MAX).next();
            let Some(released) = released else { break };
            let budget = Budget::records(max.min((released.end - released.start) as usize));
            let mut records = self.store.read(self.lane, released.start, budget)?;
            records.retain(|record| released.contains(&record.position));
            if max > 0 {
                let after_last = records.last().map(|last| last.position + 1);
                let end = after_last.unwrap_or(released.end);
                cursor.released.remove(released.start..end);
            }
            if max == 0 || !records.is_empty() {
                return Ok(records);
            }
        }
        let records = self
            .store
            .read(self.lane, cursor.next, Budget::records(max))?;
        cursor.next = records.last().map_or(cursor.next, |last| last.position + 1);
        Ok(records)
    }

    /// Like [`read`](Self::read), but if there is no record it waits up to `timeout` for one.
    pub fn read_timeout(&self, max: usize, timeout: Duration) -> Result<Vec<Record>> {
        let engine = &self.store.engine;
        let deadline = Instant::now().checked_add(timeout);
        loop {
            let seen = engine.state.lock().activity;
            let records = self.read(max)?;
            if !records.is_empty() || max == 0 {
                return Ok(records);
            }
            let mut state = engine.state.lock();
            match deadline {
                Some(deadline) if deadline <= Instant::now() => return Ok(records),
                _ if state.activity != seen || state.check_open().is_err() => {}
                Some(deadline) => drop(engine.progress.wait_until(&mut state, deadline)),
                None => engine.progress.wait(&mut state),
            }
        }
    }

    /// Removes a record, and returns without blocking. Removing it again does nothing.
    ///
    /// The removal is committed within 100 ms, or when the receipt is waited for. Until then a
    /// crash brings the record back.
    pub fn ack(&self, position: Position) -> Result<Receipt> {
        self.ack_all([position])
    }

    /// Like [`ack`](Self::ack), for many records in one commit.
    pub fn ack_all(&self, positions: impl IntoIterator<Item = Position>) -> Result<Receipt> {
        let mut commit = Commit::new();
        positions
            .into_iter()
            .for_each(|position| commit.remove(self.lane, position..position + 1));
        self.store.submit(commit)
    }

    /// Requeues a record that was read, at its original position, so that it is handed out again.
    pub fn release(&self, position: Position) {
        let mut cursor = self.cursor.lock();
        if position < cursor.next {
            cursor.released.insert(position..position + 1);
        }
        drop(cursor);
        self.store.engine.state.lock().activity += 1;
        self.store.engine.progress.notify_all();
    }

    /// Returns up to `max` records starting at `from`, whether or not a reader holds them. It does
    /// not move the read cursor. It stops before a damaged record, which only [`read`](Self::read)
    /// reports.
    pub fn peek(&self, from: Position, max: usize) -> Result<Vec<Record>> {
        self.store.wait_until_applied()?;
        self.store.peek(self.lane, from, Budget::records(max))
    }

    /// How many records are not acknowledged. It first waits for pending acknowledgements.
    pub fn len(&self) -> Result<u64> {
        self.store.wait_until_applied()?;
        let state = self.store.engine.state.lock();
        let lane = state.index.lane(self.lane)?;
        Ok(lane.map_or(0, |lane| lane.live.len()))
    }

    /// Whether every record is acknowledged.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// Drops the queue with its records, as durably as a push. Its other handles fail from then on.
    pub fn delete(self) -> Result<()> {
        let mut commit = Commit::new();
        commit.drop_queue(self.lane.queue);
        self.store.commit(commit)?;
        self.store.cursors.lock().remove(&self.lane.queue);
        Ok(())
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue")
            .field("store", &self.store)
            .field("lane", &self.lane)
            .finish()
    }
}
