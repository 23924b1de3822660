//! The overlay: what the commits that are not applied yet mean for the next one.
//!
//! It consists of each lane's next position, and the queues that are about to be created or dropped.
//! It is derived from the applied state and the rest of the log, so it can be dropped and rebuilt.

use std::ops::Range;

use foldhash::HashSet;

use super::Index;
use crate::changes::Changes;
use crate::{Error, LaneId, Position, QueueId, Result};

/// The positions assigned to a commit's appends, by lane.
pub(crate) type Appended = Vec<(LaneId, Range<Position>)>;

impl Index {
    /// Whether a queue exists, and no commit that drops it has been submitted.
    pub(crate) fn accepts_changes(&self, id: QueueId) -> bool {
        self.queues.get(&id).is_some_and(|queue| !queue.dropping)
    }

    /// Fails if the changes reuse a queue id, or name a queue that does not exist.
    pub(crate) fn check(&self, changes: &Changes) -> Result<()> {
        let mut created = HashSet::default();
        for &(queue, _) in &changes.creates {
            if queue.number() < self.next_queue[usize::from(queue.is_durable())]
                || !created.insert(queue)
            {
                return Err(Error::QueueIdUsed(queue));
            }
        }
        let exists = |id: &QueueId| self.accepts_changes(*id) || created.contains(id);
        let changed = changes.lanes.iter().map(|change| change.lane.queue);
        changed
            .chain(changes.drops.iter().copied())
            .find(|queue| !exists(queue))
            .map_or(Ok(()), |queue| Err(Error::NoSuchQueue(queue)))
    }

    /// Assigns positions to changes that have passed `check`, and adds those positions to
    /// `appended`.
    pub(crate) fn prepare(&mut self, changes: &mut Changes, appended: &mut Appended) {
        changes.first_sequence = self.next_sequence;
        for (queue, name) in &changes.creates {
            self.create(*queue, name);
        }
        for change in &mut changes.lanes {
            let Some(lane) = self.lane_mut(change.lane) else {
                continue;
            };
            change.first = lane.next;
            lane.next = change.appended().end;
            // Clamp each range to the lane's end. Otherwise, replaying it over a newer checkpoint
            // would also affect records that were appended later.
            let counted = change.attempts.iter_mut().map(|(range, _)| range);
            for range in change.removes.iter_mut().chain(counted) {
                range.end = range.end.min(lane.next);
            }
            if !change.slots.is_empty() {
                appended.push((change.lane, change.appended()));
                if lane.inherited_mark > change.first {
                    change.delivery_mark.get_or_insert(change.first);
                }
            }
            if change.delivery_mark.is_some() {
                lane.inherited_mark = Position::MIN;
            }
        }
        for &queue in &changes.drops {
            self.start_dropping(queue);
        }
    }

    /// Adds changes that already have their positions. It does nothing for changes that this index
    /// has prepared.
    pub(crate) fn reserve(&mut self, changes: &Changes) {
        self.advance_sequence(changes.end_sequence());
        for (queue, name) in &changes.creates {
            self.create(*queue, name);
        }
        for change in &changes.lanes {
            if let Some(lane) = self.lane_mut(change.lane) {
                lane.next = lane.next.max(change.appended().end);
                if change.delivery_mark.is_some() {
                    lane.inherited_mark = Position::MIN;
                }
            }
        }
        for &queue in &changes.drops {
            self.start_dropping(queue);
        }
    }

    /// Rebuilds the overlay from the applied state and the `unapplied` commits of the log.
    pub(crate) fn reset_overlay<'a>(&mut self, unapplied: impl IntoIterator<Item = &'a Changes>) {
        for (&id, queue) in &mut self.queues {
            if !queue.is_applied {
                self.names.remove(&(queue.name.clone(), id));
            } else if std::mem::take(&mut queue.dropping) {
                self.names.insert((queue.name.clone(), id));
            }
            for lane in &mut queue.lanes {
                lane.next = lane.end;
                lane.inherited_mark = lane.metadata.delivery_mark;
            }
        }
        self.queues.retain(|_, queue| queue.is_applied);
        for changes in unapplied {
            self.reserve(changes);
            for change in &changes.lanes {
                if let Some((mark, lane)) = change.delivery_mark.zip(self.lane_mut(change.lane)) {
                    lane.inherited_mark = mark;
                }
            }
        }
    }
}
