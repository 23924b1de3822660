//! Directories and files on a [`Disk`]. These wrappers retry short reads and writes, and add the
//! path to each error.

use std::any::Any;
use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::{Access, Disk, DiskFile, Volume};
use crate::error::{READ, SYNC};
use crate::{Error, Result};

/// A read's length may come from disk, and is then untrusted. A read longer than this is capped at
/// the file's length before its buffer is allocated.
const UNMEASURED_READ_BYTES: usize = 2 << 20;

fn failed<'a>(operation: &'static str, path: &'a Path) -> impl FnOnce(io::Error) -> Error + 'a {
    move |cause| Error::Io {
        operation,
        path: path.to_owned(),
        cause: Arc::new(cause),
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[derive(Clone)]
pub(crate) struct Directory {
    disk: Arc<dyn Disk>,
    path: PathBuf,
}

impl Directory {
    pub(crate) fn new(disk: Arc<dyn Disk>, path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).map_err(failed("resolve", path))?;
        Ok(Self { disk, path })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        Self {
            disk: self.disk.clone(),
            path: self.path.join(name),
        }
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        Some(Self {
            disk: self.disk.clone(),
            path: self.path.parent()?.to_owned(),
        })
    }

    /// Creates the directory and any missing ancestors. Syncs nothing.
    pub(crate) fn create(&self) -> Result<()> {
        let mut result = self.disk.create_folder(&self.path);
        if let (Err(error), Some(parent)) = (&result, self.parent())
            && error.kind() == ErrorKind::NotFound
        {
            parent.create()?;
            result = self.disk.create_folder(&self.path);
        }
        match result {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            other => other.map_err(failed("create", &self.path)),
        }
    }

    pub(crate) fn lock(&self) -> Result<Box<dyn Any + Send + Sync>> {
        let guard = self.disk.lock_folder(&self.path);
        guard.map_err(|error| self.lock_error(&self.path, error))
    }

    /// Locks a file; `None` if it is missing.
    pub(crate) fn lock_file(&self, name: &str) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        let path = self.path.join(name);
        unless_missing(self.disk.lock_folder(&path)).map_err(|error| self.lock_error(&path, error))
    }

    fn lock_error(&self, path: &Path, error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::WouldBlock => Error::Locked(self.path.clone()),
            _ => failed("lock", path)(error),
        }
    }

    /// The sorted names in the directory; none if it is missing.
    pub(crate) fn list(&self) -> Result<Vec<String>> {
        let names =
            unless_missing(self.disk.list(&self.path)).map_err(failed("list", &self.path))?;
        let mut names = names.unwrap_or_default();
        names.sort_unstable();
        Ok(names)
    }

    #[track_caller]
    pub(crate) fn sync(&self) -> Result<()> {
        self.disk
            .sync_folder(&self.path)
            .map_err(failed(SYNC, &self.path))
    }

    pub(crate) fn free_bytes(&self) -> Result<u64> {
        self.disk
            .free_bytes(&self.path)
            .map_err(failed("measure the free space of", &self.path))
    }

    /// The file system that holds the directory; `None` if it cannot be synced as a whole.
    pub(crate) fn file_system(&self) -> Result<Option<FileSystem>> {
        let path = self.path.clone();
        let inner = self
            .disk
            .open_volume(&path)
            .map_err(failed("open", &path))?;
        Ok(inner.map(|inner| FileSystem { inner, path }))
    }

    /// Opens a file; `None` if it is missing.
    pub(crate) fn open(&self, name: &str, access: Access) -> Result<Option<File>> {
        let path = self.path.join(name);
        let inner = unless_missing(self.disk.open(&path, access)).map_err(failed("open", &path))?;
        Ok(inner.map(|inner| File { inner, path }))
    }

    /// Opens a file, and creates it if it is missing.
    pub(crate) fn create_file(&self, name: &str) -> Result<File> {
        let path = self.path.join(name);
        let inner = self
            .disk
            .open(&path, Access::Create)
            .map_err(failed("create", &path))?;
        Ok(File { inner, path })
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> Result<()> {
        let from = self.path.join(from);
        self.disk
            .rename(&from, &self.path.join(to))
            .map_err(failed("rename", &from))
    }

    /// Removes a file, if it is there.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        unless_missing(self.disk.remove(&path))
            .map(drop)
            .map_err(failed("remove", &path))
    }
}

