//! Drives the core: runs each of its steps under one lock, and carries out the step's effects.
//!
//! A [`Driver`] and its core last for one *term*. The [`Node`] outlives them.
//!
//! A step runs on whichever task has the input for it, so a request costs no switch between
//! threads. Parsing, encoding and socket I/O happen outside the lock, and reads from disk happen in
//! the read pool. The order of a step is in [`step`], which the fuzz targets and the simulator use
//! too.

mod budget;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod manual;
mod node;
mod read_gate;
mod read_pool;
mod session;
mod spool;
mod step;

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use slotmap::SecondaryMap;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, watch};
use tokio::task::yield_now;

use crate::Error;
use crate::clock::{self, StepDetector};
use crate::core::{BrokerError, Client, CommitLog, ConnectionKey, Core, Millis, Peer, ReadTask};
use crate::definitions::UserDefinition;
use crate::history::History;
use crate::shovel::Shovels;
pub(crate) use budget::{Charge, Usage};
pub(crate) use node::{Node, rabbitmq_name};
use read_pool::ReadPool;
pub(crate) use session::RequestSession;
pub(crate) use spool::Extent;
use step::Host;

/// This many bytes of events that connections have yet to take are not counted against the budget,
/// so that the usual step does not touch the budget.
const FREE_EVENT_BYTES: usize = 1 << 20;

pub(crate) struct Driver {
    inner: Mutex<Inner>,
    node: Arc<Node>,
    stopping: Notify,
    /// The last connection has left the core.
    idle: Notify,
    history: History,
    shovels: Shovels,
    /// Its sender belongs to the read pool, and is dropped with it.
    dropped: watch::Receiver<()>,
    /// This is the last field, so the core is dropped before it.
    read_pool: Arc<ReadPool>,
}

struct Inner {
    core: Core,
    signals: SecondaryMap<ConnectionKey, Arc<Signals>>,
    /// When [`Driver::run`] wakes by itself.
    deadline: Option<Millis>,
    /// The memory that open transactions hold.
    transactions: Charge,
    /// The memory of the events that connections have yet to take. A connection counts the events
    /// that it has taken by itself.
    events: Charge,
}

/// Wakes the two halves of a connection's task.
#[derive(Default)]
struct Signals {
    input: Notify,
    output: Notify,
}

/// A connection that is registered with the core. Dropping the handle disconnects it.
pub(crate) struct ConnectionHandle {
    driver: Arc<Driver>,
    key: ConnectionKey,
    signals: Arc<Signals>,
}

impl ConnectionHandle {
    pub(crate) fn driver(&self) -> &Arc<Driver> {
        &self.driver
    }

    pub(crate) fn key(&self) -> ConnectionKey {
        self.key
    }

    /// Waits until the core has events for the connection.
    pub(crate) fn output_ready(&self) -> Notified<'_> {
        self.signals.output.notified()
    }

    /// Waits until the core may take the requests that it has deferred. Other tasks always run
    /// first, since the core also defers requests when a step has used up its work budget.
    pub(crate) async fn resumed(&self) {
        yield_now().await;
        self.signals.input.notified().await;
    }
}

impl Drop for ConnectionHandle {
    fn drop(&mut self) {
        self.driver.step(|core| {
            if core.failure().is_none() {
                core.disconnect(self.key);
            }
        });
        let signals = &mut self.driver.inner.lock().signals;
        signals.remove(self.key);
        if signals.is_empty() {
            self.driver.idle.notify_waiters();
        }
    }
}

