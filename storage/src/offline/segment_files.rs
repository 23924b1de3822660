//! Matches the files in the segment directory to segments, and verifies them all.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::finding::{Findings, WHOLE};
use super::scan::{Known, Source, Task};
use super::{Cost, Owner, open_listed};
use crate::disk::Directory;
use crate::format::MAX_COUNT;
use crate::index::Index;
use crate::manifest::Manifest;
use crate::segment::{FileHeader, FileKind, SegmentId};
use crate::{LaneId, Position, QueueId, Result};

struct Entry {
    id: SegmentId,
    kind: FileKind,
    header: Option<FileHeader>,
    length: u64,
}

/// The files in the segment directory whose names have the store's format.
pub(super) struct SegmentFiles<'a> {
    dir: &'a Directory,
    entries: BTreeMap<String, Entry>,
}

impl<'a> SegmentFiles<'a> {
    pub(super) fn list(dir: &'a Directory) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for name in dir.list()? {
            if let Some((id, kind)) = SegmentId::from_file_name(&name) {
                let file = open_listed(dir, &name)?;
                let entry = Entry {
                    id,
                    kind,
                    header: FileHeader::read(&file)?,
                    length: file.length()?,
                };
                entries.insert(name, entry);
            }
        }
        Ok(Self { dir, entries })
    }

    /// Every segment id that appears in a file name or a file header.
    pub(super) fn ids(&self) -> BTreeSet<SegmentId> {
        let claimed = self.headers().map(|(_, header)| header.id);
        self.entries
            .values()
            .map(|entry| entry.id)
            .chain(claimed)
            .collect()
    }

    pub(super) fn queue_names(&self) -> BTreeMap<QueueId, String> {
        self.headers()
            .map(|(_, header)| (header.lane.queue, header.queue_name.clone()))
            .collect()
    }

    fn headers(&self) -> impl Iterator<Item = (&String, &FileHeader)> {
        self.entries
            .iter()
            .filter_map(|(name, entry)| Some((name, entry.header.as_ref()?)))
    }

    /// A task for each segment that the manifest lists. Reports the files that the manifest does
    /// not account for.
    pub(super) fn tasks_from_manifest<'m>(
        &self,
        manifest: &'m Manifest,
        index: &'m Index,
        findings: &mut Findings,
    ) -> Vec<Task<'m>> {
        let misnamed: BTreeMap<_, _> = self
            .headers()
            .filter(|(name, header)| **name != header.id.file_name(FileKind::Records))
            .map(|(name, header)| ((header.id, header.salt), name))
            .collect();
        let mut tasks = Vec::new();
        let mut accounted = BTreeSet::from_iter(manifest.garbage.clone());
        for (id, queue) in manifest.queues() {
            for checkpointed in &queue.lanes {
                let lane = id.lane(checkpointed.number);
                accounted.extend(checkpointed.segments.iter().map(|segment| segment.id));
                // Skip the segments of a queue that a commit in the WAL drops.
                let Ok(Some(current)) = index.lane(lane) else {
                    continue;
                };
                for segment in &checkpointed.segments {
                    let id = segment.id;
                    let salt = segment.salt;

                    let own = self.entries.get_key_value(&id.file_name(FileKind::Records));
                    let is_right = own.is_some_and(|(_, entry)| {
                        entry
                            .header
                            .as_ref()
                            .is_some_and(|header| header.salt == salt)
                    });
                    let elsewhere = misnamed.get(&(id, salt)).filter(|_| !is_right).copied();
                    tasks.push(Task {
                        header: FileHeader {
                            id,
                            salt,
                            lane,
                            queue_name: queue.name.to_string(),
                        },
                        segment: segment.clone(),
                        name: elsewhere.or(own.map(|(name, _)| name)).cloned(),
                        known: Some(Known {
                            checkpointed,
                            live: &current.live,
                        }),
                    });
                }
            }
        }
        for (name, entry) in &self.entries {
            if entry.id < manifest.next_segment && !accounted.contains(&entry.id) {
                let problem = "the manifest does not know this file";
                findings.report(self.dir, name, WHOLE, problem, Cost::Nothing);
            }
        }
        tasks
    }

    /// A task for each file with an intact file header. Reports the segments that have none.
    pub(super) fn tasks_from_headers(
        &self,
        dropped: &BTreeSet<QueueId>,
        findings: &mut Findings,
    ) -> Vec<Task<'static>> {
        let mut tasks = Vec::new();
        for (name, entry) in &self.entries {
            match &entry.header {
                // An unfinished rewrite holds nothing that its originals do not.
                Some(header) if entry.kind == FileKind::Temporary && header.id == entry.id => {}
                Some(header) if dropped.contains(&header.lane.queue) => {}
                Some(header) => {
                    let mut segment = header.empty_segment();
                    segment.positions.end = Position(MAX_COUNT);
                    segment.bytes.end = segment.bytes.end.max(entry.length);
                    tasks.push(Task {
                        header: header.clone(),
                        segment,
                        name: Some(name.clone()),
                        known: None,
                    });
                }
                None if entry.kind == FileKind::Records => {
                    let cost = Cost::Other("any live records in the file");
                    let problem =
                        "both file headers are damaged, and no manifest stands in for them";
                    findings.report(self.dir, name, WHOLE, problem, cost);
                }
                None => {}
            }
        }
        tasks
    }

    /// Verifies the files on all cores, and returns them in the order of `tasks`.
    pub(super) fn verify(
        &self,
        tasks: Vec<Task<'_>>,
        owner: &dyn Owner,
        findings: &mut Findings,
    ) -> Result<Vec<(LaneId, Source)>> {
        let total = tasks.iter().map(|task| task.segment.bytes.end).sum();
        let verified = tasks.into_par_iter().with_max_len(1).map(|task| {
            let lane = task.header.lane;
            let bytes = task.segment.bytes.end;
            let (source, found) = task.run(self.dir)?;
            owner.on_progress(bytes, total);
            Ok((lane, source, found))
        });
        let verified = verified.collect::<Result<Vec<_>>>()?.into_iter();
        Ok(verified
            .map(|(lane, source, found)| {
                findings.append(found);
                (lane, source)
            })
            .collect())
    }
}
