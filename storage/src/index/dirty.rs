//! Lists the queues that a checkpoint has to look at, so that it costs only what has changed.

use super::{Index, Queue};
use crate::{CommitNumber, QueueId};

/// Which of the index's lists a queue is on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Listing {
    Clean,
    Dirty,
    /// Holds the commit of the queue's oldest record in memory, which is 0 for a transient queue.
    Unflushed(CommitNumber),
}

impl Index {
    /// How many queues are dirty or have records in memory.
    pub(crate) fn listed_queues(&self) -> usize {
        self.dirty.len() + self.unflushed.len()
    }

    /// The queues that have changed since the last call.
    pub(crate) fn take_dirty(&mut self) -> Vec<QueueId> {
        self.reclaimable = false;
        let dirty = std::mem::take(&mut self.dirty);
        dirty.iter().for_each(|&id| self.list_by_oldest_record(id));
        dirty
    }

    /// The queues that are not dirty and have records in memory, by the commit of their oldest such
    /// record, starting at `from`.
    pub(crate) fn unflushed(
        &self,
        from: CommitNumber,
    ) -> impl Iterator<Item = (CommitNumber, QueueId)> {
        self.unflushed.range((from, QueueId::durable(0))..).copied()
    }

    /// Call this after some of a queue's records have been flushed.
    pub(crate) fn note_flush(&mut self, id: QueueId) {
        if let Some(Listing::Unflushed(oldest)) = self.queues.get(&id).map(|queue| queue.listing) {
            self.unflushed.remove(&(oldest, id));
            self.list_by_oldest_record(id);
        }
    }

    fn list_by_oldest_record(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else {
            return;
        };
        let oldest = queue
            .lanes
            .iter()
            .filter_map(|lane| lane.tail.batches().next());
        let oldest = oldest.map(|batch| batch.commit).min();
        queue.listing = oldest.map_or(Listing::Clean, Listing::Unflushed);
        self.unflushed.extend(oldest.map(|oldest| (oldest, id)));
    }

    /// Marks a queue as dirty; `None` if its creation has not been applied.
    pub(super) fn touch(&mut self, id: QueueId) -> Option<&mut Queue> {
        let queue = self.queues.get_mut(&id).filter(|queue| queue.is_applied)?;
        let listing = std::mem::replace(&mut queue.listing, Listing::Dirty);
        if let Listing::Unflushed(oldest) = listing {
            self.unflushed.remove(&(oldest, id));
        }
        if listing != Listing::Dirty {
            self.dirty.push(id);
        }
        Some(queue)
    }
}
