//! Keeps the log's ring supplied: recycles files behind a checkpoint, adds some under load, and gives
//! them up again afterwards.

use std::collections::BTreeSet;

use super::Maintenance;
use crate::engine::Engine;
use crate::wal::{self, Extent, OpenExtent, WalFileId};
use crate::{CommitNumber, Result};

/// One being written, one being checkpointed, and one that keeps the writer going meanwhile.
pub(crate) const MIN_LOG_FILES: usize = 3;

/// More let records stay out of the queue files for longer, and make a replay longer.
const MAX_LOG_FILES: usize = 12;

impl Maintenance {
    /// Publishes the manifest, if it has changed, with the log starting as late as `oldest_needed` allows.
    pub(super) fn advance_log(
        &mut self,
        engine: &Engine,
        oldest_needed: CommitNumber,
        trim: bool,
    ) -> Result<()> {
        let mut state = engine.state.lock();
        let start = state.ring.before(oldest_needed);
        let mut kept = self.manifest.wal.clone();
        let passed: Vec<_> = kept
            .drain(
                ..kept
                    .iter()
                    .position(|extent| extent.salt == start.salt)
                    .unwrap_or(0),
            )
            .collect();
        let moved = !passed.is_empty() || kept[0].start != start.offset;
        kept[0].start = start.offset;

        let mut files: BTreeSet<_> = kept.iter().map(|extent| extent.file).collect();
        let wanted_files = if trim { MIN_LOG_FILES } else { usize::MAX };
        let mut withdrawn = Vec::new();
        // A spare that shares its file with an earlier extent is next in line, and never among these.
        while files.len() > wanted_files
            && let Some(spare) = state.ring.spares.pop_back()
        {
            kept.pop();
            files.remove(&spare.extent.file);
            withdrawn.push(spare);
        }
        drop(state);
        let recycled = passed
            .iter()
            .filter(|extent| files.len() < wanted_files && files.insert(extent.file));
        let recycled: Vec<_> = recycled
            .map(|extent| Extent::whole(extent.file, extent.file_bytes))
            .collect();

        let unpinned = self.manifest.garbage.iter().any(|&id| !self.pins.hold(id));
        if self.unpublished || moved || unpinned || !withdrawn.is_empty() {
            if let Err(error) = self.publish_log(engine, kept, &recycled, start.next) {
                engine
                    .state
                    .lock()
                    .ring
                    .spares
                    .extend(withdrawn.into_iter().rev());
                return Err(error);
            }
            engine.state.lock().ring.release(start);
        }
        Ok(())
    }

    /// Adds a file to the ring, and returns whether it may have one more.
    pub(crate) fn grow_log(&mut self, engine: &Engine) -> Result<bool> {
        let file_bytes = engine.options.wal_file_bytes;
        // On a small disk, records need the space more.
        if self.log_files.len() >= MAX_LOG_FILES
            || engine.state.lock().pressure.room / 8 < file_bytes
        {
            return Ok(false);
        }
        let id = WalFileId(
            self.log_files
                .last_key_value()
                .map_or(0, |(last, _)| last.0 + 1),
        );
        let grown = wal::create_file(&engine.layout.wal, id, file_bytes).and_then(
            |OpenExtent { extent, file }| {
                self.log_files.insert(id, file);
                self.publish_log(
                    engine,
                    self.manifest.wal.clone(),
                    &[extent],
                    self.manifest.replay_from,
                )
            },
        );
        if grown.as_ref().is_err_and(|error| error.is_shortage()) {
            self.log_files.remove(&id);
            engine.layout.wal.remove(&id.file_name())?;
        }
        grown.map(|()| true)
    }

    /// Publishes `kept` and `added` as the log, and only then lets the writer have `added`.
    fn publish_log(
        &mut self,
        engine: &Engine,
        mut kept: Vec<Extent>,
        added: &[Extent],
        replay_from: CommitNumber,
    ) -> Result<()> {
        kept.extend(added);
        let manifest = &mut self.manifest;
        let previous = (
            std::mem::replace(&mut manifest.wal, kept),
            std::mem::replace(&mut manifest.replay_from, replay_from),
        );
        if let Err(error) = self.publish(engine) {
            (self.manifest.wal, self.manifest.replay_from) = previous;
            return Err(error);
        }

        let added: Vec<_> = added
            .iter()
            .map(|&extent| OpenExtent {
                extent,
                file: self.log_files[&extent.file].clone(),
            })
            .collect();
        let is_unused =
            |id: &WalFileId, _: &mut _| self.manifest.wal.iter().all(|extent| extent.file != *id);
        let unused: Vec<_> = self.log_files.extract_if(.., is_unused).collect();
        let tidy = || {
            for OpenExtent { extent, file } in &added {
                // A commit that was larger than the file has stretched it.
                if file.length()? > extent.file_bytes {
                    file.truncate(extent.file_bytes)?;
                }
            }
            unused
                .iter()
                .try_for_each(|(id, _)| engine.layout.wal.remove(&id.file_name()))
        };
        tidy().map_err(|error| engine.poison(error))?;

        let mut state = engine.state.lock();
        state.ring.spares.extend(added);
        state.ring.files = self.log_files.len();
        engine.alert_writer(&mut state);
        Ok(())
    }
}
