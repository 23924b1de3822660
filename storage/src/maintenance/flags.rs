//! Flips the flags of removed records, in place.
//!
//! Reads use the manifest's live set, not the flags. The flags let a repair interpret a segment
//! when the manifest is lost.

use super::Maintenance;
use crate::disk::{Access, File};
use crate::engine::Engine;
use crate::format::BLOCK_BYTES;
use crate::segment::{FLAG_DEAD, FLAG_OFFSET, Lookup, Reader};
use crate::{LaneId, Result};

/// The largest span that one write covers.
const PATCH_BYTES: u64 = 256 << 10;

impl Maintenance {
    /// Flips the flag of every removed record in one segment.
    pub(super) fn flip_flags(&mut self, engine: &Engine, lane: LaneId, index: usize) -> Result<()> {
        let Some(stored) = self.manifest.lane_mut(lane) else {
            return Ok(());
        };
        let dir = engine.layout.segments_of(lane.queue);
        let segment = &stored.segments[index];
        // Ignore damage here. A read reports it if it affects a live record.
        let Some(file) = segment.open(dir, Access::Write)? else {
            return Ok(());
        };
        let mut reader = Reader::new(dir, &file, segment, segment.record_bytes())?;
        let mut flags = Vec::<u64>::new();
        let mut dead_bytes = 0;
        let flagged = stored.flagged.each(segment.positions.clone());
        for position in flagged.filter(|&position| !stored.live.contains(position)) {
            let Lookup::Found((header, bytes)) = reader.locate(position)? else {
                continue;
            };
            let flag = bytes.start + FLAG_OFFSET as u64;
            if flags
                .last()
                .is_some_and(|last| flag - last > BLOCK_BYTES || flag - flags[0] > PATCH_BYTES)
            {
                patch(&file, &mut flags)?;
            }
            flags.push(flag);
            dead_bytes += header.record_bytes();
        }
        patch(&file, &mut flags)?;
        // The sparse index is synced before the manifest records the flags as up to date. From then
        // on, a bad sparse index is damage and not a torn write.
        let sparse_index = reader.save_sparse_index(dir)?;
        self.dir_changed |=
            lane.queue.is_durable() && sparse_index.is_none() && segment.may_have_index_file();

        let positions = segment.positions.clone();
        stored.segments[index].dead_bytes += dead_bytes;
        stored.flagged.remove(positions.clone());
        stored.flagged.insert_from(&stored.live, positions);
        stored.flagged.shrink();
        if lane.queue.is_durable() {
            self.unpublished = true;
            sparse_index
                .into_iter()
                .chain([file])
                .try_for_each(|file| self.unsynced.add(file))?;
        }
        Ok(())
    }
}

/// Flips nearby flags with one write, which rewrites the bytes between them unchanged.
fn patch(file: &File, flags: &mut Vec<u64>) -> Result<()> {
    let (Some(&first), Some(&last)) = (flags.first(), flags.last()) else {
        return Ok(());
    };
    let mut bytes = file.read(first, (last - first + 1) as usize)?;
    for flag in flags.drain(..) {
        if let Some(byte) = bytes.get_mut((flag - first) as usize) {
            *byte = FLAG_DEAD;
        }
    }
    file.write(first, &bytes)
}
