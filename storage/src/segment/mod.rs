//! Segments: the files that hold flushed records. Each holds a range of one lane, in ascending
//! order of position.
//!
//! ```text
//! file:        file header | file header | record ...
//! file header: a container around: segment id u64 | salt u64 | queue u64 | lane u16 | queue name
//! ```

mod file_header;
mod reader;
mod record_header;
mod sparse_index;
mod writer;

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use parking_lot::Mutex;

pub(crate) use file_header::FileHeader;
pub(crate) use reader::{Lookup, Reader};
pub(crate) use record_header::{FLAG_DEAD, FLAG_LIVE, FLAG_OFFSET, RECORD_HEADER_BYTES, footprint};
pub(crate) use writer::Writer;

use crate::disk::{Access, Directory, File};
use crate::format::{Magic, Malformed, id_in_name};
use crate::{Position, Result};
use sparse_index::SparseIndex;
pub(crate) use sparse_index::is_intact as is_sparse_index_intact;

const MAGIC: &Magic = b"mq-queue";

/// Names a segment. No id is used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentId(pub u64);

/// The files that a segment can have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileKind {
    Records,
    SparseIndex,
    /// A rewrite that is not complete yet.
    Temporary,
}

impl FileKind {
    pub(crate) const ALL: [Self; 3] = [Self::Records, Self::SparseIndex, Self::Temporary];

    fn extension(self) -> &'static str {
        match self {
            Self::Records => "seg",
            Self::SparseIndex => "sum",
            Self::Temporary => "tmp",
        }
    }
}

impl SegmentId {
    pub(crate) fn file_name(self, kind: FileKind) -> String {
        format!("{:016x}.{}", self.0, kind.extension())
    }

    pub(crate) fn from_file_name(name: &str) -> Option<(Self, FileKind)> {
        let id = Self(id_in_name(name)?);
        FileKind::ALL
            .into_iter()
            .find(|&kind| id.file_name(kind) == name)
            .map(|kind| (id, kind))
    }
}

/// Describes a segment, as far as it has been written.
#[derive(Clone)]
pub(crate) struct Segment {
    pub id: SegmentId,
    pub salt: u64,
    /// From the first record's position to just after the last. Records that were removed before
    /// the flush leave gaps.
    pub positions: Range<Position>,
    pub records: u64,
    /// From the first record to the end of the last.
    pub bytes: Range<u64>,
    /// The bytes of the records whose flags have been flipped.
    pub dead_bytes: u64,
    /// Shared by all clones of this description; `None` until the segment is first read.
    sparse_index: Arc<Mutex<Option<SparseIndex>>>,
}

impl Segment {
    /// Opens the file that holds the records; `None` if it is missing.
    pub(crate) fn open(&self, dir: &Directory, access: Access) -> Result<Option<File>> {
        dir.open(&self.id.file_name(FileKind::Records), access)
    }

    /// A copy that does not share the sparse index.
    pub(crate) fn without_index(&self) -> Self {
        Self {
            sparse_index: Arc::default(),
            ..self.clone()
        }
    }

    pub(crate) fn record_bytes(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    pub(crate) fn may_have_index_file(&self) -> bool {
        self.bytes.end > sparse_index::INDEX_INTERVAL_BYTES
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        for field in [
            self.id.0,
            self.salt,
            self.positions.start.0,
            self.positions.end.0,
            self.records,
            self.bytes.start,
            self.bytes.end,
            self.dead_bytes,
        ] {
            out.put_u64_le(field);
        }
    }

    pub(crate) fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        let mut field = || input.try_get_u64_le();
        let segment = Self {
            id: SegmentId(field()?),
            salt: field()?,
            positions: Position(field()?)..Position(field()?),
            records: field()?,
            bytes: field()?..field()?,
            dead_bytes: field()?,
            sparse_index: Arc::default(),
        };
        (segment.bytes.start <= segment.bytes.end)
            .then_some(segment)
            .ok_or(Malformed)
    }
}
