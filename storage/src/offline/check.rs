//! The offline check: reads a whole store to find what is damaged and what is intact. It never
//! writes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use super::finding::{Findings, WHOLE};
use super::lane::{ALL, FoundLane};
use super::scan::Source;
use super::segment_files::SegmentFiles;
use super::wal_check::{Logged, WalCheck, unbroken_attachments};
use super::{ClosedStore, Cost, Finding, LaneReport, Owner, QueueReport, wal_files};
use crate::layout::Layout;
use crate::manifest::{FILE_NAMES, Manifest, StoredLane, StoredQueue};
use crate::segment::SegmentId;
use crate::vote::{self, Vote};
use crate::wal::salvage;
use crate::{
    Attachment, CommitNumber, LaneId, LogId, Position, QueueId, Record, Result, Sequence, digest,
};

/// The result of [`ClosedStore::check`]: the damage that was found, and access to the intact
/// records.
pub struct CheckedStore<'a> {
    pub(super) store: &'a ClosedStore,
    pub(super) findings: Findings,
    /// The newest intact manifest, with its bytes.
    pub(super) manifest: Option<(Manifest, Vec<u8>)>,
    pub(super) queues: BTreeMap<QueueId, FoundQueue>,
    pub(super) file_ids: BTreeSet<SegmentId>,
    pub(super) applied: LogId,
    /// `None` unless the store is replicated.
    pub(super) vote: Option<Vote>,
    attachments: Vec<Attachment>,
    last_released: CommitNumber,
    uncommitted: u64,
    pub(super) next_sequence: Sequence,
    pub(super) is_wal_incomplete: bool,
    next_queue: QueueId,
    exists: bool,
    stopped_cleanly: bool,
}

pub(super) struct FoundQueue {
    pub name: Arc<str>,
    pub lanes: BTreeMap<u16, FoundLane>,
}

impl ClosedStore {
    /// Verifies the manifests, the WAL and every segment, using all cores. It changes nothing. The
    /// normal remains of a crash, such as a torn last write, are not reported as findings.
    ///
    /// # Errors
    ///
    /// If a file cannot be read, or is of an [unknown version](crate::Error::UnknownVersion).
    pub fn check(&self, owner: &dyn Owner) -> Result<CheckedStore<'_>> {
        let layout = &self.layout;
        let mut findings = Findings::default();
        let stopped_cleanly = layout.is_marked_stopped()?;
        let files = SegmentFiles::list(&layout.queues)?;
        let file_ids = files.ids();
        let names = files.queue_names();
        let has_data = !file_ids.is_empty() || !wal_files(layout)?.is_empty();
        let manifest = check_manifests(layout, stopped_cleanly, has_data, &mut findings)?;
        let is_replicated = manifest
            .as_ref()
            .map(|(manifest, _)| manifest.is_replicated);
        let vote = check_votes(layout, is_replicated, stopped_cleanly, &mut findings)?;

        let name_of = |queue: QueueId| {
            let known = names.get(&queue).cloned().or_else(|| owner.name_of(queue));
            known.unwrap_or_else(|| format!("recovered-{}", queue.number()))
        };
        let wal = WalCheck {
            layout,
            stopped_cleanly,
            name_of: &name_of,
            findings: &mut findings,
        };
        let logged = match &manifest {
            Some((manifest, _)) => wal.with_manifest(manifest)?,
            None => wal.without_manifest(vote.is_some())?,
        };
        let tasks = match &manifest {
            Some((manifest, _)) => {
                files.tasks_from_manifest(manifest, &logged.replay.index, &mut findings)
            }
            None => files.tasks_from_headers(&logged.dropped, &mut findings),
        };
        let sources = files.verify(tasks, owner, &mut findings)?;
        let attachments = logged.replay.index.attachments();
        let mut checked = CheckedStore {
            store: self,
            findings,
            exists: has_data || manifest.is_some(),
            manifest,
            queues: BTreeMap::new(),
            file_ids,
            applied: logged.replay.applied,
            vote,
            attachments: attachments.after(CommitNumber(0)).cloned().collect(),
            last_released: attachments.last_released(),
            uncommitted: logged.uncommitted,
            next_sequence: logged.replay.index.next_sequence(),
            is_wal_incomplete: logged.is_incomplete,
            next_queue: logged.replay.index.next_durable_queue(),
            stopped_cleanly,
        };
        checked.assemble(logged, sources, name_of);
        Ok(checked)
    }
}

