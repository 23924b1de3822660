//! The real disk, with counters, a quota, and syncs that can be held up or made to fail.

use std::any::Any;
use std::fs;
use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use mq_storage::disk::{Access, Disk, DiskFile, OsDisk};
use parking_lot::Mutex;

use crate::fixture::wait_until;

#[derive(Debug, Default)]
pub(crate) struct Controls {
    pub calls: AtomicU64,
    pub written_bytes: AtomicU64,
    /// Counts the WAL syncs that have begun.
    pub wal_syncs: AtomicU64,
    pub open_files: AtomicU64,
    pub most_open_files: AtomicU64,
    pub hold_wal_syncs: AtomicBool,
    pub fail_wal_syncs: AtomicBool,
    /// Makes syncs return at once, for a test that writes thousands of files and is not about
    /// durability.
    pub skip_syncs: AtomicBool,
    /// As if another program took the space just after it was measured.
    pub refuse_allocations: AtomicBool,
    pub refused_allocations: AtomicU64,
    pub quota: Mutex<Option<u64>>,
    /// The free space is reported as if there were no quota.
    pub hide_quota: AtomicBool,
    /// As on NFS, where the lock of a directory excludes no other host.
    pub skip_directory_locks: AtomicBool,
    /// Counts the file removals that have begun.
    pub removals: AtomicU64,
    /// File removals block once this many have begun.
    pub removal_limit: Mutex<Option<u64>>,
}

#[derive(Clone, Debug)]
pub(crate) struct WatchedDisk {
    pub root: PathBuf,
    pub controls: Arc<Controls>,
}

/// Files that vanish meanwhile count as empty.
pub(crate) fn bytes_under(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .map(|entry| bytes_under(&entry.path()))
            .sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

impl WatchedDisk {
    fn count(&self) -> OsDisk {
        self.controls.calls.fetch_add(1, SeqCst);
        OsDisk
    }

    fn left_of_quota(&self) -> Option<u64> {
        let quota = (*self.controls.quota.lock())?;
        Some(quota.saturating_sub(bytes_under(&self.root)))
    }
}

impl Disk for WatchedDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.count().create_folder(path)
    }

    fn lock_folder(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        if self.controls.skip_directory_locks.load(SeqCst) && path.is_dir() {
            return Ok(Box::new(()));
        }
        self.count().lock_folder(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.count().list(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.count().sync_folder(path)
    }

    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        let free_bytes = self.count().free_bytes(path)?;
        let is_visible = !self.controls.hide_quota.load(SeqCst);
        let left = self.left_of_quota().filter(|_| is_visible);
        Ok(left.unwrap_or(free_bytes))
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let file = self.count().open(path, access)?;
        let open_files = self.controls.open_files.fetch_add(1, SeqCst) + 1;
        self.controls.most_open_files.fetch_max(open_files, SeqCst);
        let is_wal = path.extension().is_some_and(|extension| extension == "wal");
        Ok(Box::new(WatchedFile {
            disk: self.clone(),
            file,
            is_wal,
        }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.count().rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let earlier = self.controls.removals.fetch_add(1, SeqCst);
        wait_until(|| (*self.controls.removal_limit.lock()).is_none_or(|limit| earlier < limit));
        self.count().remove(path)
    }
}

struct WatchedFile {
    disk: WatchedDisk,
    file: Box<dyn DiskFile>,
    is_wal: bool,
}

impl WatchedFile {
    fn count(&self) -> &dyn DiskFile {
        self.disk.count();
        &*self.file
    }

    fn claim(&self, length: u64) -> io::Result<()> {
        let growth = length.saturating_sub(self.file.length()?);
        if growth > 0 && self.disk.left_of_quota().is_some_and(|left| left < growth) {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(())
    }
}

impl DiskFile for WatchedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.count().read_at(buffer, offset)
    }

    fn write_at(&self, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        self.claim(offset + parts.iter().map(|part| part.len() as u64).sum::<u64>())?;
        let written = self.count().write_at(parts, offset)?;
        self.disk
            .controls
            .written_bytes
            .fetch_add(written as u64, SeqCst);
        Ok(written)
    }

    fn length(&self) -> io::Result<u64> {
        self.count().length()
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.count().truncate(length)
    }

    fn allocate(&self, length: u64) -> io::Result<()> {
        if self.disk.controls.refuse_allocations.load(SeqCst) {
            self.disk.controls.refused_allocations.fetch_add(1, SeqCst);
            return Err(ErrorKind::StorageFull.into());
        }
        self.claim(length)?;
        self.count().allocate(length)
    }

    fn sync(&self) -> io::Result<()> {
        let controls = &self.disk.controls;
        let file = self.count();
        if self.is_wal {
            controls.wal_syncs.fetch_add(1, SeqCst);
            wait_until(|| !controls.hold_wal_syncs.load(SeqCst));
            if controls.fail_wal_syncs.load(SeqCst) {
                return Err(io::Error::other("the disk has failed"));
            }
        }
        if controls.skip_syncs.load(SeqCst) {
            Ok(())
        } else {
            file.sync()
        }
    }
}

impl Drop for WatchedFile {
    fn drop(&mut self) {
        self.disk.controls.open_files.fetch_sub(1, SeqCst);
    }
}
