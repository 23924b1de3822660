//! Checks, reads, repairs and compacts a data directory that no broker has open.
//!
//! This adds the catalog and the message envelope to [`mq_storage::offline`]. It also takes the directory
//! of a bare store, which has neither.

mod catalog_copy;
mod messages;
mod queue;
mod reconcile;
mod salvage;

use std::collections::BTreeMap;
use std::path::Path;

use mq_storage::QueueId;
use mq_storage::offline::{CheckedStore, ClosedStore, Cost, Finding, Owner, QueueReport, TallyFn};

use crate::Error;
use crate::catalog::{self, Contents};
use crate::core::offline_format;
use crate::definitions::QueueDefinition;
use catalog_copy::CatalogCopy;

pub use crate::core::offline_format::Holds;
pub use queue::Queue;

/// A data directory after all of it has been verified.
pub struct Inspection<'a> {
    store: &'a ClosedStore,
    checked: CheckedStore<'a>,
    stored: Vec<QueueReport>,
    /// `None` for a bare store.
    catalog: Option<CatalogCopy>,
}

/// What the broker knows about the store's queues and records, for the store's check and repair.
struct StoreOwner<'a> {
    labels: BTreeMap<u64, String>,
    has_envelopes: bool,
    progress: &'a (dyn Fn(u64, u64) + Sync),
}

impl Owner for StoreOwner<'_> {
    fn name_of(&self, queue: QueueId) -> Option<String> {
        self.labels.get(&queue.number()).cloned()
    }

    fn tally_fn(&self) -> Option<TallyFn> {
        self.has_envelopes
            .then_some(offline_format::counter_increments)
    }

    fn on_progress(&self, bytes: u64, total: u64) {
        (self.progress)(bytes, total);
    }
}

impl<'a> Inspection<'a> {
    /// Verifies everything, and changes nothing. `progress` is called with the bytes verified since
    /// its last call, and the total bytes.
    pub fn new(
        store: &'a ClosedStore,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Self, Error> {
        let catalog = CatalogCopy::take(store.path())?;
        let had_broker =
            catalog.contents().is_ok() || (catalog.is_expected() && catalog.is_present());
        if !had_broker && !store.is_recognized()? {
            return Err(Error::NotOurs(store.path().to_owned()));
        }
        let salvaged = match catalog.contents() {
            Err(_) if catalog.is_present() => Some(catalog.salvage()?.contents()?),
            _ => None,
        };
        let rows = catalog
            .contents()
            .into_iter()
            .chain(&salvaged)
            .flat_map(|contents| &contents.queues);
        let labels = rows
            .map(|(&id, row)| (id, reconcile::label_of(row)))
            .collect();
        let checked = store.check(&StoreOwner {
            labels,
            has_envelopes: false,
            progress,
        })?;
        let stored = checked.queues();
        let is_labelled = |queue: &QueueReport| offline_format::parse_label(&queue.name).is_some();
        let needs_catalog = catalog.is_present()
            || catalog.is_expected()
            || (!stored.is_empty() && stored.iter().all(is_labelled));
        Ok(Self {
            store,
            checked,
            stored,
            catalog: needs_catalog.then_some(catalog),
        })
    }

    /// The directory's absolute path.
    pub fn path(&self) -> &Path {
        self.store.path()
    }

    /// Whether this is a broker's directory, and not a bare store's.
    pub fn has_catalog(&self) -> bool {
        self.catalog.is_some()
    }

    /// Whether the directory was closed, and not left by a crash.
    pub fn stopped_cleanly(&self) -> bool {
        self.checked.stopped_cleanly()
    }

    /// What the records in a lane of this number are.
    pub fn holds(&self, lane: u16) -> Holds {
        if self.has_catalog() {
            Holds::of(lane)
        } else {
            Holds::Messages
        }
    }

