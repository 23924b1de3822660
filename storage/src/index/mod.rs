//! The in-memory index: which records of each queue are live, and where each one is stored.
//!
//! Each commit passes through the index twice. When it is submitted, it changes only the
//! [overlay](overlay). Once it is in the WAL and committed, it is [applied](apply), which makes it
//! visible. Reads and checkpoints therefore never see a change that the WAL lacks.

mod apply;
mod dirty;
mod lane;
mod overlay;
mod tail;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use apply::Strictness;
pub use lane::LaneStatus;
pub(crate) use lane::{Lane, LaneMetadata};
pub(crate) use overlay::Appended;
pub(crate) use tail::RecordBatch;

use crate::attachments::Attachments;
use crate::manifest::Manifest;
use crate::{CommitNumber, Error, LaneId, QueueId, Result, Sequence};

pub(crate) struct Queue {
    pub name: Arc<str>,
    /// The commit that creates the queue has been applied.
    is_applied: bool,
    /// A commit that drops the queue has been submitted.
    dropping: bool,
    listing: dirty::Listing,
    pub lanes: Vec<Lane>,
}

impl Queue {
    fn lane(&mut self, number: u16) -> &mut Lane {
        let found = self.lanes.binary_search_by_key(&number, |lane| lane.number);
        let index = found.unwrap_or_else(|index| {
            self.lanes.reserve_exact(1);
            self.lanes.insert(index, Lane::default());
            self.lanes[index].number = number;
            index
        });
        &mut self.lanes[index]
    }
}

#[derive(Default)]
pub(crate) struct Index {
    queues: HashMap<QueueId, Queue>,
    /// The durable queues that are not being dropped. Several may share a name.
    names: BTreeSet<(Arc<str>, QueueId)>,
    /// The lowest number that a new queue may have: transient, then durable.
    next_queue: [u64; 2],
    next_sequence: Sequence,
    attachments: Attachments,
    /// The queues that have changed since the last checkpoint, including dropped ones.
    dirty: Vec<QueueId>,
    /// The other queues that have records in memory, each with the commit of its oldest one.
    unflushed: BTreeSet<(CommitNumber, QueueId)>,
    /// Records in segments have been removed, so a checkpoint may free disk space.
    reclaimable: bool,
}

impl Index {
    pub(crate) fn from_manifest(manifest: &Manifest) -> Self {
        let mut index = Self {
            next_sequence: manifest.next_sequence,
            attachments: manifest.attachments.clone(),
            ..Self::default()
        };
        for (&id, stored) in manifest.queues() {
            let lanes = stored.lanes.iter().map(|lane| Lane {
                number: lane.number,
                end: lane.end,
                live: lane.live.clone(),
                metadata: lane.metadata.clone(),
                segments: lane.segments.clone(),
                ..Lane::default()
            });
            let queue = index.create(id, &stored.name);
            queue.lanes = lanes.collect();
            queue.is_applied = true;
        }
        index.next_queue[1] = manifest.next_queue;
        index
    }

    /// Replaces all queues with those of a snapshot.
    pub(crate) fn install(&mut self, manifest: &Manifest) {
        let next_transient = self.next_queue[0];
        *self = Self::from_manifest(manifest);
        self.next_queue[0] = next_transient;
        self.reset_overlay([]);
    }

    /// The queues whose creation has been applied.
    pub(crate) fn queues(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        let applied = self.queues.iter().filter(|(_, queue)| queue.is_applied);
        applied.map(|(&id, queue)| (id, queue))
    }

    pub(crate) fn queue(&self, id: QueueId) -> Option<&Queue> {
        self.queues.get(&id)
    }

    pub(crate) fn queue_mut(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.queues.get_mut(&id)
    }

    /// Has reads report again the damaged records that are still live.
    pub(crate) fn forget_damage(&mut self) {
        let lanes = self.queues.values_mut().flat_map(|queue| &mut queue.lanes);
        lanes.for_each(|lane| lane.damaged = None);
    }

    pub(crate) fn into_queues(self) -> HashMap<QueueId, Queue> {
        self.queues
    }

    pub(crate) fn attachments(&self) -> &Attachments {
        &self.attachments
    }

    /// Releases the attachments of the commits through this one.
    pub(crate) fn release_attachments(&mut self, through: CommitNumber) {
        let held = self.attachments.after(CommitNumber::default());
        if let Some(last) = held.take_while(|held| held.commit <= through).last() {
            self.attachments.release(last.commit);
        }
    }

    /// The lane and the positions of each segment of the durable queues.
    pub(crate) fn durable_segments(&self) -> Vec<(LaneId, std::ops::Range<crate::Position>)> {
        let mut all = Vec::new();
        for (id, queue) in self.queues().filter(|(id, _)| id.is_durable()) {
            for lane in &queue.lanes {
                let segments = lane.segments.iter();
                all.extend(segments.map(|one| (id.lane(lane.number), one.positions.clone())));
            }
        }
        all
    }

    pub(crate) fn next_sequence(&self) -> Sequence {
        self.next_sequence
    }

    pub(crate) fn advance_sequence(&mut self, end: Sequence) {
        self.next_sequence = self.next_sequence.max(end);
    }

    pub(crate) fn is_reclaimable(&self) -> bool {
        self.reclaimable
    }

    pub(crate) fn mark_reclaimable(&mut self) {
        self.reclaimable = true;
    }

    /// The lowest id that a new durable queue may have.
    pub(crate) fn next_durable_queue(&self) -> QueueId {
        QueueId::durable(self.next_queue[1])
    }

    pub(crate) fn next_transient_queue(&self) -> QueueId {
        QueueId::transient(self.next_queue[0])
    }

    /// The newest durable queue of this name.
    pub(crate) fn queue_named(&self, name: &str) -> Option<QueueId> {
        let name = Arc::<str>::from(name);
        let alike = (name.clone(), QueueId::durable(0))..=(name, QueueId::durable(u64::MAX));
        self.names.range(alike).next_back().map(|(_, id)| *id)
    }

    /// Looks up a lane; `None` if it has never been used.
    pub(crate) fn lane(&self, lane: LaneId) -> Result<Option<&Lane>> {
        let queue = self.queues.get(&lane.queue);
        let lanes = &queue.ok_or(Error::NoSuchQueue(lane.queue))?.lanes;
        let found = lanes.binary_search_by_key(&lane.number, |lane| lane.number);
        Ok(found.ok().map(|index| &lanes[index]))
    }

    pub(crate) fn lane_mut(&mut self, lane: LaneId) -> Option<&mut Lane> {
        Some(self.queues.get_mut(&lane.queue)?.lane(lane.number))
    }

    fn create(&mut self, id: QueueId, name: &Arc<str>) -> &mut Queue {
        let next = &mut self.next_queue[usize::from(id.is_durable())];
        *next = (*next).max(id.number() + 1);
        let queue = self.queues.entry(id).or_insert_with(|| Queue {
            name: name.clone(),
            is_applied: false,
            dropping: false,
            listing: dirty::Listing::Clean,
            lanes: Vec::new(),
        });
        // A deposed leader may have prepared another queue under this id.
        if !queue.is_applied && id.is_durable() {
            let prepared = std::mem::replace(&mut queue.name, name.clone());
            self.names.remove(&(prepared, id));
            if !queue.dropping {
                self.names.insert((name.clone(), id));
            }
        }
        queue
    }

    fn start_dropping(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.dropping = true;
            self.names.remove(&(queue.name.clone(), id));
        }
    }
}
