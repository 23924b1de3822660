//! Replays the WAL during recovery, and distinguishes a torn last write from damage. It never
//! writes.
//!
//! Replay follows intact groups while their commit numbers are consecutive. Where it stops, it
//! expects commit `n`:
//!
//! | what else is found | verdict |
//! | --- | --- |
//! | A later extent starts with commit `n` | The writer moved there: continue there |
//! | The manifest or a later group says that `n` was synced | Damage: refuse to open |
//! | Later groups, none of which says so | A torn, unsynced write: quarantine and drop it |
//! | Nothing | The end of the WAL |
//! | A WAL file is missing, is short or has the wrong header | Damage: it may have held commits |

use std::ops::Range;
use std::sync::Arc;

use super::group::{Frame, GroupHeader};
use super::{Boundary, Extent, Group, MAGIC, OpenExtent, file_header};
use crate::disk::Access;
use crate::format::{self, BLOCK_BYTES};
use crate::layout::Layout;
use crate::manifest::Manifest;
use crate::{CommitNumber, Result};

const SEARCH_CHUNK_BYTES: u64 = 256 << 10;

/// A file header with at most this many wrong bytes is accepted. It is still distinguishable from
/// zeroes, and from another kind of file.
const MAX_HEADER_DAMAGE_BYTES: usize = 4;

/// A torn write: the index of its extent, and its bytes.
pub(crate) type Torn = (usize, Range<u64>);

/// The result of a replay. An extent is identified by its index in the manifest's list.
pub(crate) struct Replayed {
    pub extents: Vec<OpenExtent>,
    /// Every group boundary from the start of the replay to its end.
    pub boundaries: Vec<Boundary>,
    /// The extent in which the replay ended.
    pub last: usize,
    /// The replayed part of that extent which is not known to be on disk.
    pub maybe_unsynced: Range<u64>,
    /// The remains of unsynced writes after the end of the replay.
    pub torn: Vec<Torn>,
}

