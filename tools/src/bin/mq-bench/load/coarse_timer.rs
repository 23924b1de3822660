//! The timer of systems without `timerfd`. It rounds up to the next millisecond.

use std::io;
use std::time::Duration;

pub(super) struct Timer;

impl Timer {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub(super) async fn sleep(&self, micros: u64) -> io::Result<()> {
        tokio::time::sleep(Duration::from_micros(micros)).await;
        Ok(())
    }
}
