//! Returning deliveries to their queue, counting how often, and the limit on that.

use super::backlog::Stretch;
use super::death::Reason;
use super::{Core, QueueKey};

impl Core {
    pub(super) fn requeue(&mut self, key: QueueKey, messages: Stretch) {
        self.stir(key);
        let queue = &mut self.queues[key];
        // That the broker stops is no fault of a message.
        if !queue.policy.counts_attempts || self.stopping {
            return queue.backlog.requeue(messages);
        }
        for message in messages.each() {
            let queue = &mut self.queues[key];
            let attempts = queue.backlog.count_attempt(&message, &mut self.journal);
            match queue.policy.delivery_limit {
                Some(limit) if u64::from(attempts) > limit => {
                    self.condemn(key, message, Reason::DeliveryLimit)
                }
                _ => queue.backlog.requeue(message),
            }
        }
    }
}
