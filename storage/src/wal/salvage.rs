//! Salvage: finds every intact commit in a WAL that replay rejects, or that has no manifest.
//!
//! A frame's checksum covers its salt and its offset. Trying every offset therefore finds the
//! frames after a damaged length or group header, and rejects bytes that only look like a frame.

use std::ops::Range;
use std::path::PathBuf;

use super::Replayer;
use super::group::{self, GroupHeader};
use crate::disk::File;
use crate::format::BLOCK_BYTES;
use crate::{CommitNumber, Result};

/// More commits than any WAL holds. A commit number that is further ahead cannot belong to a frame.
const HORIZON: u64 = 1 << 32;

/// An extent to search: the byte range in which frames with this salt may start.
pub(crate) struct SalvageExtent<'a> {
    pub file: &'a File,
    pub salt: u64,
    pub bytes: Range<u64>,
    /// The first commit, if the extent was discovered in the file and may not directly follow the
    /// previous extent.
    pub first: Option<CommitNumber>,
    /// See [`Extent::truncated_from`](super::Extent::truncated_from).
    pub truncated_from: Option<CommitNumber>,
}

/// A range of lost commits, and where the first of them should have been.
pub(crate) struct Gap {
    pub commits: Range<CommitNumber>,
    pub path: PathBuf,
    pub offset: u64,
}

/// Reconstructs the WAL's extents, in order, from the salts in its group headers.
pub(crate) fn discover<'a>(
    files: impl Iterator<Item = &'a File>,
) -> Result<Vec<SalvageExtent<'a>>> {
    let mut all = Vec::new();
    for file in files {
        let contents = file.view()?;
        let mut extents = Vec::<SalvageExtent<'_>>::new();
        let mut latest = (CommitNumber::default(), CommitNumber::default());
        let mut max_end = BLOCK_BYTES;
        let length = contents.len() as u64;
        for (block, offset) in contents
            .chunks(BLOCK_BYTES as usize)
            .zip((0..).step_by(BLOCK_BYTES as usize))
        {
            let Some(salt) = group::leading_field(block) else {
                continue;
            };
            let Some(header) = GroupHeader::decode(block, salt, offset) else {
                continue;
            };
            // Commit numbers only increase within a file. A group that breaks this order is stale
            // data from before the file was recycled, or a torn write that a recovery dropped.
            let known = extents.iter().position(|extent| extent.salt == salt);
            let (first, synced) = latest;
            if header.first < first
                || header.marks.synced < synced
                || known.is_some_and(|index| index + 1 < extents.len())
            {
                continue;
            }
            if known.is_none() {
                if let Some(previous) = extents.last_mut() {
                    previous.bytes.end = offset;
                }

                extents.push(SalvageExtent {
                    file,
                    salt,
                    bytes: max_end.min(offset)..length,
                    first: Some(header.first),
                    truncated_from: None,
                });
            }
            latest = (header.first, header.marks.synced);
            max_end = offset + header.padded_bytes();
        }
        all.extend(extents);
    }
    all.sort_by_key(|extent| extent.first);
    Ok(all)
}

/// Passes the intact commits from `due` on to `replayer`, in order, and returns the gaps. The commits
/// through `synced` are known to have existed.
pub(crate) fn salvage(
    extents: &[SalvageExtent<'_>],
    due: CommitNumber,
    synced: CommitNumber,
    replayer: &mut impl Replayer,
) -> Result<Vec<Gap>> {
    let mut search = Search {
        due,
        synced,
        suspect: None,
        intact_until: None,
        gaps: Vec::new(),
    };
    for (index, extent) in extents.iter().enumerate() {
        // If two extents contain the same commit number, a recovery or a truncation has dropped
        // the earlier one.
        let mut later = extents[index + 1..].iter().filter_map(|later| later.first);
        let limit = later.find(|&first| Some(first) > extent.first);
        search.scan(extent, limit.or(extent.truncated_from), replayer)?;
    }
    search.report_gap_before(search.synced.next());
    Ok(search.gaps)
}

struct Search {
    due: CommitNumber,
    synced: CommitNumber,
    /// The first location since the last intact frame that did not hold the expected data.
    suspect: Option<(PathBuf, u64)>,
    /// Where the last intact frame or group ended.
    intact_until: Option<(PathBuf, u64)>,
    gaps: Vec<Gap>,
}

impl Search {
    fn scan(
        &mut self,
        extent: &SalvageExtent<'_>,
        limit: Option<CommitNumber>,
        replayer: &mut impl Replayer,
    ) -> Result<()> {
        let contents = extent.file.view()?;
        let salt = extent.salt;
        let location = |offset| (extent.file.path().to_owned(), offset);
        let mut offset = extent.bytes.start;
        let mut expected = extent.bytes.start;
        let mut group_end = 0;
        // A gap before a discovered extent is not a loss: a checkpoint may have recycled the files
        // in between.
        let mut follows_on = extent.first.is_none();
        let horizon = extent.first.unwrap_or(self.due).0.saturating_add(HORIZON);
        let limit = limit.map_or(horizon, |limit| limit.0);
        while offset < extent.bytes.end
            && let Some(mut rest) = contents.get(offset as usize..)
            && let Some(lead) = group::leading_field(rest)
        {
            let (header, frame) = if lead == salt {
                (GroupHeader::decode(rest, salt, offset), None)
            } else if (self.due.0..limit).contains(&lead) {
                (None, group::decode_frame(&mut rest, salt, offset))
            } else {
                (None, None)
            };
            if header.is_none() && frame.is_none() {
                offset += 1;
                continue;
            }
            if offset > expected {
                self.suspect.get_or_insert_with(|| location(expected));
            }
            if let Some(header) = header {
                self.synced = self.synced.max(header.marks.synced);
                if !std::mem::replace(&mut follows_on, true) {
                    self.due = self.due.max(header.first);
                }
                replayer.commit(header.marks.committed);
                offset += header.header_bytes as u64;
                group_end = offset + header.frame_bytes as u64;
            } else if let Some(frame) = frame {
                if follows_on {
                    self.report_gap_before(frame.id.index);
                }
                self.due = frame.id.index.next();
                self.suspect = None;
                offset = (contents.len() - rest.len()) as u64;
                replayer.push(frame);
            }
            if offset == group_end {
                offset = offset.next_multiple_of(BLOCK_BYTES);
            }
            expected = offset;
        }
        if expected < group_end {
            self.suspect.get_or_insert_with(|| location(expected));
        }
        if expected > extent.bytes.start || self.intact_until.is_none() {
            self.intact_until = Some(location(expected));
        }
        Ok(())
    }

    /// Records the commits from `due` up to `next` as lost.
    fn report_gap_before(&mut self, next: CommitNumber) {
        if self.due < next {
            let location = self.suspect.take().or_else(|| self.intact_until.clone());
            let (path, offset) = location.unwrap_or_default();
            self.gaps.push(Gap {
                commits: self.due..next,
                path,
                offset,
            });
        }
    }
}