/// Returns the newest intact copy.
fn check_manifests(
    layout: &Layout,
    stopped_cleanly: bool,
    has_data: bool,
    findings: &mut Findings,
) -> Result<Option<(Manifest, Vec<u8>)>> {
    let mut copies = Vec::new();
    for name in FILE_NAMES {
        copies.push(Manifest::read_copy(layout, name)?);
    }
    let newest = copies
        .iter()
        .flatten()
        .map(|(manifest, _)| manifest.generation)
        .max();
    let present = layout.root.list()?;
    for (name, copy) in FILE_NAMES.into_iter().zip(&copies) {
        let is_missing = !present.iter().any(|present| present == name);
        let problem = match copy {
            // The store's creation was interrupted.
            _ if !has_data => continue,
            None if is_missing => "this copy of the manifest is missing",
            None if stopped_cleanly || newest.is_none() => "this copy of the manifest is damaged",
            Some((manifest, _)) if stopped_cleanly && Some(manifest.generation) < newest => {
                "this copy of the manifest is out of date"
            }
            _ => continue,
        };
        let cost = match newest {
            Some(_) => Cost::Nothing,
            None => Cost::Other(
                "delivery counts; removed records may come back, and a missing file goes unnoticed",
            ),
        };
        findings.report(&layout.root, name, WHOLE, problem, cost);
    }
    Ok(copies
        .into_iter()
        .flatten()
        .max_by_key(|(manifest, _)| manifest.generation))
}

/// Returns the vote of a replicated store. Without a manifest to say so, a store counts as replicated
/// if it has a vote.
fn check_votes(
    layout: &Layout,
    is_replicated: Option<bool>,
    stopped_cleanly: bool,
    findings: &mut Findings,
) -> Result<Option<Vote>> {
    let copies = Vote::read_copies(layout)?;
    let newest = copies.iter().flatten().next();
    if !is_replicated.unwrap_or(newest.is_some()) {
        return Ok(None);
    }
    for (name, copy) in vote::FILE_NAMES.into_iter().zip(&copies) {
        let cost = match newest {
            None => Cost::Other("the replica's term and vote"),
            Some(_) if stopped_cleanly && copy.as_ref() != newest => Cost::Nothing,
            Some(_) => continue,
        };
        findings.report(
            &layout.root,
            name,
            WHOLE,
            "this copy of the vote is missing or damaged",
            cost,
        );
    }
    Ok(Some(newest.cloned().unwrap_or_default()))
}

