//! Checks the WAL, and applies every intact commit in it.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::LossEvidence;
use super::finding::{Findings, WHOLE};
use super::{Cost, Finding, wal_files};
use crate::batch::Batch;
use crate::changes::Changes;
use crate::disk::{Access, File};
use crate::layout::Layout;
use crate::manifest::Manifest;
use crate::replay::{Holdback, Replay};
use crate::wal::salvage::{self, SalvageExtent};
use crate::wal::{self, Frame, WalFileId};
use crate::{Attachment, CommitNumber, Error, LaneId, Position, QueueId, Result};

/// The state of the store according to the WAL and the manifest, if there is one.
pub(super) struct Logged {
    pub replay: Replay,
    /// How many commits are not applied, since they are not known to be committed.
    pub uncommitted: u64,
    /// Commits may be missing, so no delivery mark or counter can be trusted.
    pub is_incomplete: bool,
    pub evidence: BTreeMap<LaneId, LossEvidence>,
    /// The queues that the salvaged commits dropped.
    pub dropped: BTreeSet<QueueId>,
}

impl Logged {
    fn new(replay: Replay) -> Self {
        Self {
            replay,
            uncommitted: 0,
            is_incomplete: false,
            evidence: BTreeMap::new(),
            dropped: BTreeSet::new(),
        }
    }
}

pub(super) struct WalCheck<'a> {
    pub layout: &'a Layout,
    pub stopped_cleanly: bool,
    /// Names a queue whose creation is not in the WAL.
    pub name_of: &'a dyn Fn(QueueId) -> String,
    pub findings: &'a mut Findings,
}

