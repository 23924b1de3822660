//! The records that the benchmarks append.

use std::fmt;
use std::slice::ChunksExact;

/// Records of one size, back to back. They are random, so that no store gains by compressing them.
pub(crate) struct Batch {
    bytes: Vec<u8>,
    record_bytes: usize,
}

impl Batch {
    pub(crate) fn new(records: usize, record_bytes: usize) -> Self {
        let mut bytes = vec![0; records * record_bytes];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        Self {
            bytes,
            record_bytes,
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn records(&self) -> ChunksExact<'_, u8> {
        self.bytes.chunks_exact(self.record_bytes)
    }

    pub(crate) fn count(&self) -> usize {
        self.records().len()
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}B", self.count(), self.record_bytes)
    }
}
