//! The queues as they are in memory: which records are live, and where each one is.
//!
//! A commit passes twice. [`Index::prepare`] checks it and gives its records their positions, when it
//! is submitted. [`Index::apply`] makes it visible, once it is reached. Reads and checkpoints so see
//! only what the log holds.

mod lane;
mod tail;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

pub use lane::LaneStatus;
pub(crate) use lane::{Lane, Notes};
pub(crate) use tail::Run;

use crate::changes::{Changes, LaneChange};
use crate::manifest::Manifest;
use crate::pressure::Payloads;
use crate::{CommitNumber, Error, LaneId, Position, QueueId, Result, Sequence};

pub(crate) struct Queue {
    pub name: Arc<str>,
    /// Its drop has been submitted.
    pub dropping: bool,
    /// It is on the index's list of dirty queues.
    dirty: bool,
    pub lanes: Vec<Lane>,
}

impl Queue {
    fn new(name: Arc<str>) -> Self {
        Self {
            name,
            dropping: false,
            dirty: false,
            lanes: Vec::new(),
        }
    }

    fn lane(&mut self, number: u16) -> &mut Lane {
        let place = self
            .lanes
            .binary_search_by_key(&number, |lane| lane.number)
            .unwrap_or_else(|place| {
                self.lanes.reserve_exact(1);
                self.lanes.insert(
                    place,
                    Lane {
                        number,
                        ..Lane::default()
                    },
                );
                place
            });
        &mut self.lanes[place]
    }
}

#[derive(Default)]
pub(crate) struct Index {
    pub queues: HashMap<QueueId, Queue>,
    /// The durable queues that are not being dropped. Several may share a name.
    names: BTreeSet<(Arc<str>, QueueId)>,
    /// The lowest number that a new queue may have: transient, then durable.
    next_queue: [u64; 2],
    pub next_sequence: Sequence,
    /// The queues that differ from the last checkpoint, dropped ones included.
    dirty: Vec<QueueId>,
    /// Records in files have been removed, so a checkpoint may free disk space.
    pub reclaimable: bool,
}

impl Index {
    pub(crate) fn from_manifest(manifest: &Manifest) -> Self {
        let mut index = Self {
            next_sequence: manifest.next_sequence,
            ..Self::default()
        };
        for (&id, stored) in &manifest.queues {
            let lanes = stored.lanes.iter().map(|lane| Lane {
                number: lane.number,
                next: lane.end,
                end: lane.end,
                live: lane.live.clone(),
                notes: lane.notes.clone(),
                segments: lane.segments.clone(),
                tail: Default::default(),
            });
            index.create(id, &stored.name).lanes = lanes.collect();
        }
        index.next_queue[1] = manifest.next_queue;
        index
    }

    /// The lowest id that a new durable queue may have.
    pub(crate) fn next_durable_queue(&self) -> QueueId {
        QueueId::durable(self.next_queue[1])
    }

    /// The newest durable queue of this name.
    pub(crate) fn queue_named(&self, name: &str) -> Option<QueueId> {
        let name = Arc::<str>::from(name);
        let alike = (name.clone(), QueueId::durable(0))..=(name, QueueId::durable(u64::MAX));
        self.names.range(alike).next_back().map(|(_, id)| *id)
    }

    /// A lane; `None` if nothing has touched it yet.
    pub(crate) fn lane(&self, lane: LaneId) -> Result<Option<&Lane>> {
        let lanes = &self
            .queues
            .get(&lane.queue)
            .ok_or(Error::NoSuchQueue(lane.queue))?
            .lanes;
        Ok(lanes
            .binary_search_by_key(&lane.number, |lane| lane.number)
            .ok()
            .map(|place| &lanes[place]))
    }

    pub(crate) fn lane_mut(&mut self, lane: LaneId) -> Option<&mut Lane> {
        Some(self.queues.get_mut(&lane.queue)?.lane(lane.number))
    }

    /// Fails unless `prepare` can take the changes whole.
    pub(crate) fn check(&self, changes: &Changes) -> Result<()> {
        let mut created = HashSet::default();
        for &(queue, _) in &changes.creates {
            if queue.number() < self.next_queue[usize::from(queue.is_durable())]
                || !created.insert(queue)
            {
                return Err(Error::QueueIdUsed(queue));
            }
        }
        let exists = |id: &QueueId| {
            self.queues
                .get(id)
                .map_or_else(|| created.contains(id), |queue| !queue.dropping)
        };
        let mut named = changes
            .lanes
            .iter()
            .map(|change| change.lane.queue)
            .chain(changes.drops.iter().copied());
        named
            .find(|queue| !exists(queue))
            .map_or(Ok(()), |queue| Err(Error::NoSuchQueue(queue)))
    }

