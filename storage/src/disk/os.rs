//! The operating system's file system.

use std::any::Any;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, IoSlice};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

use super::{Access, Disk, DiskFile};

/// The free space assumed for a file system that reports no size, as many FUSE drivers do: 1 PiB.
const UNKNOWN_FREE_BYTES: u64 = 1 << 50;

/// The operating system's file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(path)
    }

    fn lock_folder(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        // NFS grants an exclusive lock only on a file that is open for writing. A process without
        // write permission takes a shared lock, which still excludes every writer.
        let (file, exclusive) = match File::options().read(true).write(true).open(path) {
            Ok(file) => (file, true),
            Err(error) => match error.kind() {
                ErrorKind::IsADirectory => (File::open(path)?, true),
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                    (File::open(path)?, false)
                }
                _ => return Err(error),
            },
        };
        if exclusive {
            fs2::FileExt::try_lock_exclusive(&file)?;
        } else {
            fs2::FileExt::try_lock_shared(&file)?;
        }
        Ok(Box::new(LockGuard(file)))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn free_bytes(&self, path: &Path) -> io::Result<u64> {
        match rustix::fs::statvfs(path).map_err(io::Error::from) {
            Ok(stats) if stats.f_blocks == 0 => Ok(UNKNOWN_FREE_BYTES),
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(UNKNOWN_FREE_BYTES),
            stats => stats.map(|stats| stats.f_bavail.saturating_mul(stats.f_frsize)),
        }
    }

    #[cfg(target_os = "linux")]
    fn open_volume(&self, path: &Path) -> io::Result<Option<Box<dyn super::Volume>>> {
        Ok(super::volume::OsVolume::open(path)?.map(|volume| Box::new(volume) as _))
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(access != Access::Read)
            .create(access == Access::Create)
            .mode(0o600);
        Ok(Box::new(OsFile {
            file: options.open(path)?,
            #[cfg(target_os = "linux")]
            direct: Default::default(),
        }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }
}

struct LockGuard(File);

impl Drop for LockGuard {
    /// Closing is not enough: a child process that is being spawned holds a copy of the descriptor.
    fn drop(&mut self) {
        let _ = fs2::FileExt::unlock(&self.0);
    }
}

struct OsFile {
    file: File,
    #[cfg(target_os = "linux")]
    direct: super::direct::Direct,
}

impl DiskFile for OsFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }

    #[cfg(target_os = "linux")]
    #[expect(
        unsafe_code,
        reason = "a mapping is only sound while the file stays as it is"
    )]
    fn map(&self) -> Option<bytes::Bytes> {
        // SAFETY: the caller holds the directory's lock, so no store writes to the file, and the
        // caller drops the mapping before it changes the file itself.
        let mapping = unsafe { memmap2::Mmap::map(&self.file) }.ok()?;
        // Fault the pages in now. A bad sector then fails this call, instead of raising SIGBUS
        // later.
        mapping.advise(memmap2::Advice::PopulateRead).ok()?;
        Some(bytes::Bytes::from_owner(mapping))
    }

    fn write_at(&self, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        Ok(rustix::io::pwritev(&self.file, parts, offset)?)
    }

    #[cfg(target_os = "linux")]
    fn write_uncached_at(&self, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let written = self.direct.write_at(&self.file, parts, offset);
        written.unwrap_or_else(|| self.write_at(parts, offset))
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.file.set_len(length)
    }

    fn allocate(&self, length: u64) -> io::Result<()> {
        // Not fs2's `allocate`, which reads `errno` after a call that does not set it.
        let flags = rustix::fs::FallocateFlags::empty();
        Ok(rustix::io::retry_on_intr(|| {
            rustix::fs::fallocate(&self.file, flags, 0, length)
        })?)
    }

    #[cfg(target_os = "linux")]
    fn evict(&self) {
        _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
    }

    #[cfg(target_os = "linux")]
    #[expect(unsafe_code, reason = "no safe wrapper offers this system call")]
    fn start_sync(&self) {
        use std::os::fd::AsRawFd;
        // SAFETY: the call takes no pointer, and the descriptor is open for as long as `self` is.
        // Without a WAIT flag it consumes no write error, so the sync still reports any.
        unsafe { libc::sync_file_range(self.file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
