//! Checkpoints: flush old records from memory to segments and update the manifest, so that the WAL
//! files behind them can be reused.
//!
//! A checkpoint writes the segments, and then syncs the WAL, the segments and their directory. Next
//! it publishes the manifest. Only then does it recycle WAL files and unlink the segments that have
//! no live record.

use std::sync::Arc;
use std::time::Instant;

use super::Maintenance;
use crate::attachments::Attachments;
use crate::engine::Engine;
use crate::index::{Index, Lane, LaneMetadata, RecordBatch};
use crate::{CommitNumber, LaneId, Position, Positions, QueueId, Result};

/// A background checkpoint flushes at most this many queues, so that memory and WAL files are freed
/// soon, however many queues have records in memory.
const SLICE_QUEUES: usize = 1024;

/// Which records a checkpoint flushes. The default is none.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scope {
    /// Flush the durable records of the commits before this one.
    pub before: CommitNumber,
    /// Flush the records of transient queues.
    pub spill: bool,
    /// Flush only this many durable queues, those with the oldest records, and as many transient ones.
    pub max_queues: Option<usize>,
    /// Also shrink the WAL to what an idle store needs.
    pub trim_wal: bool,
}

impl Scope {
    pub(crate) fn all_durable() -> Self {
        Self {
            before: CommitNumber::MAX,
            ..Self::default()
        }
    }

    /// One slice of the durable records of the commits `before` this one.
    pub(crate) fn sliced(before: CommitNumber) -> Self {
        Self {
            before,
            max_queues: Some(SLICE_QUEUES),
            ..Self::default()
        }
    }
}

/// A changed queue as of one commit; `None` if it has been dropped.
type QueueSnapshot = (QueueId, Option<(Arc<str>, Vec<LaneSnapshot>)>);

struct LaneSnapshot {
    id: LaneId,
    live: Positions,
    end: Position,
    metadata: LaneMetadata,
    /// The batches to flush.
    due: Vec<Arc<RecordBatch>>,
    /// The first batch that is not to be flushed.
    staying: Option<Arc<RecordBatch>>,
}

impl LaneSnapshot {
    fn new(queue: QueueId, lane: &mut Lane, scope: Scope) -> Self {
        lane.live.shrink();
        let is_due = |batch: &&Arc<RecordBatch>| {
            if queue.is_durable() {
                batch.commit < scope.before
            } else {
                scope.spill
            }
        };
        let due: Vec<_> = lane.tail.batches().take_while(is_due).cloned().collect();
        let staying = lane.tail.batches().nth(due.len()).cloned();

        Self {
            id: queue.lane(lane.number),
            live: lane.live.clone(),
            end: lane.end,
            metadata: lane.metadata.clone(),
            due,
            staying,
        }
    }
}

/// Takes the queues that have changed or are to be flushed. Also returns the oldest commit that any
/// queue which is not flushed still needs from the WAL.
fn snapshot(index: &mut Index, scope: Scope) -> (Vec<QueueSnapshot>, Option<CommitNumber>) {
    let mut scopes: Vec<_> = index
        .take_dirty()
        .into_iter()
        .map(|id| (id, Scope::default()))
        .collect();
    let max_queues = scope.max_queues.unwrap_or(usize::MAX);
    let transient = index
        .unflushed(CommitNumber(0))
        .take_while(|(_, id)| scope.spill && !id.is_durable());
    let durable = || index.unflushed(CommitNumber(1));
    let due = durable()
        .take(max_queues)
        .take_while(|(oldest, _)| *oldest < scope.before)
        .count();
    let oldest_needed = durable().nth(due).map(|(oldest, _)| oldest);
    let flushed = transient.take(max_queues).chain(durable().take(due));
    scopes.extend(flushed.map(|(_, id)| (id, scope)));
    // Of two entries for a queue, the one that flushes it is kept.
    scopes.reverse();
    scopes.sort_by_key(|(id, _)| *id);
    scopes.dedup_by_key(|(id, _)| *id);

    let queues = scopes.into_iter().map(|(id, scope)| {
        let queue = index.queue_mut(id).map(|queue| {
            let lanes = queue.lanes.iter_mut();
            let lanes = lanes.map(|lane| LaneSnapshot::new(id, lane, scope));
            (queue.name.clone(), lanes.collect())
        });
        (id, queue)
    });
    (queues.collect(), oldest_needed)
}

