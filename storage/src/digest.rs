//! A digest of the logical state, by which replicas can be compared.
//!
//! It covers each durable queue's id and name, and each lane's end, live positions and metadata. It
//! does not depend on where the records are stored. Payloads are left to their own checksums.

use xxhash_rust::xxh3::Xxh3Default;

use crate::manifest::{StoredLane, StoredQueue};
use crate::{CommitNumber, Position, Positions, QueueId, Store};

impl Store {
    /// The last applied commit, and a digest of the durable queues as of that commit. Two replicas
    /// that have applied the same commit have the same digest. It visits every queue.
    pub fn digest(&self) -> (CommitNumber, u64) {
        let state = self.engine.state.lock();
        let applied = state.commits.applied();
        let durable = state.index.queues().filter(|(id, _)| id.is_durable());
        let queues = durable.map(|(id, queue)| {
            let lanes = queue
                .lanes
                .iter()
                .map(|lane| StoredLane::logical(lane, &lane.live));
            (
                id,
                StoredQueue {
                    name: queue.name.clone(),
                    lanes: lanes.collect(),
                },
            )
        });
        let queues: Vec<_> = queues.collect();
        drop(state);
        (applied, of_queues(queues))
    }
}

/// The order of the queues does not matter.
pub(crate) fn of_queues(queues: impl IntoIterator<Item = (QueueId, StoredQueue)>) -> u64 {
    let digests = queues.into_iter().map(|(id, queue)| of_queue(id, &queue));
    digests.fold(0, u64::wrapping_add)
}

fn of_queue(id: QueueId, queue: &StoredQueue) -> u64 {
    let mut hasher = Xxh3Default::new();
    add(&mut hasher, &[id.0, queue.name.len() as u64]);
    hasher.update(queue.name.as_bytes());
    for lane in &queue.lanes {
        let metadata = &lane.metadata;
        let fields = [lane.end.0, metadata.delivery_mark.0, metadata.counter];
        // Whether an unused lane is listed depends on a replica's history.
        if fields == [0; 3] {
            continue;
        }
        add(&mut hasher, &[lane.number.into()]);
        add(&mut hasher, &fields);
        add_set(&mut hasher, &lane.live);
        let mut attempts: Vec<_> = metadata.attempts.iter().collect();
        attempts.sort_unstable_by_key(|(count, _)| *count);
        add(&mut hasher, &[attempts.len() as u64]);
        for (count, positions) in attempts {
            add(&mut hasher, &[count.into()]);
            add_set(&mut hasher, positions);
        }
    }
    hasher.digest()
}

fn add(hasher: &mut Xxh3Default, fields: &[u64]) {
    for field in fields {
        hasher.update(&field.to_le_bytes());
    }
}

/// Adds where each run of positions begins and ends. How the set has split a run does not matter.
fn add_set(hasher: &mut Xxh3Default, positions: &Positions) {
    add(hasher, &[positions.len()]);
    let mut end = Position::MAX;
    for range in positions.all_ranges() {
        if range.start != end {
            add(hasher, &[end.0, range.start.0]);
        }
        end = range.end;
    }
}
