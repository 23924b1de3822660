//! Opening a store in two steps: lock the directory, then recover.

use std::fmt;
use std::path::Path;

use crate::layout::Layout;
use crate::lock::Lock;
use crate::manifest::Manifest;
use crate::vote::Vote;
use crate::{Options, Result, Store};

/// A directory that is locked, so that no other store can open it. Nothing in it has been changed
/// yet, so a program that keeps its own files beside the store can check those first.
pub struct LockedFolder {
    layout: Layout,
    options: Options,
    lock: Lock,
}

impl Store {
    /// The first half of [`open_with`](Self::open_with): creates the directory if necessary, and
    /// locks it.
    pub fn lock(dir: impl AsRef<Path>, options: Options) -> Result<LockedFolder> {
        let layout = Layout::new(dir.as_ref(), &options)?;
        layout.root.create()?;
        let lock = Lock::acquire(&layout.root)?;
        Ok(LockedFolder {
            layout,
            options,
            lock,
        })
    }

    /// Opens a store in which nothing happens unless the simulator steps it.
    #[cfg(any(test, feature = "simulation"))]
    pub(crate) fn open_without_threads(dir: &Path, options: Options) -> Result<Self> {
        let locked = Self::lock(dir, options)?;
        Self::recover(locked.layout, locked.options, locked.lock)
    }
}

impl LockedFolder {
    /// The directory's absolute path.
    pub fn path(&self) -> &Path {
        self.layout.root.path()
    }

    /// Whether the directory contains a store. If the manifest is unusable, this fails as opening
    /// would.
    pub fn holds_store(&self) -> Result<bool> {
        Ok(Manifest::load(&self.layout)?.is_some())
    }

    /// The [vote](crate::replication::Vote) of a replica; `None` if there is no intact one.
    pub fn vote(&self) -> Result<Option<Vote>> {
        Vote::load(&self.layout)
    }

    /// The second half of [`Store::open_with`].
    pub fn open(self) -> Result<Store> {
        let store = Store::recover(self.layout, self.options, self.lock)?;
        store.lifecycle.start_threads()?;
        Ok(store)
    }
}

impl fmt::Debug for LockedFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockedFolder").field(&self.path()).finish()
    }
}
