//! Reads all of a store, and works out what is wrong and what is left. It never writes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use super::finding::{Dossier, WHOLE};
use super::lane::{ALL, FoundLane};
use super::log::{LogCheck, Logged};
use super::queue_files::QueueFiles;
use super::scan::Source;
use super::{ClosedStore, Cost, Finding, LaneReport, Owner, QueueReport, log_files};
use crate::layout::Layout;
use crate::manifest::{FILE_NAMES, Manifest};
use crate::segment::SegmentId;
use crate::{CommitNumber, LaneId, Position, QueueId, Record, Result, Sequence};

/// All that is known of a closed store after every byte that matters has been verified.
pub struct Survey<'a> {
    pub(super) store: &'a ClosedStore,
    pub(super) dossier: Dossier,
    /// The newest intact manifest, with its bytes.
    pub(super) manifest: Option<(Manifest, Vec<u8>)>,
    pub(super) queues: BTreeMap<QueueId, FoundQueue>,
    pub(super) file_ids: BTreeSet<SegmentId>,
    pub(super) last_commit: CommitNumber,
    pub(super) next_sequence: Sequence,
    pub(super) is_log_incomplete: bool,
    next_queue: QueueId,
    exists: bool,
    stopped_cleanly: bool,
}

pub(super) struct FoundQueue {
    pub name: Arc<str>,
    pub lanes: BTreeMap<u16, FoundLane>,
}

impl ClosedStore {
    /// Verifies the store, on all cores. What a crash leaves behind is no finding.
    ///
    /// # Errors
    ///
    /// If a file cannot be read, or is of an [unknown version](crate::Error::UnknownVersion).
    pub fn survey(&self, owner: &dyn Owner) -> Result<Survey<'_>> {
        let (layout, mut dossier) = (&self.layout, Dossier::default());
        let stopped_cleanly = layout.is_marked_stopped()?;
        let files = QueueFiles::list(&layout.queues)?;
        let (file_ids, names) = (files.ids(), files.queue_names());
        let has_data = !file_ids.is_empty() || !log_files(layout)?.is_empty();
        let manifest = check_manifests(layout, stopped_cleanly, has_data, &mut dossier)?;
        let name_of = |queue: QueueId| {
            let known = names.get(&queue).cloned().or_else(|| owner.name_of(queue));
            known.unwrap_or_else(|| format!("recovered-{}", queue.number()))
        };
        let log = LogCheck {
            layout,
            stopped_cleanly,
            name_of: &name_of,
            dossier: &mut dossier,
        };
        let logged = match &manifest {
            Some((manifest, _)) => log.with_manifest(manifest)?,
            None => log.without_manifest()?,
        };
        let tasks = match &manifest {
            Some((manifest, _)) => files.listed_tasks(manifest, &logged.index, &mut dossier),
            None => files.labelled_tasks(&logged.dropped, &mut dossier),
        };
        let sources = files.verify(tasks, owner, &mut dossier)?;
        let mut survey = Survey {
            store: self,
            dossier,
            exists: has_data || manifest.is_some(),
            manifest,
            queues: BTreeMap::new(),
            file_ids,
            last_commit: logged.last,
            next_sequence: logged.index.next_sequence,
            is_log_incomplete: logged.is_incomplete,
            next_queue: logged.index.next_durable_queue(),
            stopped_cleanly,
        };
        survey.assemble(logged, sources, name_of);
        Ok(survey)
    }
}

/// Returns the newest intact copy.
fn check_manifests(
    layout: &Layout,
    stopped_cleanly: bool,
    has_data: bool,
    dossier: &mut Dossier,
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
            // The store's creation was cut short.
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
        dossier.report(&layout.root, name, WHOLE, problem, cost);
    }
    Ok(copies
        .into_iter()
        .flatten()
        .max_by_key(|(manifest, _)| manifest.generation))
}

impl Survey<'_> {
    /// Puts what the log and the files hold together, lane by lane.
    fn assemble(
        &mut self,
        mut logged: Logged,
        sources: Vec<(LaneId, Source)>,
        name_of: impl Fn(QueueId) -> String,
    ) {
        logged.index.resume();
        for (id, queue) in logged.index.queues {
            let lanes = queue.lanes.into_iter().map(|logged| {
                (
                    logged.number,
                    FoundLane {
                        logged,
                        ..FoundLane::default()
                    },
                )
            });
            self.queues.insert(
                id,
                FoundQueue {
                    name: queue.name,
                    lanes: lanes.collect(),
                },
            );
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
                let trail = logged.trails.remove(&id.lane(number)).unwrap_or_default();
                lane.settle(&trail.removed);
                lane.lost = match self.manifest {
                    Some(_) => lane.lost + trail.lost(),
                    // Nothing says what there should have been.
                    None => 0,
                };
                if logged.is_incomplete {
                    lane.logged.notes.delivery_mark = lane.logged.end;
                }
            }
        }
    }

    /// What is wrong. A store with no finding opens, and gives back every record.
    pub fn findings(&self) -> &[Finding] {
        &self.dossier.findings
    }

    /// Whether the folder has any of a store's files.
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

    /// The queues, in the order of their ids.
    pub fn queues(&self) -> Vec<QueueReport> {
        let lane_report = |(&number, lane): (&u16, &FoundLane)| LaneReport {
            number,
            live: lane.live.clone(),
            dead: lane.sources.iter().map(|source| source.dead.len()).sum(),
            lost: lane.lost,
            attempts: lane.logged.notes.attempts.clone(),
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
        self.lane(lane)
            .map_or(Position::MIN, |lane| lane.logged.notes.delivery_mark)
    }

    fn lane(&self, lane: LaneId) -> Option<&FoundLane> {
        self.queues.get(&lane.queue)?.lanes.get(&lane.number)
    }
}

impl fmt::Debug for Survey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Survey").field(&self.findings()).finish()
    }
}
