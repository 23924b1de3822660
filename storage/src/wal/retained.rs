//! The part of the WAL that is behind the last checkpoint, and is kept only for followers to read.

use bytes::{Buf, BufMut};

use super::{Boundary, WalFileId};
use crate::CommitNumber;
use crate::format::{Malformed, get_count};

/// One retained extent. Its commits end where the next extent's, or the replay's, begin.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retained {
    pub start: Boundary,
    /// The disk space that the extent's file takes.
    pub file_bytes: u64,
}

impl Retained {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let start = &self.start;
        for field in [
            start.next.0,
            start.previous_term,
            start.file.0,
            start.salt,
            start.offset,
            self.file_bytes,
        ] {
            out.put_u64_le(field);
        }
    }

    pub(crate) fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(Self {
            start: Boundary {
                next: CommitNumber(get_count(input)?),
                previous_term: input.try_get_u64_le()?,
                file: WalFileId(get_count(input)?),
                salt: input.try_get_u64_le()?,
                offset: get_count(input)?,
                logged_bytes: 0,
            },
            file_bytes: get_count(input)?,
        })
    }
}
