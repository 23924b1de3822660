//! The write-ahead log, which all queues share.
//!
//! It lives in a ring of files that are written over again and again, so that a sync changes no
//! metadata. The manifest lists the ring in advance, as [`Extent`]s: a file that goes missing is
//! noticed, and reusing one takes nothing but a new salt.

mod group;
mod replay;
mod ring;
pub(crate) mod salvage;
mod writer;

use std::sync::Arc;

use bytes::{Buf, BufMut};

pub(crate) use group::Frame;
pub(crate) use replay::{Replayed, replay};
pub(crate) use ring::{Boundary, Ring};
pub(crate) use writer::{Entry, Room, Writer};

use crate::Result;
use crate::disk::{File, Folder};
use crate::format::{self, BLOCK_BYTES, Magic, Malformed};

const MAGIC: &Magic = b"mq-walog";

/// Names a log file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WalFileId(pub u64);

impl WalFileId {
    pub(crate) fn file_name(self) -> String {
        format!("{:016x}.wal", self.0)
    }

    pub(crate) fn from_file_name(name: &str) -> Option<Self> {
        let id = Self(format::id_in_name(name)?);
        (id.file_name() == name).then_some(id)
    }
}

/// A stretch of a log file under one salt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub file: WalFileId,
    pub salt: u64,
    /// Where its first group is.
    pub start: u64,
    /// No group starts here or later. This is the file's size, unless a recovery closed the extent.
    pub end: u64,
    /// The size that the file was created with.
    pub file_bytes: u64,
}

impl Extent {
    /// All of a file but its label, under a new salt.
    pub(crate) fn whole(file: WalFileId, file_bytes: u64) -> Self {
        Self {
            file,
            salt: format::new_salt(),
            start: BLOCK_BYTES,
            end: file_bytes,
            file_bytes,
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        for field in [
            self.file.0,
            self.salt,
            self.start,
            self.end,
            self.file_bytes,
        ] {
            out.put_u64_le(field);
        }
    }

    pub(crate) fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        let mut field = || input.try_get_u64_le();
        Ok(Self {
            file: WalFileId(field()?),
            salt: field()?,
            start: field()?,
            end: field()?,
            file_bytes: field()?,
        })
    }
}

/// An extent with its file open.
#[derive(Clone)]
pub(crate) struct OpenExtent {
    pub extent: Extent,
    pub file: Arc<File>,
}

/// What a log file starts with.
fn label(id: WalFileId) -> Vec<u8> {
    format::wrap(MAGIC, |out| out.put_u64_le(id.0))
}

/// Which log file this is by its own word; `None` if its label is damaged.
pub(crate) fn read_label(file: &File) -> Result<Option<WalFileId>> {
    let start = file.read(0, BLOCK_BYTES as usize)?;
    let body = format::unwrap(MAGIC, &start, file.path())?;
    Ok(body
        .and_then(|mut body| body.try_get_u64_le().ok())
        .map(WalFileId))
}

/// Creates a durable log file. It is written through, because a sync into space that was only
/// allocated has to commit metadata too.
pub(crate) fn create_file(folder: &Folder, id: WalFileId, file_bytes: u64) -> Result<OpenExtent> {
    let file_bytes = file_bytes
        .next_multiple_of(BLOCK_BYTES)
        .max(2 * BLOCK_BYTES);
    let file = folder.create_file(&id.file_name())?;
    file.zero(0..file_bytes)?;
    file.write(0, &label(id))?;
    file.sync()?;
    folder.sync()?;
    Ok(OpenExtent {
        extent: Extent::whole(id, file_bytes),
        file: Arc::new(file),
    })
}
