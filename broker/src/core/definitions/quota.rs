//! Refuses what would exceed the broker's limits, or what the catalog has no disk space for. What the
//! broker loads at its start is never refused.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::Limits;
use crate::catalog::row_bytes;
use crate::core::api::{BrokerError, Result};
use crate::core::definitions::parameter::MAX_QUEUES;
use crate::core::definitions::{Definitions, ExchangeSpec, QueueSpec, Vhost};
use crate::core::step::{Context, reached};

/// A new definition must leave this much disk space free.
const FREE_BYTES: u64 = 1 << 20;

/// New definitions wait while this many changes are not applied.
const MAX_UNAPPLIED_CHANGES: usize = 256;

#[derive(Default)]
pub(super) struct Quotas {
    limits: Limits,
    /// Set while the catalog's files cannot grow. `None` if the catalog is on no disk.
    catalog_is_short: Option<Arc<AtomicBool>>,
    /// An upper bound on the number of bindings. Bindings are removed in many ways, so they are counted
    /// exactly only near the limit.
    bindings_at_most: Option<usize>,
}

fn check(kind: &str, wanted: usize, most: usize) -> Result {
    if wanted <= most {
        return Ok(());
    }
    Err(BrokerError::precondition(format_args!(
        "the limit of {most} {kind} is reached (max-{kind})"
    )))
}

#[inline]
pub(crate) fn check_message_size(size: u64, most: u64) -> Result {
    if size <= most {
        return Ok(());
    }
    Err(BrokerError::precondition(format_args!(
        "message size {size} is larger than configured max size {most} (max-message-size)"
    )))
}

impl Definitions {
    pub(crate) fn set_limits(&mut self, limits: Limits) {
        self.quotas.limits = limits;
    }

    /// New definitions are refused while `is_short` is set.
    pub(crate) fn watch_catalog_space(&mut self, is_short: Arc<AtomicBool>) {
        self.quotas.catalog_is_short = Some(is_short);
    }

    #[inline]
    pub(crate) fn allow_body(&self, body: &[u8]) -> Result {
        check_message_size(body.len() as u64, self.quotas.limits.max_message_size)
    }

    /// Whether new definitions have to wait for the store or the catalog to catch up. They do not wait
    /// for a catalog whose disk is full, but are refused.
    pub(crate) fn must_wait(&self, cx: &Context) -> bool {
        let is_short = self.quotas.catalog_is_short.as_ref();
        let is_short = is_short.is_some_and(|flag| flag.load(Ordering::Relaxed));
        if !is_short && cx.batcher.store.attachment_bytes() >= cx.tuning.max_catalog_lag_bytes {
            reached("catalog lag");
            return true;
        }
        cx.batcher.unapplied_attached() >= MAX_UNAPPLIED_CHANGES
    }

    /// Refuses rows of this size if the catalog might not be able to store them. The store would then
    /// have to keep their changes, in memory and in every manifest.
    pub(crate) fn allow_stored(&self, bytes: u64, cx: &Context) -> Result {
        let Some(is_short) = self.quotas.catalog_is_short.as_ref().filter(|_| bytes > 0) else {
            return Ok(());
        };
        let lag = cx.batcher.store.attachment_bytes();
        let needed = FREE_BYTES + row_bytes(lag as usize) + bytes;
        let cause = match cx.batcher.store.disk_free_bytes() {
            Ok(free) if free < needed => format!("{free} bytes are free, and this needs {needed}"),
            // A disk quota does not show in the free space.
            _ if is_short.load(Ordering::Relaxed) => "the catalog cannot grow".to_owned(),
            _ => return Ok(()),
        };
        Err(BrokerError::precondition(format_args!(
            "the disk is full: {cause}"
        )))
    }

    pub(super) fn allow_queue(
        &self,
        vhost: &Vhost,
        name: &str,
        spec: &QueueSpec,
        cx: &Context,
    ) -> Result {
        if let Some(most) = self.vhost_limit(&vhost.name, MAX_QUEUES)
            && vhost.queues.len() as u64 >= most
        {
            return Err(BrokerError::precondition(format_args!(
                "cannot declare queue '{name}': queue limit in vhost '{}' ({most}) is reached",
                vhost.name
            )));
        }
        if spec.is_stored() {
            self.allow_stored(row_bytes(spec.arguments.to_bytes().len()), cx)?;
        }
        self.check_queue_count(1)
    }

    /// For an import, whose queues all count as durable.
    pub(super) fn allow_queues(&self, more: usize, cx: &Context) -> Result {
        self.allow_stored(more as u64 * row_bytes(0), cx)?;
        self.check_queue_count(more)
    }

    fn check_queue_count(&self, more: usize) -> Result {
        let most = self.quotas.limits.max_queues;
        check("queues", self.queues.len() + more, most)
    }

    pub(super) fn allow_exchange(&self, spec: &ExchangeSpec, cx: &Context) -> Result {
        if spec.durable {
            self.allow_stored(row_bytes(spec.arguments.to_bytes().len()), cx)?;
        }
        self.check_exchange_count(1)
    }

    /// For an import, whose exchanges all count as durable.
    pub(super) fn allow_exchanges(&self, more: usize, cx: &Context) -> Result {
        self.allow_stored(more as u64 * row_bytes(0), cx)?;
        self.check_exchange_count(more)
    }

    fn check_exchange_count(&self, more: usize) -> Result {
        let most = self.quotas.limits.max_exchanges;
        check("exchanges", self.exchanges.len() + more, most)
    }

    pub(crate) fn allow_consumer(&self, existing: usize) -> Result {
        let most = self.quotas.limits.max_consumers;
        check("consumers", existing + 1, most)
    }

    pub(crate) fn allow_id(&self, cx: &Context) -> Result {
        let ids = cx.pools.recent_ids.total() + cx.pools.paged_ids.total();
        let most = self.quotas.limits.max_deduplication_ids;
        check("deduplication-ids", ids + 1, most)
    }

    /// For an import, whose bindings all count as durable.
    pub(super) fn allow_bindings(&mut self, more: usize, cx: &Context) -> Result {
        self.allow_stored(more as u64 * row_bytes(0), cx)?;
        self.check_binding_count(more)
    }

    pub(super) fn check_binding_count(&mut self, more: usize) -> Result {
        let most = self.quotas.limits.max_bindings;
        let existing = match self.quotas.bindings_at_most {
            Some(bound) if bound + more <= most => bound,
            _ => self.exchanges.values().map(|one| one.bindings.len()).sum(),
        };
        self.quotas.bindings_at_most = Some(existing + more);
        check("bindings", existing + more, most)
    }
}