impl CheckedStore<'_> {
    /// Combines the contents of the WAL and the segments, lane by lane.
    fn assemble(
        &mut self,
        mut logged: Logged,
        sources: Vec<(LaneId, Source)>,
        name_of: impl Fn(QueueId) -> String,
    ) {
        for (id, queue) in logged.replay.index.into_queues() {
            let lanes = queue.lanes.into_iter();
            let lanes = lanes
                .map(|logged| (logged.number, FoundLane::new(logged)))
                .collect();
            let name = queue.name;
            self.queues.insert(id, FoundQueue { name, lanes });
        }
        for (id, source) in sources {
            self.next_sequence = self.next_sequence.max(source.next_sequence);
            self.next_queue = self.next_queue.max(QueueId::durable(id.queue.number() + 1));
            let queue = self.queues.entry(id.queue).or_insert_with(|| FoundQueue {
                name: name_of(id.queue).into(),
                lanes: BTreeMap::new(),
            });
            let lane = queue.lanes.entry(id.number).or_default();
            let checkpointed = self
                .manifest
                .as_mut()
                .and_then(|(manifest, _)| manifest.lane_mut(id));
            let flagged = checkpointed.map_or(&source.holds, |stored| &stored.flagged);
            lane.flagged
                .insert_from(flagged, source.segment.positions.clone());
            lane.sources.push(source);
        }
        for (id, queue) in &mut self.queues {
            for (&number, lane) in &mut queue.lanes {
                let evidence = logged.evidence.remove(&id.lane(number)).unwrap_or_default();
                lane.resolve(&evidence.removed);
                lane.lost = match self.manifest {
                    Some(_) => lane.lost + evidence.lost(),
                    // Without a manifest, the number of lost records is unknown.
                    None => 0,
                };
                if logged.is_incomplete {
                    lane.logged.metadata.delivery_mark = lane.logged.end;
                }
            }
        }
    }

    /// The damage that was found. A store with no finding opens, and returns every record.
    pub fn findings(&self) -> &[Finding] {
        self.findings.list()
    }

    /// Whether the directory has any of a store's files.
    pub fn store_exists(&self) -> bool {
        self.exists
    }

    /// Whether the store was closed, and not killed.
    pub fn stopped_cleanly(&self) -> bool {
        self.stopped_cleanly
    }

    /// The lowest id that a new durable queue may have.
    pub fn next_queue_id(&self) -> QueueId {
        self.next_queue
    }

    /// The last commit that is applied.
    pub fn last_commit(&self) -> CommitNumber {
        self.applied.index
    }

    /// How many later commits a [replicated log](crate::replication) holds. They are not known to be
    /// committed, so the check does not apply them. A repair that has findings quarantines and drops them.
    pub fn uncommitted(&self) -> u64 {
        self.uncommitted
    }

    /// The attachments that have not been released. A repair keeps them.
    pub fn attachments(&self) -> &[Attachment] {
        &self.attachments
    }

    /// See [`Store::last_released_attachment`](crate::Store::last_released_attachment).
    pub fn last_released_attachment(&self) -> CommitNumber {
        self.last_released
    }

    /// The released attachments that the WAL's files still hold, in order. None is missing between
    /// the first of them and [`attachments`](Self::attachments).
    pub fn older_attachments(&self) -> Result<Vec<Attachment>> {
        let files = wal_files(&self.store.layout)?;
        let extents = salvage::discover(files.iter().map(|(_, file)| file))?;
        unbroken_attachments(&extents, self.last_released)
    }

    /// The [digest](crate::Store::digest) of what is intact.
    pub fn digest(&self) -> u64 {
        digest::of_queues(self.queues.iter().map(|(&id, queue)| {
            let lanes = queue.lanes.iter().map(|(&number, lane)| StoredLane {
                number,
                ..StoredLane::logical(&lane.logged, &lane.live)
            });
            let name = queue.name.clone();
            (
                id,
                StoredQueue {
                    name,
                    lanes: lanes.collect(),
                },
            )
        }))
    }

    /// The queues, in the order of their ids.
    pub fn queues(&self) -> Vec<QueueReport> {
        let lane_report = |(&number, lane): (&u16, &FoundLane)| LaneReport {
            number,
            live: lane.live.clone(),
            dead: lane.sources.iter().map(|source| source.dead.len()).sum(),
            lost: lane.lost,
            attempts: lane.logged.metadata.attempts.clone(),
        };
        let report = |(&id, queue): (&QueueId, &FoundQueue)| {
            let sources = || queue.lanes.values().flat_map(|lane| &lane.sources);
            QueueReport {
                id,
                name: queue.name.to_string(),
                lanes: queue.lanes.iter().map(lane_report).collect(),
                live: queue.lanes.values().map(|lane| lane.live.len()).sum(),
                dead: sources().map(|source| source.dead.len()).sum(),
                reclaimable_bytes: sources().map(|source| source.reclaimable_bytes).sum(),
                lost: queue.lanes.values().map(|lane| lane.lost).sum(),
                damaged_files: sources().filter(|source| source.is_damaged).count() as u64,
            }
        };
        self.queues.iter().map(report).collect()
    }

    /// A lane's intact live records, in order: those that a repair would keep.
    pub fn records(&self, lane: LaneId) -> impl Iterator<Item = Result<Record>> + '_ {
        self.lane(lane)
            .into_iter()
            .flat_map(|lane| lane.records(&self.store.layout.queues, ALL))
    }

    /// A lane's [delivery mark](crate::LaneStatus::delivery_mark).
    pub fn delivery_mark(&self, lane: LaneId) -> Position {
        self.lane(lane).map_or(Position::MIN, |lane| {
            lane.logged.metadata.delivery_mark.min(lane.logged.end)
        })
    }

    fn lane(&self, lane: LaneId) -> Option<&FoundLane> {
        self.queues.get(&lane.queue)?.lanes.get(&lane.number)
    }
}

impl fmt::Debug for CheckedStore<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CheckedStore")
            .field(&self.findings())
            .finish()
    }
}
