//! The WAL's format. A *group* is the commits of one write, and a *frame* is one commit.
//!
//! ```text
//! group:  salt u64 | first commit u64 | synced through u64 | committed through u64 | length u32
//!         | crc u32 | frame ... | zeroes
//! frame:  commit u64 | term u64 | length of padding u32 | length of changes u32
//!         | length of payloads u32 | crc u32 | changes | padding | payloads
//! ```
//!
//! A group starts on a block boundary, so that writing it cannot tear the previous group. Both
//! checksums are seeded with the extent's salt and their own offset. A group with no frame is a
//! *sync marker*: it only records how far the WAL was synced and committed.
//!
//! Format 1 lacks the committed mark, the term and the padding. A group or a frame of either format
//! is recognized by its checksum, so a WAL can hold both.

use bytes::{Buf, BufMut, Bytes};

use crate::batch::Batch;
use crate::changes::Changes;
use crate::format::{BLOCK_BYTES, Malformed, VERSIONS, get_count, salted_crc};
use crate::payloads::Payloads;
use crate::{CommitNumber, LogId};

pub(super) const GROUP_HEADER_BYTES: usize = 40;
pub(super) const FRAME_HEADER_BYTES: usize = 32;

/// The space that a new group takes in the file.
pub(super) fn padded_bytes(frame_bytes: usize) -> u64 {
    ((GROUP_HEADER_BYTES + frame_bytes) as u64).next_multiple_of(BLOCK_BYTES)
}

/// How far the log has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    /// The commits through this one are on disk.
    pub synced: CommitNumber,
    /// The commits through this one will never be truncated.
    pub committed: CommitNumber,
}

impl Marks {
    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            synced: self.synced.max(other.synced),
            committed: self.committed.max(other.committed),
        }
    }
}

pub(super) struct GroupHeader {
    /// The number of the first commit that is in this group or after it.
    pub first: CommitNumber,
    /// What was known when this group was written.
    pub marks: Marks,
    pub header_bytes: usize,
    pub frame_bytes: usize,
}

impl GroupHeader {
    /// The space that the group takes in the file.
    pub(super) fn padded_bytes(&self) -> u64 {
        ((self.header_bytes + self.frame_bytes) as u64).next_multiple_of(BLOCK_BYTES)
    }

    pub(super) fn encode(&self, salt: u64, offset: u64, out: &mut [u8]) {
        let (fields, mut crc) = out.split_at_mut(GROUP_HEADER_BYTES - 4);
        let mut rest = &mut *fields;
        for field in [
            salt,
            self.first.0,
            self.marks.synced.0,
            self.marks.committed.0,
        ] {
            rest.put_u64_le(field);
        }
        rest.put_u32_le(self.frame_bytes as u32);
        crc.put_u32_le(salted_crc(salt, offset, [&*fields]));
    }

    pub(super) fn decode(bytes: &[u8], salt: u64, offset: u64) -> Option<Self> {
        if leading_field(bytes)? != salt {
            return None;
        }
        let decode = |version| {
            let mut rest = &bytes[8..];
            let first = CommitNumber(get_count(&mut rest)?);
            let synced = CommitNumber(get_count(&mut rest)?);
            let committed = match version {
                1 => synced,
                _ => CommitNumber(get_count(&mut rest)?),
            };
            let frame_bytes = rest.try_get_u32_le()? as usize;
            let fields = &bytes[..bytes.len() - rest.len()];
            let header = Self {
                first,
                marks: Marks { synced, committed },
                header_bytes: fields.len() + 4,
                frame_bytes,
            };
            let is_intact = rest.try_get_u32_le()? == salted_crc(salt, offset, [fields]);
            is_intact.then_some(header).ok_or(Malformed)
        };
        VERSIONS
            .into_iter()
            .find_map(|version| decode(version).ok())
    }
}

/// Encodes the frame for `offset`, up to its payloads. The checksum covers the payloads too.
pub(super) fn encode_frame(
    id: LogId,
    changes: &Changes,
    padding: usize,
    payloads: &Payloads,
    salt: u64,
    offset: u64,
    out: &mut Vec<u8>,
) {
    let start = out.len();
    out.put_bytes(0, FRAME_HEADER_BYTES);
    changes.encode(out);
    let (header, changes) = out[start..].split_at_mut(FRAME_HEADER_BYTES);
    let (fields, mut crc) = header.split_at_mut(FRAME_HEADER_BYTES - 4);
    let mut rest = &mut *fields;
    rest.put_u64_le(id.index.0);
    rest.put_u64_le(id.term);
    for length in [padding, changes.len(), payloads.len()] {
        rest.put_u32_le(length as u32);
    }
    let payloads = payloads.parts().map(|part| &part[..]);
    let covered = [&*fields, changes].into_iter().chain(payloads);
    crc.put_u32_le(salted_crc(salt, offset, covered));
    out.put_bytes(0, padding);
}

pub(crate) struct Frame<'a> {
    pub id: LogId,
    pub changes: Changes,
    pub payloads: &'a [u8],
}

impl Frame<'_> {
    pub(crate) fn into_batch(self) -> Batch {
        Batch::new(self.changes, Bytes::copy_from_slice(self.payloads).into())
    }
}

/// Decodes the frame at `offset`, and advances `input` past it.
pub(super) fn decode_frame<'a>(input: &mut &'a [u8], salt: u64, offset: u64) -> Option<Frame<'a>> {
    let start = *input;
    let mut decode = |version| {
        let mut rest = start;
        let index = CommitNumber(get_count(&mut rest)?);
        let (term, padding) = match version {
            1 => (0, 0),
            _ => (rest.try_get_u64_le()?, rest.try_get_u32_le()?),
        };
        let lengths = [rest.try_get_u32_le()?, padding, rest.try_get_u32_le()?];
        let fields = &start[..start.len() - rest.len()];
        let crc = rest.try_get_u32_le()?;
        let [changes, _, payloads] = lengths.map(|length| rest.split_off(..length as usize));
        let (changes, payloads) = changes.zip(payloads).ok_or(Malformed)?;
        // Verify the checksum last, so that a search through damaged bytes seldom has to compute it.
        let decoded = Changes::decode(changes, payloads.len())?;
        if decoded.encoded_bytes() != changes.len()
            || crc != salted_crc(salt, offset, [fields, changes, payloads])
        {
            return Err(Malformed);
        }
        *input = rest;
        Ok(Frame {
            id: LogId { term, index },
            changes: decoded,
            payloads,
        })
    };
    VERSIONS
        .into_iter()
        .find_map(|version| decode(version).ok())
}

/// The first eight bytes: the salt if a group starts here, or the commit number if a frame does.
#[inline]
pub(super) fn leading_field(bytes: &[u8]) -> Option<u64> {
    bytes.first_chunk().copied().map(u64::from_le_bytes)
}
