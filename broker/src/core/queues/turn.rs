//! The run queue, and a queue's own part in its turn.
//!
//! Whatever may give a queue something to do marks it dirty. Before the step ends, each dirty queue gets
//! a *turn*: it delivers, drops what is over its limits or has expired, and acts on what is due.

use mq_storage::{Budget, Error, LaneId, Position};

use super::backlog::{Access, MessageRange, STALE_MS, Stop, Taken, Want};
use super::{Forwarder, Queues};
use crate::core::api::QueueKey;
use crate::core::step::{BatchId, Context, Slice, Timer, Uptime, reached, work};

impl Queues {
    /// Has a queue get a turn before the step ends, or in the next steps if this one is busy.
    #[inline]
    pub(crate) fn mark_dirty(&mut self, key: QueueKey) {
        if let Some(queue) = self.all.get_mut(key)
            && !std::mem::replace(&mut queue.is_dirty, true)
        {
            self.run_queue.push_back(key);
        }
    }

    pub(crate) fn mark_all_dirty(&mut self) {
        for key in self.all.keys().collect::<Vec<_>>() {
            self.mark_dirty(key);
        }
    }

    pub(crate) fn is_dirty(&self, key: QueueKey) -> bool {
        self.all.get(key).is_some_and(|queue| queue.is_dirty)
    }

    /// Whether any queue waits for a turn, or to be deleted.
    pub(crate) fn has_work(&self) -> bool {
        !(self.run_queue.is_empty() && self.abandoned.is_empty())
    }

    /// The queue whose turn it is. It may be gone.
    pub(crate) fn next_dirty(&mut self) -> Option<QueueKey> {
        let key = self.run_queue.pop_front()?;
        if let Some(queue) = self.all.get_mut(key) {
            queue.is_dirty = false;
        }
        Some(key)
    }

    /// The allowance for a queue's job that starts now.
    #[inline]
    pub(crate) fn slice(&self, cx: &Context) -> Slice {
        cx.work.slice(self.run_queue.len())
    }

    /// Whether a queue's job is within its allowance. If not, the queue gets another turn.
    #[inline]
    pub(crate) fn may_go_on(&mut self, key: QueueKey, slice: Slice, cx: &Context) -> bool {
        let is_allowed = cx.work.allows(slice);
        if !is_allowed {
            reached("slice");
            self.mark_dirty(key);
        }
        is_allowed
    }

    /// Keeps a queue from delivering until the matching [`unpause`](Self::unpause).
    pub(crate) fn pause(&mut self, key: QueueKey) {
        self.all[key].pauses += 1;
    }

    pub(crate) fn unpause(&mut self, key: QueueKey) {
        if let Some(queue) = self.all.get_mut(key) {
            queue.pauses -= 1;
            self.mark_dirty(key);
        }
    }

    /// Has the stalled connections woken after a queue's next turn.
    pub(crate) fn stall_until_turn(&mut self, key: QueueKey) {
        self.all[key].stalls_requests = true;
    }

    /// Starts a turn, and returns whether the queue may deliver. Consumers get their chance at new
    /// messages before those count against a limit. But what was found to be over the limit earlier
    /// is not for them.
    pub(crate) fn start_turn(&mut self, key: QueueKey, cx: &mut Context) -> bool {
        let queue = &mut self.all[key];
        queue.backlog.update_warm_up();
        queue.pauses == 0 && (!queue.is_over_limit || self.trim(key, cx))
    }

    /// Takes consecutive messages off a queue for a client, passing over those that have expired.
    #[inline]
    pub(crate) fn take(
        &mut self,
        key: QueueKey,
        (access, demand): (Access, usize),
        budget: &mut Budget,
        slice: Slice,
        cx: &mut Context,
        mut sink: impl FnMut(Taken),
    ) -> Result<MessageRange, Stop> {
        let unoffered = self.all[key].backlog.unoffered_since();
        let spared_from = unoffered.filter(|_| access == Access::Push);
        let want = Want {
            access,
            demand,
            spared_from,
        };
        loop {
            match self.all[key].backlog.take(want, budget, cx, &mut sink) {
                Err(Stop::Expired) if self.expire_messages(key, spared_from, slice, cx) => {}
                Err(Stop::Expired) => return Err(Stop::Waiting),
                taken => return taken.inspect(|range| cx.work.add(work::MESSAGE + range.len())),
            }
        }
    }

    /// Takes messages off a queue that no client will see.
    pub(super) fn take_to_discard(
        &mut self,
        key: QueueKey,
        want: Want,
        mut budget: Budget,
        cx: &mut Context,
    ) -> Result<MessageRange, Stop> {
        let taken = self.all[key].backlog.take(want, &mut budget, cx, drop)?;
        cx.work.add(work::CHANGE + taken.len());
        Ok(taken)
    }

