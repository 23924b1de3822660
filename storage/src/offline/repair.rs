//! Repair: rebuilds a damaged store from every record that is intact.
//!
//! A repair first quarantines the damaged bytes. It then copies the live records of the damaged
//! segments and of the WAL to new segments. Last, it publishes a manifest that names those segments
//! and an empty WAL. Until that step a new check finds the same damage, so a repair may be killed
//! at any point. An ordinary recovery then deletes the old files and creates a new WAL.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::lane::FoundLane;
use super::{CheckedStore, Owner, TallyFn, open_listed};
use crate::disk::{Access, File};
use crate::manifest::{Manifest, ManifestWriter, StoredLane};
use crate::segment::{FileKind, Segment, SegmentId, Writer};
use crate::vote::{Vote, VoteFile};
use crate::{LaneId, Position, QueueId, Result};

impl CheckedStore<'_> {
    /// Empties the data of a replica's [`Vote`], as a repair does. Call it before repairing state that
    /// follows the log and is kept outside the store.
    pub fn clear_vote(&mut self) -> Result<()> {
        if let Some(vote) = &mut self.vote {
            let mut file = VoteFile::restore(&self.store.layout, vote.clone())?;
            vote.data.clear();
            file.save(vote.clone())?;
        }
        Ok(())
    }

    /// Repairs every finding, and creates the `missing` queues empty, even if their ids have been
    /// used before. If there is nothing to repair or create, it only makes the manifest durable.
    ///
    /// It needs disk space for the damaged bytes, and for the live records of the damaged segments
    /// and of the WAL.
    pub fn repair(self, missing: &[(QueueId, String)], owner: &dyn Owner) -> Result<()> {
        let is_needed = !(self.findings().is_empty() && missing.is_empty());
        if !is_needed && !self.store_exists() {
            return Ok(());
        }
        let layout = &self.store.layout;
        self.store.lock.complete()?;
        layout.create_dirs()?;
        if is_needed {
            self.quarantine_damage()?;
        }
        // Restore both copies first. Otherwise a torn write of the new manifest could destroy the
        // only good copy of the old one.
        let restored = self
            .manifest
            .as_ref()
            .map(|(_, bytes)| ManifestWriter::restore(layout, bytes));
        let restored = restored.transpose()?;
        if let Some(vote) = &self.vote {
            let mut file = VoteFile::restore(layout, vote.clone())?;
            // The replica may lack entries that it has acknowledged, so it must not return under its
            // old identity.
            if is_needed {
                file.save(Vote {
                    term: vote.term,
                    ..Vote::default()
                })?;
            }
        }
        layout.create_dirs()?;
        // A killed repair may look complete before it is durable, so the syncs above run even when
        // there is nothing to repair.
        if !is_needed {
            return Ok(());
        }

        let mut manifest = self.rebuild(missing, owner)?;
        layout.queues.sync()?;
        match restored {
            Some(mut files) => files.publish(&mut manifest, 0)?,
            None => drop(ManifestWriter::restore(layout, &manifest.encode())?),
        }
        drop(manifest);
        self.open()?.close()
    }

    fn quarantine_damage(&self) -> Result<()> {
        for (dir, name, bytes) in self.findings.to_quarantine() {
            if let Some(file) = dir.open(name, Access::Read)? {
                // Name the copy by its checksum, so that a second attempt adds no duplicate and new
                // damage overwrites no earlier copy.
                let tag = crc32fast::hash(&file.view()?);
                self.store
                    .layout
                    .quarantine(&file, tag.into(), bytes.clone())?;
            }
        }
        Ok(())
    }

    /// Writes the new segments, and returns the manifest that names them.
    fn rebuild(&self, missing: &[(QueueId, String)], owner: &dyn Owner) -> Result<Manifest> {
        let old = self.manifest.as_ref().map(|(manifest, _)| manifest);
        let unused = SegmentId(self.file_ids.last().map_or(0, |last| last.0 + 1));
        let mut manifest = Manifest::default();
        manifest.generation = old.map_or(0, |old| old.generation) + 1;
        manifest.replay_after = self.applied;
        manifest.applied = self.applied;
        manifest.synced = self.applied.index;
        manifest.is_replicated = self.vote.is_some();
        manifest.next_queue = self.next_queue_id().number();
        manifest.next_sequence = self.next_sequence;
        manifest.next_segment = old.map_or(unused, |old| old.next_segment.max(unused));
        manifest
            .attachments
            .release(self.last_released_attachment());
        for attachment in self.attachments() {
            manifest.attachments.push(attachment.clone());
        }
        let mut garbage: BTreeSet<_> = self.file_ids.clone();
        for (&id, queue) in &self.queues {
            let mut lanes = Vec::new();
            for (&number, found) in &queue.lanes {
                let mut rebuild = LaneRebuild {
                    checked: self,
                    id: id.lane(number),
                    queue_name: &queue.name,
                    found,
                    next_segment: &mut manifest.next_segment,
                    stored: StoredLane::new(number),
                };
                rebuild.place_records()?;
                let lane = rebuild.finish();
                for segment in &lane.segments {
                    garbage.remove(&segment.id);
                }
                lanes.push(lane);
            }
            let is_changed =
                self.is_wal_incomplete || queue.lanes.values().any(|lane| lane.lost > 0);
            if let Some(tally_fn) = owner.tally_fn().filter(|_| is_changed) {
                self.recount(id, tally_fn, &mut lanes)?;
            }
            manifest.add_queue(id, queue.name.clone(), lanes);
        }
        for (id, name) in missing {
            manifest.add_queue(*id, name[..].into(), Vec::new());
        }
        manifest.garbage = garbage.into_iter().collect();
        Ok(manifest)
    }

    /// Recomputes every counter of a queue. This also restores lost lanes that held only a counter.
    fn recount(
        &self,
        queue: QueueId,
        tally_fn: TallyFn,
        lanes: &mut Vec<StoredLane>,
    ) -> Result<()> {
        let mut counters = BTreeMap::<u16, u64>::new();
        for lane in lanes.iter() {
            for record in self.records(queue.lane(lane.number)) {
                let record = record?;
                let attempts = lane.metadata.attempts.get(record.position);
                for (number, amount) in tally_fn(lane.number, &record.payload, attempts) {
                    *counters.entry(number).or_default() += amount;
                }
            }
        }
        for lane in lanes.iter_mut() {
            lane.metadata.counter = counters.remove(&lane.number).unwrap_or(0);
        }
        for (number, counter) in counters {
            let mut lane = StoredLane::new(number);
            lane.metadata.counter = counter;
            lanes.push(lane);
        }
        lanes.sort_by_key(|lane| lane.number);
        Ok(())
    }
}

