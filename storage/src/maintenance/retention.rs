//! Retention: keeps WAL files behind the checkpoint while followers need them, within a disk budget.
//!
//! A retained file leaves the ring, and is deleted afterwards. Recovery never reads it, so damage to
//! it costs a follower a snapshot and nothing else.

use super::wal_files::WalLayout;
use super::{MIN_WAL_FILES, Maintenance};
use crate::Result;
use crate::engine::Engine;
use crate::wal::{Boundary, Extent, Retained, files_of};

impl Maintenance {
    /// The extents to retain once a replay begins at `start`.
    pub(super) fn retained_before(
        &self,
        engine: &Engine,
        start: Boundary,
    ) -> Result<Vec<Retained>> {
        if !engine.options.replicated {
            return Ok(Vec::new());
        }
        let state = engine.state.lock();
        let needed = state.replica.retain_from;
        let budget = if state.replica.is_pinned {
            u64::MAX
        } else {
            engine.options.retention_bytes
        };
        let passed = state.ring.extents_before(start);
        let usable_bytes = state.pressure.usable_bytes();
        drop(state);

        let mut retained = self.manifest.retained.clone();
        let held_bytes: u64 = retained.iter().map(|extent| extent.file_bytes).sum();
        for start in passed {
            if retained
                .last()
                .is_none_or(|last| last.start.salt != start.salt)
            {
                let file_bytes = self.wal_files[&start.file].length()?;
                retained.push(Retained { start, file_bytes });
            }
        }
        // On a disk that fills, records need the space more.
        let budget = budget.min((usable_bytes + held_bytes) / 4);
        let mut bytes = 0;
        let mut following = start;
        let kept = retained.iter().rev().take_while(|extent| {
            if extent.start.file != following.file {
                bytes += extent.file_bytes;
            }
            let end = std::mem::replace(&mut following, extent.start).next;
            needed < end && bytes <= budget
        });
        let dropped = retained.len() - kept.count();
        Ok(retained.split_off(dropped))
    }

    /// Returns the `passed` files that are not retained, and new ones if the ring would have too few.
    /// If those cannot be created, nothing is retained.
    pub(super) fn replace_retained(
        &mut self,
        engine: &Engine,
        layout: &mut WalLayout,
        passed: Vec<Extent>,
    ) -> Result<Vec<Extent>> {
        let mut spares = passed.clone();
        spares.retain(|spare| {
            layout
                .retained
                .iter()
                .all(|one| one.start.file != spare.file)
        });
        let is_any_retained = spares.len() < passed.len();
        while is_any_retained && files_of(&layout.extents).count() + spares.len() < MIN_WAL_FILES {
            match self.create_wal_file(engine, engine.options.wal_file_bytes) {
                Ok(extent) => spares.push(extent),
                Err(error) if error.is_shortage() => {
                    layout.retained.clear();
                    return Ok(passed);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(spares)
    }
}
