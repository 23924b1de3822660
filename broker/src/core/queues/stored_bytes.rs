//! A virtual host's limit on the bytes of its stored messages.
//!
//! A count visits each of its queues in the store. Between counts, each publish adds its own size. So
//! the figure can only be too high, and it is counted again before a publish is refused.

use super::Queues;
use crate::core::api::{BrokerError, Result, VhostKey};
use crate::core::definitions::Vhost;
use crate::core::definitions::parameter::MAX_STORED_BYTES;
use crate::core::step::{BatchId, Context, Uptime};

/// The least time between two counts. Each hundred queues add a millisecond.
const PAUSE_MS: u64 = 10;
/// An older count is not relied on, since dead letters can multiply.
const VALID_MS: u64 = 1000;

#[derive(Default)]
pub(super) struct StoredBytes {
    counted: u64,
    counted_at: Option<Uptime>,
    /// What has been published since, and its last durable batch.
    added: u64,
    last_batch: BatchId,
}

impl Queues {
    /// Fails if `bytes` more would be over the limit. Returns how long to wait if that is not known yet.
    #[cold]
    pub(crate) fn admit_stored(
        &mut self,
        (key, vhost): (VhostKey, &Vhost),
        bytes: u64,
        limit: u64,
        cx: &Context,
    ) -> Result<Option<u64>> {
        let Some(stored) = self.stored.entry(key).map(|entry| entry.or_default()) else {
            return Ok(None);
        };
        let fits =
            |stored: &StoredBytes| bytes == 0 || stored.counted + stored.added + bytes <= limit;
        let pause_ms = PAUSE_MS + vhost.queues.len() as u64 / 100;
        let age_ms = stored.counted_at.map_or(u64::MAX, |at| cx.uptime.0 - at.0);
        if age_ms >= pause_ms + if fits(stored) { VALID_MS } else { 0 }
            && cx.batcher.is_applied(stored.last_batch)
        {
            let queues = vhost.queue_keys().filter_map(|key| self.all.get(key));
            let ids = queues.flat_map(|queue| queue.backlog.store_queues());
            cx.work.add(vhost.queues.len() as u64);
            *stored = StoredBytes {
                counted: cx.batcher.store.live_bytes(ids),
                counted_at: Some(cx.uptime),
                ..StoredBytes::default()
            };
        }
        if fits(stored) {
            Ok(None)
        } else if stored.added > 0 {
            Ok(Some(pause_ms.saturating_sub(age_ms).max(1)))
        } else {
            Err(BrokerError::precondition(format_args!(
                "vhost '{}' is full: it stores {} bytes, and its limit is {limit} ({MAX_STORED_BYTES})",
                vhost.name, stored.counted
            )))
        }
    }

    /// Adds a publish that was [admitted](Self::admit_stored).
    pub(crate) fn count_stored(&mut self, key: VhostKey, bytes: u64, batch: BatchId) {
        if let Some(stored) = self.stored.get_mut(key) {
            stored.added += bytes;
            stored.last_batch = stored.last_batch.max(batch);
        }
    }
}
