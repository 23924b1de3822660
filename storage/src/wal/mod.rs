//! The write-ahead log (WAL), which all queues share.
//!
//! The WAL is a ring of preallocated files that are recycled, so that a sync changes no file
//! metadata. The manifest lists the ring in advance, as [`Extent`]s, so a missing file is detected.
//! Each extent seeds its checksums with its own random *salt*, so stale data in a recycled file
//! fails the checksum.

mod group;
mod reader;
mod replay;
mod retained;
mod ring;
pub(crate) mod salvage;
mod writer;

use std::sync::Arc;

use bytes::{Buf, BufMut};

pub(crate) use group::{Frame, Marks};
pub(crate) use reader::Group;
pub(crate) use replay::{Replayed, Replayer, replay};
pub(crate) use retained::Retained;
pub(crate) use ring::{Boundary, Ring};
pub(crate) use writer::{Entry, Placement, Writer};

use crate::disk::{Directory, File};
use crate::format::{self, BLOCK_BYTES, Magic, Malformed};
use crate::{CommitNumber, Result};

const MAGIC: &Magic = b"mq-walog";

/// Names a WAL file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WalFileId(pub u64);

impl WalFileId {
    /// An id that is higher than all of these.
    pub(crate) fn after(ids: impl IntoIterator<Item = Self>) -> Self {
        Self(ids.into_iter().max().map_or(0, |last| last.0 + 1))
    }

    pub(crate) fn file_name(self) -> String {
        format!("{:016x}.wal", self.0)
    }

    pub(crate) fn from_file_name(name: &str) -> Option<Self> {
        let id = Self(format::id_in_name(name)?);
        (id.file_name() == name).then_some(id)
    }
}

/// A range of a WAL file whose checksums share one salt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub file: WalFileId,
    pub salt: u64,
    /// The offset of the first group.
    pub start: u64,
    /// No group starts here or later. This is the file's size, unless a recovery closed the extent.
    pub end: u64,
    /// The file is at least this long.
    pub file_bytes: u64,
    /// The commits from this one on have been truncated from the extent's last group.
    pub truncated_from: Option<CommitNumber>,
}

impl Extent {
    /// An extent with a new salt that covers the whole file after the file header.
    pub(crate) fn whole(file: WalFileId, file_bytes: u64) -> Self {
        Self {
            file,
            salt: format::new_salt(),
            start: BLOCK_BYTES,
            end: file_bytes,
            file_bytes,
            truncated_from: None,
        }
    }

    /// An extent with a new salt that covers the same file from `offset` on.
    pub(crate) fn rest(&self, offset: u64) -> Self {
        Self {
            start: offset.min(self.file_bytes),
            ..Self::whole(self.file, self.file_bytes)
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        for field in [
            self.file.0,
            self.salt,
            self.start,
            self.end,
            self.file_bytes,
            self.truncated_from.unwrap_or_default().0,
        ] {
            out.put_u64_le(field);
        }
    }

    pub(crate) fn decode(input: &mut &[u8], version: u32) -> Result<Self, Malformed> {
        let mut field = || input.try_get_u64_le();
        Ok(Self {
            file: WalFileId(field()?),
            salt: field()?,
            start: field()?,
            end: field()?,
            file_bytes: field()?,
            truncated_from: match version {
                1 => None,
                _ => Some(CommitNumber(field()?)).filter(|commit| commit.0 > 0),
            },
        })
    }
}

/// One extent for each file of a list of extents.
pub(crate) fn files_of(extents: &[Extent]) -> impl Iterator<Item = &Extent> {
    let by_file = extents.chunk_by(|one, next| one.file == next.file);
    by_file.map(|extents| &extents[0])
}

/// A new extent for each file of `all` that has none in `used`.
pub(crate) fn unused_files(all: &[Extent], used: &[Extent]) -> Vec<Extent> {
    let unused = files_of(all).filter(|one| used.iter().all(|other| other.file != one.file));
    unused
        .map(|one| Extent::whole(one.file, one.file_bytes))
        .collect()
}

/// An extent with its file open.
#[derive(Clone)]
pub(crate) struct OpenExtent {
    pub extent: Extent,
    pub file: Arc<File>,
}

/// Encodes a WAL file's header.
fn file_header(id: WalFileId, version: u32) -> Vec<u8> {
    format::wrap_as(version, MAGIC, |out| out.put_u64_le(id.0))
}

/// The id in a WAL file's header; `None` if the header is damaged.
pub(crate) fn read_file_header(file: &File) -> Result<Option<WalFileId>> {
    let start = file.read(0, BLOCK_BYTES as usize)?;
    let body = format::unwrap(MAGIC, &start, file.path())?;
    Ok(body
        .and_then(|mut body| body.try_get_u64_le().ok())
        .map(WalFileId))
}

fn valid_file_bytes(bytes: u64) -> u64 {
    bytes.next_multiple_of(BLOCK_BYTES).max(2 * BLOCK_BYTES)
}

/// The size of the files of an idle WAL, given that of the files which are added under load.
pub(crate) fn idle_file_bytes(file_bytes: u64) -> u64 {
    valid_file_bytes(file_bytes / 4)
}

/// Creates a durable WAL file. It is filled with zeroes, because syncing a write to blocks that
/// were only allocated must also commit metadata.
pub(crate) fn create_file(dir: &Directory, id: WalFileId, file_bytes: u64) -> Result<OpenExtent> {
    let file_bytes = valid_file_bytes(file_bytes);
    let file = dir.create_file(&id.file_name())?;
    file.zero(0..file_bytes)?;
    file.write(0, &file_header(id, format::FORMAT_VERSION))?;
    file.sync()?;
    dir.sync()?;
    Ok(OpenExtent {
        extent: Extent::whole(id, file_bytes),
        file: Arc::new(file),
    })
}
