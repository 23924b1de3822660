//! A record in a queue file.
//!
//! ```text
//! length u32 | position u64 | sequence u64 | payload crc u32 | header crc u32 | flag u8 | payload
//! ```
//!
//! The header's checksum covers the fields before it, the file's salt and the record's offset. So
//! zeroes, leftovers, and a payload that holds a copy of a queue file never pass as a record. The
//! flag lies outside both checksums, so that flipping it is a write of one byte.

use bytes::{Buf, BufMut};

use crate::format::{MAX_COUNT, salted_crc};
use crate::{Position, Sequence};

const COVERED_BYTES: usize = 24;
pub(crate) const FLAG_OFFSET: usize = COVERED_BYTES + 4;
pub(crate) const HEADER_BYTES: usize = FLAG_OFFSET + 1;

/// The two values differ in every bit, and any value but `FLAG_DEAD` reads as live.
pub(crate) const FLAG_LIVE: u8 = 0xA5;
pub(crate) const FLAG_DEAD: u8 = 0x5A;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub length: u32,
    pub position: Position,
    pub sequence: Sequence,
    pub payload_crc: u32,
}

impl Header {
    /// The bytes of the whole record.
    pub(crate) fn record_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.length)
    }

    #[inline]
    pub(super) fn encode(&self, salt: u64, offset: u64) -> [u8; HEADER_BYTES] {
        let mut bytes = [FLAG_LIVE; HEADER_BYTES];
        let (covered, mut rest) = bytes.split_at_mut(COVERED_BYTES);
        let mut fields = &mut *covered;
        fields.put_u32_le(self.length);
        fields.put_u64_le(self.position.0);
        fields.put_u64_le(self.sequence.0);
        fields.put_u32_le(self.payload_crc);
        rest.put_u32_le(salted_crc(salt, offset, &[covered]));
        bytes
    }

    /// The header at `offset`, if it is intact. `plausible` spares the checksum where it is not.
    #[inline]
    pub(super) fn decode(
        bytes: &[u8; HEADER_BYTES],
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
            && fields.get_u32_le() == salted_crc(salt, offset, &[&bytes[..COVERED_BYTES]]))
        .then_some(header)
    }
}
