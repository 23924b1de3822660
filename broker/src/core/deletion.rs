//! Purging and deleting queues.
//!
//! A deleted queue loses its name, bindings, consumers and ready messages at once. It is freed when its
//! last dead letter has moved on, since a client may reject a message and leave in one breath.

use super::admin::permission::Right;
use super::connection::Outcome;
use super::timers::Timer;
use super::topology::Sequel;
use super::{Answer, ChannelKey, Core, QueueKey, Refusal};
use crate::catalog::Change;

/// How far a queue's deletion has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Deleted {
    InMemory,
    /// Its tombstone is stored, so the store may drop it.
    InCatalog,
}

impl Core {
    pub(super) fn purge(&mut self, channel: ChannelKey, name: &str) -> Result<Outcome, Refusal> {
        let key = self.readable_queue(channel, name)?;
        if !self.wait_for_own_effects(channel, key) {
            return Ok(Outcome::Retry);
        }
        let backlog = &mut self.queues[key].backlog;
        let removed = backlog.ready() + backlog.delayed();
        let ticket = backlog.purge(&mut self.journal);
        self.stir(key);
        Ok(self.once_journalled(Answer::Removed(removed), ticket.unwrap_or_default()))
    }

    pub(super) fn delete_queue(
        &mut self,
        channel: ChannelKey,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<Outcome, Refusal> {
        let name = self.channels[channel].name(name);
        let name = self.channels[channel].queue_name(&name)?;
        self.require_on_queue(channel, Right::Configure, &name)?;
        let Some(key) = self.find_queue(channel, &name)? else {
            return Ok(self.once_catalogued(Answer::Removed(0), true));
        };
        if !self.wait_for_own_effects(channel, key) {
            return Ok(Outcome::Retry);
        }
        let (queue, resource) = (&self.queues[key], self.queue_resource(key));
        let removed = queue.backlog.ready() + queue.backlog.delayed();
        let stored = queue.spec.is_stored();
        if if_empty && removed > 0 {
            return Err(Refusal::precondition(format_args!("{resource} not empty")));
        }
        if if_unused && !queue.consumers.is_empty() {
            return Err(Refusal::precondition(format_args!("{resource} in use")));
        }
        let has_dead_letters = queue.backlog.has_condemned();
        self.remove_queue(key);
        let mut outcome = self.once_catalogued(Answer::Removed(removed), stored);
        if let (true, Outcome::Answer(_, gate)) = (has_dead_letters, &mut outcome) {
            self.dispatch(key);
            gate.journal = self.journal.submit_now();
        }
        Ok(outcome)
    }

    /// Deletes a queue, unless that has been done.
    pub(super) fn remove_queue(&mut self, key: QueueKey) {
        if self
            .queues
            .get(key)
            .is_none_or(|queue| queue.deleted.is_some())
        {
            return;
        }
        self.end_pulls(key, |_| true);
        let gone = Refusal::not_found(self.queue_resource(key));
        let queue = &mut self.queues[key];
        queue.deleted = Some(Deleted::InMemory);
        // Not removed from the store: a crash before the tombstone is stored brings the queue back whole.
        queue.backlog.disown();
        (queue.ids, queue.dead_letters_at) = (None, None);
        let vhost = &mut self.vhosts[queue.vhost];
        vhost.queues.remove(queue.name.as_bytes());
        vhost.holders.remove(&queue.name);
        if let Some(owner) = queue.spec.owner {
            self.connections[owner].exclusive_queues.remove(&key);
        }
        let (consumers, bindings) = (
            std::mem::take(&mut queue.consumers),
            std::mem::take(&mut queue.bindings),
        );
        if let (_, Some(id)) = queue.backlog.store_queues() {
            self.record_with_sequel(Change::RemoveQueue(id.number()), Sequel::Drop(id, key));
        }
        consumers
            .into_iter()
            .for_each(|consumer| self.dismiss_consumer(consumer, gone.clone()));
        self.drop_bindings(bindings);
        match self.queues[key].backlog.has_condemned() {
            true => self.stir(key),
            false => self.free_queue(key),
        }
    }

    /// Ends a deleted queue, with whatever it still holds.
    pub(super) fn free_queue(&mut self, key: QueueKey) {
        let Some(mut queue) = self.queues.remove(key) else {
            return;
        };
        self.timers.reset(&mut queue.timer, None, Timer::Queue(key));
        let (transient, durable) = queue.backlog.store_queues();
        self.journal.commit.drop_queue(transient);
        if let Some(id) = durable.filter(|_| queue.deleted == Some(Deleted::InCatalog)) {
            self.bury(id, true);
        }
    }
}
