//! Admission by disk space, which keeps a full disk drainable.
//!
//! Removals need WAL space, reusing the WAL needs checkpoints, and checkpoints need disk space. So
//! an append is admitted only while the disk has space for all unflushed records, plus a reserve.
//! The reserve is held in a file, so that no other program can take it, and is released when space
//! runs out.

use crate::engine::{Engine, State};
use crate::format::BLOCK_BYTES;
use crate::{Admission, Commit, Error, Result, Store};

pub(crate) const RESERVE_FILE: &str = "reserve";

impl Store {
    /// The free space that the file system reports. A file system that reports no size counts as
    /// having 1 PiB free.
    pub fn disk_free_bytes(&self) -> Result<u64> {
        self.engine.layout.root.free_bytes()
    }
}

impl Engine {
    /// Decides whether a commit may grow to this footprint.
    pub(crate) fn admit(
        &self,
        state: &mut State,
        commit: &mut Commit,
        footprint: u64,
    ) -> Admission {
        match self.grant(state, footprint) {
            None => Admission::DiskFull,
            Some(_) if state.pressure.is_over_memory() => Admission::Busy,
            Some(granted) => {
                commit.grant(granted);
                Admission::Open
            }
        }
    }

    /// Fails if the disk has no space for records of this footprint.
    pub(crate) fn require_space(&self, state: &mut State, footprint: u64) -> Result<()> {
        let granted = self.grant(state, footprint).map(drop);
        granted.ok_or_else(|| Error::DiskFull(self.layout.root.path().to_owned()))
    }

    /// The footprint to grant to a commit; `None` if less than `wanted` is available even after
    /// measuring again.
    fn grant(&self, state: &mut State, wanted: u64) -> Option<u64> {
        let wal_file_bytes = crate::wal::idle_file_bytes(self.options.wal_file_bytes);
        let grant = |state: &State| state.pressure.grant(wanted, wal_file_bytes);
        grant(state).or_else(|| {
            self.update_usable_bytes(state, self.layout.root.free_bytes().ok()?);
            // A checkpoint gives up the retained files that no longer fit their budget.
            if state.ring.has_retained() {
                state.index.mark_reclaimable();
            }
            self.wake_maintenance(state);
            grant(state)
        })
    }

    /// Measures the free space, and then allocates or releases the reserve file accordingly.
    /// Returns whether it released the reserve.
    ///
    /// `ran_out_of_space` says that the last job did so. A measurement cannot predict that under a
    /// quota, or on a file system that reports no size.
    pub(crate) fn adjust_reserve(&self, ran_out_of_space: bool) -> Result<bool> {
        let root = &self.layout.root;
        let reserve_bytes = self.options.reserve_bytes;
        let free_bytes = root.free_bytes()?;
        let mut state = self.state.lock();
        self.update_usable_bytes(&mut state, free_bytes);
        let usable_bytes = state.pressure.usable_bytes();
        let usable_bytes = if ran_out_of_space { 0 } else { usable_bytes };
        let held = state.pressure.reserve_file_bytes();
        let take = held == 0 && usable_bytes > reserve_bytes / 2;
        let release = held > 0 && (usable_bytes < reserve_bytes / 4 || held != reserve_bytes);
        if take {
            // Count the file before creating it, so that a concurrent measurement does not
            // underestimate the space.
            state.pressure.set_reserve_file_bytes(reserve_bytes);
        }
        drop(state);

        let taken = if take {
            root.create_file(RESERVE_FILE)
                .and_then(|file| file.allocate(reserve_bytes))
        } else {
            Ok(())
        };
        if release || taken.is_err() {
            root.remove(RESERVE_FILE)?;
            self.state.lock().pressure.set_reserve_file_bytes(0);
        }
        match taken {
            Err(error) if !error.is_shortage() => Err(error),
            _ => Ok(release),
        }
    }

    pub(crate) fn update_usable_bytes(&self, state: &mut State, free_bytes: u64) {
        // Flushing a dirty queue may need a new segment, and a new entry in the manifest.
        let overhead = state.index.listed_queues() as u64 * BLOCK_BYTES * 5 / 4;
        let withheld = overhead + self.options.reserve_bytes;
        state.pressure.update_usable_bytes(free_bytes, withheld);
    }
}
