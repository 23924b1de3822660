//! Commits: atomic lists of operations, and the only way to change a store.

use std::ops::Range;

use foldhash::HashMap;

use crate::batch::Batch;
use crate::changes::{Changes, LaneChange, Slot};
use crate::payloads::PayloadBuffer;
use crate::segment::footprint;
use crate::{Bytes, Error, LaneId, Position, QueueId, Result};

/// The largest encoded size of a commit, and therefore of a record: 1 GiB.
pub const MAX_COMMIT_BYTES: usize = 1 << 30;

/// The longest name of a queue, in bytes.
pub const MAX_NAME_BYTES: usize = 1024;

/// An atomic write batch: after a crash, either all of its operations have happened or none has.
///
/// Whatever the order of the calls, queues are created first and dropped last, and a removal can
/// name a record that the same commit appends.
///
/// ```
/// use mq_storage::{Commit, Store};
/// # let dir = tempfile::tempdir()?;
/// # let store = Store::open(&dir)?;
/// let jobs = store.queue("jobs")?;
/// let failed = store.queue("failed")?;
/// jobs.push(b"resize 1.png")?;
///
/// // Move a record. No crash can leave it in both queues, or in neither.
/// let job = jobs.read(1)?.remove(0);
/// let mut commit = Commit::new();
/// commit.remove(jobs.lane(), job.position..job.position + 1);
/// commit.append(&[failed.lane()], &[&job.payload]);
/// store.commit(commit)?;
///
/// assert_eq!((jobs.len()?, failed.len()?), (0, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
pub struct Commit {
    durable: Draft,
    transient: Draft,
    appends: u32,
    /// The footprint that admission has granted to this commit.
    granted: u64,
    expected_bytes: usize,
    refused: Option<Error>,
}

impl Commit {
    /// An empty commit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Hints at how many payload bytes will be appended, so that the buffer is allocated once.
    pub fn expect_bytes(&mut self, bytes: usize) {
        self.expected_bytes = bytes.min(MAX_COMMIT_BYTES);
    }

    /// Supplies the buffers that will hold the payloads for durable and for transient queues. A
    /// caller can thus allocate memory for a large commit in advance, on another thread.
    ///
    /// Only a buffer's capacity is used, and its contents are discarded. A buffer is ignored if the
    /// commit already has payload bytes of that kind.
    pub fn set_payload_buffers(&mut self, durable: Vec<u8>, transient: Vec<u8>) {
        self.durable.payloads.adopt(durable);
        self.transient.payloads.adopt(transient);
    }

    /// Whether the commit holds no operation.
    pub fn is_empty(&self) -> bool {
        self.durable.changes.is_empty()
            && self.transient.changes.is_empty()
            && self.refused.is_none()
    }

    /// Creates a queue. The name, of up to [`MAX_NAME_BYTES`], is kept with the queue's files.
    pub fn create_queue(&mut self, queue: QueueId, name: &str) {
        if self.admits("a queue's name", name.len(), MAX_NAME_BYTES) {
            self.draft(queue).changes.creates.push((queue, name.into()));
        }
    }

    /// Drops a queue with all of its records.
    pub fn drop_queue(&mut self, queue: QueueId) {
        self.draft(queue).changes.drops.push(queue);
    }

    /// Appends one record, the concatenation of `parts`, to each of `lanes`. The payload is written
    /// to the WAL only once.
    #[inline]
    pub fn append(&mut self, lanes: &[LaneId], parts: &[&[u8]]) {
        let length = parts.iter().map(|part| part.len()).sum();
        let expected_bytes = self.expected_bytes;
        self.add_record(lanes, length, |payloads| {
            payloads.copy(parts, length, expected_bytes)
        });
    }

    /// Like [`append`](Self::append), but keeps `payload` instead of copying it. Use it for a large
    /// record that fills most of its buffer.
    pub fn append_shared(&mut self, lanes: &[LaneId], payload: &Bytes) {
        self.add_record(lanes, payload.len(), |payloads| {
            payloads.share(payload.clone())
        });
    }

    #[inline]
    fn add_record(&mut self, lanes: &[LaneId], length: usize, add: impl Fn(&mut PayloadBuffer)) {
        let held = usize::max(self.durable.payloads.len(), self.transient.payloads.len());
        if !self.admits("a commit", held + length, MAX_COMMIT_BYTES) {
            return;
        }
        let order = self.appends;
        self.appends += 1;
        let mut offsets = [None; 2];
        for &lane in lanes {
            let draft = self.draft(lane.queue);
            let offset = &mut offsets[usize::from(lane.queue.is_durable())];
            let offset = *offset.get_or_insert_with(|| {
                let offset = draft.payloads.len() as u32;
                add(&mut draft.payloads);
                offset
            });
            draft.footprint += footprint(length, 1);
            draft.lane(lane).slots.push(Slot {
                order,
                offset,
                length: length as u32,
            });
        }
    }

