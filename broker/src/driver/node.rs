//! The node: all of a broker that outlives a core.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use mq_storage::{Commit, Store};
use tokio::sync::Notify;

use super::budget::Budget;
use super::spool::Spool;
use crate::catalog::{self, Catalog, Projector};
use crate::clock::Clock;
use crate::cluster::Replica;
use crate::core::{BrokerError, CommitLog, Core, Role, Tuning};
use crate::definitions::{Password, UserDefinition};
use crate::login::{GUEST, Logins};
use crate::{Administrator, Error, Limits};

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
    administrator: Option<Administrator>,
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
        limits: Limits,
        administrator: Option<Administrator>,
        login_key: [u8; 16],
    ) -> Result<Arc<Self>, Error> {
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
            administrator,
            first_user: OnceLock::new(),
            logins: Logins::new(limits, login_key).into(),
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
        add_first_user(&mut core, self.administrator.as_ref())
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
            let (name, password) = first_login(self.administrator.as_ref());
            UserDefinition {
                name: name.into(),
                password,
                tags: vec!["monitoring".to_owned()],
            }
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

fn add_first_user(
    core: &mut Core,
    administrator: Option<&Administrator>,
) -> Result<(), BrokerError> {
    let is_administered = core
        .users()
        .any(|user| *user.name != *GUEST && Role::Administrator.is_held_by(user));
    if administrator.is_some() && !is_administered || core.users().next().is_none() {
        let (name, password) = first_login(administrator);
        core.add_administrator(name, password)?;
    }
    Ok(())
}

fn first_login(administrator: Option<&Administrator>) -> (&str, Password) {
    match administrator {
        Some(Administrator { name, password }) => (name, Password::new(password.as_bytes())),
        None => (GUEST, Password::public(GUEST.as_bytes())),
    }
}