impl Maintenance {
    /// Returns how many lanes were flushed. If the disk is short of space, the checkpoint still
    /// does the work that needs none, which may free some, and then returns the shortage.
    pub(crate) fn checkpoint(&mut self, engine: &Engine, scope: Scope) -> Result<usize> {
        let mut state = engine.state.lock();
        state.statistics.checkpoints += 1;
        let (queues, needed_by_others) = snapshot(&mut state.index, scope);
        let applied = state.commits.log().applied();
        let needs_sync = state.commits.progress().synced < applied.index;
        let attachments = state.index.attachments().clone();
        self.manifest.next_sequence = state.index.next_sequence();
        drop(state);

        let mut written = 0;
        let mut shortage = None;
        let mut oldest_needed = needed_by_others.unwrap_or(applied.index.next());
        let now = Instant::now();
        for (id, queue) in queues {
            let lanes = self.update_queue(id, queue);
            for mut lane in lanes {
                self.drop_dead_segments(engine, &lane, now);
                let written_before = written;
                if !lane.due.is_empty() && shortage.is_none() {
                    match self.flush(engine, lane.id, &lane.due, &lane.live) {
                        Ok(()) => (written, lane.due) = (written + 1, Vec::new()),
                        Err(error) if error.is_shortage() => shortage = Some(error),
                        Err(error) => return Err(error),
                    }
                }
                let in_memory = lane.due.first().or(lane.staying.as_ref());
                if let Some(batch) = in_memory.filter(|_| id.is_durable()) {
                    oldest_needed = oldest_needed.min(batch.commit);
                }
                if let Some(stored) = self.manifest.lane_mut(lane.id) {
                    stored.end = in_memory.map_or(lane.end, |batch| batch.first);
                    stored.metadata = lane.metadata;
                    stored.metadata.attempts.set(stored.end..Position::MAX, 0);
                    stored.live = lane.live;
                    stored.live.remove(stored.end..Position::MAX);
                }
                if written > written_before {
                    self.expose_segments(engine, lane.id);
                }
            }
        }
        // The flushed records' memory is free now, so appends need not wait for the syncs.
        engine.notify_progress();

        // The manifest will show the removals of all commits through `applied`. Sync the WAL first,
        // so that a crash cannot lose the other operations of those commits.
        if needs_sync {
            engine.sync_wal()?;
        }
        engine.state.lock().check_health()?;
        let manifest = &mut self.manifest;
        manifest.applied = applied;
        manifest.synced = manifest.synced.max(applied.index);
        self.publish_attachments(engine, attachments, oldest_needed, scope.trim_wal)?;
        if scope.trim_wal && self.leave_large_file(engine)? {
            self.advance_wal(engine, oldest_needed, true)?;
        }
        shortage.map_or(Ok(written), Err)
    }

    /// Publishes the manifest. New attachments that it has no space for stay in the WAL, since freeing
    /// any space needs a new manifest.
    fn publish_attachments(
        &mut self,
        engine: &Engine,
        attachments: Attachments,
        oldest_needed: CommitNumber,
        trim_wal: bool,
    ) -> Result<()> {
        let mut published = std::mem::replace(&mut self.manifest.attachments, attachments);
        let attachments = &self.manifest.attachments;
        let last_released = attachments.last_released();
        let first_new = attachments
            .after(published.last())
            .next()
            .map(|new| new.commit);
        self.unpublished |= first_new.is_some() || last_released != published.last_released();
        match (self.advance_wal(engine, oldest_needed, trim_wal), first_new) {
            (Err(error), Some(first_new)) if error.is_shortage() && self.unpublished => {
                published.release(last_released);
                self.manifest.attachments = published;
                self.advance_wal(engine, oldest_needed.min(first_new), trim_wal)?;
                Err(error)
            }
            (outcome, _) => outcome,
        }
    }

    /// Adds a queue to the manifest, or removes a dropped one. Returns the queue's lanes.
    fn update_queue(
        &mut self,
        id: QueueId,
        queue: Option<(Arc<str>, Vec<LaneSnapshot>)>,
    ) -> Vec<LaneSnapshot> {
        self.unpublished |= id.is_durable();
        if let Some((name, lanes)) = queue {
            self.manifest.add_queue(id, name, Vec::new());
            return lanes;
        }
        let dropped = self.manifest.remove_queue(id);
        let lanes = dropped.into_iter().flat_map(|queue| queue.lanes);
        lanes
            .flat_map(|lane| lane.segments)
            .for_each(|segment| self.discard(id, segment.id));
        Vec::new()
    }

    /// Discards the segments that have no live record. Other segments that have lost records become
    /// candidates for a sweep.
    fn drop_dead_segments(&mut self, engine: &Engine, lane: &LaneSnapshot, now: Instant) {
        let Some(stored) = self.manifest.lane_mut(lane.id) else {
            return;
        };
        let mut dead = Vec::new();
        let mut with_removals = Vec::new();
        stored.segments.retain(|segment| {
            let live = lane.live.count(segment.positions.clone());
            if live == 0 {
                stored.flagged.remove(segment.positions.clone());
                dead.push(segment.id);
            } else if live < stored.live.count(segment.positions.clone()) {
                with_removals.push(segment.id);
            }
            live > 0
        });
        with_removals
            .into_iter()
            .for_each(|id| self.add_candidate(lane.id, id, now));
        if !dead.is_empty() {
            self.expose_segments(engine, lane.id);
        }
        for id in dead {
            self.discard(lane.id.queue, id);
        }
    }
}
