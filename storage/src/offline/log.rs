//! Checks the log, and applies all of it that is intact.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::{Dossier, WHOLE};
use super::trail::Trail;
use super::{Cost, Finding, log_files};
use crate::disk::{Access, File};
use crate::index::Index;
use crate::layout::Layout;
use crate::manifest::Manifest;
use crate::pressure::Pressure;
use crate::recovery::absorb;
use crate::wal::salvage::{self, Stretch};
use crate::wal::{self, Frame, WalFileId};
use crate::{CommitNumber, Error, LaneId, Position, QueueId, Result};

/// The store as the manifest, if there is one, and the log describe it.
#[derive(Default)]
pub(super) struct Logged {
    pub index: Index,
    pub last: CommitNumber,
    /// Commits may be missing, so no delivery mark or tally can be trusted.
    pub is_incomplete: bool,
    pub trails: BTreeMap<LaneId, Trail>,
    /// What the salvaged commits dropped.
    pub dropped: BTreeSet<QueueId>,
}

pub(super) struct LogCheck<'a> {
    pub layout: &'a Layout,
    pub stopped_cleanly: bool,
    /// Names a queue whose creation is not in the log.
    pub name_of: &'a dyn Fn(QueueId) -> String,
    pub dossier: &'a mut Dossier,
}

