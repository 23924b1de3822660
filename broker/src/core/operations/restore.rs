//! Builds the core from the catalog and the store, and stops or ends it.

use std::collections::BTreeMap;
use std::sync::Arc;

use mq_storage::{QueueId, Store};

use super::Core;
use crate::catalog::Contents;
use crate::core::api::{Millis, Result};
use crate::core::definitions::store_label;
use crate::core::step::{Batcher, CommitLog, Context, Tuning};

impl Core {
    /// Repairs after a crash are submitted to the store.
    ///
    /// Fails if the catalog is inconsistent.
    pub(crate) fn restore(
        tuning: Tuning,
        store: Store,
        log: Arc<dyn CommitLog>,
        contents: Contents,
        now: Millis,
    ) -> Result<Self> {
        let stored = store.queues().into_iter();
        let mut stored: BTreeMap<_, _> = stored.map(|queue| (queue.id, queue)).collect();
        let mut core = Self {
            cx: Context::new(tuning, Batcher::new(store, log), now),
            definitions: Default::default(),
            queues: Default::default(),
            sessions: Default::default(),
            jobs: Default::default(),
            read_tasks: Vec::new(),
        };
        let queues = core.definitions.load(contents, &mut core.cx)?;
        for (&number, &key) in &queues {
            let id = QueueId::durable(number);
            let lanes = stored.remove(&id).map(|queue| queue.lanes);
            if lanes.is_none() {
                // A broker of format 1 stopped between storing the row and creating the queue.
                let queue = core.definitions.queue_resource(key);
                tracing::warn!(%queue, "creating a queue that the store lacks");
                let label = store_label(queue.vhost, queue.name);
                core.cx.batcher.commit.create_queue(id, &label);
            }
            let lanes = lanes.unwrap_or_default();
            core.queues.add(key, &core.definitions, lanes, &mut core.cx);
        }
        core.follow_definitions();
        let messages: u64 = queues
            .values()
            .map(|&key| core.queues[key].backlog().len())
            .sum();
        tracing::info!(queues = queues.len(), messages, "restored the queues");
        for queue in stored.into_values() {
            let messages: u64 = queue.lanes.iter().map(|lane| lane.live.len()).sum();
            tracing::warn!(
                id = queue.id.number(),
                label = queue.name,
                messages,
                "keeping a stored queue that the catalog does not know; run mq-fsck"
            );
        }
        // The first step may read from a queue that only this commit creates.
        core.cx.batcher.submit();
        Ok(core)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.cx.is_stopping
    }

    /// From now on the core changes nothing in the store, as if its process had been killed.
    pub(crate) fn end(&mut self) {
        self.cx.batcher.fail(mq_storage::Error::Closed);
    }

    /// Ends every connection, and logs exactly what has been delivered.
    pub(crate) fn stop(&mut self) {
        self.cx.is_stopping = true;
        let reason = "broker forced connection closure with reason 'shutdown'";
        let connections = self.sessions.connections().map(|(key, ..)| key);
        for key in connections.collect::<Vec<_>>() {
            self.force_close(key, reason);
        }
        self.queues.stop(&mut self.cx);
    }
}
