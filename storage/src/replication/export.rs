//! Turns a snapshot into one stream of bytes, for a replica that the log no longer serves.
//!
//! ```text
//! length of the manifest u32 | manifest | each segment that it lists, in its order
//! ```

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;

use crate::attachments::Attachments;
use crate::manifest::Manifest;
use crate::segment::{FileKind, SegmentId};
use crate::{Attachment, Bytes, Error, Result, Snapshot};

const CHUNK_BYTES: u64 = 1 << 20;

pub(super) fn decode_manifest(bytes: &[u8]) -> Result<Manifest> {
    match Manifest::decode(bytes, Path::new("the snapshot"))? {
        Some((manifest, _)) if manifest.wal.is_empty() && manifest.retained.is_empty() => {
            Ok(manifest)
        }
        _ => Err(Error::replication("the snapshot's manifest is damaged")),
    }
}

/// The chunks of a snapshot's stream, each of at most 1 MiB. Getting one reads the disk.
pub struct Export {
    snapshot: Snapshot,
    /// What is left of the manifest, and of each segment.
    head: Bytes,
    segments: VecDeque<(SegmentId, Range<u64>)>,
}

impl Snapshot {
    /// The attachments that had not been released when the snapshot was taken.
    pub fn attachments(&self) -> Result<Vec<Attachment>> {
        let attachments = decode_manifest(self.manifest())?.attachments;
        Ok(attachments.after(Default::default()).cloned().collect())
    }

    /// The snapshot as a stream for [`Log::receive`](super::Log::receive).
    ///
    /// The receiver lacks the attachments that have been released here. So it gets `attachment`
    /// instead of all of them, as that of the snapshot's last commit. It should hold the whole state
    /// that the attachments through that commit add up to. Both then change in one atomic step.
    pub fn export(self, attachment: Bytes) -> Result<Export> {
        let mut manifest = decode_manifest(self.manifest())?;
        manifest.attachments = Attachments::default();
        if !attachment.is_empty() {
            manifest.attachments.push(Attachment {
                commit: self.last().index,
                bytes: attachment,
            });
        }
        let bytes = manifest.encode();
        let segments = manifest
            .segments()
            .map(|(_, segment)| (segment.id, 0..segment.bytes.end));
        Ok(Export {
            snapshot: self,
            head: [&(bytes.len() as u32).to_le_bytes()[..], &bytes]
                .concat()
                .into(),
            segments: segments.collect(),
        })
    }
}

impl Iterator for Export {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Result<Bytes>> {
        if !self.head.is_empty() {
            return Some(Ok(self
                .head
                .split_to(self.head.len().min(CHUNK_BYTES as usize))));
        }
        let (id, left) = self.segments.pop_front()?;
        let end = left.end.min(left.start + CHUNK_BYTES);
        if end < left.end {
            self.segments.push_front((id, end..left.end));
        }
        let chunk = self.snapshot.read(id, left.start..end).transpose();
        Some(chunk.unwrap_or_else(|| {
            let name = id.file_name(FileKind::Records);
            Err(Error::replication(format_args!(
                "the segment {name} is short or missing"
            )))
        }))
    }
}

impl std::fmt::Debug for Export {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Export").field(&self.snapshot).finish()
    }
}