    /// Ends a turn, and sets the timer for the next. `pulls` are the deadlines of the waiting pulls.
    pub(crate) fn end_turn(
        &mut self,
        key: QueueKey,
        pulls: impl Iterator<Item = Uptime>,
        cx: &mut Context,
    ) {
        let queue = &mut self.all[key];
        queue.backlog.drop_borrowed();
        if std::mem::take(&mut queue.stalls_requests) {
            cx.wake_stalled();
        }
        let mut pulls = pulls.peekable();
        cx.work.add(work::CHANGE + pulls.size_hint().0 as u64 / 16);
        let unused = queue.unused_deadline(cx).filter(|_| pulls.peek().is_none());
        if unused.is_some_and(|deadline| deadline <= cx.uptime) {
            let messages = queue.backlog.len();
            if messages > 0 {
                tracing::info!(parent: None, vhost = &*queue.vhost_name, queue = &*queue.name, messages, "deleting an unused queue (x-expires)");
            }
            return self.abandon(key);
        }
        let window_ms = queue.features.deduplication_ms;
        let deadlines = (queue.backlog.deadlines())
            .chain(queue.ids.iter().flat_map(|ids| ids.deadlines(window_ms)))
            .map(|at| cx.uptime + at.0.saturating_sub(cx.now.0));
        let pauses = (queue.backlog.pauses())
            .chain(queue.ids.as_ref().map(|ids| ids.paused_until()))
            .chain([queue.schedules_at])
            .chain(queue.moves.retry_at())
            .chain(queue.flow.recheck_at());
        let all = deadlines.chain(pauses).chain(pulls).chain(unused);
        let next = all.filter(|&at| at > cx.uptime).min();
        cx.timers.reset(&mut queue.timer, next, Timer::Queue(key));
    }

    /// A queue's timer has fired.
    pub(crate) fn wake(&mut self, key: QueueKey) {
        if let Some(queue) = self.all.get_mut(key) {
            queue.timer = None;
            self.mark_dirty(key);
        }
    }

    /// The oldest batch with messages for a queue is on disk.
    pub(crate) fn note_arrival(&mut self, key: QueueKey) {
        if let Some(queue) = self.all.get_mut(key) {
            queue.backlog.note_arrival();
            self.mark_dirty(key);
        }
    }

    /// A lane's delivery watermark is on disk.
    pub(crate) fn note_watermark(&mut self, key: QueueKey, lane: LaneId, watermark: Position) {
        if let Some(queue) = self.all.get_mut(key) {
            queue.backlog.allow(lane, watermark);
            self.mark_dirty(key);
        }
    }

    /// Whether a client that has published through `batch` would not yet find a queue as its own
    /// requests have left it: consumers served, in order of priority, within its limits, and without
    /// what has expired. RabbitMQ does all that before it takes the next request.
    pub(crate) fn lags_behind(
        &self,
        key: QueueKey,
        batch: BatchId,
        has_ready_consumer: bool,
        cx: &Context,
    ) -> bool {
        let queue = &self.all[key];
        let backlog = &queue.backlog;
        let acts_on_arrival = has_ready_consumer
            || queue.features.limits.is_some()
            || queue.features.message_ttl_ms == Some(0)
            || backlog.has_priorities()
            || backlog.has_own_ttls();
        let is_publishing = backlog.is_arriving() && !cx.batcher.is_applied(batch);
        (acts_on_arrival && is_publishing) || backlog.is_warming()
    }

    /// Has a queue collect what the driver has read for it.
    pub(crate) fn finish_reads(&mut self, key: QueueKey, cx: &Context) {
        let Some(queue) = self.all.get_mut(key) else {
            return;
        };
        let mut errors = Vec::new();
        queue.backlog.finish_reads(cx, &mut errors);
        if let Some(ids) = &mut queue.ids {
            ids.finish_read(cx, &mut errors);
        }
        for error in errors {
            reached("failed read");
            let retry = match error {
                Error::Damaged(_) => "",
                _ => "; trying again",
            };
            tracing::error!(parent: None, vhost = &*queue.vhost_name, queue = &*queue.name, "{error}{retry}");
        }
        self.mark_dirty(key);
    }

    /// Drops the records that were read ahead in vain.
    pub(crate) fn drop_stale_read_ahead(&mut self, cx: &mut Context) {
        let readers = &mut cx.pools.read_ahead;
        readers.retain(|&key| {
            let queue = self.all.get_mut(key);
            queue.is_some_and(|queue| queue.backlog.drop_stale_buffers())
        });
        if !readers.is_empty() {
            cx.set_timer(STALE_MS, Timer::ReadAhead);
        }
    }
}

impl Forwarder<'_> {
    /// The part of a turn that follows the deliveries. `is_offered` says that consumers have had their
    /// chance at every message that can be read.
    pub(crate) fn continue_turn(&mut self, key: QueueKey, is_offered: bool, cx: &mut Context) {
        let queues = &mut *self.queues;
        if is_offered {
            queues.all[key].backlog.note_offered();
        }
        queues.all[key].is_over_limit = !queues.trim(key, cx);
        let backlog = &queues.all[key].backlog;
        if backlog.may_expire() {
            queues.expire_messages(key, backlog.unoffered_since(), queues.slice(cx), cx);
        }
        if queues.all[key].backlog.has_schedules() {
            self.poll_schedules(key, cx);
        }
        self.move_dead_letters(key, cx);
        if !self.queues.all[key].flow.is_idle() {
            self.queues.wake_sources(key, self.clients, cx);
        }
        let queue = &mut self.queues.all[key];
        if let Some(ids) = &mut queue.ids {
            ids.poll(key, queue.features.deduplication_ms, cx);
        }
    }
}
