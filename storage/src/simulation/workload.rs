//! Generates random commits.

use bytes::Bytes;
use fastrand::Rng;

use super::disk::SimulatedDisk;
use super::model::{Model, Operation};
use super::pick;
use crate::{Commit, LaneId, MAX_NAME_BYTES, Position, QueueId, Record, Sequence, Store};

/// Above this backlog no records are appended, which keeps the check after each crash short.
const BACKLOG_BYTES: usize = 200 << 10;

pub(super) struct Workload {
    random: Rng,
    most_queues: usize,
    /// Long names make the manifest outgrow its files.
    name_bytes: usize,
    largest_payload: usize,
    /// Payloads are cut from this.
    noise: Bytes,
    transient_queues: u64,
    pub attaches: bool,
}

impl Workload {
    pub(super) fn new(mut random: Rng) -> Self {
        let (most_queues, name_bytes) = pick(
            &mut random,
            &[(1, 1), (3, 1), (3, 1), (6, 9), (40, MAX_NAME_BYTES)],
        );
        let largest_payload = pick(&mut random, &[600, 6000, 40_000]);
        let mut noise = vec![0; 2 * largest_payload];
        random.fill(&mut noise);
        Self {
            random,
            most_queues,
            name_bytes,
            largest_payload,
            noise: noise.into(),
            transient_queues: 0,
            attaches: true,
        }
    }

    /// Generates a commit that is valid in the state `model`, and the same operations for the
    /// model.
    pub(super) fn commit(
        &mut self,
        store: &Store,
        model: &Model,
        disk: &SimulatedDisk,
    ) -> (Commit, Vec<Operation>) {
        let mut commit = Commit::new();
        let mut operations = Vec::new();
        let mut queues: Vec<_> = model.names.keys().copied().collect();
        if queues.is_empty() || (queues.len() <= self.most_queues && self.random.u8(..4) == 0) {
            for offset in 0..self.random.u64(1..=1 + self.most_queues as u64 / 2) {
                let queue = if self.random.u8(..5) == 0 {
                    self.transient_queues += 1;
                    QueueId::transient(self.transient_queues)
                } else {
                    QueueId::durable(store.next_queue_id().number() + offset)
                };
                let name = self
                    .random
                    .char('a'..='c')
                    .to_string()
                    .repeat(self.name_bytes);
                commit.create_queue(queue, &name);
                operations.push(Operation::Create(queue, name));
                queues.push(queue);
            }
        }

        let has_backlog = model.payload_bytes() > BACKLOG_BYTES;
        let first_sequence = store.engine.state.lock().index.next_sequence();
        for order in 0..pick(&mut self.random, &[0, 0, 1, 1, 3, 8]) * u64::from(!has_backlog) {
            let copies = pick(&mut self.random, &[1, 1, 1, 3]);
            let lanes: Vec<_> = (0..copies).map(|_| self.lane(&queues)).collect();
            let payload = self.payload(disk);
            let (head, rest) = payload.split_at(self.random.usize(..=payload.len()));
            if self.random.u8(..4) == 0 {
                commit.append_shared(&lanes, &payload);
            } else {
                commit.append(&lanes, &[head, rest]);
            }
            let record = Record {
                position: Position::MIN,
                sequence: Sequence(first_sequence.0 + order),
                payload,
            };
            operations.extend(
                lanes
                    .into_iter()
                    .map(|lane| Operation::Append(lane, record.clone())),
            );
        }
        for _ in 0..pick(&mut self.random, &[0, 0, 1, 3]) {
            let lane = self.lane(&queues);
            let (first, end) = model.lanes.get(&lane).map_or((0, 0), |lane| {
                (
                    lane.records.keys().next().unwrap_or(&lane.end).0,
                    lane.end.0,
                )
            });
            let start = Position(self.random.u64(first..=end + 1));
            let range = match self.random.u8(..16) {
                0 => start..Position::MAX,
                1..4 => Position::MIN..start,
                _ => start..start + self.random.u64(..5),
            };
            if self.random.u8(..5) == 0 {
                let count = self.random.u32(..4);
                commit.set_attempts(lane, range.clone(), count);
                commit.set_tally(lane, start.0);
                operations.extend([
                    Operation::Attempts(lane, range, count),
                    Operation::Counter(lane, start.0),
                ]);
            } else {
                commit.remove(lane, range.clone());
                operations.push(Operation::Remove(lane, range));
            }
        }
        if self.random.u8(..8) == 0 {
            let lane = self.lane(&queues);
            let mark = Position(self.random.u64(..60));
            commit.set_delivery_mark(lane, mark);
            operations.push(Operation::Mark(lane, mark));
        }
        if self.random.u8(..20) == 0 {
            let queue = pick(&mut self.random, &queues);
            commit.drop_queue(queue);
            operations.push(Operation::Drop(queue));
        }
        if self.attaches && self.random.u8(..6) == 0 {
            let start = self.random.usize(..300);
            let bytes = self.noise.slice(start..=start + self.random.usize(..200));
            bytes.chunks(90).for_each(|chunk| commit.attach(chunk));
            operations.push(Operation::Attach(bytes));
        }
        (commit, operations)
    }

    fn lane(&mut self, queues: &[QueueId]) -> LaneId {
        pick(&mut self.random, queues).lane(pick(&mut self.random, &[0, 0, 0, 0, 1, u16::MAX]))
    }

    fn payload(&mut self, disk: &SimulatedDisk) -> Bytes {
        let longest = pick(&mut self.random, &[0, 40, 300, 300, self.largest_payload]);
        let length = self.random.usize(..=longest);
        if self.random.u8(..8) > 0 {
            let start = self.random.usize(..self.largest_payload);
            return self.noise.slice(start..start + length);
        }
        // Use a copy of one of the store's files. Its headers have valid checksums, and must never
        // be mistaken for real ones.
        let machine = disk.machine();
        let files: Vec<_> = machine.media.files().collect();
        let (_, file) = pick(&mut self.random, &files);
        Bytes::copy_from_slice(&file[..file.len().min(self.largest_payload)])
    }
}
