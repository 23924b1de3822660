//! Returning deliveries to their queue, counting how often, and the limit on that.

use super::Core;
use super::death::Reason;
use super::journal::Ticket;
use super::unacked::Run;

impl Core {
    /// Returns the commit, if that is a durable change.
    pub(super) fn requeue(&mut self, run: &Run) -> Option<Ticket> {
        let key = run.queue;
        self.stir(key);
        let queue = &mut self.queues[key];
        // As in RabbitMQ, what does not fit is dropped before any other consumer is served.
        queue.over_limit = true;
        // That the broker stops is no fault of a message.
        if !queue.features.counts_attempts || self.stopping {
            queue.backlog.requeue(run.messages());
            return None;
        }
        for message in (0..run.len()).map(|offset| run.part(offset..offset + 1).messages()) {
            let queue = &mut self.queues[key];
            let attempts = queue.backlog.count_attempt(&message, &mut self.journal);
            match queue.features.delivery_limit {
                Some(limit) if u64::from(attempts) > limit => {
                    _ = self.condemn(key, message, Reason::DeliveryLimit)
                }
                _ => queue.backlog.requeue(message),
            }
        }
        self.queues[key].backlog.ticket_of(run.lane, &self.journal)
    }
}
