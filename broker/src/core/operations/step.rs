//! The frame of a step: the time, progress on disk, timers, the queues' turns, and the effects.

use super::{Core, ReadTask};
use crate::core::api::{Millis, QueueKey};
use crate::core::step::{Effects, Timer, Waiter, work};

impl Core {
    /// Starts a step.
    pub(crate) fn set_time(&mut self, now: Millis) {
        self.cx.start_step(now);
    }

    /// The wall clock has been set to `now`, and no time has passed.
    pub(crate) fn step_clock(&mut self, now: Millis) {
        self.cx.now = now;
        // Their timers are for the old time.
        self.queues.mark_all_dirty();
    }

    /// Called when the store or the catalog has got further, and at the
    /// [next deadline](Self::next_deadline).
    pub(crate) fn advance(&mut self) {
        self.cx.batcher.catch_up();
        self.schedule_job();
        while let Some(waiter) = self.cx.batcher.next_due() {
            match waiter {
                Waiter::Confirms(channel) => self.sessions.release_confirms(channel, &mut self.cx),
                Waiter::Appended(queue) => self.queues.note_arrival(queue),
                Waiter::Watermark(queue, lane, at) => self.queues.note_watermark(queue, lane, at),
                Waiter::Queue(queue) => self.queues.mark_dirty(queue),
            }
        }
        self.sessions.release_gated(&mut self.cx);
        self.sessions.follow_majority_space(&mut self.cx);
        self.cx.wake_stalled();
        while self.cx.work.allows_input()
            && let Some(timer) = self.cx.timers.pop_due(self.cx.uptime)
        {
            self.fire(timer);
        }
    }

    fn fire(&mut self, timer: Timer) {
        let (sessions, queues, cx) = (&mut self.sessions, &mut self.queues, &mut self.cx);
        cx.work.add(work::MESSAGE);
        match timer {
            Timer::Queue(queue) => queues.wake(queue),
            Timer::Retry(connection) => cx.effects.input.push(connection),
            Timer::Expiry(connection) => self.force_close(connection, "the token has expired"),
            Timer::Acks(channel) => sessions.check_acks(channel, queues, cx),
            Timer::AllAcks => sessions.watch_all_acks(cx),
            Timer::Closing(channel) => sessions.resume_closing(channel, queues, cx),
            Timer::Reroute => queues.start_rerouting(cx),
            Timer::ReadAhead => queues.drop_stale_read_ahead(cx),
            Timer::Flush => queues.flush_pools(cx),
            Timer::Browse(channel, number) => self.continue_browsing(channel, number),
        }
    }

    /// Gives the dirty queues their turns, and submits what the step has changed as one batch. If work
    /// is left over, the [next deadline](Self::next_deadline) is now.
    pub(crate) fn finish_step(&mut self) {
        while let Some(queue) = self.sessions.next_unblocked() {
            self.take_turn_soon(queue);
        }
        self.queues.flush_pools(&mut self.cx);
        self.follow_sessions();
        while self.cx.work.allows_turn()
            && let Some(queue) = self.queues.next_dirty()
        {
            self.take_turn(queue);
        }
        self.follow_sessions();
        // A read must find the store as this step has left it.
        if self.cx.is_stopping || !(self.cx.reads.is_empty() && self.read_tasks.is_empty()) {
            self.cx.batcher.submit();
        } else {
            self.cx.batcher.submit_unless_busy();
        }
    }

    /// Carries out what ending a consumer, a channel or a connection means for the definitions.
    #[inline]
    pub(super) fn follow_sessions(&mut self) {
        while let Some((vhost, address)) = self.sessions.next_ended_address() {
            self.definitions.remove_requester(vhost, &address);
        }
        while self.cx.work.allows_settling()
            && let Some(queue) = self.queues.next_abandoned()
        {
            self.remove_queue(queue);
        }
        self.sessions.send_notices(&mut self.cx);
    }

    /// Has a queue do all that it has to, within its share of the step's work.
    pub(super) fn take_turn(&mut self, key: QueueKey) {
        let Some(queue) = self.queues.get(key).filter(|_| self.failure().is_none()) else {
            return;
        };
        self.cx.batcher.submit_appends();
        if !queue.is_deleted() {
            let (sessions, queues, cx) = (&mut self.sessions, &mut self.queues, &mut self.cx);
            let is_offered = queues.start_turn(key, cx) && sessions.deliver(key, queues, cx);
            let mut forwarder = queues.forwarder(&mut self.definitions, sessions);
            forwarder.continue_turn(key, is_offered, cx);
        } else if self.continue_deletion(key) {
            return;
        }
        self.queues
            .end_turn(key, self.sessions.pull_deadlines(key), &mut self.cx);
    }

    /// Now, unless the step has done its share of work.
    pub(super) fn take_turn_soon(&mut self, key: QueueKey) {
        if self.cx.work.allows_settling() {
            self.take_turn(key);
        } else {
            self.queues.mark_dirty(key);
        }
    }

    /// When [`advance`](Self::advance) should be called at the latest.
    pub(crate) fn next_deadline(&self) -> Option<Millis> {
        if self.queues.has_work() {
            return Some(self.cx.now);
        }
        let at = self.cx.timers.first()?;
        Some(self.cx.now + at.0.saturating_sub(self.cx.uptime.0))
    }

    pub(crate) fn effects(&mut self) -> &mut Effects {
        &mut self.cx.effects
    }

    /// The reads that the driver has to start after a step.
    pub(crate) fn read_tasks(&mut self) -> &mut Vec<ReadTask> {
        for (queue, read) in self.cx.reads.drain(..) {
            self.read_tasks.push(ReadTask::new(read, move |core, ()| {
                core.queues.finish_reads(queue, &core.cx);
                core.cx.wake_stalled();
            }));
        }
        &mut self.read_tasks
    }

    /// Why the store has stopped, or is closed to this core. From then on no request is taken, no queue
    /// has a turn, and nothing is submitted.
    pub(crate) fn failure(&self) -> Option<&mq_storage::Error> {
        self.cx.batcher.failure()
    }

    /// Says whether the driver is willing to write this step's commits itself.
    pub(crate) fn start_deferring(&mut self, defers: bool) {
        self.cx.batcher.start_deferring(defers);
    }

    /// Called after that step. Returns whether the driver now has something to write.
    pub(crate) fn finish_deferring(&mut self) -> bool {
        self.cx.batcher.finish_deferring()
    }
}
