//! Single active consumer: one consumer gets all of a queue's messages, and the others stand by.

use super::consumer::Waiting;
use super::{ConsumerKey, Core, QueueKey};

impl Core {
    /// Has a new consumer stand by, unless it is the first. On a quorum queue, one of a higher priority
    /// takes over.
    pub(super) fn offer_standby(&mut self, key: QueueKey, new: ConsumerKey) {
        self.consumers[new].waiting = Waiting::Activation;
        let queue = &mut self.queues[key];
        let outranked = |active: &mut ConsumerKey| {
            queue.features.is_quorum
                && self.consumers[new].rank.priority < self.consumers[*active].rank.priority
        };
        if let Some(active) = queue.active.take_if(outranked) {
            self.leave_line(active);
            self.consumers[active].waiting = Waiting::Activation;
        }
        self.activate_next(key);
    }

    /// If no consumer is active, picks the one of the highest priority that has waited longest.
    pub(super) fn activate_next(&mut self, key: QueueKey) {
        let queue = &mut self.queues[key];
        if queue
            .active
            .is_none_or(|active| !queue.consumers.contains(&active))
        {
            queue.active = queue
                .consumers
                .iter()
                .copied()
                .min_by_key(|&consumer| self.consumers[consumer].rank.priority);
            if let Some(active) = queue.active {
                self.consumers[active].waiting = Waiting::Acknowledgement;
                self.line_up(active);
            }
        }
    }
}
