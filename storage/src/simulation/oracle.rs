//! The test oracle for repairs. From the bytes that differ, it derives which records a repair must
//! recover and which damage a check must find.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use bytes::{Buf, Bytes};

use super::damage::{Corruption, Fixture};
use super::disk::kind_of;
use super::inspection::{self, STORE_DIR};
use super::media::{Media, parent};
use crate::changes::Changes;
use crate::disk::Access;
use crate::format::BLOCK_BYTES;
use crate::layout::Layout;
use crate::manifest::Manifest;
use crate::segment::{FLAG_OFFSET, RECORD_HEADER_BYTES};
use crate::{LaneId, Position, wal};

pub(super) type Records = BTreeMap<(LaneId, Position), Bytes>;

/// A commit in the WAL, located without the engine's reader.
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
    pub(super) fn new(fixture: &Fixture) -> Self {
        let manifest = inspection::load_manifest(&fixture.driver.options);
        let mut locations = BTreeMap::new();
        for extent in &manifest.wal {
            let path = format!("{STORE_DIR}/wal/{}", extent.file.file_name());
            let file = content(&fixture.intact, &path);
            let mut group = extent.start as usize;
            while group < extent.end as usize && (&file[group..]).get_u64_le() == extent.salt {
                let end = group + 40 + (&file[group + 32..]).get_u32_le() as usize;
                let mut start = group + 40;
                while start < end {
                    let mut fields = &file[start..];
                    let number = fields.get_u64_le();
                    fields.advance(8);
                    let length = 32 + (0..3).map(|_| fields.get_u32_le() as usize).sum::<usize>();
                    locations.insert(
                        number,
                        (path.clone(), start..start + length, group..group + 40),
                    );
                    start += length;
                }
                group = end.next_multiple_of(BLOCK_BYTES as usize);
            }
        }
        let layout = Layout::new(Path::new(STORE_DIR), &fixture.driver.options).unwrap();
        let mut commits = Vec::new();
        wal::replay(
            &layout,
            &manifest,
            Access::Read,
            &mut |frame: wal::Frame<'_>| {
                let (path, bytes, group_header) = locations.remove(&frame.id.index.0).unwrap();
                let payloads = Bytes::copy_from_slice(frame.payloads);
                commits.push(Logged {
                    path,
                    bytes,
                    group_header,
                    changes: frame.changes,
                    payloads,
                });
            },
        )
        .unwrap();
        let oracle = Self { manifest, commits };
        let lanes = fixture.driver.history.visible.lanes.iter();
        let modelled = lanes.flat_map(|(&id, lane)| {
            lane.records
                .iter()
                .map(move |(&position, record)| ((id, position), record.payload.clone()))
        });
        assert!(oracle.survivors(fixture, &fixture.intact) == modelled.collect());
        oracle
    }

    /// The records that the untouched bytes of `media` add up to.
    pub(super) fn survivors(&self, fixture: &Fixture, media: &Media) -> Records {
        let is_untouched = |path: &str, bytes: Range<usize>| {
            let original = content(&fixture.intact, path);
            // A file that was swapped with another in its directory is still intact.
            let mut neighbours = media
                .files()
                .filter(|(other, _)| parent(other) == parent(path));
            content(media, path).get(bytes.clone()) == Some(&original[bytes])
                || neighbours.any(|(_, other)| other == original)
        };
        let checkpointed = |id: LaneId| {
            let lanes = &self.manifest.queues().get(&id.queue)?.lanes;
            lanes.iter().find(|lane| lane.number == id.number)
        };
        let mut records = Records::new();
        for record in &fixture.records {
            let Range { start, end } = record.bytes;
            if checkpointed(record.lane)
                .unwrap()
                .live
                .contains(record.position)
                && is_untouched(&record.path, start..start + FLAG_OFFSET)
                && (start + RECORD_HEADER_BYTES == end
                    || is_untouched(&record.path, start + RECORD_HEADER_BYTES..end))
                && is_present(fixture, media, &record.path, end)
            {
                let payload =
                    &content(&fixture.intact, &record.path)[start + RECORD_HEADER_BYTES..end];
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
                let lane = change.lane;
                let queues = self.manifest.queues();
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

    /// Whether the corruption changed a byte that is in use, in a way that no crash could.
    pub(super) fn matters(
        &self,
        fixture: &Fixture,
        media: &Media,
        corruption: &Corruption,
    ) -> bool {
        corruption.paths.iter().any(|path| {
            let before = content(&fixture.intact, path);
            let after = content(media, path);
            let differs = |bytes: Range<usize>| after.get(bytes.clone()) != before.get(bytes);
            let container = || 0..20 + (&before[12..]).get_u32_le() as usize;
            let mut records = fixture.records.iter().filter(|record| record.path == *path);
            let mut commits = self.commits.iter().filter(|commit| commit.path == *path);
            match kind_of(path) {
                ".seg" if fixture.stopped_cleanly => before != after,
                ".seg" => records.any(|record| {
                    let Range { start, end } = record.bytes;
                    fixture
                        .driver
                        .history
                        .visible
                        .names
                        .contains_key(&record.lane.queue)
                        && (differs(0..2 * container().end)
                            || differs(start..start + FLAG_OFFSET)
                            || differs(start + RECORD_HEADER_BYTES..end))
                }),
                ".wal" => {
                    differs(container())
                        || commits.any(|commit| {
                            differs(commit.bytes.clone()) || differs(commit.group_header.clone())
                        })
                }
                ".sum" => {
                    fixture.stopped_cleanly && corruption.action != "remove" && differs(container())
                }
                "manifest" => {
                    corruption.action == "remove"
                        || (fixture.stopped_cleanly && differs(container()))
                }
                _ => false,
            }
        })
    }
}

/// Whether a file is still at least `end` bytes long, under its own name or another.
fn is_present(fixture: &Fixture, media: &Media, path: &str, end: usize) -> bool {
    let original = content(&fixture.intact, path);
    content(media, path).len() >= end || media.files().any(|(_, other)| other == original)
}
