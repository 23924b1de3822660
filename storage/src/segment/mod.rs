//! Queue files. Each holds a stretch of one lane's records, in rising order.
//!
//! ```text
//! file:   label | label | record ...
//! label:  an envelope around: segment id u64 | salt u64 | queue u64 | lane u16 | queue's name
//! ```

mod header;
mod label;
mod reader;
mod summary;
mod writer;

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use parking_lot::Mutex;

pub(crate) use header::{FLAG_DEAD, FLAG_LIVE, FLAG_OFFSET, HEADER_BYTES};
pub(crate) use label::Label;
pub(crate) use reader::{Lookup, Reader};
pub(crate) use writer::Writer;

use crate::Position;
use crate::format::{Magic, Malformed, id_in_name};
use summary::Summary;
pub(crate) use summary::is_intact as is_summary_intact;

const MAGIC: &Magic = b"mq-queue";

/// Names a queue file. No id is used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentId(pub u64);

/// The files that a segment can have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileKind {
    Records,
    Summary,
    /// A rewrite that is not complete yet.
    Temporary,
}

impl FileKind {
    pub(crate) const ALL: [Self; 3] = [Self::Records, Self::Summary, Self::Temporary];

    fn extension(self) -> &'static str {
        match self {
            Self::Records => "seg",
            Self::Summary => "sum",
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

/// Describes a queue file, as far as it has been written.
#[derive(Clone)]
pub(crate) struct Segment {
    pub id: SegmentId,
    pub salt: u64,
    /// Covers its records. Positions whose records were removed before it was written are absent.
    pub positions: Range<Position>,
    pub records: u64,
    /// From the first record to the end of the last.
    pub bytes: Range<u64>,
    /// The bytes of the records whose flags have been flipped.
    pub dead_bytes: u64,
    /// Shared by all copies of this description; `None` until the file is first read.
    summary: Arc<Mutex<Option<Summary>>>,
}

impl Segment {
    pub(crate) fn record_bytes(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    pub(crate) fn may_have_summary(&self) -> bool {
        self.bytes.end > summary::STRIDE_BYTES
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let Self {
            id,
            salt,
            positions,
            records,
            bytes,
            dead_bytes,
            summary: _,
        } = self;
        for field in [
            id.0,
            *salt,
            positions.start.0,
            positions.end.0,
            *records,
            bytes.start,
            bytes.end,
            *dead_bytes,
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
            summary: Arc::default(),
        };
        (segment.bytes.start <= segment.bytes.end)
            .then_some(segment)
            .ok_or(Malformed)
    }
}
