//! Returning deliveries to their queue, counting how often, and the limit on that.

use super::Core;
use super::death::Reason;
use super::unacked::Run;

impl Core {
    pub(super) fn requeue(&mut self, run: &Run) {
        let key = run.queue;
        self.stir(key);
        let queue = &mut self.queues[key];
        // That the broker stops is no fault of a message.
        if !queue.features.counts_attempts || self.stopping {
            return queue.backlog.requeue(run.messages());
        }
        for message in (0..run.len()).map(|offset| run.part(offset..offset + 1).messages()) {
            let queue = &mut self.queues[key];
            let attempts = queue.backlog.count_attempt(&message, &mut self.journal);
            match queue.features.delivery_limit {
                Some(limit) if u64::from(attempts) > limit => {
                    self.condemn(key, message, Reason::DeliveryLimit)
                }
                _ => queue.backlog.requeue(message),
            }
        }
    }
}
