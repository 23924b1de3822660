//! Replaces a store's contents with a snapshot from another replica.
//!
//! The snapshot's segments are received under new ids, which the manifest lists as garbage, so a crash
//! removes them. One manifest then switches to them and to a new WAL.

use std::collections::BTreeSet;

use super::{MIN_WAL_FILES, Maintenance, Pin, sweep};
use crate::engine::Engine;
use crate::manifest::Manifest;
use crate::segment::FileKind;
use crate::wal::{self, Writer};
use crate::{CommitNumber, Error, Result};

impl Maintenance {
    /// Gives the snapshot's segments new ids. Their files stay for as long as the pin exists.
    pub(crate) fn reserve_segments(
        &mut self,
        engine: &Engine,
        snapshot: &mut Manifest,
    ) -> Result<Pin> {
        for segment in snapshot.segments_mut() {
            segment.id = self.new_segment_id();
            self.manifest.garbage.push(segment.id);
        }
        let pin = self.pin();
        self.publish(engine).map(|()| pin)
    }

    /// Switches to a snapshot whose segments are synced, and still have their temporary names. The
    /// caller holds the pin, which also keeps the old segments until no reader can find them.
    pub(crate) fn install(&mut self, engine: &Engine, mut snapshot: Manifest) -> Result<()> {
        self.dir_changed = true;
        for (_, segment) in snapshot.segments() {
            let [from, to] =
                [FileKind::Temporary, FileKind::Records].map(|kind| segment.id.file_name(kind));
            engine.layout.queues.rename(&from, &to)?;
        }
        let idle_bytes = wal::idle_file_bytes(engine.options.wal_file_bytes);
        let files = (0..MIN_WAL_FILES).map(|_| self.create_wal_file(engine, idle_bytes));
        match files.collect() {
            Ok(extents) => snapshot.wal = extents,
            Err(error) => {
                return self
                    .remove_unlisted(engine, self.known_wal_files())
                    .and(Err(error));
            }
        }
        engine.with_writer(|writer| {
            self.switch_to(engine, writer, snapshot)
                .map_err(Error::into_fatal)
        })?;
        if let Some(watcher) = engine.attachment_watcher.get() {
            watcher();
        }
        Ok(())
    }

    fn switch_to(&mut self, engine: &Engine, writer: &mut Writer, mut new: Manifest) -> Result<()> {
        let wal_files = self.known_wal_files();
        let received: BTreeSet<_> = new.segments().map(|(_, segment)| segment.id).collect();
        new.garbage = std::mem::take(&mut self.manifest.garbage);
        new.garbage.retain(|id| !received.contains(id));
        new.generation = self.manifest.generation;
        new.next_segment = self.manifest.next_segment;
        new.is_replicated = true;
        let old = std::mem::replace(&mut self.manifest, new);
        for (lane, segment) in old.segments() {
            self.discard(lane.queue, segment.id);
        }
        self.candidates = sweep::find_candidates(&self.manifest);
        self.publish(engine)?;

        let manifest = &self.manifest;
        let mut state = engine.state.lock();
        let applied = state.commits.applied();
        state.truncate(applied);
        state.commits.skip_to(manifest.applied);
        state.index.install(manifest);
        *writer = Writer::new(self.open_extent(&manifest.wal[0]), manifest.applied, 0);
        let ring = &mut state.ring;
        ring.truncate(CommitNumber::default());
        ring.advance(writer.head());
        ring.take_spares();
        ring.add_spares(
            manifest.wal[1..]
                .iter()
                .map(|extent| self.open_extent(extent)),
        );
        ring.follow(&manifest.wal, &manifest.retained, manifest.replay_after);
        drop(state);
        self.remove_unlisted(engine, wal_files)
    }
}
