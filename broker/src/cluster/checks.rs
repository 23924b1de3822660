//! The parts of a node's status that take work: its free disk space, and the digest of its store.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::local::Local;
use super::wire::Status;

/// How often the disk is measured. The digest is taken after this long without an entry.
const INTERVAL: Duration = Duration::from_secs(2);

/// Also compares the digest with those of the peers. It never returns.
pub(super) async fn run(
    local: &Arc<Local>,
    status: &watch::Sender<Status>,
) -> std::convert::Infallible {
    let mut last = 0;
    let mut reported = 0;
    loop {
        let free = local.blocking(|local| {
            // An idle store does not notice what other programs write.
            local.log.room_bytes(u64::MAX);
            local.replica.store.disk_free_bytes()
        });
        let free = free.await.unwrap_or_default();
        status.send_modify(|status| status.disk_free_bytes = free);
        sleep(INTERVAL).await;
        let applied = local.log.bounds().applied.index.get();
        if std::mem::replace(&mut last, applied) == applied
            && status.borrow().digest_index != applied
        {
            let (index, digest) = local.blocking(|local| local.replica.store.digest()).await;
            status
                .send_modify(|status| (status.digest_index, status.digest) = (index.get(), digest));
        }
        let own = status.borrow().clone();
        for (peer, status) in local.peers.borrow().heard() {
            let is_comparable =
                (status.cluster, status.digest_index) == (own.cluster, own.digest_index);
            if is_comparable
                && status.digest != own.digest
                && own.cluster != 0
                && reported < own.digest_index
            {
                reported = own.digest_index;
                tracing::error!(
                    peer,
                    entry = reported,
                    "the queues of this node and a peer differ"
                );
            }
        }
    }
}
