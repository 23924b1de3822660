//! Maintenance: the only writer of the manifest and the segments.
//!
//! Checkpoints, flag flips and rewrites all run under one lock, so they cannot race. Any thread can
//! run a job. The `schedule` module decides which job the background thread runs, and when.

mod checkpoint;
mod flags;
mod flush;
mod gc;
mod install;
mod pins;
mod retention;
mod schedule;
mod sweep;
mod truncate;
mod unlink;
mod unsynced;
mod wal_files;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use checkpoint::Scope;
pub(crate) use pins::Pin;
pub(crate) use sweep::Sweep;
pub(crate) use wal_files::MIN_WAL_FILES;

use crate::disk::{File, FileSystem};
use crate::engine::Engine;
use crate::manifest::{Manifest, ManifestWriter};
use crate::segment::SegmentId;
use crate::wal::{OpenExtent, WalFileId};
use crate::{Error, LaneId, Result};
use pins::Pins;
use sweep::Candidate;
use unlink::Unlinking;
use unsynced::Unsynced;

/// The most spare space that is preallocated in each manifest file.
const MANIFEST_SPARE_BYTES: u64 = 256 << 10;

pub(crate) struct Maintenance {
    /// The next manifest. It differs from the one on disk while `unpublished` is set.
    manifest: Manifest,
    unpublished: bool,
    files: ManifestWriter,
    /// The files of the ring. Retained files are not kept open.
    wal_files: BTreeMap<WalFileId, Arc<File>>,
    unsynced: Unsynced,
    /// The segment directory has changed since it was last synced.
    dir_changed: bool,
    /// The segments that may need a sweep: flag flips or a rewrite.
    candidates: BTreeMap<SegmentId, Candidate>,
    pins: Pins,
    unlinking: Unlinking,
}

impl Maintenance {
    pub(crate) fn new(
        manifest: Manifest,
        files: ManifestWriter,
        wal: &[OpenExtent],
        file_system: Option<FileSystem>,
    ) -> Self {
        let wal_files = wal
            .iter()
            .map(|open| (open.extent.file, open.file.clone()))
            .collect();
        let candidates = sweep::find_candidates(&manifest);
        Self {
            manifest,
            unpublished: true,
            files,
            wal_files,
            unsynced: Unsynced::new(file_system),
            // Recovery may have removed files, and so may the previous process.
            dir_changed: true,
            candidates,
            pins: Pins::default(),
            unlinking: Unlinking::default(),
        }
    }

    pub(crate) fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Syncs everything that the manifest names, writes the manifest, and then unlinks the segments
    /// that it no longer needs.
    pub(crate) fn publish(&mut self, engine: &Engine) -> Result<()> {
        self.unsynced.sync_all()?;
        self.sync_entries(engine)?;
        self.manifest.generation += 1;
        // Unlinking a segment needs a new manifest, so the manifest must be able to grow on a full
        // disk.
        let spare_bytes = MANIFEST_SPARE_BYTES.min(engine.options.reserve_bytes / 64);
        self.files.publish(&mut self.manifest, spare_bytes)?;
        self.unpublished = false;
        self.unlink_garbage(engine)
    }

    /// Makes the next start one of a store that is not replicated.
    pub(crate) fn detach(&mut self, engine: &Engine) -> Result<()> {
        self.manifest.is_replicated = false;
        self.publish(engine)?;
        let mut names = crate::vote::FILE_NAMES.into_iter();
        names.try_for_each(|name| engine.layout.root.remove(name))
    }

    /// Flushes all durable records right after the reserve is released, before another program can
    /// take that space. A record that stayed in memory would prevent the WAL from being reused for
    /// removals.
    pub(crate) fn use_reserve(&mut self, engine: &Engine) -> Result<()> {
        match self.checkpoint(engine, Scope::all_durable()) {
            Err(error) if !error.is_shortage() => Err(error),
            _ => Ok(()),
        }
    }

    /// Makes the creation and removal of segments durable.
    pub(crate) fn sync_entries(&mut self, engine: &Engine) -> Result<()> {
        if self.dir_changed {
            engine.layout.queues.sync()?;
            self.dir_changed = false;
        }
        Ok(())
    }

    fn new_segment_id(&mut self) -> SegmentId {
        let id = self.manifest.next_segment;
        self.manifest.next_segment.0 += 1;
        self.unlinking.on_new_file();
        id
    }

    /// Makes a lane's current segments visible to readers, and frees the in-memory copies of their
    /// records.
    fn expose_segments(&mut self, engine: &Engine, id: LaneId) {
        let Some(stored) = self.manifest.lane_mut(id) else {
            return;
        };
        let segments = stored.segments.clone();
        let index = &mut engine.state.lock().index;
        if let Some(lane) = index.lane_mut(id) {
            lane.segments = segments;
            lane.tail.release(stored.end);
            index.note_flush(id.queue);
        }
    }
}

impl Engine {
    /// Runs a job. Any failure but a shortage poisons the store.
    pub(crate) fn maintain<T>(
        &self,
        job: impl FnOnce(&mut Maintenance, &Self) -> Result<T>,
    ) -> Result<T> {
        let mut maintenance = self.maintenance.lock();
        self.state.lock().check_health()?;
        let result = job(&mut maintenance, self);
        let unlinked = maintenance.unlinking.end_job(self);
        let ran_out_of_space = std::mem::take(&mut self.state.lock().ran_out_of_space)
            || result.as_ref().is_err_and(Error::lacks_space);
        let adjusted = unlinked.and(self.adjust_reserve(ran_out_of_space));
        // The job's own failure takes precedence, so that a shortage cannot hide a failed sync.
        let result = match (result, adjusted) {
            (Err(error), _) if !error.is_shortage() => Err(error),
            (result, Ok(true)) => maintenance.use_reserve(self).and(result),
            (result, adjusted) => result.and_then(|value| adjusted.map(|_| value)),
        };
        let result = result.map_err(|error| {
            if error.is_shortage() {
                error
            } else {
                self.poison(error)
            }
        });
        drop(maintenance);
        self.notify_progress();
        result
    }
}