impl WalCheck<'_> {
    pub(super) fn with_manifest(mut self, manifest: &Manifest) -> Result<Logged> {
        let files = wal_files(self.layout)?;
        let earlier = self.findings.list().len();
        let by_id = self.check_files(manifest, &files)?;
        let mut logged = Logged::new(Replay::new(manifest, 0));
        let mut holdback = Holdback::new(manifest, |id, batch| logged.replay.apply(id, batch));
        let replayed = wal::replay(self.layout, manifest, Access::Read, &mut holdback);
        logged.uncommitted = holdback.into_held().len() as u64;
        let replay_failure = match replayed {
            Ok(_)
                if let Err(Error::NeedsRepair { path, problem, .. }) =
                    logged.replay.check(self.layout) =>
            {
                Finding {
                    path,
                    offset: 0,
                    problem,
                    cost: Cost::Other("the changes of that commit that do not fit"),
                }
            }
            Ok(replayed) => {
                for (index, bytes) in replayed.torn {
                    let name = manifest.wal[index].file.file_name();
                    self.findings.keep(&self.layout.wal, &name, bytes);
                }
                if logged.uncommitted > 0 {
                    self.keep_all(&files);
                }
                return Ok(logged);
            }
            Err(Error::NeedsRepair { path, offset, .. }) => Finding {
                path,
                offset,
                problem: "the header of a group of commits is damaged".to_owned(),
                cost: Cost::Nothing,
            },
            Err(error) => return Err(error),
        };
        drop(logged);
        let extents = manifest.wal.iter().filter_map(|extent| {
            Some(SalvageExtent {
                file: by_id.get(&extent.file)?,
                salt: extent.salt,
                bytes: extent.start..extent.end,
                first: None,
                truncated_from: extent.truncated_from,
            })
        });
        let logged = self.salvage(manifest, &files, &extents.collect::<Vec<_>>())?;
        if self.findings.list().len() == earlier {
            self.findings.push(replay_failure);
        }
        Ok(logged)
    }

    pub(super) fn without_manifest(mut self, is_replicated: bool) -> Result<Logged> {
        let files = wal_files(self.layout)?;
        for (_, file) in &files {
            // Fails if the file has a newer format.
            wal::read_file_header(file)?;
        }
        // After a clean stop the segments are complete, and old commits could only bring removed
        // records back.
        let useful = files.iter().filter(|_| !self.stopped_cleanly);
        let extents = salvage::discover(useful.map(|(_, file)| file))?;

        let mut manifest = Manifest::default();
        manifest.is_replicated = is_replicated;
        let mut logged = self.salvage(&manifest, &files, &extents)?;
        // An attachment before a lost commit may be outdated by what that commit had attached.
        let first = unbroken_attachments(&extents, CommitNumber::MAX)?
            .first()
            .map(|first| first.commit);
        logged
            .replay
            .index
            .release_attachments(first.map_or(CommitNumber::MAX, CommitNumber::previous));
        Ok(Logged {
            is_incomplete: true,
            ..logged
        })
    }

    /// Returns the file that holds the contents of each WAL file in the manifest, even if it has
    /// the wrong name.
    fn check_files<'f>(
        &mut self,
        manifest: &Manifest,
        files: &'f [(WalFileId, File)],
    ) -> Result<BTreeMap<WalFileId, &'f File>> {
        let mut headers = Vec::new();
        for (id, file) in files {
            headers.push((*id, wal::read_file_header(file)?, file));
        }
        let sizes = manifest
            .wal
            .iter()
            .map(|extent| (extent.file, extent.file_bytes));
        let mut by_id = BTreeMap::new();
        for (id, file_bytes) in sizes.collect::<BTreeMap<_, _>>() {
            let named = headers.iter().find(|(name, ..)| *name == id);
            let own = named.filter(|(_, header, _)| *header == Some(id));
            let found = own.or_else(|| headers.iter().find(|(_, header, _)| *header == Some(id)));
            by_id.extend(found.or(named).map(|&(.., file)| (id, file)));
            let unknown_loss = if self.stopped_cleanly {
                Cost::Nothing
            } else {
                Cost::Other("any commits that were there")
            };
            let (offset, problem, cost) = match (own, found, named) {
                (Some((.., file)), ..) => match file.length()? {
                    length if length < file_bytes => {
                        (length, "the file has been cut short", unknown_loss)
                    }
                    _ => continue,
                },
                (None, Some(_), _) => (0, "its contents are under another name", Cost::Nothing),
                (None, None, Some(_)) => (
                    0,
                    "the file does not start with its file header",
                    unknown_loss,
                ),
                (None, None, None) => (0, "the file is missing", unknown_loss),
            };
            let name = id.file_name();
            self.findings
                .report(&self.layout.wal, &name, offset..u64::MAX, problem, cost);
        }
        Ok(by_id)
    }

    fn salvage(
        &mut self,
        manifest: &Manifest,
        files: &[(WalFileId, File)],
        extents: &[SalvageExtent<'_>],
    ) -> Result<Logged> {
        let mut logged = Logged::new(Replay::lenient(manifest));
        logged.is_incomplete = !self.stopped_cleanly;
        let mut holdback = Holdback::new(manifest, |id, mut batch: Batch| {
            self.bridge_gaps(manifest, &mut logged, &mut batch.changes);
            logged.replay.apply(id, batch);
        });
        let first = manifest.replay_after.index.next();
        let gaps = salvage::salvage(extents, first, manifest.synced, &mut holdback)?;
        logged.uncommitted = holdback.into_held().len() as u64;
        for gap in gaps {
            let count = gap.commits.end.0 - gap.commits.start.0;
            let is_placed = !gap.path.as_os_str().is_empty();
            self.findings.push(Finding {
                path: if is_placed {
                    gap.path
                } else {
                    self.layout.wal.path().to_owned()
                },
                offset: gap.offset,
                problem: format!("the WAL breaks off at commit {}", gap.commits.start),
                cost: Cost::Commits(count),
            });
        }
        // A lost commit cannot always be located, so the whole WAL is quarantined.
        if !self.stopped_cleanly {
            self.keep_all(files);
        }
        Ok(logged)
    }

    fn keep_all(&mut self, files: &[(WalFileId, File)]) {
        for (id, _) in files {
            self.findings.keep(&self.layout.wal, &id.file_name(), WHOLE);
        }
    }

    /// Adjusts a commit so that it can be applied although earlier commits may be missing, and
    /// records the gaps.
    fn bridge_gaps(&self, manifest: &Manifest, logged: &mut Logged, changes: &mut Changes) {
        // For older queue ids the manifest is authoritative, including about drops.
        let is_new = |queue: QueueId| queue.number() >= manifest.next_queue;
        changes.creates.retain(|&(queue, _)| is_new(queue));
        for change in &changes.lanes {
            let queue = change.lane.queue;
            let known = logged.replay.index.lane(change.lane);
            if known.is_err()
                && is_new(queue)
                && changes.creates.iter().all(|(created, _)| *created != queue)
            {
                changes.creates.push((queue, (self.name_of)(queue).into()));
            }
            let end = known.ok().flatten().map_or(Position::MIN, |lane| lane.end);
            let evidence = logged.evidence.entry(change.lane).or_default();
            evidence
                .skipped
                .extend(Some(end..change.first).filter(|skipped| !skipped.is_empty()));
            evidence.removed.extend_from_slice(&change.removes);
        }
        logged.dropped.extend(&changes.drops);
    }
}

/// The attachments of the commits through `last` that the extents hold, from the last missing commit
/// on. With `CommitNumber::MAX`, the last commit is the last that is found.
pub(super) fn unbroken_attachments(
    extents: &[SalvageExtent<'_>],
    last: CommitNumber,
) -> Result<Vec<Attachment>> {
    let mut attachments = Vec::new();
    let mut previous = CommitNumber::default();
    let mut collect = |frame: Frame<'_>| {
        let commit = frame.id.index;
        if commit > last {
            return;
        }
        if std::mem::replace(&mut previous, commit).next() != commit {
            attachments.clear();
        }
        if !frame.changes.attachment.is_empty() {
            let bytes = frame.changes.attachment.into();
            attachments.push(Attachment { commit, bytes });
        }
    };
    salvage::salvage(extents, CommitNumber(1), CommitNumber(0), &mut collect)?;
    if previous < last && last != CommitNumber::MAX {
        attachments.clear();
    }
    Ok(attachments)
}
