//! What every part of the core uses within a step.

mod batcher;
mod commit_log;
mod meter;
mod outcome;
mod pool;
mod reader;
mod tap;
mod timers;
mod traffic;
mod tuning;
pub(crate) mod work;

pub(crate) use batcher::{BatchId, Batcher, Waiter, wait_ms};
pub(crate) use commit_log::{CommitLog, Submitted};
pub(crate) use meter::{Counted, Meter};
pub(crate) use outcome::Outcome;
pub(crate) use pool::{FREE_BYTES, Pool, Pools, Share, flush_threshold};
pub(crate) use reader::{LaneReader, READ_RETRY_MS, Reader};
pub(crate) use tap::{TAPPED_BODY_BYTES, Tapped};
pub(crate) use timers::{Timer, Uptime};
pub(crate) use traffic::ExchangeTraffic;
pub(crate) use tuning::Tuning;
pub(crate) use work::{Slice, Work};

use crate::catalog::Change;
use crate::core::api::{ConnectionKey, ExchangeId, Message, MessageFlags, Millis, QueueKey};
use timers::Timers;

/// The time, and all through which a part of the core acts on the world. Each field guards its own state.
pub(crate) struct Context {
    pub now: Millis,
    pub uptime: Uptime,
    pub is_stopping: bool,
    pub tuning: Tuning,
    pub work: Work,
    pub batcher: Batcher,
    pub timers: Timers,
    pub pools: Pools,
    pub effects: Effects,
    pub traffic: traffic::Traffic,
    pub taps: tap::Taps,
    pub reads: Vec<reader::QueueRead>,
    /// The connections whose next request waits for the store, the catalog or a queue to catch up.
    stalled: Vec<ConnectionKey>,
    /// This step has changed the stored definitions.
    has_recorded: bool,
}

/// What the driver has to do after a step.
#[derive(Default)]
pub(crate) struct Effects {
    /// These connections have events to send.
    pub output: Vec<ConnectionKey>,
    /// These connections may go on with the requests that they were refused.
    pub input: Vec<ConnectionKey>,
}

impl Context {
    pub(crate) fn new(tuning: Tuning, batcher: Batcher, now: Millis) -> Self {
        Self {
            now,
            uptime: Uptime::default(),
            is_stopping: false,
            tuning,
            work: Work::new(&tuning),
            batcher,
            timers: Timers::default(),
            pools: Pools::default(),
            effects: Effects::default(),
            traffic: Default::default(),
            taps: Default::default(),
            reads: Vec::new(),
            stalled: Vec::new(),
            has_recorded: false,
        }
    }

    pub(crate) fn start_step(&mut self, now: Millis) {
        self.uptime = self.uptime + now.0.saturating_sub(self.now.0);
        self.now = now;
        self.work = Work::new(&self.tuning);
        self.has_recorded = false;
        self.batcher.check_current();
    }

    /// Puts a change to the stored definitions into the open batch, and returns that batch.
    pub(crate) fn record(&mut self, change: Change) -> BatchId {
        self.has_recorded = true;
        self.batcher.attach(&change.to_record().encode());
        self.batcher.open_batch()
    }

    /// Makes changes to the store that have to be in one batch. Submitting a batch in between panics.
    #[inline]
    pub(crate) fn atomically<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        self.batcher.start_atomic();
        let result = change(self);
        self.batcher.end_atomic();
        result
    }

    /// Counts a message in the exchanges that it has passed, and copies it to their taps.
    #[inline]
    pub(crate) fn note_passage(
        &mut self,
        exchanges: &[ExchangeId],
        message: &Message<'_>,
        flags: MessageFlags,
    ) {
        for &exchange in exchanges {
            self.traffic.count_publish(exchange, self.now);
        }
        if !self.taps.is_empty() {
            self.taps
                .copy(exchanges, (message, flags), (self.now, self.uptime));
        }
    }

    pub(crate) fn set_timer(&mut self, after_ms: u64, timer: Timer) {
        self.timers.set(self.uptime + after_ms, timer);
    }

    pub(crate) fn stall(&mut self, connection: ConnectionKey) {
        self.stalled.push(connection);
    }

    pub(crate) fn wake_stalled(&mut self) {
        self.effects.input.append(&mut self.stalled);
    }

    /// Frees something large outside the core's lock.
    pub(crate) fn discard(&mut self, value: impl Send + 'static) {
        self.reads
            .push((QueueKey::default(), Box::new(|_| drop(value))));
    }
}

#[cfg(test)]
thread_local! {
    /// The rare paths that this thread has taken since the simulator last collected them.
    pub(crate) static REACHED_PATHS: std::cell::RefCell<Vec<&'static str>> = Default::default();
}

/// Marks a rare path, so that the simulator can prove that it covers the path.
#[inline]
pub(crate) fn reached(_path: &'static str) {
    #[cfg(test)]
    REACHED_PATHS.with_borrow_mut(|paths| paths.push(_path));
}
