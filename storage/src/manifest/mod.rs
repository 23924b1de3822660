//! The manifest: the state of the store at the last checkpoint, except for the records themselves.
//!
//! There are two copies, in a [`Mirror`](crate::mirror::Mirror). Nothing that the old manifest needs
//! is deleted or reused until both are synced, so either one is enough for recovery.

mod edit;
mod validate;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

pub(crate) use writer::ManifestWriter;

use crate::attachments::Attachments;
use crate::disk::Access;
use crate::format::{self, Magic};
use crate::index::{Lane, LaneMetadata};
use crate::layout::Layout;
use crate::segment::{Segment, SegmentId};
use crate::wal::{Extent, Retained, WalFileId};
use crate::{CommitNumber, LaneId, LogId, Position, Positions, QueueId, Result, Sequence};

const MAGIC: &Magic = b"mq-manif";
pub(crate) const FILE_NAMES: [&str; 2] = ["manifest.0", "manifest.1"];

#[derive(Default)]
pub(crate) struct Manifest {
    /// Increases with each manifest that is published.
    pub generation: u64,
    /// The WAL's extents in order, from the start of a replay to the last spare file.
    pub wal: Vec<Extent>,
    /// The commit before the first one in `wal`.
    pub replay_after: LogId,
    /// The extents before `wal` that are kept for followers, in order.
    pub retained: Vec<Retained>,
    /// The WAL is durable through this commit.
    pub synced: CommitNumber,
    /// This commit has been applied, and `queues` reflects no later one.
    pub applied: LogId,
    /// A commit in the WAL may be applied only once it is known to be committed.
    pub is_replicated: bool,
    pub next_queue: u64,
    pub next_sequence: Sequence,
    /// The next segment id. A file with this id or a higher one was left by an unfinished
    /// checkpoint.
    pub next_segment: SegmentId,
    /// Segments that are no longer needed, but may not have been unlinked yet.
    pub garbage: Vec<SegmentId>,
    /// Includes transient queues, which are never encoded.
    queues: BTreeMap<QueueId, StoredQueue>,
    /// The durable queues that may differ from the published manifest, including dropped ones.
    changed: BTreeSet<QueueId>,
    pub attachments: Attachments,
    /// The files hold an earlier state of this manifest, so an edit can bring them up to date.
    is_published: bool,
}

pub(crate) struct StoredQueue {
    pub name: Arc<str>,
    pub lanes: Vec<StoredLane>,
}

#[derive(Default)]
pub(crate) struct StoredLane {
    pub number: u16,
    /// Records before this position are in `segments` or removed. Later records are in the WAL.
    pub end: Position,
    pub metadata: LaneMetadata,
    pub live: Positions,
    /// The records whose flags on disk say live: all of `live`, and removed records whose flags are
    /// not flipped yet.
    pub flagged: Positions,
    pub segments: Vec<Segment>,
}

impl Manifest {
    /// Reads the newest intact copy, and returns it with its bytes; `None` for a new store.
    pub(crate) fn load(layout: &Layout) -> Result<Option<(Self, Vec<u8>)>> {
        let mut copies = Vec::new();
        let mut unusable = Vec::new();
        for name in FILE_NAMES {
            match Self::read_copy(layout, name)? {
                Some(copy) => copies.push(copy),
                None => unusable.push(layout.root.path().join(name)),
            }
        }
        if let [path] = &unusable[..] {
            tracing::warn!(path = %path.display(), "one copy of the manifest is torn or damaged; the other replaces it");
        }
        if copies.is_empty() && !(layout.wal.list()?.is_empty() && layout.queues.list()?.is_empty())
        {
            return Err(layout.needs_repair(
                &unusable[0],
                0,
                "both copies of the manifest are missing or damaged",
            ));
        }
        Ok(copies
            .into_iter()
            .max_by_key(|(manifest, _)| manifest.generation))
    }

    /// One copy with its bytes; `None` if it is missing or damaged.
    pub(crate) fn read_copy(layout: &Layout, name: &str) -> Result<Option<(Self, Vec<u8>)>> {
        let Some(file) = layout.root.open(name, Access::Read)? else {
            return Ok(None);
        };
        let mut bytes = file.read_whole()?;
        let decoded = Self::decode(&bytes, file.path())?;
        Ok(decoded.map(|(manifest, length)| {
            // Omit the spare space at the end of the file, which the other copy may lack.
            bytes.truncate(length);
            (manifest, bytes)
        }))
    }