    /// Gives checked changes their positions, and notes in `appended` which those are.
    pub(crate) fn prepare(
        &mut self,
        changes: &mut Changes,
        appended: &mut Vec<(LaneId, Range<Position>)>,
    ) {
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
            // Replayed over a checkpoint, an open range would take later records with it.
            let counted = change.attempts.iter_mut().map(|(range, _)| range);
            for range in change.removes.iter_mut().chain(counted) {
                range.end = range.end.min(lane.next);
            }
            if !change.slots.is_empty() {
                appended.push((change.lane, change.appended()));
            }
        }
        changes
            .drops
            .iter()
            .for_each(|&queue| self.start_dropping(queue));
    }

    /// Makes changes visible. Replay comes through here too, and what a checkpoint already holds
    /// changes nothing.
    pub(crate) fn apply(
        &mut self,
        commit: CommitNumber,
        changes: Changes,
        payloads: &Arc<Payloads>,
    ) {
        for (queue, name) in &changes.creates {
            self.create(*queue, name);
            self.touch(*queue);
        }
        for LaneChange {
            lane: id,
            first,
            slots,
            removes,
            delivery_mark,
            tally,
            attempts,
        } in changes.lanes
        {
            let Some(queue) = self.touch(id.queue) else {
                continue;
            };
            let lane = queue.lane(id.number);
            if !slots.is_empty() && first >= lane.end {
                let run = Run {
                    commit,
                    first,
                    first_sequence: changes.first_sequence,
                    slots,
                    payloads: payloads.clone(),
                };
                lane.end = run.positions().end;
                lane.live.insert(run.positions());
                lane.tail.push(run);
            }
            let notes = &mut lane.notes;
            notes.delivery_mark = delivery_mark.unwrap_or(notes.delivery_mark);
            notes.tally = tally.unwrap_or(notes.tally);
            for (range, count) in attempts {
                lane.live
                    .ranges(range)
                    .for_each(|stretch| notes.attempts.set(stretch, count));
            }
            let stored = lane
                .segments
                .last()
                .map_or(Position::MIN, |segment| segment.positions.end);
            let removed = removes
                .iter()
                .filter(|range| lane.remove(range) > 0 && range.start < stored)
                .count();
            self.reclaimable |= removed > 0;
        }
        for queue in changes.drops {
            self.start_dropping(queue);
            self.touch(queue);
            self.reclaimable |= self.queues.remove(&queue).is_some();
        }
    }

    /// Takes up where a replayed log ends.
    pub(crate) fn resume(&mut self) {
        for lane in self.queues.values_mut().flat_map(|queue| &mut queue.lanes) {
            lane.next = lane.end;
            lane.notes.delivery_mark = lane.notes.delivery_mark.min(lane.end);
        }
    }

    /// Takes records that were lost to damage out of a lane, and returns how many they were.
    pub(crate) fn forget(&mut self, lane: LaneId, positions: &Range<Position>) -> u64 {
        self.reclaimable = true;
        self.touch(lane.queue)
            .map_or(0, |queue| queue.lane(lane.number).remove(positions))
    }

    pub(crate) fn dirty(&self) -> &[QueueId] {
        &self.dirty
    }

    /// Hands the dirty queues to a checkpoint. Those with records in memory stay dirty.
    pub(crate) fn take_dirty(&mut self) -> Vec<QueueId> {
        self.dirty.sort_unstable();
        let taken = self.dirty.clone();
        self.reclaimable = false;
        self.dirty.retain(|id| {
            self.queues.get_mut(id).is_some_and(|queue| {
                queue.dirty = queue.lanes.iter().any(|lane| lane.tail.start().is_some());
                queue.dirty
            })
        });
        taken
    }

    fn create(&mut self, id: QueueId, name: &Arc<str>) -> &mut Queue {
        let next = &mut self.next_queue[usize::from(id.is_durable())];
        *next = (*next).max(id.number() + 1);
        self.queues.entry(id).or_insert_with(|| {
            if id.is_durable() {
                self.names.insert((name.clone(), id));
            }
            Queue::new(name.clone())
        })
    }

    fn start_dropping(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.dropping = true;
            self.names.remove(&(queue.name.clone(), id));
        }
    }

    fn touch(&mut self, id: QueueId) -> Option<&mut Queue> {
        let queue = self.queues.get_mut(&id)?;
        if !std::mem::replace(&mut queue.dirty, true) {
            self.dirty.push(id);
        }
        Some(queue)
    }
}
