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

use mq_storage::offline::{CheckedStore, ClosedStore, Cost, Finding, Owner, QueueReport, TallyFn};
use mq_storage::{Commit, QueueId};

use crate::catalog::{self, Change, Contents};
use crate::core::{check_name, offline_format};
use crate::definitions::{Password, QueueDefinition, UserDefinition};
use crate::{Config, Error, cluster, data_directory};
use catalog_copy::{CatalogCopy, Fault};

pub use crate::cluster::Survivor;
pub use crate::core::offline_format::Holds;
pub use queue::Queue;

/// Prepares a stopped node to start a new cluster with its data, as the only member. The nodes of the
/// old cluster are fenced when they meet one of the new. With `is_dry_run`, it only reports.
pub fn recover(directory: &Path, is_dry_run: bool) -> Result<Survivor, Error> {
    if !data_directory::is_replica(directory) {
        let path = directory.display();
        return Err(Error::Cluster(format!(
            "{path} is not the directory of a cluster's node"
        )));
    }
    let mut config = Config {
        data_dir: directory.to_owned(),
        ..Config::default()
    };
    config.storage.replicated = true;
    let node = data_directory::open(&config, [0; 16])?;
    let survivor = cluster::recover(&node.replica(false), is_dry_run);
    node.close().and(survivor)
}

/// Makes a user an administrator with this password, in a single broker's directory. It adds the user if
/// need be, and changes no permission.
pub fn set_administrator(directory: &Path, name: &str, password: &str) -> Result<(), Error> {
    if data_directory::is_replica(directory) {
        return Err(Error::Cluster("one node cannot change a cluster's users; start each node with MQ_ADMIN_USER, MQ_ADMIN_PASSWORD and --reset-admin".into()));
    }
    check_name("a user", name).map_err(|error| Error::Config(error.reason.into()))?;
    let config = Config {
        data_dir: directory.to_owned(),
        ..Config::default()
    };
    let node = data_directory::open(&config, [0; 16])?;
    let set = || {
        let store = node.store();
        let earlier = node
            .projector()
            .with_catalog(|catalog| catalog.user(store, name))?;
        let others = earlier
            .into_iter()
            .flat_map(|user| user.tags)
            .filter(|tag| tag != "administrator");
        let user = UserDefinition::new(
            name,
            Password::new(password.as_bytes()),
            others.chain(["administrator".to_owned()]),
        );
        let mut commit = Commit::new();
        commit.attach(&Change::PutUser(user).to_record().encode());
        Ok(store.commit(commit).map(drop)?)
    };
    let outcome = set();
    node.close().and(outcome)
}

/// A data directory after all of it has been verified.
pub struct Inspection<'a> {
    store: &'a ClosedStore,
    checked: CheckedStore<'a>,
    stored: Vec<QueueReport>,
    /// The queues that were deleted, and that a store of format 1 has yet to drop. `stored` omits them.
    deleted: Vec<QueueId>,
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
        let mut catalog = CatalogCopy::take(store.path())?;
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
        catalog.catch_up(&checked)?;
        let tombstones = catalog.tombstones()?;
        let is_deleted = |queue: &mut QueueReport| tombstones.contains(&queue.id.number());
        let mut stored = checked.queues();
        let deleted = stored
            .extract_if(.., is_deleted)
            .map(|queue| queue.id)
            .collect();
        let is_labelled = |queue: &QueueReport| offline_format::parse_label(&queue.name).is_some();
        let needs_catalog = catalog.is_present()
            || catalog.is_expected()
            || (!stored.is_empty() && stored.iter().all(is_labelled));
        Ok(Self {
            store,
            checked,
            stored,
            deleted,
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

    /// How many commits of a replicated log are not known to be committed, and so are not applied.
    pub fn uncommitted(&self) -> u64 {
        self.checked.uncommitted()
    }

    /// The last commit that is applied. Replicas at the same one have the same digest.
    pub fn last_commit(&self) -> u64 {
        self.checked.last_commit().get()
    }

    /// A hash of the logical state: the durable queues and the definitions, however they are stored.
    /// `None` if the catalog is unusable.
    pub fn digest(&self) -> Option<u64> {
        let definitions = match &self.catalog {
            Some(catalog) => catalog.contents().ok()?.digest(),
            None => 0,
        };
        Some(self.checked.digest().wrapping_add(definitions))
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
        let mut queues: Vec<_> = self
            .stored
            .iter()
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
    pub fn repair(mut self) -> Result<(), Error> {
        let successor = match &self.catalog {
            Some(catalog) if !self.catalog_faults().is_empty() => {
                let new = catalog.salvage()?;
                Some((
                    reconcile::reconcile(&new, &self.checked, &self.stored)?,
                    new,
                ))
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
        // The catalog comes first, since repairing the store empties the log that it is rebuilt from.
        let is_replaced = successor.is_some();
        if let Some((catalog, (_, new))) = self.catalog.zip(successor) {
            self.checked.clear_vote()?;
            catalog.replace(new, self.store.quarantine_path())?;
        }
        self.checked.repair(&missing, &owner)?;
        if is_replaced && !self.deleted.is_empty() {
            // The new catalog has no tombstones, so the next start would not drop these.
            self.store.check(&owner)?.compact(&self.deleted)?;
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
        Ok(self.checked.compact(&self.deleted)?)
    }

    fn contents(&self) -> Option<&Contents> {
        self.catalog.as_ref()?.contents().ok()
    }

    /// The rows whose queues the store has lost. A row that is newer than every stored queue does
    /// not count, since a broker of format 1 stored the row before it created the queue.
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
    fn catalog_faults(&self) -> Vec<Fault> {
        match self.catalog.as_ref().map(CatalogCopy::contents) {
            None => Vec::new(),
            Some(Ok(contents)) => reconcile::faults(contents, &self.stored),
            Some(Err(fault)) => vec![fault.clone()],
        }
    }
}