    /// The queues and the delayed exchanges, by virtual host and name.
    pub fn queues(&self) -> Vec<Queue> {
        let rows = self.contents().into_iter().flat_map(|all| &all.queues);
        let names = rows.map(|(&id, row)| (id, (&*row.vhost, &*row.name)));
        let names: BTreeMap<_, _> = names.collect();
        let deleted = self.deleted_queues();
        let wanted = self
            .stored
            .iter()
            .filter(|queue| !deleted.contains(&queue.id));
        let mut queues: Vec<_> = wanted
            .map(|stored| {
                let row = names.get(&stored.id.number()).copied();
                let full_name = self
                    .has_catalog()
                    .then(|| row.unwrap_or_else(|| reconcile::vhost_and_name(stored)));
                Queue::new(full_name, stored)
            })
            .collect();
        queues.sort_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
        queues
    }

    /// What is wrong. With no finding, a broker starts and serves every message.
    pub fn findings(&self) -> Vec<Finding> {
        let lost = self.lost_queues().into_iter().map(|(_, row)| {
            let queue = reconcile::describe(&row.vhost, &row.name);
            let problem = format!("{queue} is gone from the store");
            (problem, Cost::Other("any messages that it held"))
        });
        let faults = self.catalog_faults().into_iter().chain(lost);
        let others = faults.map(|(problem, cost)| Finding {
            path: self.path().join(catalog::FILE_NAME),
            offset: 0,
            problem,
            cost,
        });
        let of_store = self.checked.findings().iter().cloned();
        of_store.chain(others).collect()
    }

    /// Repairs every finding. It may be killed, and run again.
    pub fn repair(self) -> Result<(), Error> {
        let successor = match &self.catalog {
            Some(catalog) if !self.catalog_faults().is_empty() => {
                let new = catalog.salvage()?;
                Some((reconcile::reconcile(&new, &self.stored)?, new))
            }
            _ => None,
        };
        let is_healthy = self.findings().is_empty();
        let rebuilt = successor.as_ref().map(|(contents, _)| contents);
        let mut missing = Vec::new();
        if !is_healthy && let Some(contents) = rebuilt.or(self.contents()) {
            for (id, row) in reconcile::unstored(contents, &self.stored) {
                missing.push((QueueId::durable(id), reconcile::label_of(row)));
            }
        }
        let owner = StoreOwner {
            labels: BTreeMap::new(),
            has_envelopes: self.has_catalog(),
            progress: &|_, _| {},
        };
        self.checked.repair(&missing, &owner)?;
        if let Some((catalog, (_, new))) = self.catalog.zip(successor) {
            catalog.replace(new, self.store.quarantine_path())?;
        }
        Ok(())
    }

    /// Gives back the space of removed messages and deleted queues, and returns the size of the queue
    /// files before and after. It refuses a directory with any finding.
    pub fn compact(self) -> Result<(u64, u64), Error> {
        if let Some(finding) = self.findings().into_iter().next() {
            return Err(Error::Storage(mq_storage::Error::NeedsRepair {
                folder: self.path().to_owned(),
                path: finding.path,
                offset: finding.offset,
                problem: finding.problem,
            }));
        }
        let deleted = self.deleted_queues();
        Ok(self.checked.compact(&deleted)?)
    }

    fn contents(&self) -> Option<&Contents> {
        self.catalog.as_ref()?.contents().ok()
    }

    fn deleted_queues(&self) -> Vec<QueueId> {
        self.contents().map_or_else(Vec::new, |contents| {
            reconcile::deleted(contents, &self.stored)
        })
    }

    /// The rows whose queues the store has lost. A row that is newer than every stored queue does
    /// not count, since a crash can come between storing the row and creating the queue.
    fn lost_queues(&self) -> Vec<(u64, &QueueDefinition)> {
        let mut rows = self.contents().map_or_else(Vec::new, |contents| {
            reconcile::unstored(contents, &self.stored)
        });
        rows.retain(|&(id, _)| {
            !self.checked.store_exists() || id < self.checked.next_queue_id().number()
        });
        rows
    }

    /// The reasons to replace the catalog.
    fn catalog_faults(&self) -> Vec<(String, Cost)> {
        match self.catalog.as_ref().map(CatalogCopy::contents) {
            None => Vec::new(),
            Some(Ok(contents)) => reconcile::faults(contents, &self.stored),
            Some(Err(problem)) => {
                let cost = Cost::Other(
                    "the users, permissions, policies, exchanges, bindings and queue arguments that SQLite cannot read; no message",
                );
                vec![(format!("the catalog is unusable: {problem}"), cost)]
            }
        }
    }
}
