//! The node: all of a broker that outlives a core.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use mq_storage::{Commit, Store};
use sysinfo::System;
use tokio::sync::Notify;

use super::budget::Budget;
use super::spool::Spool;
use crate::catalog::{self, Catalog, Projector};
use crate::clock::Clock;
use crate::cluster::Replica;
use crate::core::{CommitLog, Core, Tuning};
use crate::definitions::UserDefinition;
use crate::login::Logins;
use crate::{Bootstrap, Config, Error, Limits};

thread_local! {
    /// Set while this thread writes the log. It advances the core right afterwards, so the store
    /// need not wake another task to do that.
    static ADVANCES_NEXT: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Node {
    store: Store,
    projector: Arc<Projector>,
    clock: Clock,
    started: Instant,
    limits: Limits,
    name: Arc<str>,
    reserve_bytes: u64,
    bootstrap: Bootstrap,
    first_user: OnceLock<UserDefinition>,
    logins: Arc<Logins>,
    budget: Arc<Budget>,
    spool: Arc<Spool>,
    alarm: Arc<Notify>,
}

impl Node {
    /// Fails if the catalog does not belong to the store.
    pub(crate) fn new(
        store: Store,
        catalog: Catalog,
        config: &Config,
        login_key: [u8; 16],
    ) -> Result<Arc<Self>, Error> {
        let limits = config.limits;
        let name = config
            .cluster
            .as_ref()
            .map(|cluster| cluster.node.clone())
            .or_else(|| System::host_name().ok());
        let alarm = Arc::new(Notify::new());
        let make_waker = || {
            let alarm = alarm.clone();
            move || alarm.notify_one()
        };
        let wake_for_store = make_waker();
        store.watch(move || {
            if !ADVANCES_NEXT.get() {
                wake_for_store();
            }
        });
        Ok(Arc::new(Self {
            projector: Projector::start(catalog, store.clone(), make_waker())?.into(),
            spool: Spool::new(store.clone()).into(),
            store,
            clock: Clock::start(),
            started: Instant::now(),
            limits,
            name: rabbitmq_name(name.as_deref().unwrap_or("localhost")).into(),
            reserve_bytes: config.storage.reserve_bytes,
            bootstrap: config.bootstrap.clone(),
            first_user: OnceLock::new(),
            logins: Logins::new(config, login_key).into(),
            budget: Budget::new(limits.receive_bytes()).into(),
            alarm,
        }))
    }

    /// The parts that the cluster works with.
    pub(crate) fn replica(&self, is_rebuilding: bool) -> Replica {
        let alarm = self.alarm.clone();
        Replica {
            store: self.store.clone(),
            projector: self.projector.clone(),
            logins: self.logins.clone(),
            wake_core: Arc::new(move || alarm.notify_one()),
            is_rebuilding,
        }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn projector(&self) -> &Projector {
        &self.projector
    }

    pub(super) fn clock(&self) -> &Clock {
        &self.clock
    }

    /// In the form that RabbitMQ gives names.
    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(crate) fn reserve_bytes(&self) -> u64 {
        self.reserve_bytes
    }

    pub(crate) fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(crate) fn logins(&self) -> &Logins {
        &self.logins
    }

    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    pub(crate) fn spool(&self) -> &Arc<Spool> {
        &self.spool
    }

    /// Wakes the task that advances the core. The store and the catalog signal it on any progress.
    pub(super) fn alarm(&self) -> &Notify {
        &self.alarm
    }

    /// Builds a core from the store and the catalog. All commits of earlier cores must be applied. It blocks.
    pub(super) fn restore_core(&self, log: Arc<dyn CommitLog>) -> Result<Core, Error> {
        self.store.reset_volatile_state()?;
        let mut core = self.projector.with_catalog(|catalog| {
            let contents = catalog.contents(&self.store)?;
            if !contents.members.is_empty() && self.store.log().is_err() {
                // A cluster's backup that runs alone has data of its own from now on.
                let mut commit = Commit::new();
                commit.attach(&catalog::members_record(Vec::new()));
                self.store.commit(commit)?;
            }
            let core = Core::restore(
                Tuning::default(),
                self.store.clone(),
                log,
                contents,
                self.clock.now(),
            );
            core.map_err(|error| catalog.unusable(error.reason))
        })?;
        core.set_limits(self.limits);
        core.limit_transactions(self.budget.part_limit());
        core.watch_catalog_space(self.projector.shortage());
        self.bootstrap
            .apply(&mut core)
            .map_err(|error| Error::Config(error.reason.into()))?;
        Ok(core)
    }

    /// A user, for a node that has no core to ask. It blocks.
    ///
    /// An empty node has no users yet. There, the one that a new broker would start with may monitor.
    pub(crate) fn stored_user(&self, name: &str) -> Result<Option<UserDefinition>, Error> {
        if self.store.progress()?.reached.get() > 0 {
            return self
                .projector
                .with_catalog(|catalog| catalog.user(&self.store, name));
        }
        let first = self.first_user.get_or_init(|| {
            let (name, password) = self.bootstrap.first_login();
            UserDefinition::new(name, password, ["monitoring"])
        });
        Ok((*first.name == *name).then(|| first.clone()))
    }

    /// Writes the pending commits on this thread, and raises no alarm for them. It blocks.
    pub(super) fn write_pending(&self) {
        ADVANCES_NEXT.set(true);
        // The core learns of a failure when it is advanced.
        _ = self.store.wait_until_applied();
        ADVANCES_NEXT.set(false);
    }

    /// Closes the catalog and the store. It blocks.
    pub(crate) fn close(&self) -> Result<(), Error> {
        let catalog = self.projector.close();
        self.store.close()?;
        catalog
    }
}

pub(crate) fn rabbitmq_name(node: &str) -> String {
    format!("mq@{node}")
}
