//! One group in a WAL file.

use super::group::{self, Frame, GROUP_HEADER_BYTES, GroupHeader, Marks};
use crate::disk::File;
use crate::{CommitNumber, Result};

/// A group whose header is intact.
pub(crate) struct Group {
    header: GroupHeader,
    salt: u64,
    offset: u64,
}

impl Group {
    /// `None` if no group of the extent with this salt starts at `offset`.
    pub(crate) fn find(file: &File, salt: u64, offset: u64) -> Result<Option<Self>> {
        let header = GroupHeader::decode(&file.read(offset, GROUP_HEADER_BYTES)?, salt, offset);
        Ok(header.map(|header| Self {
            header,
            salt,
            offset,
        }))
    }

    /// Overwrites the header of the group at `offset`.
    pub(crate) fn erase(file: &File, offset: u64) -> Result<()> {
        file.write(offset, &[0; GROUP_HEADER_BYTES])
    }

    /// The first commit that is in this group or after it.
    pub(crate) fn first(&self) -> CommitNumber {
        self.header.first
    }

    pub(crate) fn marks(&self) -> Marks {
        self.header.marks
    }

    /// The offset of the next group.
    pub(crate) fn end(&self) -> u64 {
        self.offset + self.header.padded_bytes()
    }

    /// Hands each frame to `take`, in order. Returns false, and hands over none, if any is damaged.
    pub(crate) fn read_frames(&self, file: &File, take: impl FnMut(Frame<'_>)) -> Result<bool> {
        let start = self.offset + self.header.header_bytes as u64;
        let bytes = file.read(start, self.header.frame_bytes)?;
        let mut input = &bytes[..];
        let mut frames = Vec::new();
        while !input.is_empty() {
            let offset = start + (bytes.len() - input.len()) as u64;
            let index = self.first().0 + frames.len() as u64;
            match group::decode_frame(&mut input, self.salt, offset) {
                Some(frame) if frame.id.index.0 == index => frames.push(frame),
                _ => return Ok(false),
            }
        }
        let is_whole = bytes.len() == self.header.frame_bytes;
        if is_whole {
            frames.into_iter().for_each(take);
        }
        Ok(is_whole)
    }
}