    /// The manifest that `bytes` starts with, and its length; `None` if it is damaged.
    pub(crate) fn decode(bytes: &[u8], path: &Path) -> Result<Option<(Self, usize)>> {
        Ok(format::unwrap(MAGIC, bytes, path)?.and_then(|body| {
            let manifest = Self::from_edits(body, format::version_of(bytes)).ok()?;
            let length = format::CONTAINER_BYTES + body.len();
            manifest.is_valid().then_some((manifest, length))
        }))
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        self.encode_measuring(|_, _| {})
    }

    /// Also calls `measure` with the encoded size of each queue.
    fn encode_measuring(&self, measure: impl FnMut(QueueId, usize)) -> Vec<u8> {
        debug_assert!(self.is_valid(), "a start would refuse this manifest");
        let durable = self.queues.keys().copied().filter(|id| id.is_durable());
        format::wrap(MAGIC, |out| {
            self.encode_edit(durable, CommitNumber::default(), out, measure)
        })
    }

    /// Encodes the manifest of a store that has the same queues, an empty WAL, and no replicas. The
    /// queues are moved and put back, to avoid a large clone.
    pub(crate) fn encode_without_wal(&mut self) -> Vec<u8> {
        let copy = Self {
            wal: Vec::new(),
            retained: Vec::new(),
            garbage: Vec::new(),
            replay_after: self.applied,
            synced: self.applied.index,
            is_replicated: false,
            queues: std::mem::take(&mut self.queues),
            changed: BTreeSet::new(),
            attachments: self.attachments.clone(),
            ..*self
        };
        let bytes = copy.encode();
        self.queues = copy.queues;
        bytes
    }

    /// The file of each extent, retained ones included.
    pub(crate) fn wal_files(&self) -> impl Iterator<Item = WalFileId> {
        let retained = self.retained.iter().map(|extent| extent.start.file);
        retained.chain(self.wal.iter().map(|extent| extent.file))
    }

    pub(crate) fn queues(&self) -> &BTreeMap<QueueId, StoredQueue> {
        &self.queues
    }

    /// Adds a queue, unless there is one with this id.
    pub(crate) fn add_queue(&mut self, id: QueueId, name: Arc<str>, lanes: Vec<StoredLane>) {
        self.note_change(id);
        self.queues.entry(id).or_insert(StoredQueue { name, lanes });
    }

    pub(crate) fn remove_queue(&mut self, id: QueueId) -> Option<StoredQueue> {
        self.note_change(id);
        self.queues.remove(&id)
    }

    fn note_change(&mut self, id: QueueId) {
        if id.is_durable() {
            self.next_queue = self.next_queue.max(id.number() + 1);
            self.changed.insert(id);
        }
    }

    /// All segments, for giving those of a snapshot new ids.
    pub(crate) fn segments_mut(&mut self) -> impl Iterator<Item = &mut Segment> {
        let lanes = self.queues.values_mut().flat_map(|queue| &mut queue.lanes);
        lanes.flat_map(|lane| &mut lane.segments)
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = (LaneId, &StoredLane)> {
        let queues = self.queues.iter();
        queues.flat_map(|(id, queue)| queue.lanes.iter().map(|lane| (id.lane(lane.number), lane)))
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = (LaneId, &Segment)> {
        self.lanes()
            .flat_map(|(id, lane)| lane.segments.iter().map(move |segment| (id, segment)))
    }

    pub(crate) fn lane_mut(&mut self, lane: LaneId) -> Option<&mut StoredLane> {
        let lanes = &mut self.queues.get_mut(&lane.queue)?.lanes;
        self.changed
            .extend(lane.queue.is_durable().then_some(lane.queue));
        let found = lanes.binary_search_by_key(&lane.number, |lane| lane.number);
        let index = found.unwrap_or_else(|index| {
            lanes.reserve_exact(1);
            lanes.insert(index, StoredLane::new(lane.number));
            index
        });
        Some(&mut lanes[index])
    }
}

impl StoredLane {
    pub(crate) fn new(number: u16) -> Self {
        Self {
            number,
            ..Self::default()
        }
    }

    /// A lane with these live records, and without its segments.
    pub(crate) fn logical(lane: &Lane, live: &Positions) -> Self {
        Self {
            number: lane.number,
            end: lane.end,
            metadata: lane.metadata.clone(),
            live: live.clone(),
            ..Self::default()
        }
    }
}
