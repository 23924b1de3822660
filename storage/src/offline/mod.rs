//! Checks, reads, repairs and compacts a store that is not open. `mq-fsck` is built on this.
//!
//! ```
//! use mq_storage::offline::ClosedStore;
//! # let dir = tempfile::tempdir()?;
//! # mq_storage::Store::open(&dir)?.queue("jobs")?.push("resize 1.png")?;
//!
//! let store = ClosedStore::lock(&dir, Default::default())?;
//! let checked = store.check(&())?;
//! for finding in checked.findings() {
//!     println!("{}: {}", finding.path.display(), finding.problem);
//! }
//! assert_eq!(checked.queues()[0].live, 1);
//! checked.repair(&[], &())?; // Harmless in a healthy store.
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod check;
mod compact;
mod evidence;
mod finding;
mod lane;
mod repair;
mod scan;
mod segment_files;
mod wal_check;

use std::fmt;
use std::path::Path;

pub use check::CheckedStore;
pub use finding::{Cost, Finding, LaneReport, QueueReport};

use crate::disk::{Access, Directory, File};
use crate::layout::Layout;
use crate::lock::Lock;
use crate::manifest::{FILE_NAMES, Manifest};
use crate::segment::{FileHeader, SegmentId};
use crate::wal::{self, WalFileId};
use crate::{Options, QueueId, Result, Store};

/// Computes a record's contribution to the [tallies](crate::LaneStatus::tally) of its queue. It
/// takes the record's lane number, payload and attempt count, and returns pairs of a lane number
/// and the amount to add.
pub type TallyFn = fn(u16, &[u8], u32) -> Vec<(u16, u64)>;

/// Callbacks through which the program that owns a store assists a check or a repair. `()`
/// implements it with the defaults.
pub trait Owner: Sync {
    /// Returns a queue's name. Called if the store has lost that name.
    fn name_of(&self, _queue: QueueId) -> Option<String> {
        None
    }

    /// Returns the function that computes the [tallies](crate::LaneStatus::tally), if they are sums
    /// over records. A repair uses it to recount each queue in which records were lost or came
    /// back.
    fn tally_fn(&self) -> Option<TallyFn> {
        None
    }

    /// Called after each segment is verified, from any thread, with that segment's size and the
    /// total size of all segments.
    fn on_progress(&self, _bytes: u64, _total: u64) {}
}

impl Owner for () {}

/// A store's directory, locked so that no process can open the store. The directory may be
/// read-only.
pub struct ClosedStore {
    layout: Layout,
    options: Options,
    lock: Lock,
}

impl ClosedStore {
    /// Locks a directory, and changes nothing. Fails with [`Locked`](crate::Error::Locked) if it is
    /// in use.
    pub fn lock(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let layout = Layout::new(dir.as_ref(), &options)?;
        let lock = Lock::acquire(&layout.root)?;
        Ok(Self {
            layout,
            options,
            lock,
        })
    }

    /// The directory's absolute path.
    pub fn path(&self) -> &Path {
        self.layout.root.path()
    }

    /// Where a repair saves damaged bytes.
    pub fn quarantine_path(&self) -> &Path {
        self.layout.quarantine.path()
    }

    /// Whether any file has a valid manifest or file header, which proves that the directory is a
    /// store. Call this before a repair.
    pub fn is_recognized(&self) -> Result<bool> {
        let layout = &self.layout;
        for name in FILE_NAMES {
            if Manifest::read_copy(layout, name)?.is_some() {
                return Ok(true);
            }
        }
        for (_, file) in wal_files(layout)? {
            if wal::read_file_header(&file)?.is_some() {
                return Ok(true);
            }
        }
        for name in layout.queues.list()? {
            if SegmentId::from_file_name(&name).is_some()
                && FileHeader::read(&open_listed(&layout.queues, &name)?)?.is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl CheckedStore<'_> {
    /// Opens the store without background threads. The closed store keeps the lock.
    fn open(self) -> Result<Store> {
        let store = self.store;
        let options = Options {
            replicated: self.vote.is_some(),
            ..store.options.clone()
        };
        drop(self);
        Store::recover(store.layout.clone(), options, store.lock.clone())
    }
}

impl fmt::Debug for ClosedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ClosedStore").field(&self.path()).finish()
    }
}

/// Opens a file that a directory listing has just returned. It is an error if the file is missing.
fn open_listed(dir: &Directory, name: &str) -> Result<File> {
    dir.open(name, Access::Read)?
        .ok_or_else(|| crate::Error::Io {
            operation: "open",
            path: dir.path().join(name),
            cause: std::io::Error::from(std::io::ErrorKind::NotFound).into(),
        })
}

fn wal_files(layout: &Layout) -> Result<Vec<(WalFileId, File)>> {
    let names = layout.wal.list()?;
    let ours = names
        .iter()
        .filter_map(|name| Some((WalFileId::from_file_name(name)?, name)));
    ours.map(|(id, name)| Ok((id, open_listed(&layout.wal, name)?)))
        .collect()
}