pub(crate) struct FileSystem {
    inner: Box<dyn Volume>,
    path: PathBuf,
}

impl FileSystem {
    #[track_caller]
    pub(crate) fn sync(&self) -> Result<()> {
        self.inner.sync().map_err(failed(SYNC, &self.path))
    }
}

pub(crate) struct File {
    inner: Box<dyn DiskFile>,
    path: PathBuf,
}

impl File {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Reads `length` bytes, or fewer if the file ends first.
    pub(crate) fn read(&self, offset: u64, mut length: usize) -> Result<Vec<u8>> {
        if length > UNMEASURED_READ_BYTES {
            length = (length as u64).min(self.length()?.saturating_sub(offset)) as usize;
        }
        let mut bytes = vec![0; length];
        let mut filled = 0;
        while filled < length {
            match self
                .inner
                .read_at(&mut bytes[filled..], offset + filled as u64)
            {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(failed(READ, &self.path)(error)),
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    pub(crate) fn read_whole(&self) -> Result<Vec<u8>> {
        self.read(0, self.length()? as usize)
    }

    /// The whole file, memory-mapped if possible. Nothing may write to the file meanwhile.
    pub(crate) fn view(&self) -> Result<Bytes> {
        self.inner
            .map()
            .map_or_else(|| self.read_whole().map(Bytes::from), Ok)
    }

    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write_parts(offset, &mut [IoSlice::new(bytes)])
    }

    pub(crate) fn write_parts(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> Result<()> {
        self.write_all(offset, parts, |parts, at| self.inner.write_at(parts, at))
    }

    /// Writes past the page cache. Use it for bytes that are synced next and not read again soon.
    pub(crate) fn write_uncached(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> Result<()> {
        self.write_all(offset, parts, |parts, at| {
            self.inner.write_uncached_at(parts, at)
        })
    }

    fn write_all(
        &self,
        mut offset: u64,
        mut parts: &mut [IoSlice<'_>],
        write: impl Fn(&[IoSlice<'_>], u64) -> io::Result<usize>,
    ) -> Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            match write(parts, offset) {
                Ok(0) => return Err(failed("write", &self.path)(ErrorKind::WriteZero.into())),
                Ok(written) => {
                    offset += written as u64;
                    IoSlice::advance_slices(&mut parts, written);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(failed("write", &self.path)(error)),
            }
        }
        Ok(())
    }

    /// Writes zeroes over a part of the file.
    pub(crate) fn zero(&self, bytes: std::ops::Range<u64>) -> Result<()> {
        // Write in pieces and bypass the page cache, so that no WAL sync waits behind the whole
        // range.
        static ZEROES: [u8; 256 << 10] = [0; 256 << 10];
        for offset in bytes.clone().step_by(ZEROES.len()) {
            let piece = &ZEROES[..ZEROES.len().min((bytes.end - offset) as usize)];
            self.write_uncached(offset, &mut [IoSlice::new(piece)])?;
        }
        Ok(())
    }

    pub(crate) fn length(&self) -> Result<u64> {
        self.inner.length().map_err(failed("measure", &self.path))
    }

    pub(crate) fn truncate(&self, length: u64) -> Result<()> {
        self.inner
            .truncate(length)
            .map_err(failed("truncate", &self.path))
    }

    /// Grows the file to `length` and allocates its blocks, so that writes within that length
    /// cannot run out of space.
    pub(crate) fn allocate(&self, length: u64) -> Result<()> {
        let present = self.length()?;
        if present >= length {
            return Ok(());
        }
        match self.inner.allocate(length) {
            Err(error) if error.kind() == ErrorKind::Unsupported => self.zero(present..length),
            other => other.map_err(failed("allocate", &self.path)),
        }
    }

    pub(crate) fn evict(&self) {
        self.inner.evict();
    }

    pub(crate) fn start_sync(&self) {
        self.inner.start_sync();
    }

    #[track_caller]
    pub(crate) fn sync(&self) -> Result<()> {
        self.inner.sync().map_err(failed(SYNC, &self.path))
    }
}
