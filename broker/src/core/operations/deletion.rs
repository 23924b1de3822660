//! Purging and deleting queues.
//!
//! A deleted queue loses its name and its bindings at once. Its removal is recorded only when the
//! moves of all its dead letters are on disk, since a client may reject a message and delete its queue
//! in one breath. A crash before that brings the queue back.

use mq_storage::Admission;

use super::Core;
use super::audit::audit;
use crate::core::api::{Answer, BrokerError, ChannelKey, QueueKey, Result, ensure};
use crate::core::definitions::Right;
use crate::core::sessions::Resume;
use crate::core::step::{Outcome, reached, work};

impl Core {
    pub(super) fn purge(&mut self, channel: ChannelKey, name: &str) -> Result<Outcome> {
        let resume = self.sessions[channel].replace_resume(None);
        let key = self.readable_queue(channel, name)?;
        if !self.wait_for_dead_letters(channel, key, resume) {
            return Ok(Outcome::Retry);
        }
        let (removed, batch) = self.queues.purge(key, &mut self.cx);
        let queue = self.queues[key].resource();
        audit!(
            self.author(channel),
            vhost = queue.vhost,
            queue = queue.name,
            messages = removed,
            "purged a queue"
        );
        let answer = Answer::Removed(removed);
        let batch = batch.unwrap_or_default();
        Ok(Outcome::once_applied(answer, batch, &mut self.cx))
    }

    /// Like [`wait_for_own_effects`](Self::wait_for_own_effects). It also waits until each dead letter
    /// that the queue had when the request came has either moved or been found to be blocked.
    fn wait_for_dead_letters(
        &mut self,
        channel: ChannelKey,
        key: QueueKey,
        resume: Option<Resume>,
    ) -> bool {
        if !self.wait_for_own_effects(channel, key) {
            self.sessions[channel].replace_resume(resume);
            return false;
        }
        let (examined, unexamined) = self.queues[key].backlog().examined();
        let until = match resume {
            Some(Resume::DeadLetters { queue, until }) if queue == key => until,
            _ => examined + unexamined,
        };
        if unexamined == 0 || examined >= until || self.queues[key].is_out_of_space() {
            return true;
        }
        self.queues.stall_until_turn(key);
        self.sessions[channel].replace_resume(Some(Resume::DeadLetters { queue: key, until }));
        self.retry_later(channel);
        false
    }

    pub(super) fn delete_queue(
        &mut self,
        channel: ChannelKey,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<Outcome> {
        let resume = self.sessions[channel].replace_resume(None);
        if let Some(Resume::Deletion { queue, removed }) = resume {
            return Ok(self.once_deleted(channel, queue, removed, true));
        }
        let name = self.sessions[channel].name(name);
        let name = self.sessions[channel].queue_name(&name)?;
        let access = self.sessions[channel].access();
        access.require_on_queue(Right::Configure, &name, &self.cx.work)?;
        let Some(key) = self.definitions.find_queue(access, &name)? else {
            let earlier = self.definitions.deleting_queue(access.vhost(), &name);
            return Ok(self.once_deleted(channel, earlier.unwrap_or_default(), 0, true));
        };
        if !self.wait_for_dead_letters(channel, key, resume) {
            return Ok(Outcome::Retry);
        }
        let queue = &self.queues[key];
        let resource = queue.resource();
        let dead_letters = queue.backlog().dead_letters().messages;
        let removed = queue.ready() + queue.backlog().delayed();
        let is_empty = removed + dead_letters == 0;
        let is_unused = queue.consumers() == 0;
        ensure(is_empty || !if_empty, format_args!("{resource} not empty"))?;
        ensure(is_unused || !if_unused, format_args!("{resource} in use"))?;
        if dead_letters > 0
            && (queue.is_out_of_space() || self.cx.batcher.admit(0, 1) == Admission::DiskFull)
        {
            return Err(BrokerError::precondition(format_args!(
                "the disk is full, so the {dead_letters} dead letters of {resource} cannot be moved; purge it first to drop them"
            )));
        }
        let spec = &self.definitions.queue(key).spec;
        let is_stored = spec.is_stored();
        let messages = queue.backlog().len() - dead_letters;
        // Clients delete their own temporary queues all the time.
        if spec.owner.is_none() || messages > 0 {
            audit!(
                self.author(channel),
                vhost = resource.vhost,
                queue = resource.name,
                messages,
                "deleted a queue"
            );
        }
        self.remove_queue(key);
        Ok(self.once_deleted(channel, key, removed, is_stored))
    }

    /// Answers a delete when its queue has been freed, and that is on disk.
    fn once_deleted(
        &mut self,
        channel: ChannelKey,
        queue: QueueKey,
        removed: u64,
        is_stored: bool,
    ) -> Outcome {
        if self.queues.get(queue).is_none() {
            return Outcome::once_recorded(Answer::Removed(removed), is_stored, &self.cx);
        }
        self.sessions[channel].replace_resume(Some(Resume::Deletion { queue, removed }));
        self.retry_later(channel)
    }

    /// Deletes a queue, unless that has been done.
    pub(super) fn remove_queue(&mut self, key: QueueKey) {
        let Some(declared) = self.definitions.get_queue(key).filter(|one| !one.deleting) else {
            return;
        };
        self.cx.work.add(work::MOVE);
        if let Some(owner) = declared.spec.owner {
            self.sessions.set_owner(owner, key, false);
        }
        self.sessions
            .end_all_pulls(key, &mut self.queues, &mut self.cx);
        self.queues.delete(key);
        self.define(|definitions, cx| definitions.delete_queue(key, cx));
        if !self.try_to_free(key) {
            reached("slow deletion");
        }
    }

    /// A deleted queue's turn. Returns whether the queue has been freed.
    pub(super) fn continue_deletion(&mut self, key: QueueKey) -> bool {
        self.remove_queue(key);
        if self.queues.get(key).is_some() {
            let mut forwarder = self
                .queues
                .forwarder(&mut self.definitions, &mut self.sessions);
            forwarder.move_dead_letters(key, &mut self.cx);
            if !self.try_to_free(key) {
                return false;
            }
        }
        // Declares and deletes of its name have waited for it.
        self.cx.wake_stalled();
        true
    }

    fn try_to_free(&mut self, key: QueueKey) -> bool {
        while self.cx.work.allows_settling() && self.dismiss_a_consumer(key) {}
        if self.queues[key].consumers() > 0 {
            self.queues.mark_dirty(key);
            return false;
        }
        let can_free = self.queues.can_free(key, &mut self.cx);
        if can_free {
            self.free_queue(key);
        }
        can_free
    }

    /// Returns whether there was one.
    fn dismiss_a_consumer(&mut self, key: QueueKey) -> bool {
        let Some(consumer) = self.sessions.consumers_of(key).next_back() else {
            return false;
        };
        let gone = BrokerError::not_found(self.queues[key].resource());
        self.sessions
            .dismiss_consumer(consumer, gone, &mut self.queues, &mut self.cx);
        true
    }

    /// Ends a deleted queue now, with whatever it still holds.
    pub(super) fn free_queue(&mut self, key: QueueKey) {
        if self.queues.get(key).is_some() {
            while self.dismiss_a_consumer(key) {}
            self.sessions.forget_queue(key);
            self.queues.free(key, &mut self.cx);
            self.definitions.free_queue(key, &mut self.cx);
        }
    }
}
