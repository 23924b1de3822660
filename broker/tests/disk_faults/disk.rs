//! A disk of limited size that fails or stalls on request, and knows what of the log has been synced.

use std::any::Any;
use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mq_storage::disk::{Access, Disk, DiskFile, OsDisk};
use parking_lot::{Condvar, Mutex};

/// The subdirectory that holds the log.
pub(crate) const LOG: &str = "wal";
/// The subdirectory that holds the queue files.
pub(crate) const QUEUES: &str = "queues";
const CATALOG_FILES: [&str; 2] = ["catalog.sqlite", "catalog.sqlite-wal"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Write,
    Sync,
}

/// An operation that fails on the files of one subdirectory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    pub operation: Operation,
    pub directory: &'static str,
    pub error: ErrorKind,
    /// The disk works again afterwards, so that a second try would seem to succeed.
    pub once: bool,
}

#[derive(Debug, Default)]
struct State {
    capacity: Option<u64>,
    fault: Option<Fault>,
    log_syncs: usize,
    /// The delay that is added to each sync of a file.
    sync_delay: Duration,
    /// While this is set, no sync of the log completes.
    holds_syncs: bool,
    held_syncs: usize,
    /// What has been written to each log file since its last sync.
    unsynced: HashMap<PathBuf, Vec<u8>>,
}

/// The real disk under one directory, with faults added. Clones share them.
#[derive(Clone, Debug)]
pub(crate) struct FaultyDisk {
    root: PathBuf,
    state: Arc<Mutex<State>>,
    released: Arc<Condvar>,
}

impl FaultyDisk {
    pub(crate) fn new(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            state: Arc::default(),
            released: Arc::default(),
        }
    }

    /// The length of all files together, but for those of SQLite, which does not use this disk.
    pub(crate) fn used_bytes(&self) -> u64 {
        let catalog = CATALOG_FILES.map(|name| self.root.join(name));
        let files = files_under(&self.root).into_iter();
        let files = files.filter(|path| !catalog.contains(path));
        files.flat_map(fs::metadata).map(|file| file.len()).sum()
    }

    /// Leaves room for so many bytes more than are used now.
    pub(crate) fn leave_free(&self, bytes: u64) {
        self.state.lock().capacity = Some(self.used_bytes() + bytes);
    }

    pub(crate) fn set_fault(&self, fault: Option<Fault>) {
        self.state.lock().fault = fault;
    }

    pub(crate) fn slow_syncs_by(&self, delay: Duration) {
        self.state.lock().sync_delay = delay;
    }

    pub(crate) fn hold_syncs(&self, holds: bool) {
        self.state.lock().holds_syncs = holds;
        self.released.notify_all();
    }

    pub(crate) fn is_holding_a_sync(&self) -> bool {
        self.state.lock().held_syncs > 0
    }

    /// How many syncs of log files have completed.
    pub(crate) fn log_syncs(&self) -> usize {
        self.state.lock().log_syncs
    }

    /// Whether the log has taken these bytes, and a power cut could still take them back.
    pub(crate) fn is_unsynced(&self, bytes: &[u8]) -> bool {
        let state = self.state.lock();
        let mut written = state.unsynced.values();
        written.any(|written| find(written, bytes).is_some())
    }

    fn room(&self) -> u64 {
        let capacity = self.state.lock().capacity;
        capacity.map_or(1 << 40, |bytes| bytes.saturating_sub(self.used_bytes()))
    }
}

/// Every file under a directory. One that is being removed may or may not be listed.
pub(crate) fn files_under(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).expect("the directory can be listed");
    let files = |path: PathBuf| {
        if path.is_dir() {
            files_under(&path)
        } else {
            vec![path]
        }
    };
    entries
        .flatten()
        .flat_map(|entry| files(entry.path()))
        .collect()
}

/// Where `wanted` first occurs in `bytes`.
pub(crate) fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes
        .windows(wanted.len())
        .position(|window| window == wanted)
}

impl Disk for FaultyDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        OsDisk.create_folder(path)
    }

    fn lock_folder(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        OsDisk.lock_folder(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        OsDisk.list(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        OsDisk.sync_folder(path)
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(self.room())
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(FaultyFile {
            file: OsDisk.open(path, access)?,
            path: path.to_owned(),
            disk: self.clone(),
        }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        OsDisk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        OsDisk.remove(path)
    }
}

struct FaultyFile {
    file: Box<dyn DiskFile>,
    path: PathBuf,
    disk: FaultyDisk,
}

impl FaultyFile {
    fn is_in(&self, directory: &str) -> bool {
        self.path
            .parent()
            .is_some_and(|path| path.ends_with(directory))
    }

    fn check_fault(&self, operation: Operation) -> io::Result<()> {
        let mut state = self.disk.state.lock();
        match state.fault {
            Some(fault) if fault.operation == operation && self.is_in(fault.directory) => {
                state.fault.take_if(|fault| fault.once);
                Err(io::Error::new(fault.error, "injected fault"))
            }
            _ => Ok(()),
        }
    }

    fn check_room(&self, length: u64) -> io::Result<()> {
        let growth = length.saturating_sub(self.file.length()?);
        if growth > 0 && growth > self.disk.room() {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(())
    }
}

impl DiskFile for FaultyFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }

    fn write_at(&self, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let bytes = parts
            .iter()
            .map(|part| &**part)
            .collect::<Vec<_>>()
            .concat();
        self.check_fault(Operation::Write)?;
        self.check_room(offset + bytes.len() as u64)?;
        let written = self.file.write_at(parts, offset)?;
        if self.is_in(LOG) {
            let mut state = self.disk.state.lock();
            let unsynced = state.unsynced.entry(self.path.clone()).or_default();
            unsynced.extend_from_slice(&bytes[..written]);
        }
        Ok(written)
    }

    fn length(&self) -> io::Result<u64> {
        self.file.length()
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.file.truncate(length)
    }

    fn allocate(&self, length: u64) -> io::Result<()> {
        self.check_room(length)?;
        self.file.allocate(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.check_fault(Operation::Sync)?;
        let delay = self.disk.state.lock().sync_delay;
        std::thread::sleep(delay);
        self.file.sync()?;
        if self.is_in(LOG) {
            let mut state = self.disk.state.lock();
            state.held_syncs += 1;
            self.disk
                .released
                .wait_while(&mut state, |state| state.holds_syncs);
            state.held_syncs -= 1;
            state.log_syncs += 1;
            state.unsynced.remove(&self.path);
        }
        Ok(())
    }
}
