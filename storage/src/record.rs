//! Records, and the limits on a read.

use bytes::Bytes;

use crate::{Position, Sequence};

/// A record, as it was appended. Its checksum has been verified if it came from disk.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The record's position in its lane. A removal names the record by it.
    pub position: Position,
    /// The record's order among all appends to the store. Use it to merge lanes.
    pub sequence: Sequence,
    /// The record's bytes. They share a buffer with neighbouring records, so copy a payload that
    /// you keep for long.
    pub payload: Bytes,
}

impl Record {
    /// A record that another replica has read.
    pub fn new(position: Position, sequence: Sequence, payload: Bytes) -> Self {
        Self {
            position,
            sequence,
            payload,
        }
    }
}

/// The limits on one read. A read returns its first record even if that is larger than `bytes`.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The most records.
    pub records: usize,
    /// The read stops once it has this many bytes of payload.
    pub bytes: usize,
}

impl Budget {
    /// Up to `records`, within 4 MiB.
    pub const fn records(records: usize) -> Self {
        Self {
            records,
            bytes: 4 << 20,
        }
    }

    /// Subtracts one record from the budget, and returns whether another may be read.
    #[inline]
    pub(crate) fn spend(&mut self, record: &Record) -> bool {
        self.records = self.records.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(record.payload.len());
        self.records > 0 && self.bytes > 0
    }
}