impl Driver {
    /// Starts a term, with a new core. The node's previous driver must be [dropped](Self::wait_until_dropped). It blocks.
    pub(crate) fn start(node: Arc<Node>, log: Arc<dyn CommitLog>) -> Result<Arc<Self>, Error> {
        let budget = node.budget().clone();
        let inner = Mutex::new(Inner {
            core: node.restore_core(log)?,
            signals: SecondaryMap::new(),
            deadline: None,
            transactions: budget.charge(Usage::Incoming),
            events: budget.charge(Usage::Output),
        });
        let (alive, dropped) = watch::channel(());
        let driver = Arc::new_cyclic(|driver: &Weak<Self>| {
            // A read must not keep an ended core alive: it may be waiting for that core's memory.
            let driver = driver.clone();
            let complete = move |completion| {
                let _owned = &alive;
                driver.upgrade().inspect(|driver| driver.step(completion));
            };
            Self {
                inner,
                read_pool: ReadPool::new(node.store().clone(), budget, complete),
                node,
                stopping: Notify::new(),
                idle: Notify::new(),
                history: History::default(),
                shovels: Shovels::default(),
                dropped,
            }
        });
        let failure = driver.step(|core| core.failure().cloned());
        failure.map_or(Ok(driver), |failure| Err(failure.into()))
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    pub(crate) fn shovels(&self) -> &Shovels {
        &self.shovels
    }

    /// The stored user whom a client's certificate names.
    pub(crate) async fn log_in_by_certificate(
        &self,
        peer: &Peer,
    ) -> Result<UserDefinition, BrokerError> {
        let find_user = |name: &str| self.view(|core| core.user(name).cloned());
        self.node
            .logins()
            .log_in_by_certificate(peer, find_user)
            .await
    }

    /// Checks a login against the core's users; see [`Logins::log_in`].
    pub(crate) fn log_in(
        &self,
        name: &[u8],
        password: &[u8],
        address: IpAddr,
    ) -> impl Future<Output = Result<UserDefinition, BrokerError>> {
        let find_user = |name: &str| self.view(|core| core.user(name).cloned());
        self.node
            .logins()
            .log_in(name, password, address, find_user)
    }

    pub(crate) fn connect(self: &Arc<Self>, client: Client) -> ConnectionHandle {
        let mut inner = self.inner.lock();
        let signals = Arc::<Signals>::default();
        inner.core.set_time(self.node.clock().now());
        let key = inner.core.connect(client);
        inner.signals.insert(key, signals.clone());
        ConnectionHandle {
            driver: self.clone(),
            key,
            signals,
        }
    }

    /// Reads the core's state under the lock, without running a step.
    pub(crate) fn view<T>(&self, look: impl FnOnce(&Core) -> T) -> T {
        let core = &mut self.inner.lock().core;
        core.set_time(self.node.clock().now());
        look(core)
    }

    pub(crate) fn step<T>(&self, work: impl FnOnce(&mut Core) -> T) -> T {
        self.step_then(work, |_, result| result)
    }

    /// Runs a step, and then `collect`, before any connection is woken for the step's effects.
    pub(crate) fn step_then<T, U>(
        &self,
        work: impl FnOnce(&mut Core) -> T,
        collect: impl FnOnce(&mut Core, T) -> U,
    ) -> U {
        let mut guard = self.inner.lock();
        let inner = &mut *guard;
        let mut host = TokioHost {
            driver: self,
            signals: &inner.signals,
            deadline: &mut inner.deadline,
        };
        let (core, transactions, events) =
            (&mut inner.core, &mut inner.transactions, &mut inner.events);
        step::step(
            core,
            self.node.clock().now(),
            &mut host,
            work,
            |core, result| {
                let result = collect(core, result);
                if core.take_shovels_changed() {
                    self.shovels.note_change();
                }
                transactions.set(core.transaction_bytes());
                events.set(core.untaken_bytes().saturating_sub(FREE_EVENT_BYTES));
                result
            },
        )
    }

    /// Writes the pending commits on this thread, and then advances the core. It blocks.
    pub(crate) fn write_pending(&self) {
        self.node.write_pending();
        self.step(Core::advance);
    }

    /// Advances the core on each deadline, and on progress of the store or the catalog. It returns
    /// only if the disk fails, or the core has been ended.
    pub(crate) async fn run(self: Arc<Self>) -> Error {
        loop {
            if let Err(error) = self.node.projector().check_health() {
                return error;
            }
            self.step(Core::advance);
            let deadline = {
                let mut inner = self.inner.lock();
                if let Some(failure) = inner.core.failure() {
                    return failure.clone().into();
                }
                inner.deadline = inner.core.next_deadline();
                inner.deadline
            };
            match deadline {
                // The core has more to do at once, and other tasks go first.
                Some(deadline) if deadline <= self.node.clock().now() => yield_now().await,
                Some(deadline) => {
                    _ = tokio::time::timeout(
                        self.node.clock().until(deadline),
                        self.node.alarm().notified(),
                    )
                    .await
                }
                None => self.node.alarm().notified().await,
            }
        }
    }

    /// Corrects the core's time when the wall clock is stepped. It never returns.
    pub(crate) async fn follow_wall_clock(self: Arc<Self>) -> Error {
        let mut detector = StepDetector::default();
        loop {
            tokio::time::sleep(clock::POLL).await;
            if let Some(step_ms) = detector.poll(self.node.clock()) {
                self.step(|core| {
                    self.node.clock().step(step_ms);
                    core.step_clock(self.node.clock().now());
                });
                self.node.alarm().notify_one();
                tracing::warn!(step_ms, "following a step of the wall clock");
            }
        }
    }

    /// Ends all connections.
    pub(crate) fn stop(&self) {
        self.step(Core::stop);
        self.stopping.notify_waiters();
    }

    /// Waits until [`stop`](Self::stop) has been called.
    pub(crate) async fn stopped(&self) {
        let stopping = self.stopping.notified();
        if !self.view(Core::is_stopping) {
            stopping.await;
        }
    }

    pub(crate) fn has_connections(&self) -> bool {
        !self.inner.lock().signals.is_empty()
    }

    /// Waits until every connection has been sent its last event.
    pub(crate) async fn idle(&self) {
        let idle = self.idle.notified();
        if self.has_connections() {
            idle.await;
        }
    }

    /// Ends the term at once: the core submits nothing more, and runs no disconnects.
    pub(crate) fn end(&self) {
        self.inner.lock().core.end();
        self.read_pool.cancel();
    }

    /// Waits until every other owner has dropped the driver too, and its last read has ended. A late read
    /// could otherwise find damage that the next core would never learn of.
    pub(crate) async fn wait_until_dropped(self: Arc<Self>) {
        let mut dropped = self.dropped.clone();
        drop(self);
        _ = dropped.changed().await;
    }

    /// Closes the node, after a [stop](Self::stop). It blocks.
    pub(crate) fn close(&self) -> Result<(), Error> {
        self.read_pool.cancel();
        let closed = self.node.close();
        self.read_pool.close();
        closed
    }
}

/// Hands the effects of a step to the broker's tasks and threads.
struct TokioHost<'a> {
    driver: &'a Driver,
    signals: &'a SecondaryMap<ConnectionKey, Arc<Signals>>,
    deadline: &'a mut Option<Millis>,
}

impl Host for TokioHost<'_> {
    fn start_read(&mut self, task: ReadTask) {
        self.driver.read_pool.send(task);
    }

    fn wake_output(&mut self, key: ConnectionKey) {
        if let Some(signals) = self.signals.get(key) {
            signals.output.notify_one();
        }
    }

    fn wake_input(&mut self, key: ConnectionKey) {
        if let Some(signals) = self.signals.get(key) {
            signals.input.notify_one();
        }
    }

    fn set_deadline(&mut self, next: Option<Millis>) {
        if next.is_some_and(|next| self.deadline.is_none_or(|deadline| next < deadline)) {
            *self.deadline = next;
            self.driver.node.alarm().notify_one();
        }
    }

    fn fail(&mut self, _: &mq_storage::Error) {
        self.driver.node.alarm().notify_one();
    }
}
