//! Verifies the segments in the background, at a bounded rate, so that damage is found before a
//! consumer needs the message. A replica then heals it; a single broker can only report it.

use std::num::NonZeroU64;
use std::time::Duration;

use mq_storage::Store;
use tokio::time::{Instant, sleep};

use crate::blocking::blocking;

/// The first pass waits this long at most, so that it does not compete with a start.
const FIRST_DELAY: Duration = Duration::from_secs(60);

/// A step counts as at least this much, since it opens a file however little it reads.
const MIN_STEP_BYTES: u64 = 64 << 10;

/// How the segments are verified in the background.
#[derive(Clone, Copy, Debug)]
pub struct ScrubPace {
    /// The time from the start of one pass to that of the next.
    pub interval: Duration,
    /// The most that is read in a second.
    pub bytes_per_second: NonZeroU64,
}

impl Default for ScrubPace {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(24 * 3600),
            bytes_per_second: NonZeroU64::new(8 << 20).expect("it is not zero"),
        }
    }
}

/// It never returns.
pub(crate) async fn run(store: &Store, pace: Option<ScrubPace>) -> std::convert::Infallible {
    let Some(pace) = pace else {
        return std::future::pending().await;
    };
    sleep(pace.interval.min(FIRST_DELAY)).await;
    loop {
        let start = Instant::now();
        run_pass(store.clone(), pace.bytes_per_second).await;
        sleep(pace.interval.saturating_sub(start.elapsed())).await;
    }
}

async fn run_pass(store: Store, bytes_per_second: NonZeroU64) {
    let mut scrub = blocking(move || store.scrub()).await;
    loop {
        let step;
        (step, scrub) = blocking(move || (scrub.next(), scrub)).await;
        let bytes = match step {
            None => return,
            Some(Ok(scrubbed)) => {
                for damage in scrubbed.damage {
                    tracing::error!(%damage, "the scrub has found damage");
                }
                scrubbed.bytes
            }
            Some(Err(error)) => {
                tracing::error!(%error, "the scrub cannot read a segment");
                0
            }
        };
        let seconds = bytes.max(MIN_STEP_BYTES) as f64 / bytes_per_second.get() as f64;
        sleep(Duration::from_secs_f64(seconds)).await;
    }
}
