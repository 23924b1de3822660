//! The reference model of what a store should hold.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::{Bytes, CommitNumber, LaneId, Position, QueueId, Record};

/// The variants are in the order in which a commit applies them.
#[derive(Clone)]
pub(super) enum Operation {
    Create(QueueId, String),
    /// The model assigns the record's position.
    Append(LaneId, Record),
    Remove(LaneId, Range<Position>),
    Mark(LaneId, Position),
    Counter(LaneId, u64),
    Attempts(LaneId, Range<Position>, u32),
    Drop(QueueId),
    Attach(Bytes),
}

impl Operation {
    fn is_durable(&self) -> bool {
        match self {
            Self::Create(queue, _) | Self::Drop(queue) => queue.is_durable(),
            Self::Append(lane, _)
            | Self::Remove(lane, _)
            | Self::Mark(lane, _)
            | Self::Counter(lane, _)
            | Self::Attempts(lane, ..) => lane.queue.is_durable(),
            Self::Attach(_) => true,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Lane {
    pub records: BTreeMap<Position, Record>,
    pub end: Position,
    pub mark: Position,
    /// An earlier reader has left the mark beyond the lane's end.
    pub has_stale_mark: bool,
    pub counter: u64,
    pub attempts: BTreeMap<Position, u32>,
}

#[derive(Clone, Default)]
pub(super) struct Model {
    pub names: BTreeMap<QueueId, String>,
    pub lanes: BTreeMap<LaneId, Lane>,
    /// The lowest number that a new durable queue may have.
    pub next_queue: u64,
    /// Released ones too.
    pub attachments: BTreeMap<CommitNumber, Bytes>,
}

impl Model {
    fn apply(&mut self, commit: CommitNumber, operations: &[Operation]) {
        for operation in operations.iter().cloned() {
            match operation {
                Operation::Create(queue, name) => {
                    if queue.is_durable() {
                        self.next_queue = queue.number() + 1;
                    }
                    self.names.insert(queue, name);
                }
                Operation::Append(lane, record) => {
                    let lane = self.lanes.entry(lane).or_default();
                    let position = lane.end;
                    lane.records.insert(position, Record { position, ..record });
                    lane.end += 1;
                }
                Operation::Remove(lane, range) => {
                    let lane = self.lanes.entry(lane).or_default();
                    lane.records.retain(|position, _| !range.contains(position));
                    lane.attempts
                        .retain(|position, _| !range.contains(position));
                }
                Operation::Counter(lane, counter) => {
                    self.lanes.entry(lane).or_default().counter = counter
                }
                Operation::Attempts(lane, range, count) => {
                    let lane = self.lanes.entry(lane).or_default();
                    let counted = lane
                        .records
                        .keys()
                        .filter(|position| range.contains(position));
                    lane.attempts
                        .extend(counted.map(|&position| (position, count)));
                }
                Operation::Mark(lane, mark) => {
                    let lane = self.lanes.entry(lane).or_default();
                    lane.mark = mark;
                    lane.has_stale_mark = false;
                }
                Operation::Attach(bytes) => _ = self.attachments.insert(commit, bytes),
                Operation::Drop(queue) => {
                    self.names.remove(&queue);
                    self.lanes.retain(|lane, _| lane.queue != queue);
                }
            }
        }
    }

    fn drop_transient(&mut self) {
        self.names.retain(|id, _| id.is_durable());
        self.lanes.retain(|id, _| id.queue.is_durable());
    }

    pub(super) fn is_live(&self, lane: LaneId, position: Position) -> bool {
        self.lanes
            .get(&lane)
            .is_some_and(|lane| lane.records.contains_key(&position))
    }

    pub(super) fn payload_bytes(&self) -> usize {
        let records = self.lanes.values().flat_map(|lane| lane.records.values());
        records.map(|record| record.payload.len()).sum()
    }
}

/// The model at each commit that a crash could roll back to.
#[derive(Clone, Default)]
pub(super) struct History {
    /// The state after the last recovery, and the last commit that it included.
    served: (Model, CommitNumber),
    /// The durable half of each commit since.
    commits: VecDeque<Vec<Operation>>,
    /// What reads should see, and how many of `commits` that includes.
    pub visible: Model,
    applied: usize,
    /// The state including the commits that are not applied yet.
    pub submitted: Model,
}

impl History {
    /// The history of a store that has installed a snapshot.
    pub(super) fn starting_at(mut model: Model, last: CommitNumber) -> Self {
        model.drop_transient();
        let mut history = Self {
            served: (model, last),
            ..Self::default()
        };
        history.recover(last, last);
        history
    }

    /// Returns the number that the commit should have got.
    pub(super) fn submit(&mut self, mut operations: Vec<Operation>) -> CommitNumber {
        let lowered = operations.iter().filter_map(|operation| {
            let Operation::Append(id, _) = operation else {
                return None;
            };
            let lane = self
                .submitted
                .lanes
                .get(id)
                .filter(|lane| lane.has_stale_mark)?;
            Some(Operation::Mark(*id, lane.end))
        });
        operations.splice(..0, lowered.collect::<Vec<_>>());
        let number = self.last().next();
        self.submitted.apply(number, &operations);
        let (durable, transient): (Vec<_>, _) =
            operations.into_iter().partition(Operation::is_durable);
        self.visible.apply(number, &transient);
        if durable.is_empty() {
            return CommitNumber::default();
        }
        self.commits.push_back(durable);
        number
    }

    pub(super) fn last(&self) -> CommitNumber {
        CommitNumber(self.served.1.0 + self.commits.len() as u64)
    }

    /// Each commit since the last recovery, with its number.
    fn numbered(
        commits: &VecDeque<Vec<Operation>>,
        served: CommitNumber,
    ) -> impl Iterator<Item = (CommitNumber, &Vec<Operation>)> {
        (served.0 + 1..).map(CommitNumber).zip(commits)
    }

    pub(super) fn apply_through(&mut self, applied: CommitNumber) {
        let count = (applied.0 - self.served.1.0) as usize;
        let commits = Self::numbered(&self.commits, self.served.1);
        for (number, commit) in commits.take(count).skip(self.applied) {
            self.visible.apply(number, commit);
        }
        self.applied = count;
    }

    /// Drops the commits after `last`, and finds the stale marks as a new overlay does.
    pub(super) fn truncate(&mut self, last: CommitNumber) {
        self.commits.truncate((last.0 - self.served.1.0) as usize);
        self.submitted = self.visible.clone();

        for (number, commit) in Self::numbered(&self.commits, self.served.1).skip(self.applied) {
            self.submitted.apply(number, commit);
        }
        for lane in self.submitted.lanes.values_mut() {
            lane.has_stale_mark = lane.mark > lane.end;
        }
    }

    pub(super) fn reset_volatile_state(&mut self) {
        self.visible.drop_transient();
        self.truncate(self.last());
    }

    /// Rolls the history back to the last commit that a recovery applied, and the last that it found.
    pub(super) fn recover(&mut self, applied: CommitNumber, last: CommitNumber) {
        self.visible = self.served.0.clone();
        self.applied = 0;
        self.apply_through(applied);
        self.commits.drain(..std::mem::take(&mut self.applied));
        self.served = (self.visible.clone(), applied);
        self.truncate(last);
    }
}
