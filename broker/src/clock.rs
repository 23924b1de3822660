//! The time that the core is told.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::core::Millis;

/// Starts at the wall clock's time, so that it means the same after a restart, and then runs steadily,
/// so that setting the wall clock fires no timer.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    started: Instant,
    started_at: Millis,
}

impl Clock {
    pub(crate) fn start() -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            started: Instant::now(),
            started_at: Millis(since_1970.as_millis() as u64),
        }
    }

    pub(crate) fn now(&self) -> Millis {
        self.started_at + self.started.elapsed().as_millis() as u64
    }

    /// When to wake for a deadline. One that is years away is approached a day at a time.
    pub(crate) fn instant_of(&self, deadline: Millis) -> Instant {
        const DAY_MS: u64 = 24 * 60 * 60 * 1000;
        self.started
            + Duration::from_millis(
                deadline
                    .min(self.now() + DAY_MS)
                    .0
                    .saturating_sub(self.started_at.0),
            )
    }
}
