//! Works out which queue file is which, and has them all verified.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::finding::{Dossier, WHOLE};
use super::scan::{Known, Source, Task};
use super::{Cost, Owner, open_listed};
use crate::disk::Folder;
use crate::format::MAX_COUNT;
use crate::index::Index;
use crate::manifest::Manifest;
use crate::segment::{FileKind, Label, SegmentId};
use crate::{LaneId, Position, QueueId, Result};

struct Entry {
    id: SegmentId,
    kind: FileKind,
    label: Option<Label>,
    length: u64,
}

/// The files in the folder of queue files that are named like ours.
pub(super) struct QueueFiles<'a> {
    folder: &'a Folder,
    entries: BTreeMap<String, Entry>,
}

impl<'a> QueueFiles<'a> {
    pub(super) fn list(folder: &'a Folder) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for name in folder.list()? {
            if let Some((id, kind)) = SegmentId::from_file_name(&name) {
                let file = open_listed(folder, &name)?;
                let (label, length) = (Label::read(&file)?, file.length()?);
                entries.insert(
                    name,
                    Entry {
                        id,
                        kind,
                        label,
                        length,
                    },
                );
            }
        }
        Ok(Self { folder, entries })
    }

    /// Every id that a file is named for or claims.
    pub(super) fn ids(&self) -> BTreeSet<SegmentId> {
        let claimed = self.labels().map(|(_, label)| label.id);
        self.entries
            .values()
            .map(|entry| entry.id)
            .chain(claimed)
            .collect()
    }

    pub(super) fn queue_names(&self) -> BTreeMap<QueueId, String> {
        self.labels()
            .map(|(_, label)| (label.lane.queue, label.queue_name.clone()))
            .collect()
    }

    fn labels(&self) -> impl Iterator<Item = (&String, &Label)> {
        self.entries
            .iter()
            .filter_map(|(name, entry)| Some((name, entry.label.as_ref()?)))
    }

    /// The files that the manifest lists. Reports those that it cannot account for.
    pub(super) fn listed_tasks<'m>(
        &self,
        manifest: &'m Manifest,
        index: &'m Index,
        dossier: &mut Dossier,
    ) -> Vec<Task<'m>> {
        let misnamed: BTreeMap<_, _> = self
            .labels()
            .filter(|(name, label)| **name != label.id.file_name(FileKind::Records))
            .map(|(name, label)| ((label.id, label.salt), name))
            .collect();
        let (mut tasks, mut accounted) =
            (Vec::new(), BTreeSet::from_iter(manifest.garbage.clone()));
        for (id, queue) in &manifest.queues {
            for checkpointed in &queue.lanes {
                let lane = id.lane(checkpointed.number);
                accounted.extend(checkpointed.segments.iter().map(|segment| segment.id));
                // The files of a queue that the log drops no longer matter.
                let Ok(Some(current)) = index.lane(lane) else {
                    continue;
                };
                for segment in &checkpointed.segments {
                    let (id, salt, queue_name) = (segment.id, segment.salt, queue.name.to_string());
                    let own = self.entries.get_key_value(&id.file_name(FileKind::Records));
                    let is_right = own.is_some_and(|(_, entry)| {
                        entry.label.as_ref().is_some_and(|label| label.salt == salt)
                    });
                    let elsewhere = misnamed.get(&(id, salt)).filter(|_| !is_right).copied();
                    tasks.push(Task {
                        label: Label {
                            id,
                            salt,
                            lane,
                            queue_name,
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
                dossier.report(
                    self.folder,
                    name,
                    WHOLE,
                    "the manifest does not know this file",
                    Cost::Nothing,
                );
            }
        }
        tasks
    }

    /// The files that say what they are. Reports those that do not.
    pub(super) fn labelled_tasks(
        &self,
        dropped: &BTreeSet<QueueId>,
        dossier: &mut Dossier,
    ) -> Vec<Task<'static>> {
        let mut tasks = Vec::new();
        for (name, entry) in &self.entries {
            match &entry.label {
                // An unfinished rewrite holds nothing that its originals do not.
                Some(label) if entry.kind == FileKind::Temporary && label.id == entry.id => {}
                Some(label) if dropped.contains(&label.lane.queue) => {}
                Some(label) => {
                    let mut segment = label.empty_segment();
                    segment.positions.end = Position(MAX_COUNT);
                    segment.bytes.end = segment.bytes.end.max(entry.length);
                    tasks.push(Task {
                        label: label.clone(),
                        segment,
                        name: Some(name.clone()),
                        known: None,
                    });
                }
                None if entry.kind == FileKind::Records => {
                    let cost = Cost::Other("any live records in the file");
                    dossier.report(
                        self.folder,
                        name,
                        WHOLE,
                        "both labels are damaged, and no manifest stands in for them",
                        cost,
                    );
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
        dossier: &mut Dossier,
    ) -> Result<Vec<(LaneId, Source)>> {
        let total = tasks.iter().map(|task| task.segment.bytes.end).sum();
        let verified = tasks.into_par_iter().with_max_len(1).map(|task| {
            let (lane, bytes) = (task.label.lane, task.segment.bytes.end);
            let (source, found) = task.run(self.folder)?;
            owner.note_progress(bytes, total);
            Ok((lane, source, found))
        });
        let verified = verified.collect::<Result<Vec<_>>>()?.into_iter();
        Ok(verified
            .map(|(lane, source, found)| {
                dossier.append(found);
                (lane, source)
            })
            .collect())
    }
}
