//! The thread that keeps the catalog close behind the store's log. No request waits for it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mq_storage::Store;
use parking_lot::Mutex;

use super::Catalog;
use crate::Error;

/// Changes are collected for this long, so that they share one transaction. It is shorter than the
/// store's wait for an idle checkpoint, which would have to write them to the manifest.
const BATCH_TIME: Duration = Duration::from_millis(250);

const FULL_DISK_RETRY: Duration = Duration::from_secs(1);

/// This many bytes of changes are stored at once.
const BATCH_BYTES: u64 = 256 << 10;

/// How often the size of the collected changes is checked.
const POLL: Duration = Duration::from_millis(20);

pub(crate) struct Projector {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    /// `None` once it is closed. While it is locked, no attachment is released.
    catalog: Mutex<Option<Catalog>>,
    store: Store,
    /// Set while the catalog's disk is too full for the changes that wait.
    is_short: Arc<AtomicBool>,
    is_closing: AtomicBool,
    failure: Mutex<Option<Error>>,
}

impl Projector {
    /// Brings the catalog up to date if the disk has room, and starts the thread. `announce` is called
    /// after each attempt to store changes.
    pub(crate) fn start(
        catalog: Catalog,
        store: Store,
        announce: impl Fn() + Send + 'static,
    ) -> Result<Self, Error> {
        let shared = Shared::new(catalog, store)?;
        // The store's watcher must not own the store, so this is apart from the shared state.
        let has_changes = Arc::new(AtomicBool::new(false));
        let run = {
            let shared = shared.clone();
            let has_changes = has_changes.clone();
            move || {
                *shared.failure.lock() = shared.run(&has_changes, &announce).err();
                announce();
            }
        };
        let thread = thread::Builder::new().name("mq-catalog".to_owned());
        let thread = thread.spawn(run);
        let thread = thread.map_err(|cause| Error::system("start a thread", cause))?;
        let sleeper = thread.thread().clone();
        shared.store.watch_attachments(move || {
            if !has_changes.swap(true, SeqCst) {
                sleeper.unpark();
            }
        });
        Ok(Self {
            shared,
            thread: Mutex::new(Some(thread)),
        })
    }

    /// One with no thread, for the simulator.
    #[cfg(test)]
    pub(crate) fn manual(catalog: Catalog, store: Store) -> Result<Self, Error> {
        Ok(Self {
            shared: Shared::new(catalog, store)?,
            thread: Mutex::default(),
        })
    }

    /// Runs `work` while the catalog does not change, and no attachment is released. It blocks.
    pub(crate) fn with_catalog<T>(
        &self,
        work: impl FnOnce(&mut Catalog) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.shared.with_catalog(work)
    }

    /// A flag that is set while the catalog cannot grow.
    pub(crate) fn shortage(&self) -> Arc<AtomicBool> {
        self.shared.is_short.clone()
    }

    /// Fails once the catalog's disk has failed.
    pub(crate) fn check_health(&self) -> Result<(), Error> {
        self.shared.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Stores the changes of all applied commits, unless the disk is full, and closes the catalog.
    pub(crate) fn close(&self) -> Result<(), Error> {
        self.shared.is_closing.store(true, SeqCst);
        if let Some(thread) = self.thread.lock().take() {
            thread.thread().unpark();
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        self.shared.catalog.lock().take();
        self.check_health()
    }
}

impl Drop for Projector {
    /// The thread would otherwise keep the store open.
    fn drop(&mut self) {
        _ = self.close();
    }
}

impl Shared {
    fn new(catalog: Catalog, store: Store) -> Result<Arc<Self>, Error> {
        catalog.pair_with(&store)?;
        catalog.keep_log_file()?;
        let shared = Self {
            catalog: Mutex::new(Some(catalog)),
            store,
            is_short: Arc::default(),
            is_closing: AtomicBool::new(false),
            failure: Mutex::default(),
        };
        shared.project().map(|()| shared.into())
    }

    fn run(&self, has_changes: &AtomicBool, announce: impl Fn()) -> Result<(), Error> {
        loop {
            let is_short = self.is_short.load(SeqCst);
            while !(is_short || has_changes.load(SeqCst) || self.is_closing.load(SeqCst)) {
                thread::park();
            }
            let deadline = Instant::now()
                + if is_short {
                    FULL_DISK_RETRY
                } else {
                    BATCH_TIME
                };
            while Instant::now() < deadline
                && !self.is_closing.load(SeqCst)
                && (is_short || self.store.attachment_bytes() < BATCH_BYTES)
            {
                thread::park_timeout(POLL);
            }
            let is_last = self.is_closing.load(SeqCst);
            has_changes.store(false, SeqCst);
            self.project()?;
            if is_last {
                return Ok(());
            }
            announce();
        }
    }

    fn project(&self) -> Result<(), Error> {
        let is_short = !self.with_catalog(|catalog| catalog.project(&self.store))?;
        if !self.is_short.swap(is_short, SeqCst) && is_short {
            tracing::warn!("the disk is too full for the catalog; the log keeps its changes");
        }
        Ok(())
    }

    fn with_catalog<T>(
        &self,
        work: impl FnOnce(&mut Catalog) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut catalog = self.catalog.lock();
        work(catalog.as_mut().ok_or(mq_storage::Error::Closed)?)
    }
}