impl LogCheck<'_> {
    pub(super) fn with_manifest(mut self, manifest: &Manifest) -> Result<Logged> {
        let (files, earlier) = (log_files(self.layout)?, self.dossier.findings.len());
        let places = self.check_files(manifest, &files)?;
        let (mut index, mut pressure) = (Index::from_manifest(manifest), Pressure::new(0));
        let mut last = manifest.synced;
        let replayed = wal::replay(self.layout, manifest, Access::Read, |frame| {
            last = last.max(frame.number);
            absorb(&mut index, &mut pressure, frame);
        });
        let refusal = match replayed {
            Ok(replayed) => {
                for (place, bytes) in replayed.torn {
                    let name = manifest.wal[place].file.file_name();
                    self.dossier.keep(&self.layout.wal, &name, bytes);
                }
                return Ok(Logged {
                    index,
                    last,
                    ..Logged::default()
                });
            }
            Err(Error::NeedsRepair { path, offset, .. }) => Finding {
                path,
                offset,
                problem: "the header of a group of commits is damaged".to_owned(),
                cost: Cost::Nothing,
            },
            Err(error) => return Err(error),
        };
        drop(index);
        let stretches = manifest.wal.iter().filter_map(|extent| {
            Some(Stretch {
                file: places.get(&extent.file)?,
                salt: extent.salt,
                bytes: extent.start..extent.end,
                first: None,
            })
        });
        let logged = self.salvage(manifest, &files, &stretches.collect::<Vec<_>>())?;
        if self.dossier.findings.len() == earlier {
            self.dossier.findings.push(refusal);
        }
        Ok(logged)
    }

    pub(super) fn without_manifest(mut self) -> Result<Logged> {
        let files = log_files(self.layout)?;
        for (_, file) in &files {
            // Refuses a newer format.
            wal::read_label(file)?;
        }
        // After a clean stop the files say it all, and old commits could only bring records back.
        let useful = files.iter().filter(|_| !self.stopped_cleanly);
        let stretches = salvage::discover(useful.map(|(_, file)| file))?;
        let blank = Manifest {
            replay_from: CommitNumber(1),
            ..Manifest::default()
        };
        let logged = self.salvage(&blank, &files, &stretches)?;
        Ok(Logged {
            is_incomplete: true,
            ..logged
        })
    }

    /// Returns the file that holds each part of the ring, which may be under another's name.
    fn check_files<'f>(
        &mut self,
        manifest: &Manifest,
        files: &'f [(WalFileId, File)],
    ) -> Result<BTreeMap<WalFileId, &'f File>> {
        let mut labelled = Vec::new();
        for (id, file) in files {
            labelled.push((*id, wal::read_label(file)?, file));
        }
        let sizes = manifest
            .wal
            .iter()
            .map(|extent| (extent.file, extent.file_bytes));
        let mut places = BTreeMap::new();
        for (id, file_bytes) in sizes.collect::<BTreeMap<_, _>>() {
            let named = labelled.iter().find(|(name, ..)| *name == id);
            let own = named.filter(|(_, label, _)| *label == Some(id));
            let found = own.or_else(|| labelled.iter().find(|(_, label, _)| *label == Some(id)));
            places.extend(found.or(named).map(|&(.., file)| (id, file)));
            let doubt = match self.stopped_cleanly {
                true => Cost::Nothing,
                false => Cost::Other("any commits that were there"),
            };
            let (offset, problem, cost) = match (own, found, named) {
                (Some((.., file)), ..) => match file.length()? {
                    length if length < file_bytes => (length, "the file has been cut short", doubt),
                    _ => continue,
                },
                (None, Some(_), _) => (0, "its contents are under another name", Cost::Nothing),
                (None, None, Some(_)) => (0, "the file does not carry its label", doubt),
                (None, None, None) => (0, "the file is missing", doubt),
            };
            self.dossier.report(
                &self.layout.wal,
                &id.file_name(),
                offset..u64::MAX,
                problem,
                cost,
            );
        }
        Ok(places)
    }

    fn salvage(
        &mut self,
        manifest: &Manifest,
        files: &[(WalFileId, File)],
        stretches: &[Stretch<'_>],
    ) -> Result<Logged> {
        let mut logged = Logged {
            index: Index::from_manifest(manifest),
            last: manifest.synced,
            is_incomplete: !self.stopped_cleanly,
            ..Logged::default()
        };
        let mut pressure = Pressure::new(0);
        let gaps = salvage::salvage(
            stretches,
            manifest.replay_from,
            manifest.synced,
            |mut frame| {
                self.bridge_gaps(manifest, &mut logged, &mut frame);
                logged.last = logged.last.max(frame.number);
                absorb(&mut logged.index, &mut pressure, frame);
            },
        )?;
        for gap in gaps {
            let count = gap.commits.end.0 - gap.commits.start.0;
            let is_placed = !gap.path.as_os_str().is_empty();
            self.dossier.findings.push(Finding {
                path: if is_placed {
                    gap.path
                } else {
                    self.layout.wal.path().to_owned()
                },
                offset: gap.offset,
                problem: format!("the log breaks off at commit {}", gap.commits.start),
                cost: Cost::Commits(count),
            });
        }
        // Where a lost commit lay cannot always be told, so all of the log is saved.
        for (id, _) in files.iter().filter(|_| !self.stopped_cleanly) {
            self.dossier.keep(&self.layout.wal, &id.file_name(), WHOLE);
        }
        Ok(logged)
    }

    /// Makes a commit fit although earlier ones may be missing.
    fn bridge_gaps(&self, manifest: &Manifest, logged: &mut Logged, frame: &mut Frame<'_>) {
        let changes = &mut frame.changes;
        // The manifest knows of the older queues, also that one has been dropped.
        let is_new = |queue: QueueId| queue.number() >= manifest.next_queue;
        changes.creates.retain(|&(queue, _)| is_new(queue));
        for change in &changes.lanes {
            let queue = change.lane.queue;
            let known = logged.index.lane(change.lane);
            if known.is_err()
                && is_new(queue)
                && changes.creates.iter().all(|(created, _)| *created != queue)
            {
                changes.creates.push((queue, (self.name_of)(queue).into()));
            }
            let end = known.ok().flatten().map_or(Position::MIN, |lane| lane.end);
            let trail = logged.trails.entry(change.lane).or_default();
            trail
                .skipped
                .extend(Some(end..change.first).filter(|skipped| !skipped.is_empty()));
            trail.removed.extend_from_slice(&change.removes);
        }
        logged.dropped.extend(&changes.drops);
    }
}