/// Takes what is found in the WAL, in order.
pub(crate) trait Replayer {
    fn push(&mut self, frame: Frame<'_>);

    /// A group header says that the commits through this one are committed. Some of them may not
    /// have been pushed yet.
    fn commit(&mut self, _through: CommitNumber) {}
}

impl<F: FnMut(Frame<'_>)> Replayer for F {
    fn push(&mut self, frame: Frame<'_>) {
        self(frame);
    }
}

/// Hands every intact commit since the manifest's checkpoint to `replayer`.
pub(crate) fn replay(
    layout: &Layout,
    manifest: &Manifest,
    access: Access,
    replayer: &mut impl Replayer,
) -> Result<Replayed> {
    let extents = manifest
        .wal
        .iter()
        .map(|extent| open(layout, extent, access))
        .collect::<Result<Vec<_>>>()?;
    let Some(first) = manifest.wal.first() else {
        return Ok(Replayed {
            extents,
            boundaries: Vec::new(),
            last: 0,
            maybe_unsynced: 0..0,
            torn: Vec::new(),
        });
    };
    let mut head = Boundary::start_of(first, manifest.replay_after, 0);
    let mut boundaries = vec![head];
    let mut last = 0;
    let mut synced = manifest.synced;
    loop {
        let mut group = read_group(&extents[last], head, replayer)?;
        let mut later = extents.iter().enumerate().skip(last + 1);
        while group.is_none()
            && let Some((index, candidate)) = later.next()
        {
            let start = Boundary::start_of(&candidate.extent, head.previous(), head.logged_bytes);
            group = read_group(candidate, start, replayer)?;
            if group.is_some() {
                last = index;
                boundaries.push(start);
            }
        }
        let Some((group, end)) = group else { break };
        synced = synced.max(group.marks().synced);
        head = end;
        boundaries.push(head);
    }

    let (torn, synced_later) = search_beyond(&extents, last, head.offset)?;
    if synced.max(synced_later) >= head.next {
        let problem = format!("commit {} was synced, and is not intact", head.next);
        let (index, offset) = locate_damage(&extents, last, head, &torn)?;
        return Err(layout.needs_repair(extents[index].file.path(), offset, problem));
    }
    // The writer syncs a file before it moves to the next, so only the last extent can hold
    // unsynced data. A sync marker is not synced by itself, so the range starts at the first
    // boundary after the synced commits.
    let in_last = boundaries
        .iter()
        .filter(|boundary| boundary.salt == head.salt);
    let proven = in_last
        .clone()
        .map(|boundary| boundary.next)
        .filter(|&next| next <= synced.next())
        .max();
    let start = in_last
        .clone()
        .find(|boundary| Some(boundary.next) >= proven)
        .map_or(head.offset, |found| found.offset);
    Ok(Replayed {
        extents,
        boundaries,
        last,
        maybe_unsynced: start..head.offset,
        torn,
    })
}

/// Returns the extent and offset of the missing commit. It is either at `head` or at the start of
/// the next extent, because the writer does not record that it has moved.
fn locate_damage(
    extents: &[OpenExtent],
    last: usize,
    head: Boundary,
    torn: &[Torn],
) -> Result<(usize, u64)> {
    let moved_on = torn
        .first()
        .map_or(head.offset >= extents[last].extent.end, |(index, _)| {
            *index > last
        });
    let mut later = extents.iter().enumerate().skip(last + 1);
    if moved_on
        && let Some((index, next)) = later.find(|(_, open)| open.extent.start < open.extent.end)
        && find_group(next, next.extent.start)?.is_none_or(|group| group.first() <= head.next)
    {
        return Ok((index, next.extent.start));
    }
    Ok((last, head.offset))
}

fn open(layout: &Layout, extent: &Extent, access: Access) -> Result<OpenExtent> {
    let name = extent.file.file_name();
    let Some(file) = layout.wal.open(&name, access)? else {
        return Err(layout.needs_repair(&layout.wal.path().join(name), 0, "the file is missing"));
    };
    let length = file.length()?;
    if length < extent.file_bytes {
        return Err(layout.needs_repair(file.path(), length, "the file has been cut short"));
    }
    // If this were another file's contents, every group would fail its checksum, and the WAL would
    // appear to end here.
    let found = file.read(0, BLOCK_BYTES as usize)?;
    let intact = format::unwrap(MAGIC, &found, file.path())?.is_some();
    let wrong_bytes = format::VERSIONS.map(|version| {
        let expected = file_header(extent.file, version);
        found.iter().zip(&expected).filter(|(a, b)| a != b).count()
    });
    match wrong_bytes.into_iter().min().unwrap_or_default() {
        0 => {}
        ..=MAX_HEADER_DAMAGE_BYTES if !intact => {
            tracing::warn!(path = %file.path().display(), "a WAL file's header is damaged, which costs no commit");
        }
        _ => {
            return Err(layout.needs_repair(
                file.path(),
                0,
                "the file does not start with its file header",
            ));
        }
    }
    Ok(OpenExtent {
        extent: *extent,
        file: Arc::new(file),
    })
}

fn find_group(OpenExtent { extent, file }: &OpenExtent, offset: u64) -> Result<Option<Group>> {
    if offset >= extent.end {
        return Ok(None);
    }
    Group::find(file, extent.salt, offset)
}

/// Replays the group at `start` if it is intact and has the expected commit first. Returns the group
/// and the boundary after it.
fn read_group(
    open: &OpenExtent,
    start: Boundary,
    replayer: &mut impl Replayer,
) -> Result<Option<(Group, Boundary)>> {
    let Some(group) = find_group(open, start.offset)?.filter(|group| group.first() == start.next)
    else {
        return Ok(None);
    };
    let mut end = Boundary {
        offset: group.end(),
        logged_bytes: start.logged_bytes + (group.end() - start.offset),
        ..start
    };
    let truncated_from = open.extent.truncated_from;
    let is_intact = group.read_frames(&open.file, |frame| {
        if truncated_from.is_none_or(|first| frame.id.index < first) {
            end.next = frame.id.index.next();
            end.previous_term = frame.id.term;
            replayer.push(frame);
        }
    })?;
    if is_intact {
        replayer.commit(group.marks().committed);
    }
    Ok(is_intact.then_some((group, end)))
}

/// Searches for groups after the end of the replay. Returns the range that they cover in each
/// extent, and the highest commit that they record as synced.
fn search_beyond(
    extents: &[OpenExtent],
    last: usize,
    end: u64,
) -> Result<(Vec<Torn>, CommitNumber)> {
    let mut found = Vec::new();
    let mut synced = CommitNumber::default();
    for (index, OpenExtent { extent, file }) in extents.iter().enumerate().skip(last) {
        let start = if index == last { end } else { extent.start };
        let end = extent.end;
        let mut max_end = start;
        for chunk_start in (start..end).step_by(SEARCH_CHUNK_BYTES as usize) {
            let chunk = file.read(
                chunk_start,
                SEARCH_CHUNK_BYTES.min(end - chunk_start) as usize,
            )?;
            for (block, offset) in chunk
                .chunks(BLOCK_BYTES as usize)
                .zip((chunk_start..).step_by(BLOCK_BYTES as usize))
            {
                if let Some(header) = GroupHeader::decode(block, extent.salt, offset) {
                    synced = synced.max(header.marks.synced);
                    max_end = offset + header.padded_bytes();
                }
            }
        }
        if max_end > start {
            found.push((index, start..max_end));
        }
    }
    Ok((found, synced))
}
