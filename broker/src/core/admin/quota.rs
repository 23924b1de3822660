//! Refuses what would take the broker past its limits. What it restores at a start is never refused.

use crate::Limits;
use crate::core::binding::Binding;
use crate::core::{ConnectionKey, Core, EventKind, Refusal};

#[derive(Default)]
pub(in crate::core) struct Quotas {
    limits: Limits,
    /// No fewer than there are. Bindings go in many ways, so they are counted only near the limit.
    bindings_at_most: Option<usize>,
}

fn check(kind: &str, wanted: usize, most: usize) -> Result<(), Refusal> {
    match wanted <= most {
        true => Ok(()),
        false => Err(Refusal::precondition(format_args!(
            "the limit of {most} {kind} is reached (max-{kind})"
        ))),
    }
}

#[inline]
pub(crate) fn check_message_size(size: u64, most: u64) -> Result<(), Refusal> {
    match size <= most {
        true => Ok(()),
        false => Err(Refusal::precondition(format_args!(
            "message size {size} is larger than configured max size {most} (max-message-size)"
        ))),
    }
}

impl Core {
    pub(crate) fn set_limits(&mut self, limits: Limits) {
        self.quotas.limits = limits;
    }

    #[inline]
    pub(in crate::core) fn allow_body(&self, body: &[u8]) -> Result<(), Refusal> {
        check_message_size(body.len() as u64, self.quotas.limits.max_message_size)
    }

    pub(in crate::core) fn allow_queues(&self, more: usize) -> Result<(), Refusal> {
        let most = self.quotas.limits.max_queues;
        check("queues", self.queues.len() + more, most)
    }

    pub(in crate::core) fn allow_exchanges(&self, more: usize) -> Result<(), Refusal> {
        let most = self.quotas.limits.max_exchanges;
        check("exchanges", self.exchanges.len() + more, most)
    }

    pub(in crate::core) fn allow_consumer(&self) -> Result<(), Refusal> {
        let most = self.quotas.limits.max_consumers;
        check("consumers", self.consumers.len() + 1, most)
    }

    pub(in crate::core) fn allow_id(&self) -> Result<(), Refusal> {
        let ids = self.pools.recent_ids.total() + self.pools.paged_ids.total();
        check(
            "deduplication-ids",
            ids + 1,
            self.quotas.limits.max_deduplication_ids,
        )
    }

    pub(in crate::core) fn allow_binding(&mut self, binding: &Binding) -> Result<(), Refusal> {
        match self.exchanges[binding.source].bindings.contains(binding) {
            true => Ok(()),
            false => self.allow_bindings(1),
        }
    }

    pub(in crate::core) fn allow_bindings(&mut self, more: usize) -> Result<(), Refusal> {
        let Quotas {
            limits,
            bindings_at_most,
        } = &mut self.quotas;
        let count = || self.exchanges.values().map(|one| one.bindings.len()).sum();
        let existing = bindings_at_most
            .filter(|bound| bound + more <= limits.max_bindings)
            .unwrap_or_else(count);
        *bindings_at_most = Some(existing + more);
        check("bindings", existing + more, limits.max_bindings)
    }

    /// Tells a client that its connection waits for memory, or no longer does.
    pub(crate) fn report_memory_wait(&mut self, key: ConnectionKey, waits: bool) {
        let event = match waits {
            true => EventKind::Blocked("low on memory (receive-memory)"),
            false => EventKind::Unblocked,
        };
        self.emit(key, 0, event);
    }
}
