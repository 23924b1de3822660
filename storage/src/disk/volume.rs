//! Syncs a whole file system, with `syncfs`.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{fstatfs, syncfs};

use super::Volume;

/// The `f_type` of ext4, XFS and Btrfs. On others, such as most FUSE drivers, `syncfs` can return
/// before the data is durable.
const FILE_SYSTEMS: [u32; 3] = [0xEF53, 0x5846_5342, 0x9123_683E];
/// Before this release of Linux, `syncfs` does not report every failure.
const KERNEL: [u32; 2] = [5, 17];

pub(super) struct OsVolume(File);

impl OsVolume {
    pub(super) fn open(path: &Path) -> io::Result<Option<Self>> {
        let directory = File::open(path)?;
        let kind = fstatfs(&directory)?.f_type as u32;
        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let release = release
            .split(['.', '-'])
            .map_while(|part| part.parse::<u32>().ok());
        let is_reliable = FILE_SYSTEMS.contains(&kind) && release.ge(KERNEL);
        Ok(is_reliable.then_some(Self(directory)))
    }
}

impl Volume for OsVolume {
    fn sync(&self) -> io::Result<()> {
        syncfs(&self.0)?;
        // Without a journal, ext4 writes the inodes after it has flushed the drive's cache. This
        // flushes the cache again.
        self.0.sync_all()
    }
}
