//! Reads the log after a start, and tells a torn end from damage. It never writes.
//!
//! Replay follows intact groups for as long as their numbers follow on. Where it stops, commit `n`
//! is due:
//!
//! | what else is found                                   | verdict                                  |
//! | ---------------------------------------------------- | ---------------------------------------- |
//! | a later extent starts with commit `n`                | the writer moved on: continue there      |
//! | the manifest or a later group says `n` was synced    | damage: refuse to open                   |
//! | later groups, none of which says so                  | an unsynced end, torn: save it, drop it  |
//! | nothing                                              | the end of the log                       |
//! | a file of the ring is missing, short or another      | damage: it may have held commits         |

use std::ops::Range;
use std::sync::Arc;

use super::group::{self, Frame, GROUP_HEADER_BYTES, GroupHeader};
use super::{Boundary, Extent, MAGIC, OpenExtent, label};
use crate::disk::Access;
use crate::format::{self, BLOCK_BYTES};
use crate::layout::Layout;
use crate::manifest::Manifest;
use crate::{CommitNumber, Result};

const SEARCH_CHUNK_BYTES: u64 = 256 << 10;

/// A label with no more wrong bytes than this is still told from zeroes, and from another kind of file.
const LABEL_DAMAGE_BYTES: usize = 4;

/// An extent's place, and the bytes in it.
pub(crate) type Torn = (usize, Range<u64>);

/// What a replay found. Extents are named by their place in the manifest's list.
pub(crate) struct Replayed {
    pub extents: Vec<OpenExtent>,
    /// From the start of the replay to its end.
    pub boundaries: Vec<Boundary>,
    /// The extent in which it ended.
    pub last: usize,
    /// The part of that extent which was replayed, and which nothing proves to be on disk.
    pub unproven: Range<u64>,
    /// What unsynced writes left behind the end.
    pub torn: Vec<Torn>,
}

/// Hands every intact commit since the manifest's checkpoint to `apply`, in order.
pub(crate) fn replay(
    layout: &Layout,
    manifest: &Manifest,
    access: Access,
    mut apply: impl FnMut(Frame<'_>),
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
            unproven: 0..0,
            torn: Vec::new(),
        });
    };
    let mut head = Boundary {
        next: manifest.replay_from,
        salt: first.salt,
        offset: first.start,
        logged_bytes: 0,
    };
    let (mut boundaries, mut last, mut synced) = (vec![head], 0, manifest.synced);
    loop {
        let mut group = read_group(&extents[last], head.offset, head.next, &mut apply)?;
        let mut later = extents.iter().enumerate().skip(last + 1);
        while group.is_none()
            && let Some((place, candidate)) = later.next()
        {
            group = read_group(candidate, candidate.extent.start, head.next, &mut apply)?;
            if group.is_some() {
                (last, head.salt, head.offset) =
                    (place, candidate.extent.salt, candidate.extent.start);
                boundaries.push(head);
            }
        }
        let Some((header, next)) = group else { break };
        let bytes = group::padded_bytes(header.frame_bytes);
        synced = synced.max(header.synced);
        head = Boundary {
            next,
            offset: head.offset + bytes,
            logged_bytes: head.logged_bytes + bytes,
            ..head
        };
        boundaries.push(head);
    }

    let (torn, synced_later) = search_beyond(&extents, last, head.offset)?;
    if synced.max(synced_later) >= head.next {
        let problem = format!("commit {} was synced, and is not intact", head.next);
        let (place, offset) = place_of_damage(&extents, last, head, &torn)?;
        return Err(layout.needs_repair(extents[place].file.path(), offset, problem));
    }
    // The writer syncs a file before it leaves it, so only the last can hold anything unsynced. A seal
    // is never synced for its own sake: start at the first place that follows the synced commits.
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
        unproven: start..head.offset,
        torn,
    })
}

/// The commit that is due lies either at `head`, or at the start of the next extent: a writer that
/// moves on leaves no trace.
fn place_of_damage(
    extents: &[OpenExtent],
    last: usize,
    head: Boundary,
    torn: &[Torn],
) -> Result<(usize, u64)> {
    let moved_on = torn
        .first()
        .map_or(head.offset >= extents[last].extent.end, |(place, _)| {
            *place > last
        });
    let mut later = extents.iter().enumerate().skip(last + 1);
    if moved_on
        && let Some((place, next)) = later.find(|(_, open)| open.extent.start < open.extent.end)
        && read_header(next, next.extent.start)?.is_none_or(|header| header.first <= head.next)
    {
        return Ok((place, next.extent.start));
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
    // Under another file's bytes no group passes, and the log would simply seem to end here.
    let expected = label(extent.file);
    let found = file.read(0, BLOCK_BYTES as usize)?;
    let intact = format::unwrap(MAGIC, &found, file.path())?.is_some();
    match found.iter().zip(&expected).filter(|(a, b)| a != b).count() {
        0 => {}
        ..=LABEL_DAMAGE_BYTES if !intact => {
            tracing::warn!(path = %file.path().display(), "a log file's label is damaged, which costs no commit");
        }
        _ => return Err(layout.needs_repair(file.path(), 0, "the file does not carry its label")),
    }
    Ok(OpenExtent {
        extent: *extent,
        file: Arc::new(file),
    })
}

fn read_header(
    OpenExtent { extent, file }: &OpenExtent,
    offset: u64,
) -> Result<Option<GroupHeader>> {
    if offset >= extent.end {
        return Ok(None);
    }
    let bytes = file.read(offset, GROUP_HEADER_BYTES)?;
    Ok(GroupHeader::decode(&bytes, extent.salt, offset))
}

/// Applies the group at `offset` if it is whole and starts with `due`, and returns the commit due next.
fn read_group(
    open @ OpenExtent { extent, file }: &OpenExtent,
    offset: u64,
    due: CommitNumber,
    apply: &mut impl FnMut(Frame<'_>),
) -> Result<Option<(GroupHeader, CommitNumber)>> {
    let Some(header) = read_header(open, offset)?.filter(|header| header.first == due) else {
        return Ok(None);
    };
    let start = offset + GROUP_HEADER_BYTES as u64;
    let bytes = file.read(start, header.frame_bytes)?;
    let (mut input, mut frames, mut next) = (&bytes[..], Vec::new(), due);
    while !input.is_empty() {
        let offset = start + (bytes.len() - input.len()) as u64;
        match group::decode_frame(&mut input, extent.salt, offset) {
            Ok(frame) if frame.number == next => frames.push(frame),
            _ => return Ok(None),
        }
        next = next.next();
    }
    if bytes.len() < header.frame_bytes {
        return Ok(None);
    }
    frames.into_iter().for_each(apply);
    Ok(Some((header, next)))
}

/// Looks for groups behind the end of the replay. Returns how far they reach in each extent, and the
/// highest commit that they say was synced.
fn search_beyond(
    extents: &[OpenExtent],
    last: usize,
    end: u64,
) -> Result<(Vec<Torn>, CommitNumber)> {
    let (mut found, mut synced) = (Vec::new(), CommitNumber::default());
    for (place, OpenExtent { extent, file }) in extents.iter().enumerate().skip(last) {
        let start = if place == last { end } else { extent.start };
        let (end, mut reach) = (extent.end, start);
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
                    synced = synced.max(header.synced);
                    reach = offset + group::padded_bytes(header.frame_bytes);
                }
            }
        }
        if reach > start {
            found.push((place, start..reach));
        }
    }
    Ok((found, synced))
}
