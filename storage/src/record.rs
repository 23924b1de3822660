//! What a read asks for and what it returns.

use bytes::Bytes;

use crate::{Position, Sequence};

/// A record, as it was appended. Its checksum has been verified if it came from disk.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Its place in its lane, by which it is removed.
    pub position: Position,
    /// Its place among all appends, by which lanes are merged.
    pub sequence: Sequence,
    /// Its bytes. They share a buffer with their neighbours: copy those that are kept for long.
    pub payload: Bytes,
}

/// How much one read returns at most. It returns one record even if that is larger than `bytes`.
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

    /// Takes one record out of the budget, and says whether there is room for another.
    #[inline]
    pub(crate) fn spend(&mut self, record: &Record) -> bool {
        self.records = self.records.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(record.payload.len());
        self.records > 0 && self.bytes > 0
    }
}
