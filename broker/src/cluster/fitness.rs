//! Whether a node's disk or clock speaks against it as a leader.

use std::time::Duration;

use mq_storage::CommitNumber;
use tokio::time::Instant;

use super::local::Local;
use super::wire::Status;

/// A disk that has finished no sync for this long, though entries wait, hangs.
const HANG_TIME: Duration = Duration::from_secs(3);
pub(super) const FULL_BYTES: u64 = 1 << 20;
/// Below this much room, it is measured for each status. A successor to a full node needs more.
pub(super) const AMPLE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unfit {
    /// It holds the last entry that was synced.
    DiskHangs(CommitNumber),
    DiskFull,
    Clock,
}

impl Unfit {
    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::DiskHangs(_) => "its disk does not finish a sync",
            Self::DiskFull => "its disk is full",
            Self::Clock => "its clock is over 2 s from those of a majority",
        }
    }

    /// Whether a voter that has synced through `matched` would lead better.
    pub(super) fn is_bettered_by(self, status: &Status, matched: u64) -> bool {
        status.unfit.is_none()
            && match self {
                Self::DiskHangs(synced) => matched > synced.get(),
                Self::DiskFull => status.room_bytes > AMPLE_BYTES,
                Self::Clock => true,
            }
    }
}

#[derive(Default)]
pub(super) struct Fitness {
    /// The last synced entry, and since when later ones have waited.
    waiting: Option<(CommitNumber, Instant)>,
    last: Option<Unfit>,
}

impl Fitness {
    /// Logs each change.
    pub(super) fn check(
        &mut self,
        local: &Local,
        room_bytes: u64,
    ) -> mq_storage::Result<Option<Unfit>> {
        let progress = local.replica.store.progress()?;
        self.waiting
            .take_if(|(synced, _)| *synced != progress.synced || *synced >= progress.submitted);
        if progress.synced < progress.submitted {
            self.waiting
                .get_or_insert((progress.synced, Instant::now()));
        }
        let unfit = match self.waiting {
            Some((synced, since)) if since.elapsed() >= HANG_TIME => Some(Unfit::DiskHangs(synced)),
            _ if room_bytes < FULL_BYTES => Some(Unfit::DiskFull),
            _ => local
                .peers
                .borrow()
                .is_clock_wrong()
                .then_some(Unfit::Clock),
        };
        match (std::mem::replace(&mut self.last, unfit), unfit) {
            (before, Some(unfit)) if before != Some(unfit) => {
                tracing::warn!(reason = unfit.reason(), "this node is unfit to lead")
            }
            (Some(_), None) => tracing::info!("this node is fit to lead again"),
            _ => {}
        }
        Ok(unfit)
    }
}
