//! In-place invalidation: flips the flags of removed records.
//!
//! Reads go by the manifest, not by the flags. The flags let a queue file be understood on its own,
//! when the manifest is lost.

use super::Maintenance;
use crate::disk::{Access, File};
use crate::engine::Engine;
use crate::format::BLOCK_BYTES;
use crate::segment::{FLAG_DEAD, FLAG_OFFSET, FileKind, Lookup, Reader};
use crate::{LaneId, Result};

/// The most that one write covers.
const PATCH_BYTES: u64 = 256 << 10;

impl Maintenance {
    /// Makes every flag of one segment true.
    pub(super) fn flip_flags(&mut self, engine: &Engine, lane: LaneId, place: usize) -> Result<()> {
        let Some(stored) = self.manifest.lane_mut(lane) else {
            return Ok(());
        };
        let (folder, segment) = (
            engine.layout.segments_of(lane.queue),
            &stored.segments[place],
        );
        // Damage is left for a read to report, should it touch a live record.
        let Some(file) = folder.open(&segment.id.file_name(FileKind::Records), Access::Write)?
        else {
            return Ok(());
        };
        let mut reader = Reader::new(folder, &file, segment, segment.record_bytes())?;
        let (mut flags, mut dead_bytes) = (Vec::<u64>::new(), 0);
        for position in stored
            .flagged
            .each(segment.positions.clone())
            .filter(|&position| !stored.live.contains(position))
        {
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
        // It is durable before the manifest calls the flags true, so from then on a bad one is damage.
        let summary = reader.save_summary(folder)?;
        self.folder_changed |=
            lane.queue.is_durable() && summary.is_none() && segment.may_have_summary();

        let positions = segment.positions.clone();
        stored.segments[place].dead_bytes += dead_bytes;
        stored.flagged.remove(positions.clone());
        stored
            .live
            .ranges(positions)
            .for_each(|stretch| stored.flagged.insert(stretch));
        stored.flagged.shrink();
        if lane.queue.is_durable() {
            self.unpublished = true;
            summary
                .into_iter()
                .chain([file])
                .try_for_each(|file| self.sync_later(file))?;
        }
        Ok(())
    }
}

/// Flips neighbouring flags with one write, which puts the bytes between them back as they are.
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
