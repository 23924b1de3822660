//! Offline compaction: reclaims the space of every removed record, using the engine's own
//! checkpoint and garbage collection.

use super::{CheckedStore, ClosedStore, open_listed};
use crate::segment::Writer;
use crate::{Commit, Error, QueueId, Result, Store};

impl CheckedStore<'_> {
    /// Drops the `unwanted` queues, and rewrites every segment that holds a removed record. Returns
    /// the total size of the segments before and after. Records that were only in the WAL add to
    /// the size after.
    ///
    /// # Errors
    ///
    /// [`NeedsRepair`](Error::NeedsRepair), with nothing changed, if there is any finding.
    /// [`DiskFull`](Error::DiskFull) if a file had to stay as it was for lack of space.
    pub fn compact(self, unwanted: &[QueueId]) -> Result<(u64, u64)> {
        let closed = self.store;
        if let Some(finding) = self.findings().first() {
            let layout = &closed.layout;
            return Err(layout.needs_repair(&finding.path, finding.offset, &finding.problem));
        }
        let before = closed.segment_bytes()?;
        let store = self.open()?;
        let mut commit = Commit::new();
        unwanted.iter().for_each(|&queue| commit.drop_queue(queue));
        store.submit(commit)?;
        store.engine.write_pending()?;
        store.compact()?;
        let is_complete = cut_leftovers(&store)?;
        store.close()?;
        if !is_complete {
            return Err(Error::DiskFull(closed.path().to_owned()));
        }
        Ok((before, closed.segment_bytes()?))
    }
}

/// Truncates what unfinished checkpoints appended to segments. Returns whether every record in the
/// segments is live.
fn cut_leftovers(store: &Store) -> Result<bool> {
    store.engine.maintain(|maintenance, engine| {
        let mut is_complete = true;
        for (_, lane) in maintenance.manifest().lanes() {
            for segment in &lane.segments {
                Writer::resume(&engine.layout.queues, true, segment)?;
                is_complete &= lane.live.count(segment.positions.clone()) == segment.records;
            }
        }
        Ok(is_complete)
    })
}

impl ClosedStore {
    fn segment_bytes(&self) -> Result<u64> {
        let dir = &self.layout.queues;
        dir.list()?
            .iter()
            .map(|name| open_listed(dir, name)?.length())
            .sum()
    }
}
