//! The segments with unsynced writes. They must be synced before a manifest refers to those writes.

use crate::Result;
use crate::disk::{File, FileSystem};

/// How many written files may stay open to be synced together, which lets their I/O overlap. For
/// more, one sync of the whole file system is cheaper, though it also waits for what other programs
/// have written.
const MAX_OPEN_FILES: usize = 32;

pub(super) struct Unsynced {
    files: Vec<File>,
    file_system: Option<FileSystem>,
    /// Written files have been closed, so only a sync of the file system covers them.
    has_closed_files: bool,
}

impl Unsynced {
    pub(super) fn new(file_system: Option<FileSystem>) -> Self {
        Self {
            files: Vec::new(),
            file_system,
            has_closed_files: false,
        }
    }

    pub(super) fn add(&mut self, file: File) -> Result<()> {
        self.files.push(file);
        if self.files.len() < MAX_OPEN_FILES {
            return Ok(());
        }
        if self.file_system.is_none() {
            return self.sync_all();
        }
        self.files.clear();
        self.has_closed_files = true;
        Ok(())
    }

    pub(super) fn sync_all(&mut self) -> Result<()> {
        let files = std::mem::take(&mut self.files);
        if std::mem::take(&mut self.has_closed_files)
            && let Some(file_system) = &self.file_system
        {
            return file_system.sync();
        }
        files.iter().for_each(File::start_sync);
        files.iter().try_for_each(|file| file.sync())
    }
}
