//! Where things are in a store's folder.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::disk::{File, Folder};
use crate::{Error, Options, QueueId, Result};

const COPY_CHUNK_BYTES: usize = 1 << 20;

/// An empty file that exists from a clean stop to the next start. A bit in the manifest would not do:
/// a crash can tear one copy while the other says "stopped", just as damage would.
const STOP_MARK: &str = "stopped";

#[derive(Clone)]
pub(crate) struct Layout {
    /// Holds the manifests, the reserve, and the folders below. Other names in it are the caller's.
    pub root: Folder,
    pub wal: Folder,
    /// The segments of durable queues.
    pub queues: Folder,
    /// The segments of transient queues.
    pub scratch: Folder,
    /// Copies of damaged bytes. The store never reads or removes them.
    pub quarantine: Folder,
}

impl Layout {
    pub(crate) fn new(path: &Path, options: &Options) -> Result<Self> {
        let root = Folder::new(options.disk.clone(), path)?;
        let [wal, queues, scratch, quarantine] =
            ["wal", "queues", "scratch", "quarantine"].map(|name| root.child(name));
        Ok(Self {
            root,
            wal,
            queues,
            scratch,
            quarantine,
        })
    }

    pub(crate) fn segments_of(&self, queue: QueueId) -> &Folder {
        if queue.is_durable() {
            &self.queues
        } else {
            &self.scratch
        }
    }

    /// Creates the subfolders, and makes all of the root's entries durable.
    pub(crate) fn establish(&self) -> Result<()> {
        [&self.wal, &self.queues, &self.scratch, &self.quarantine]
            .into_iter()
            .try_for_each(Folder::create)?;
        self.root.sync()
    }

    /// Says that no write is unfinished and the log is empty. Losing the mark only makes a check
    /// more lenient, so it needs no sync.
    pub(crate) fn mark_stopped(&self) -> Result<()> {
        self.root.create_file(STOP_MARK).map(drop)
    }

    /// The caller syncs the root before it changes anything else.
    pub(crate) fn unmark_stopped(&self) -> Result<()> {
        self.root.remove(STOP_MARK)
    }

    pub(crate) fn is_marked_stopped(&self) -> Result<bool> {
        Ok(self.root.list()?.iter().any(|name| name == STOP_MARK))
    }

    /// Makes the way to a new store durable.
    pub(crate) fn sync_ancestors(&self) -> Result<()> {
        for folder in std::iter::successors(self.root.parent(), Folder::parent) {
            match folder.sync() {
                // We made no folder in one that we may not read, or that cannot be written at all.
                Err(Error::Io { cause, .. })
                    if matches!(
                        cause.kind(),
                        ErrorKind::PermissionDenied
                            | ErrorKind::ReadOnlyFilesystem
                            | ErrorKind::InvalidInput
                    ) => {}
                other => other?,
            }
        }
        Ok(())
    }

    /// Saves a durable copy of a part of a file; `None` if the file ends before that part.
    pub(crate) fn quarantine(
        &self,
        file: &File,
        salt: u64,
        bytes: Range<u64>,
    ) -> Result<Option<PathBuf>> {
        let end = bytes.end.min(file.length()?);
        if bytes.start >= end {
            return Ok(None);
        }
        let source = file.path().file_name().unwrap_or_default().display();
        let copy = self
            .quarantine
            .create_file(&format!("{source}.{salt:016x}.{}", bytes.start))?;
        for offset in (bytes.start..end).step_by(COPY_CHUNK_BYTES) {
            let chunk = file.read(offset, COPY_CHUNK_BYTES.min((end - offset) as usize))?;
            copy.write(offset - bytes.start, &chunk)?;
        }
        copy.sync()?;
        self.quarantine.sync()?;
        Ok(Some(copy.path().to_owned()))
    }

    pub(crate) fn needs_repair(
        &self,
        path: &Path,
        offset: u64,
        problem: impl Into<String>,
    ) -> Error {
        let folder = self.root.path().to_owned();
        Error::NeedsRepair {
            folder,
            path: path.to_owned(),
            offset,
            problem: problem.into(),
        }
    }
}
