//! Manages the WAL's ring of files: recycles those behind a checkpoint, adds files under load, and
//! shrinks the ring afterwards.

use std::collections::BTreeSet;

use super::Maintenance;
use crate::engine::Engine;
use crate::wal::{self, Extent, OpenExtent, Retained, WalFileId, files_of};
use crate::{CommitNumber, LogId, Result};

/// One file is being written, one is being checkpointed, and one is a spare for the writer
/// meanwhile.
pub(crate) const MIN_WAL_FILES: usize = 3;
/// More files let records stay out of the segments for longer, but make a replay longer.
const MAX_WAL_FILES: usize = 14;

/// The manifest's description of the WAL.
pub(super) struct WalLayout {
    pub extents: Vec<Extent>,
    pub retained: Vec<Retained>,
    pub replay_after: LogId,
}

impl Maintenance {
    /// Moves the start of the WAL up to commit `oldest_needed`, and publishes the manifest if
    /// anything has changed.
    pub(super) fn advance_wal(
        &mut self,
        engine: &Engine,
        oldest_needed: CommitNumber,
        trim: bool,
    ) -> Result<()> {
        let start = engine.state.lock().ring.before(oldest_needed);
        let mut layout = self.wal_layout();
        layout.replay_after = start.previous();
        layout.retained = self.retained_before(engine, start)?;
        let extents = &mut layout.extents;
        let first_kept = extents.iter().position(|extent| extent.salt == start.salt);
        let passed: Vec<_> = extents.drain(..first_kept.unwrap_or(0)).collect();
        let moved = !passed.is_empty() || extents[0].start != start.offset;
        extents[0].start = start.offset;
        let passed = wal::unused_files(&passed, extents);
        let mut spares = self.replace_retained(engine, &mut layout, passed)?;

        let idle_bytes = wal::idle_file_bytes(engine.options.wal_file_bytes);
        let shrinks = trim && self.exceeds_idle_size(idle_bytes)?;
        let mut withdrawn = Vec::new();
        if shrinks {
            withdrawn = engine.state.lock().ring.take_spares();
            let extents = &mut layout.extents;
            spares.extend(extents.drain(extents.len() - withdrawn.len()..));
            spares.sort_by_key(|spare| spare.file_bytes);
            spares.truncate(
                MIN_WAL_FILES
                    .saturating_sub(files_of(extents).count())
                    .max(1),
            );
            for spare in &mut spares {
                *spare = Extent::whole(spare.file, spare.file_bytes.min(idle_bytes));
            }
        }
        let unpinned = self.manifest.garbage.iter().any(|&id| !self.pins.hold(id));
        let releases = layout.retained.len() != self.manifest.retained.len();
        if !(self.unpublished || moved || unpinned || releases || shrinks || !spares.is_empty()) {
            return Ok(());
        }
        let published = self.publish_wal(engine, layout, &spares);
        // An oversized commit has extended its file. The next one may reuse that space, unless the
        // records need it more.
        let is_short = !self.may_grow(engine);
        let added = match &published {
            Ok(added) => added,
            Err(error) if error.is_shortage() => &withdrawn,
            Err(_) => return published.map(drop),
        };
        for OpenExtent { extent, file } in added.iter().filter(|_| shrinks || is_short) {
            let cut = file.length().and_then(|length| {
                (length > extent.file_bytes)
                    .then(|| file.truncate(extent.file_bytes))
                    .transpose()
            });
            cut.map_err(|error| engine.poison(error))?;
        }
        self.add_spares(engine, added.clone());
        published.map(drop)
    }

    fn exceeds_idle_size(&self, idle_bytes: u64) -> Result<bool> {
        let mut exceeds = self.wal_files.len() > MIN_WAL_FILES;
        for file in self.wal_files.values() {
            exceeds = exceeds || file.length()? > idle_bytes;
        }
        Ok(exceeds)
    }

    /// Moves the writer out of a file that is larger than an idle store needs, so that the file can
    /// shrink. Returns whether it did.
    pub(super) fn leave_large_file(&self, engine: &Engine) -> Result<bool> {
        let idle_bytes = wal::idle_file_bytes(engine.options.wal_file_bytes);
        let head = engine.state.lock().ring.behind_head(0);
        if self.wal_files[&head.file].length()? <= idle_bytes {
            return Ok(false);
        }
        engine.with_writer(|writer| {
            let next = engine.state.lock().ring.take_first_spare();
            Ok(next.map(|next| writer.move_to(next)).is_some())
        })
    }

