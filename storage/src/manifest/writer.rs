//! Publishes manifests. It appends an edit, so that a checkpoint costs what has changed, and rewrites
//! the whole manifest once over half of it is outdated.

use foldhash::HashMap;

use super::{FILE_NAMES, Manifest};
use crate::layout::Layout;
use crate::mirror::Mirror;
use crate::{CommitNumber, QueueId, Result};

/// A manifest may exceed twice its necessary size by this much before it is rewritten.
const SLACK_BYTES: usize = 8 << 10;

pub(crate) struct ManifestWriter {
    files: Mirror,
    /// The encoded size of each queue, and the sum of those sizes.
    queue_bytes: HashMap<QueueId, usize>,
    total_queue_bytes: usize,
    /// The last commit whose attachment has been published.
    attached: CommitNumber,
}

impl ManifestWriter {
    /// See [`Mirror::restore`].
    pub(crate) fn restore(layout: &Layout, bytes: &[u8]) -> Result<Self> {
        Ok(Self {
            files: Mirror::restore(&layout.root, FILE_NAMES, bytes)?,
            queue_bytes: HashMap::default(),
            total_queue_bytes: 0,
            attached: CommitNumber::default(),
        })
    }

    /// Makes `manifest` durable. After a shortage, the files still hold the previous one.
    pub(crate) fn publish(&mut self, manifest: &mut Manifest, spare_bytes: u64) -> Result<()> {
        debug_assert!(manifest.is_valid(), "a start would refuse this manifest");
        let Some(length) = self.files.length().filter(|_| manifest.is_published) else {
            return self.rewrite(manifest, spare_bytes);
        };
        let mut edit = Vec::new();
        let changed = manifest.changed.iter().copied();
        manifest.encode_edit(changed, self.attached, &mut edit, |id, bytes| {
            let before = match bytes {
                0 => self.queue_bytes.remove(&id),
                _ => self.queue_bytes.insert(id, bytes),
            };
            self.total_queue_bytes = self.total_queue_bytes + bytes - before.unwrap_or(0);
        });
        let necessary = self.total_queue_bytes + manifest.attachments.bytes() as usize;
        if length + edit.len() > 2 * necessary + SLACK_BYTES {
            return self.rewrite(manifest, spare_bytes);
        }
        match self.files.extend(edit, spare_bytes) {
            Ok(()) => self.note_published(manifest),
            // A rewrite may fit into the space that the files have.
            Err(error) if error.is_shortage() => return self.rewrite(manifest, spare_bytes),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn rewrite(&mut self, manifest: &mut Manifest, spare_bytes: u64) -> Result<()> {
        self.queue_bytes = HashMap::default();
        let bytes = manifest.encode_measuring(|id, bytes| _ = self.queue_bytes.insert(id, bytes));
        self.total_queue_bytes = self.queue_bytes.values().sum();
        self.files.replace(&bytes, spare_bytes)?;
        self.note_published(manifest);
        Ok(())
    }

    fn note_published(&mut self, manifest: &mut Manifest) {
        manifest.changed.clear();
        manifest.is_published = true;
        self.attached = manifest.attachments.last();
    }
}
