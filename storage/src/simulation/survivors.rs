//! Works out, from which bytes differ, what a repair has to bring back and a check has to notice.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use bytes::{Buf, Bytes};

use super::damage::{Harm, Specimen};
use super::disk::kind_of;
use super::inspection::{self, FOLDER};
use super::media::{Media, parent};
use crate::changes::Changes;
use crate::disk::Access;
use crate::format::BLOCK_BYTES;
use crate::layout::Layout;
use crate::manifest::Manifest;
use crate::segment::{FLAG_OFFSET, HEADER_BYTES};
use crate::{LaneId, Position, wal};

pub(super) type Records = BTreeMap<(LaneId, Position), Bytes>;

/// A commit in the log, located without the engine's reader.
struct Logged {
    path: String,
    bytes: Range<usize>,
    group_header: Range<usize>,
    changes: Changes,
    payloads: Bytes,
}

pub(super) struct Oracle {
    manifest: Manifest,
    commits: Vec<Logged>,
}

fn content<'a>(media: &'a Media, path: &str) -> &'a [u8] {
    media
        .file(path)
        .map_or(&[], |file| &media.contents[file].cache)
}

impl Oracle {
    pub(super) fn new(specimen: &Specimen) -> Self {
        let manifest = inspection::load_manifest(&specimen.run.options);
        let mut places = BTreeMap::new();
        for extent in &manifest.wal {
            let path = format!("{FOLDER}/wal/{}", extent.file.file_name());
            let (file, mut group) = (content(&specimen.intact, &path), extent.start as usize);
            while group < extent.end as usize && (&file[group..]).get_u64_le() == extent.salt {
                let end = group + 32 + (&file[group + 24..]).get_u32_le() as usize;
                let mut start = group + 32;
                while start < end {
                    let mut fields = &file[start..];
                    let number = fields.get_u64_le();
                    let length = 20 + (fields.get_u32_le() + fields.get_u32_le()) as usize;
                    places.insert(
                        number,
                        (path.clone(), start..start + length, group..group + 32),
                    );
                    start += length;
                }
                group = end.next_multiple_of(BLOCK_BYTES as usize);
            }
        }
        let layout = Layout::new(Path::new(FOLDER), &specimen.run.options).unwrap();
        let mut commits = Vec::new();
        wal::replay(&layout, &manifest, Access::Read, |frame| {
            let (path, bytes, group_header) = places.remove(&frame.number.0).unwrap();
            let payloads = Bytes::copy_from_slice(frame.payloads);
            commits.push(Logged {
                path,
                bytes,
                group_header,
                changes: frame.changes,
                payloads,
            });
        })
        .unwrap();
        let oracle = Self { manifest, commits };
        let lanes = specimen.run.history.visible.lanes.iter();
        let modelled = lanes.flat_map(|(&id, lane)| {
            lane.records
                .iter()
                .map(move |(&position, record)| ((id, position), record.payload.clone()))
        });
        assert!(oracle.survivors(specimen, &specimen.intact) == modelled.collect());
        oracle
    }

    /// The records that the untouched bytes of `media` add up to.
    pub(super) fn survivors(&self, specimen: &Specimen, media: &Media) -> Records {
        let is_untouched = |path: &str, bytes: Range<usize>| {
            let original = content(&specimen.intact, path);
            // A file that has traded names with a neighbour is still all there.
            let mut neighbours = media
                .files()
                .filter(|(other, _)| parent(other) == parent(path));
            content(media, path).get(bytes.clone()) == Some(&original[bytes])
                || neighbours.any(|(_, other)| other == original)
        };
        let checkpointed = |id: LaneId| {
            let lanes = &self.manifest.queues.get(&id.queue)?.lanes;
            lanes.iter().find(|lane| lane.number == id.number)
        };
        let mut records = Records::new();
        for record in &specimen.records {
            let Range { start, end } = record.bytes;
            if checkpointed(record.lane)
                .unwrap()
                .live
                .contains(record.position)
                && is_untouched(&record.path, start..start + FLAG_OFFSET)
                && (start + HEADER_BYTES == end
                    || is_untouched(&record.path, start + HEADER_BYTES..end))
                && is_present(specimen, media, &record.path, end)
            {
                let payload = &content(&specimen.intact, &record.path)[start + HEADER_BYTES..end];
                records.insert(
                    (record.lane, record.position),
                    Bytes::copy_from_slice(payload),
                );
            }
        }
        for commit in self
            .commits
            .iter()
            .filter(|commit| is_untouched(&commit.path, commit.bytes.clone()))
        {
            for change in &commit.changes.lanes {
                let (lane, queues) = (change.lane, &self.manifest.queues);
                let is_dropped = lane.queue.number() < self.manifest.next_queue
                    && !queues.contains_key(&lane.queue);
                if !is_dropped && checkpointed(lane).is_none_or(|stored| change.first >= stored.end)
                {
                    for (slot, position) in change.slots.iter().zip(change.first.0..) {
                        records.insert(
                            (lane, Position(position)),
                            commit.payloads.slice(slot.bytes()),
                        );
                    }
                }
                records.retain(|(id, position), _| {
                    *id != lane || !change.removes.iter().any(|range| range.contains(position))
                });
            }
            records.retain(|(lane, _), _| !commit.changes.drops.contains(&lane.queue));
        }
        records
    }

    /// Whether the harm changed a byte that is in use, and that no crash could have left so.
    pub(super) fn matters(&self, specimen: &Specimen, media: &Media, harm: &Harm) -> bool {
        harm.paths.iter().any(|path| {
            let (before, after) = (content(&specimen.intact, path), content(media, path));
            let differs = |bytes: Range<usize>| after.get(bytes.clone()) != before.get(bytes);
            let envelope = || 0..20 + (&before[12..]).get_u32_le() as usize;
            let mut records = specimen
                .records
                .iter()
                .filter(|record| record.path == *path);
            let mut commits = self.commits.iter().filter(|commit| commit.path == *path);
            match kind_of(path) {
                ".seg" if specimen.stopped_cleanly => before != after,
                ".seg" => records.any(|record| {
                    let Range { start, end } = record.bytes;
                    specimen
                        .run
                        .history
                        .visible
                        .names
                        .contains_key(&record.lane.queue)
                        && (differs(0..2 * envelope().end)
                            || differs(start..start + FLAG_OFFSET)
                            || differs(start + HEADER_BYTES..end))
                }),
                ".wal" => {
                    differs(envelope())
                        || commits.any(|commit| {
                            differs(commit.bytes.clone()) || differs(commit.group_header.clone())
                        })
                }
                ".sum" => {
                    specimen.stopped_cleanly && harm.action != "remove" && differs(envelope())
                }
                "manifest" => {
                    harm.action == "remove" || (specimen.stopped_cleanly && differs(envelope()))
                }
                _ => false,
            }
        })
    }
}

/// Whether a file still reaches `end`, under its own name or a neighbour's.
fn is_present(specimen: &Specimen, media: &Media, path: &str, end: usize) -> bool {
    let original = content(&specimen.intact, path);
    content(media, path).len() >= end || media.files().any(|(_, other)| other == original)
}
