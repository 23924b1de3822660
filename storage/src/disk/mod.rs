//! The file system interface of a store.
//!
//! All of a store's I/O goes through [`Disk`], so that a test can run the real engine on a disk
//! that is slow, is full, or loses unsynced writes.

#[cfg(target_os = "linux")]
mod direct;
mod directory;
mod os;
#[cfg(target_os = "linux")]
mod volume;

use std::any::Any;
use std::fmt::Debug;
use std::io::{self, IoSlice};
use std::path::Path;

use bytes::Bytes;

pub(crate) use directory::{Directory, File, FileSystem};
pub use os::OsDisk;

/// A buffer of at least this size is written with direct I/O from where it is, if its address and
/// its place in the file are aligned alike.
pub(crate) const ALIGNED_WRITE_BYTES: usize = 2 << 20;

/// A file system. A change to a directory survives a power cut only once that directory is synced.
pub trait Disk: Debug + Send + Sync + 'static {
    /// Creates one directory, which only its owner can access.
    fn create_folder(&self, path: &Path) -> io::Result<()>;

    /// Locks a directory, or one file in it, until the returned value is dropped. It creates
    /// nothing, and fails with [`io::ErrorKind::WouldBlock`] if the path is locked already.
    fn lock_folder(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>>;

    /// The names in a directory, in any order.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;

    /// Makes the creations, renames and removals in a directory durable.
    #[track_caller]
    fn sync_folder(&self, path: &Path) -> io::Result<()>;

    /// The bytes that can still be written under `path`; a very large number if that is unknown.
    fn free_bytes(&self, path: &Path) -> io::Result<u64>;

    /// Opens the whole file system that holds a directory; `None` if no single call can sync it and
    /// report every failure.
    fn open_volume(&self, _path: &Path) -> io::Result<Option<Box<dyn Volume>>> {
        Ok(None)
    }

    /// Opens a file.
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>>;

    /// Renames a file within its directory, atomically, replacing any file of the new name.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
}

/// A whole file system. One sync of it costs far less than a sync of each of many small files.
pub trait Volume: Send + Sync {
    /// Makes the contents and the length of every file durable. Fails if any write has failed since
    /// the volume was opened.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
}

/// What a file is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// To read a file that exists.
    Read,
    /// To read and write a file that exists.
    Write,
    /// To read and write a file, which is created if it does not exist.
    Create,
}

/// An open file. Its contents and length survive a power cut only once it is synced.
pub trait DiskFile: Send + Sync {
    /// Reads some bytes, and returns how many: 0 at the end of the file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Maps the whole file into memory, if the disk supports that. Only [`offline`](crate::offline)
    /// calls this, and it drops the mapping before anything writes to the file.
    fn map(&self) -> Option<Bytes> {
        None
    }

    /// Writes some of the bytes in `parts`, and returns how many.
    fn write_at(&self, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize>;

    /// Like [`write_at`](Self::write_at), but may bypass the page cache. The bytes are synced next
    /// and not read again soon, and are nearly always whole 4 KiB blocks.
    fn write_uncached_at(&self, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        self.write_at(parts, offset)
    }

    /// The file's length.
    fn length(&self) -> io::Result<u64>;

    /// Truncates the file to `length`.
    fn truncate(&self, length: u64) -> io::Result<()>;

    /// Makes the file at least `length` bytes long, with disk space allocated for all of it.
    fn allocate(&self, length: u64) -> io::Result<()>;

    /// Drops the file's synced pages from any cache, so that the next read reaches the disk.
    fn evict(&self) {}

    /// Starts writeback, so that a later sync waits less. It guarantees nothing.
    fn start_sync(&self) {}

    /// Makes the file's contents and length durable.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
}