struct LaneRebuild<'a> {
    checked: &'a CheckedStore<'a>,
    id: LaneId,
    queue_name: &'a str,
    found: &'a FoundLane,
    next_segment: &'a mut SegmentId,
    stored: StoredLane,
}

impl LaneRebuild<'_> {
    /// Keeps the intact segments, and copies the records between them to new segments.
    fn place_records(&mut self) -> Result<()> {
        let mut from = Position::MIN;
        for source in self.found.intact_sources() {
            let positions = source.segment.positions.clone();
            self.copy(from..positions.start)?;
            from = positions.end;
            self.stored
                .flagged
                .insert_from(&self.found.flagged, positions);
            if self.checked.manifest.is_some() {
                self.stored.segments.push(source.segment.clone());
            } else {
                // Sync the segment: the checkpoint that wrote it may have been killed before its
                // sync.
                let name = source.segment.id.file_name(FileKind::Records);
                let file = open_listed(&self.checked.store.layout.queues, &name)?;
                self.adopt(source.segment.clone(), &file)?;
            }
        }
        self.copy(from..Position::MAX)
    }

    fn copy(&mut self, positions: Range<Position>) -> Result<()> {
        let store = self.checked.store;
        let dir = &store.layout.queues;
        self.stored
            .flagged
            .insert_from(&self.found.live, positions.clone());
        let mut records = self.found.records(dir, positions).peekable();
        while records.peek().is_some() {
            let id = *self.next_segment;
            self.next_segment.0 += 1;
            let temporary = id.file_name(FileKind::Temporary);
            let file = dir.create_file(&temporary)?;
            let mut writer = Writer::create(file, id, self.id, self.queue_name);
            for record in records.by_ref() {
                let record = record?;
                let crc = crc32fast::hash(&record.payload);
                writer.push(record.position, record.sequence, &record.payload, crc)?;
                if writer.length() >= store.options.segment_bytes {
                    break;
                }
            }
            let (segment, file) = writer.finish()?;
            self.adopt(segment, &file)?;
            dir.rename(&temporary, &id.file_name(FileKind::Records))?;
        }
        Ok(())
    }

    fn adopt(&mut self, segment: Segment, file: &File) -> Result<()> {
        self.stored.segments.push(segment);
        file.sync()
    }

    fn finish(self) -> StoredLane {
        let Self {
            found, mut stored, ..
        } = self;
        stored.end = found.logged.end;
        stored.live = found.live.clone();
        stored.metadata = found.logged.metadata.clone();
        stored.flagged.shrink();
        let mut from = Position::MIN;
        for range in found
            .live
            .all_ranges()
            .chain([Position::MAX..Position::MAX])
        {
            stored.metadata.attempts.set(from..range.start, 0);
            from = range.end;
        }
        stored
    }
}
