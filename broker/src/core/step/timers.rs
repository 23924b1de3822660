//! The core's deadlines. The time itself is an input.

use std::collections::BTreeSet;
use std::ops::Add;

use crate::core::api::{ChannelKey, ConnectionKey, QueueKey};

/// Milliseconds since the core started. Time-outs and pauses use it, so that a step of the wall clock
/// neither ends nor lengthens them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Uptime(pub u64);

impl Add<u64> for Uptime {
    type Output = Self;

    fn add(self, later_ms: u64) -> Self {
        Self(self.0.saturating_add(later_ms))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// A queue has something to look at again.
    Queue(QueueKey),
    /// A publisher that a full disk has blocked tries again.
    Retry(ConnectionKey),
    /// A connection's token expires.
    Expiry(ConnectionKey),
    /// A channel's oldest delivery may have gone unacknowledged for too long.
    Acks(ChannelKey),
    /// A policy has changed some queue's consumer time-out.
    AllAcks,
    /// A closed channel has more to release.
    Closing(ChannelKey),
    /// Blocked dead letters may have other routes now.
    Reroute,
    /// Records that were read ahead in vain are dropped.
    ReadAhead,
    /// The store may have room to take what has outgrown its pool.
    Flush,
    /// A channel's browse consumer, of this number, tries to go on.
    Browse(ChannelKey, u64),
}

#[derive(Default)]
pub(crate) struct Timers(BTreeSet<(Uptime, Timer)>);

impl Timers {
    pub(crate) fn set(&mut self, at: Uptime, timer: Timer) {
        self.0.insert((at, timer));
    }

    pub(crate) fn first(&self) -> Option<Uptime> {
        self.0.first().map(|(at, _)| *at)
    }

    pub(crate) fn pop_due(&mut self, uptime: Uptime) -> Option<Timer> {
        self.first().filter(|at| *at <= uptime)?;
        self.0.pop_first().map(|(_, timer)| timer)
    }

    /// Moves a timer whose owner keeps its deadline in `slot`.
    pub(crate) fn reset(&mut self, slot: &mut Option<Uptime>, at: Option<Uptime>, timer: Timer) {
        if *slot != at {
            if let Some(old) = std::mem::replace(slot, at) {
                self.0.remove(&(old, timer));
            }
            self.0.extend(at.map(|at| (at, timer)));
        }
    }
}
