//! What becomes of delivered messages: they are held, and then removed, dead-lettered or requeued.
//!
//! A queue may count a message's requeues, have it wait before its next attempt, and limit the attempts.

use mq_storage::Admission;

use super::backlog::{MessageRange, Reason};
use super::{Exit, Queues};
use crate::core::api::{QueueKey, Settlement};
use crate::core::step::{BatchId, Context, Counted, work};

/// While the disk is full, retries are scheduled in memory. Beyond this much, a message is ready at once.
const MAX_UNSTORED_BYTES: usize = 64 << 20;

impl Queues {
    /// A channel holds messages that have been taken. The first `redelivered` were marked as such.
    #[inline]
    pub(crate) fn hold(&mut self, key: QueueKey, messages: &MessageRange, redelivered: u64) {
        self.all[key].backlog.hold(messages, redelivered);
    }

    /// Removes messages that have been taken. Returns the batch, if that is a durable change.
    #[inline]
    pub(crate) fn remove_messages(
        &mut self,
        key: QueueKey,
        messages: MessageRange,
        exit: Exit,
        cx: &mut Context,
    ) -> Option<BatchId> {
        self.count_exit(key, exit, messages.len(), cx);
        self.all[key].backlog.remove(messages, &mut cx.batcher)
    }

    /// Whether a long settlement should pause, so that the records of its retries do not pile up in
    /// memory. A full disk is no reason, since settling is what frees it.
    pub(crate) fn is_store_behind(cx: &mut Context) -> bool {
        match cx.batcher.admit(0, 1) {
            Admission::Open => Self::is_far_over_budget(cx),
            Admission::Busy => true,
            Admission::DiskFull => false,
        }
    }

    /// Settles held messages, which are given all together and one by one. Returns the batch, if that is
    /// a durable change.
    #[inline]
    pub(crate) fn settle(
        &mut self,
        key: QueueKey,
        (all, each): (MessageRange, impl Iterator<Item = MessageRange>),
        how: Settlement,
        cx: &mut Context,
    ) -> Option<BatchId> {
        let queue = self.all.get_mut(key).filter(|queue| !queue.is_deleted)?;
        queue.backlog.release(&all);
        match how {
            Settlement::Ack => {
                self.count(key, Counted::Ack, all.len(), cx);
                return self.remove_messages(key, all, Exit::Acked, cx);
            }
            Settlement::Reject => return self.discard(key, all, Reason::Rejected, cx),
            Settlement::Requeue | Settlement::Fail => self.mark_dirty(key),
        }
        let queue = &mut self.all[key];
        // As in RabbitMQ, what does not fit is dropped before any other consumer is served.
        queue.is_over_limit = true;
        // That the broker stops is no fault of a message.
        if cx.is_stopping
            || !(queue.features.counts_attempts || queue.backlog.may_have_overdue(&all))
        {
            queue.backlog.requeue(all);
            return None;
        }
        cx.work.add(all.len() * work::CHANGE);
        let is_written = each.fold(false, |any, one| self.requeue(key, one, how, cx) | any);
        let batch = self.all[key].backlog.batch_of(all.lane, &cx.batcher);
        batch.filter(|_| is_written)
    }

    /// Requeues one message, and returns whether that has changed anything in the store.
    fn requeue(
        &mut self,
        key: QueueKey,
        message: MessageRange,
        how: Settlement,
        cx: &mut Context,
    ) -> bool {
        let queue = &mut self.all[key];
        if queue.backlog.is_overdue(&message) {
            return self.discard(key, message, Reason::Expired, cx).is_some();
        }
        if !queue.features.counts_attempts {
            queue.backlog.requeue(message);
            return false;
        }
        let attempts = queue.backlog.count_attempt(&message, &mut cx.batcher);
        let wait_ms = queue.features.retry_wait_ms(how, attempts);
        let limit = queue.features.delivery_limit;
        if limit.is_some_and(|most| u64::from(attempts) > most) {
            self.discard(key, message, Reason::DeliveryLimit, cx);
        } else if let Some(ms) = wait_ms.filter(|_| cx.pools.memtables.total() < MAX_UNSTORED_BYTES)
        {
            queue.backlog.retry_at(message, cx.now.after(ms), cx);
        } else {
            queue.backlog.requeue(message);
        }
        true
    }

    /// Dead-letters or drops messages that have been taken, and that nobody will consume. Returns the
    /// batch, if that is a durable change.
    pub(super) fn discard(
        &mut self,
        key: QueueKey,
        messages: MessageRange,
        reason: Reason,
        cx: &mut Context,
    ) -> Option<BatchId> {
        if self.all[key].features.dead_letter.is_none() {
            return self.remove_messages(key, messages, Exit::Dropped(reason), cx);
        }
        self.mark_dirty(key);
        let backlog = &mut self.all[key].backlog;
        backlog.add_dead_letters(messages, reason, &mut cx.batcher)
    }
}
