//! A driver with no thread or clock, for the fuzz targets and the simulator.
//!
//! It only records the effects of each step. Its caller decides when, and in which order, they happen.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use mq_storage::Store;

use super::step::{Host, step};
use crate::catalog::Catalog;
use crate::core::{ConnectionKey, Core, Millis, ReadTask};

pub(crate) struct ManualDriver {
    core: Core,
    recorded: Recorded,
    alarm: Alarm,
}

/// Set when the store or the catalog has made progress. It lasts as long as the store is open.
#[derive(Clone)]
pub(crate) struct Alarm(Arc<AtomicBool>);

impl Alarm {
    pub(crate) fn watch(store: &Store) -> Self {
        let alarm = Self(Arc::default());
        let watcher = alarm.clone();
        assert!(
            store.watch(move || watcher.set()),
            "a store has one watcher"
        );
        alarm
    }

    pub(crate) fn set(&self) {
        self.0.store(true, Relaxed);
    }
}

#[derive(Default)]
struct Recorded {
    read_tasks: Vec<ReadTask>,
    wake_ups: WakeUps,
    deadline: Option<Millis>,
    may_fail: bool,
}

/// The connections that have events to take, and those that may offer requests again.
#[derive(Default)]
pub(crate) struct WakeUps {
    pub output: Vec<ConnectionKey>,
    pub input: Vec<ConnectionKey>,
}

impl ManualDriver {
    pub(crate) fn new(core: Core, alarm: Alarm) -> Self {
        alarm.set();
        Self {
            core,
            recorded: Recorded::default(),
            alarm,
        }
    }

    /// Leaves it to the caller to notice that the core has failed.
    #[cfg(test)]
    pub(crate) fn allow_failure(&mut self) {
        self.recorded.may_fail = true;
    }

    pub(crate) fn core(&self) -> &Core {
        &self.core
    }

    /// Panics if the store has failed.
    pub(crate) fn step<T>(&mut self, now: Millis, work: impl FnOnce(&mut Core) -> T) -> T {
        let host = &mut self.recorded;
        step(&mut self.core, now, host, work, |_, result| result)
    }

    pub(crate) fn pop_read_task(&mut self) -> Option<ReadTask> {
        self.recorded.read_tasks.pop()
    }

    /// `None` if no connection has been woken.
    pub(crate) fn take_wake_ups(&mut self) -> Option<WakeUps> {
        let woken = std::mem::take(&mut self.recorded.wake_ups);
        (!woken.output.is_empty() || !woken.input.is_empty()).then_some(woken)
    }

    /// Brings the catalog up to date, and returns whether the store had changes to release.
    pub(crate) fn project(&self, catalog: &Catalog, store: &Store) -> bool {
        let has_changes = store.attachment_bytes() > 0;
        if has_changes {
            let has_room = catalog
                .project(store)
                .expect("the catalog takes every change");
            assert!(has_room);
            self.alarm.set();
        }
        has_changes
    }

    /// Whether progress or a deadline calls for a step of [`Core::advance`].
    pub(crate) fn poll_advance(&mut self, now: Millis) -> bool {
        let is_due = self.recorded.deadline.is_some_and(|at| at <= now);
        self.alarm.0.swap(false, Relaxed) || is_due
    }
}

impl Host for Recorded {
    fn start_read(&mut self, task: ReadTask) {
        self.read_tasks.push(task);
    }

    fn wake_output(&mut self, key: ConnectionKey) {
        self.wake_ups.output.push(key);
    }

    fn wake_input(&mut self, key: ConnectionKey) {
        self.wake_ups.input.push(key);
    }

    fn set_deadline(&mut self, deadline: Option<Millis>) {
        self.deadline = deadline;
    }

    fn fail(&mut self, failure: &mq_storage::Error) {
        assert!(self.may_fail, "the store has failed: {failure:?}");
    }
}
