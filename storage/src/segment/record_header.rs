//! The header of a record in a segment.
//!
//! ```text
//! length u32 | position u64 | sequence u64 | payload crc u32 | header crc u32 | flag u8 | payload
//! ```
//!
//! The header's checksum covers the fields before it, the segment's salt and the record's offset.
//! So zeroes, stale data, and a payload that contains a copy of a segment all fail the checksum.
//! The flag says whether the record is live. Neither checksum covers it, so flipping it is a write
//! of one byte.

use bytes::{Buf, BufMut};

use crate::format::{MAX_COUNT, salted_crc};
use crate::{Position, Sequence};

const COVERED_BYTES: usize = 24;
pub(crate) const FLAG_OFFSET: usize = COVERED_BYTES + 4;
pub(crate) const RECORD_HEADER_BYTES: usize = FLAG_OFFSET + 1;

/// The two values differ in every bit, and any value but `FLAG_DEAD` reads as live.
pub(crate) const FLAG_LIVE: u8 = 0xA5;
pub(crate) const FLAG_DEAD: u8 = 0x5A;

#[derive(Clone, Copy, Debug)]
pub(crate) struct RecordHeader {
    pub length: u32,
    pub position: Position,
    pub sequence: Sequence,
    pub payload_crc: u32,
}

impl RecordHeader {
    /// The bytes of the whole record.
    pub(crate) fn record_bytes(&self) -> u64 {
        RECORD_HEADER_BYTES as u64 + u64::from(self.length)
    }

    #[inline]
    pub(super) fn encode(&self, salt: u64, offset: u64) -> [u8; RECORD_HEADER_BYTES] {
        let mut bytes = [FLAG_LIVE; RECORD_HEADER_BYTES];
        let (covered, mut rest) = bytes.split_at_mut(COVERED_BYTES);
        let mut fields = &mut *covered;
        fields.put_u32_le(self.length);
        fields.put_u64_le(self.position.0);
        fields.put_u64_le(self.sequence.0);
        fields.put_u32_le(self.payload_crc);
        rest.put_u32_le(salted_crc(salt, offset, [&*covered]));
        bytes
    }

    /// Decodes the header at `offset`, if it is intact. `plausible` is a cheap test that runs
    /// before the checksum.
    #[inline]
    pub(super) fn decode(
        bytes: &[u8; RECORD_HEADER_BYTES],
        salt: u64,
        offset: u64,
        plausible: impl FnOnce(&Self) -> bool,
    ) -> Option<Self> {
        let mut fields = &bytes[..];
        let header = Self {
            length: fields.get_u32_le(),
            position: Position(fields.get_u64_le()),
            sequence: Sequence(fields.get_u64_le()),
            payload_crc: fields.get_u32_le(),
        };
        (plausible(&header)
            && header.sequence.0 < MAX_COUNT
            && fields.get_u32_le() == salted_crc(salt, offset, [&bytes[..COVERED_BYTES]]))
        .then_some(header)
    }
}

/// The *footprint* of `copies` records of `payload_bytes`: the disk space that they take in
/// segments.
#[inline]
pub(crate) const fn footprint(payload_bytes: usize, copies: usize) -> u64 {
    (payload_bytes + RECORD_HEADER_BYTES) as u64 * copies as u64
}
