//! A queue's turn within a step: all that it has to do, in order, and the timer for its next one.

use super::backlog::Stop;
use super::timers::Timer;
use super::{Core, QueueKey};

impl Core {
    /// Has a queue looked at before the step ends.
    #[inline]
    pub(super) fn stir(&mut self, key: QueueKey) {
        if let Some(queue) = self.queues.get_mut(key)
            && !std::mem::replace(&mut queue.stirred, true)
        {
            self.stirred.push_back(key);
        }
    }

    /// The queue's timer has fired.
    pub(super) fn wake_queue(&mut self, key: QueueKey) {
        if let Some(queue) = self.queues.get_mut(key) {
            queue.timer = None;
            self.stir(key);
        }
    }

    pub(super) fn dispatch(&mut self, key: QueueKey) {
        let Some(queue) = self.queues.get_mut(key) else {
            return;
        };
        queue.stirred = false;
        queue.backlog.note_warmth();
        self.journal.submit_appends();
        // Consumers get their chance at new messages before those count against a limit or a time to
        // live. But what an earlier look has found to be over the limit is not for them.
        if !queue.over_limit || self.trim(key) {
            self.serve_pulls(key);
            if self.serve_consumers(key) != Stop::Waiting {
                self.queues[key].backlog.note_offered();
            }
        }
        self.queues[key].over_limit = !self.trim(key);
        let backlog = &self.queues[key].backlog;
        if backlog.may_expire() {
            self.expire_messages(key, backlog.unoffered_since());
        }
        if self.queues[key].backlog.has_schedules() {
            self.tend_schedules(key);
        }
        if self.queues[key].backlog.has_condemned() {
            self.move_dead_letters(key);
        }
        self.tend_ids(key);
        self.queues[key].backlog.drop_borrowed();
        self.set_queue_timer(key);
    }

    fn set_queue_timer(&mut self, key: QueueKey) {
        if self.queues[key].deleted.is_some() && !self.queues[key].backlog.has_condemned() {
            return self.free_queue(key);
        }
        let unused = self.unused_deadline(key);
        if unused.is_some_and(|deadline| deadline <= self.now) {
            return self.remove_queue(key);
        }
        let queue = &mut self.queues[key];
        let pulls = queue.pulls.iter().map(|pull| pull.deadline);
        let window_ms = queue.features.deduplication_ms;
        let deadlines = pulls
            .chain(queue.backlog.deadlines())
            .chain(queue.ids.iter().flat_map(|ids| ids.deadlines(window_ms)))
            .chain([queue.schedules_at])
            .chain(queue.dead_letters_at)
            .chain(unused);
        let next = deadlines.filter(|&at| at > self.now).min();
        self.timers.reset(&mut queue.timer, next, Timer::Queue(key));
    }
}