    /// On a small disk, records need the space more than the WAL does.
    fn may_grow(&self, engine: &Engine) -> bool {
        engine.state.lock().pressure.usable_bytes() / 8 >= engine.options.wal_file_bytes
    }

    /// Adds a file to the ring. Returns false if the ring is at its limit, or the disk is short of
    /// space.
    pub(crate) fn grow_wal(&mut self, engine: &Engine) -> Result<bool> {
        if self.wal_files.len() >= MAX_WAL_FILES || !self.may_grow(engine) {
            return Ok(false);
        }
        self.add_wal_file(engine).map(|()| true)
    }

    pub(super) fn add_wal_file(&mut self, engine: &Engine) -> Result<()> {
        let extent = self.create_wal_file(engine, engine.options.wal_file_bytes)?;
        let added = self.publish_wal(engine, self.wal_layout(), &[extent])?;
        self.add_spares(engine, added);
        Ok(())
    }

    /// The file is deleted again unless the next manifest lists it.
    pub(super) fn create_wal_file(&mut self, engine: &Engine, bytes: u64) -> Result<Extent> {
        let id = WalFileId::after(self.known_wal_files());
        match wal::create_file(&engine.layout.wal, id, bytes) {
            Ok(OpenExtent { extent, file }) => {
                self.wal_files.insert(id, file);
                Ok(extent)
            }
            Err(error) if error.is_shortage() => {
                engine.layout.wal.remove(&id.file_name()).and(Err(error))
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn known_wal_files(&self) -> BTreeSet<WalFileId> {
        let open = self.wal_files.keys().copied();
        open.chain(self.manifest.wal_files()).collect()
    }

    pub(super) fn wal_layout(&self) -> WalLayout {
        WalLayout {
            extents: self.manifest.wal.clone(),
            retained: self.manifest.retained.clone(),
            replay_after: self.manifest.replay_after,
        }
    }

    /// Publishes a manifest whose WAL is `layout` followed by `added`. Only then may the writer get
    /// the `added` extents, which are returned.
    pub(super) fn publish_wal(
        &mut self,
        engine: &Engine,
        mut layout: WalLayout,
        added: &[Extent],
    ) -> Result<Vec<OpenExtent>> {
        let known = self.known_wal_files();
        layout.extents.extend(added);
        self.swap_wal_layout(&mut layout);
        let published = self.publish(engine);
        let manifest = &self.manifest;
        match &published {
            Ok(()) => {
                let ring = &mut engine.state.lock().ring;
                ring.follow(&manifest.wal, &manifest.retained, manifest.replay_after);
            }
            Err(error) if error.is_shortage() => self.swap_wal_layout(&mut layout),
            Err(error) => return Err(engine.poison(error.clone())),
        }
        self.remove_unlisted(engine, known)?;
        published.map(|()| {
            added
                .iter()
                .map(|extent| self.open_extent(extent))
                .collect()
        })
    }

    fn swap_wal_layout(&mut self, layout: &mut WalLayout) {
        std::mem::swap(&mut self.manifest.wal, &mut layout.extents);
        std::mem::swap(&mut self.manifest.retained, &mut layout.retained);
        std::mem::swap(&mut self.manifest.replay_after, &mut layout.replay_after);
    }

    /// Deletes those of the `known` files that the published manifest does not list.
    pub(super) fn remove_unlisted(
        &mut self,
        engine: &Engine,
        mut known: BTreeSet<WalFileId>,
    ) -> Result<()> {
        let manifest = &self.manifest;
        self.wal_files
            .retain(|id, _| manifest.wal.iter().any(|extent| extent.file == *id));
        manifest.wal_files().for_each(|id| _ = known.remove(&id));
        let mut names = known.into_iter().map(WalFileId::file_name);
        let removed = names.try_for_each(|name| engine.layout.wal.remove(&name));
        removed.map_err(|error| engine.poison(error))
    }

    pub(super) fn open_extent(&self, extent: &Extent) -> OpenExtent {
        OpenExtent {
            extent: *extent,
            file: self.wal_files[&extent.file].clone(),
        }
    }

    fn add_spares(&self, engine: &Engine, spares: Vec<OpenExtent>) {
        let mut state = engine.state.lock();
        state.ring.add_spares(spares);
        engine.wake_writer(&mut state);
    }
}
