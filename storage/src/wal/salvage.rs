//! Finds every intact commit in a log that a replay refuses, or that no manifest describes.
//!
//! A frame's checksum covers its salt and its offset, so trying every offset finds the frames behind
//! a damaged length or group header, and nothing that merely looks like one.

use std::ops::Range;
use std::path::PathBuf;

use super::group::{self, Frame, GROUP_HEADER_BYTES, GroupHeader};
use crate::disk::File;
use crate::format::BLOCK_BYTES;
use crate::{CommitNumber, Result};

/// More commits than any log holds. A number further ahead is no frame's.
const HORIZON: u64 = 1 << 32;

/// Where the frames under one salt may start.
pub(crate) struct Stretch<'a> {
    pub file: &'a File,
    pub salt: u64,
    pub bytes: Range<u64>,
    /// The first commit, where that was read from the file and is not known to follow on.
    pub first: Option<CommitNumber>,
}

/// Commits that are not intact, and where the first of them should be.
pub(crate) struct Gap {
    pub commits: Range<CommitNumber>,
    pub path: PathBuf,
    pub offset: u64,
}

/// Works out a log's stretches, in order, from the salts that its groups carry.
pub(crate) fn discover<'a>(files: impl Iterator<Item = &'a File>) -> Result<Vec<Stretch<'a>>> {
    let mut all = Vec::new();
    for file in files {
        let (contents, mut stretches) = (file.view()?, Vec::<Stretch<'_>>::new());
        let (mut latest, mut reach) = (Default::default(), BLOCK_BYTES);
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
            // Within a file the log only moves on. The rest is from before the file was recycled, or
            // is a torn end that a start has given up.
            let known = stretches.iter().position(|stretch| stretch.salt == salt);
            let (first, synced) = latest;
            if header.first < first
                || header.synced < synced
                || known.is_some_and(|place| place + 1 < stretches.len())
            {
                continue;
            }
            if known.is_none() {
                if let Some(previous) = stretches.last_mut() {
                    previous.bytes.end = offset;
                }
                let (bytes, first) = (reach.min(offset)..length, Some(header.first));
                stretches.push(Stretch {
                    file,
                    salt,
                    bytes,
                    first,
                });
            }
            latest = (header.first, header.synced);
            reach = offset + group::padded_bytes(header.frame_bytes);
        }
        all.extend(stretches);
    }
    all.sort_by_key(|stretch| stretch.first);
    Ok(all)
}

/// Hands `apply` the intact commits from `due` on, in order. The log is known to reach `synced`.
pub(crate) fn salvage(
    stretches: &[Stretch<'_>],
    due: CommitNumber,
    synced: CommitNumber,
    mut apply: impl FnMut(Frame<'_>),
) -> Result<Vec<Gap>> {
    let mut search = Search {
        due,
        synced,
        suspect: None,
        sound_until: None,
        gaps: Vec::new(),
    };
    for (place, stretch) in stretches.iter().enumerate() {
        // Where two stretches claim a commit, a start has given up the earlier claim.
        let mut later = stretches[place + 1..]
            .iter()
            .filter_map(|later| later.first);
        let limit = later.find(|&first| Some(first) > stretch.first);
        search.scan(stretch, limit, &mut apply)?;
    }
    search.reach(search.synced.next());
    Ok(search.gaps)
}

struct Search {
    due: CommitNumber,
    synced: CommitNumber,
    /// The first place since the last intact frame that did not hold what it should.
    suspect: Option<(PathBuf, u64)>,
    /// Where the last intact frame or group ended.
    sound_until: Option<(PathBuf, u64)>,
    gaps: Vec<Gap>,
}

impl Search {
    fn scan(
        &mut self,
        stretch: &Stretch<'_>,
        limit: Option<CommitNumber>,
        apply: &mut impl FnMut(Frame<'_>),
    ) -> Result<()> {
        let (contents, salt) = (stretch.file.view()?, stretch.salt);
        let place = |offset| (stretch.file.path().to_owned(), offset);
        let (mut offset, mut expected, mut group_end) =
            (stretch.bytes.start, stretch.bytes.start, 0);
        // The files between two discovered stretches may have been given up in good order.
        let mut follows_on = stretch.first.is_none();
        let horizon = stretch.first.unwrap_or(self.due).0.saturating_add(HORIZON);
        let limit = limit.map_or(horizon, |limit| limit.0);
        while offset < stretch.bytes.end
            && let Some(mut rest) = contents.get(offset as usize..)
            && let Some(lead) = group::leading_field(rest)
        {
            let (header, frame) = if lead == salt {
                (GroupHeader::decode(rest, salt, offset), None)
            } else if (self.due.0..limit).contains(&lead) {
                (None, group::decode_frame(&mut rest, salt, offset).ok())
            } else {
                (None, None)
            };
            if header.is_none() && frame.is_none() {
                offset += 1;
                continue;
            }
            if offset > expected {
                self.suspect.get_or_insert_with(|| place(expected));
            }
            if let Some(header) = header {
                self.synced = self.synced.max(header.synced);
                if !std::mem::replace(&mut follows_on, true) {
                    self.due = self.due.max(header.first);
                }
                offset += GROUP_HEADER_BYTES as u64;
                group_end = offset + header.frame_bytes as u64;
            } else if let Some(frame) = frame {
                if follows_on {
                    self.reach(frame.number);
                }
                (self.due, self.suspect) = (frame.number.next(), None);
                offset = (contents.len() - rest.len()) as u64;
                apply(frame);
            }
            if offset == group_end {
                offset = offset.next_multiple_of(BLOCK_BYTES);
            }
            expected = offset;
        }
        if expected < group_end {
            self.suspect.get_or_insert_with(|| place(expected));
        }
        if expected > stretch.bytes.start || self.sound_until.is_none() {
            self.sound_until = Some(place(expected));
        }
        Ok(())
    }

    /// Notes as lost the commits that are due before `next`.
    fn reach(&mut self, next: CommitNumber) {
        if self.due < next {
            let place = self.suspect.take().or_else(|| self.sound_until.clone());
            let (path, offset) = place.unwrap_or_default();
            self.gaps.push(Gap {
                commits: self.due..next,
                path,
                offset,
            });
        }
    }
}
