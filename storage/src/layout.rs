//! The layout of a store's directory.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::disk::{Directory, File};
use crate::{Error, Options, QueueId, Result};

const COPY_CHUNK_BYTES: usize = 1 << 20;

/// An empty file that exists from a clean stop to the next start. A flag in the manifest would be
/// ambiguous: a crash can tear one copy while the other says "stopped", which looks the same as
/// damage.
const STOP_MARK: &str = "stopped";

#[derive(Clone)]
pub(crate) struct Layout {
    /// Holds the manifests, the reserve file and the subdirectories. The caller may use other names
    /// in it.
    pub root: Directory,
    pub wal: Directory,
    /// The segments of durable queues.
    pub queues: Directory,
    /// The segments of transient queues.
    pub scratch: Directory,
    /// Copies of damaged bytes. The store never reads or removes them.
    pub quarantine: Directory,
}

impl Layout {
    pub(crate) fn new(path: &Path, options: &Options) -> Result<Self> {
        let root = Directory::new(options.disk.clone(), path)?;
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

    pub(crate) fn segments_of(&self, queue: QueueId) -> &Directory {
        if queue.is_durable() {
            &self.queues
        } else {
            &self.scratch
        }
    }

    /// Creates the subdirectories, and makes all of the root's entries durable.
    pub(crate) fn create_dirs(&self) -> Result<()> {
        [&self.wal, &self.queues, &self.scratch, &self.quarantine]
            .into_iter()
            .try_for_each(Directory::create)?;
        self.root.sync()
    }

    /// Records that no write is unfinished and the WAL is empty. The mark needs no sync, because
    /// losing it only makes an offline check more lenient.
    pub(crate) fn mark_stopped(&self) -> Result<()> {
        self.root.create_file(STOP_MARK).map(drop)
    }

    /// The caller must sync the root directory before it changes anything else.
    pub(crate) fn unmark_stopped(&self) -> Result<()> {
        self.root.remove(STOP_MARK)
    }

    pub(crate) fn is_marked_stopped(&self) -> Result<bool> {
        Ok(self.root.list()?.iter().any(|name| name == STOP_MARK))
    }

    /// Syncs every ancestor directory, so that the path to a new store is durable.
    pub(crate) fn sync_ancestors(&self) -> Result<()> {
        for dir in std::iter::successors(self.root.parent(), Directory::parent) {
            match dir.sync() {
                // The store cannot have created an entry in a directory that is unreadable or
                // read-only.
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

    /// Saves a durable copy of a range of a file, and returns its path; `None` if the file ends
    /// before that range.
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
        // An operator may have moved the whole folder away.
        self.quarantine.create()?;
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

    /// Leaves an empty file in the quarantine for bytes of which no copy is left, so that their loss is
    /// still known after a restart. It holds no data, so it needs no sync, and a full disk is no error.
    pub(crate) fn mark_missing(&self, source: &str, offset: u64) -> Result<()> {
        let create = |()| {
            self.quarantine
                .create_file(&format!("{source}.missing.{offset}"))
        };
        match self.quarantine.create().and_then(create) {
            Err(error) if error.is_shortage() => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    pub(crate) fn needs_repair(
        &self,
        path: &Path,
        offset: u64,
        problem: impl Into<String>,
    ) -> Error {
        Error::NeedsRepair {
            folder: self.root.path().to_owned(),
            path: path.to_owned(),
            offset,
            problem: problem.into(),
        }
    }
}
