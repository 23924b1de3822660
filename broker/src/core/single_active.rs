//! Single active consumer: one consumer gets all of a queue's messages, and the others stand by.

use super::consumer::Waiting;
use super::{ConsumerKey, Core, QueueKey};

impl Core {
    /// Has a new consumer stand by, unless it is the first. On a quorum queue, one of a higher priority
    /// takes over.
    pub(super) fn offer_standby(&mut self, key: QueueKey, new: ConsumerKey) {
        let (queue, priority) = (&mut self.queues[key], self.consumers[new].rank.priority);
        let outranked = queue.active.take_if(|active| {
            queue.features.is_quorum && priority < self.consumers[*active].rank.priority
        });
        for consumer in outranked.into_iter().chain([new]) {
            self.leave_line(consumer);
            self.consumers[consumer].waiting = Waiting::Activation;
            self.queues[key]
                .standby
                .insert(self.consumers[consumer].rank);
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
            queue.active = queue.standby.pop_first().map(|rank| rank.consumer);
            if let Some(active) = queue.active {
                self.consumers[active].waiting = Waiting::Acknowledgement;
                self.line_up(active);
            }
        }
    }
}