    /// Adds bytes to the end of the commit's [attachment](crate::Attachment). The commit is then
    /// synced before it is applied, under every [`Fsync`](crate::Fsync) policy. A full disk does not
    /// refuse it.
    pub fn attach(&mut self, bytes: &[u8]) {
        self.durable.changes.attachment.extend_from_slice(bytes);
    }

    /// Removes the records in a range. Positions that hold no record are ignored.
    #[inline]
    pub fn remove(&mut self, lane: LaneId, positions: Range<Position>) {
        let removes = &mut self.draft(lane.queue).lane(lane).removes;
        match removes.last_mut() {
            _ if positions.is_empty() => {}
            Some(last) if last.end == positions.start => last.end = positions.end,
            _ => removes.push(positions),
        }
    }

    /// Sets the lane's [delivery mark](crate::LaneStatus::delivery_mark).
    pub fn set_delivery_mark(&mut self, lane: LaneId, mark: Position) {
        self.draft(lane.queue).lane(lane).delivery_mark = Some(mark);
    }

    /// Sets the lane's [tally](crate::LaneStatus::tally).
    #[inline]
    pub fn set_tally(&mut self, lane: LaneId, tally: u64) {
        self.draft(lane.queue).lane(lane).counter = Some(tally);
    }

    /// Sets the [attempt count](crate::LaneStatus::attempts) of the records in a range. Removing a
    /// record also removes its count.
    pub fn set_attempts(&mut self, lane: LaneId, positions: Range<Position>, count: u32) {
        let attempts = &mut self.draft(lane.queue).lane(lane).attempts;
        match attempts.last_mut() {
            Some((last, same)) if last.end == positions.start && *same == count => {
                last.end = last.end.max(positions.end)
            }
            _ => attempts.push((positions, count)),
        }
    }

    #[inline]
    pub(crate) fn footprint(&self) -> u64 {
        self.durable.footprint + self.transient.footprint
    }

    #[inline]
    pub(crate) fn granted(&self) -> u64 {
        self.granted
    }

    pub(crate) fn grant(&mut self, footprint: u64) {
        self.granted = footprint;
    }

    /// How many times `append` has been called, which is how many sequences the commit uses.
    pub(crate) fn appends(&self) -> u64 {
        self.appends.into()
    }

    pub(crate) fn durable_changes(&self) -> &Changes {
        &self.durable.changes
    }

    pub(crate) fn transient_changes(&self) -> &Changes {
        &self.transient.changes
    }

    /// The transient half, and the durable half.
    pub(crate) fn into_batches(self) -> [Batch; 2] {
        [self.transient, self.durable].map(|draft| Batch {
            changes: draft.changes,
            payloads: draft.payloads.finish(),
            footprint: draft.footprint,
            is_admitted: true,
            serial: 0,
        })
    }

    /// Fails if any operation exceeded a size limit.
    pub(crate) fn check_limits(&mut self) -> Result<()> {
        let logged = self.durable.changes.encoded_bytes() + self.durable.payloads.len();
        self.admits("a commit", logged, MAX_COMMIT_BYTES);
        self.refused.take().map_or(Ok(()), Err)
    }

    #[inline]
    fn admits(&mut self, what: &'static str, bytes: usize, limit: usize) -> bool {
        if bytes > limit {
            self.refused = Some(Error::TooLarge { what, bytes, limit });
        }
        bytes <= limit
    }

    #[inline]
    fn draft(&mut self, queue: QueueId) -> &mut Draft {
        if queue.is_durable() {
            &mut self.durable
        } else {
            &mut self.transient
        }
    }
}

/// The durable or the transient half of a commit, while it is being built.
#[derive(Debug, Default)]
struct Draft {
    changes: Changes,
    payloads: PayloadBuffer,
    footprint: u64,
    /// Maps a lane to its index in `changes.lanes`. The first `SEARCHED_LANES` are not in the map,
    /// because a linear search finds them faster.
    indices: HashMap<LaneId, usize>,
    /// The index of the most recently used lane, which is likely to be used next. In a fan-out, the
    /// lane after it is.
    latest: usize,
}

impl Draft {
    const SEARCHED_LANES: usize = 8;

    #[inline]
    fn lane(&mut self, lane: LaneId) -> &mut LaneChange {
        let lanes = &self.changes.lanes;
        let is_at = |index: &usize| lanes.get(*index).is_some_and(|change| change.lane == lane);
        let likely = [self.latest, self.latest + 1].into_iter().find(is_at);
        self.latest = likely.unwrap_or_else(|| self.index_of(lane));
        &mut self.changes.lanes[self.latest]
    }

    fn index_of(&mut self, lane: LaneId) -> usize {
        let lanes = &mut self.changes.lanes;
        let mut searched = lanes.iter().take(Self::SEARCHED_LANES);
        let index = match searched.position(|change| change.lane == lane) {
            Some(index) => index,
            None if lanes.len() < Self::SEARCHED_LANES => lanes.len(),
            None => *self.indices.entry(lane).or_insert(lanes.len()),
        };
        if index == lanes.len() {
            lanes.push(LaneChange::new(lane));
        }
        index
    }
}
