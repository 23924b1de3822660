//! Consumers: subscribing, cancelling, and the prefetch limits.

use std::cmp::Reverse;
use std::sync::Arc;

use super::{Channel, Consumer, Rank, Resume, Sessions, Subscribers, Waiting};
use crate::core::api::{
    BrokerError, ChannelKey, ConnectionKey, Consume, ConsumerKey, EventKind, QueueKey, Result,
};
use crate::core::definitions::arguments::number;
use crate::core::definitions::generated_name;
use crate::core::queues::Queues;
use crate::core::step::{Context, work};

impl Consumer {
    /// How many more deliveries both prefetch limits allow.
    pub(super) fn room(&self, channel: &Channel) -> usize {
        if self.auto_ack {
            usize::MAX
        } else {
            self.own_room(channel).min(channel.shared_room())
        }
    }

    pub(super) fn own_room(&self, channel: &Channel) -> usize {
        room(channel.prefetch, self.unacked)
    }
}

impl Channel {
    /// None during a long settlement, since clients discard what is delivered before `basic.recover-ok`.
    pub(super) fn shared_room(&self) -> usize {
        if matches!(self.resume, Some(Resume::Settlement { .. })) {
            return 0;
        }
        room(self.shared_prefetch, self.pushed)
    }

    /// The tag for a new consumer: the one that the client has chosen, or else a new one.
    pub(crate) fn new_consumer_tag(&self, tag: &str) -> Result<Arc<str>> {
        let browsing = self.browse_consumer.iter().map(|one| one.tag());
        let mut others = browsing.chain(self.reply_consumer.iter().map(|one| one.tag()));
        if self.consumers.contains_key(tag) || others.any(|other| other == tag) {
            let reason = format_args!("attempt to reuse consumer tag '{tag}'");
            return Err(BrokerError::not_allowed(reason));
        }
        match tag {
            "" => Ok(generated_name("amq.ctag-")),
            _ => Ok(tag.into()),
        }
    }
}

fn room(limit: u16, used: u64) -> usize {
    match limit {
        0 => usize::MAX,
        _ => u64::from(limit).saturating_sub(used) as usize,
    }
}

impl Sessions {
    pub(crate) fn consumer_count(&self) -> usize {
        self.consumers.len()
    }

    /// A consumer's queue, if the consumer still exists.
    pub(crate) fn queue_of(&self, key: ConsumerKey) -> Option<QueueKey> {
        Some(self.consumers.get(key)?.queue)
    }

    pub(crate) fn queue_of_tag(&self, channel: ChannelKey, tag: &str) -> Option<QueueKey> {
        self.queue_of(*self.channels[channel].consumers.get(tag)?)
    }

    pub(crate) fn consumers_of(
        &self,
        queue: QueueKey,
    ) -> impl DoubleEndedIterator<Item = ConsumerKey> {
        let subscribers = self.subscribers.get(queue).into_iter();
        subscribers.flat_map(|all| all.consumers.iter().copied())
    }

    /// Whether any of a queue's consumers waits for a message.
    pub(crate) fn has_ready_consumer(&self, queue: QueueKey) -> bool {
        self.subscribers
            .get(queue)
            .is_some_and(|all| !all.ready.is_empty())
    }

    pub(super) fn subscribers_of(&mut self, queue: QueueKey) -> &mut Subscribers {
        if !self.subscribers.contains_key(queue) {
            self.subscribers.insert(queue, Subscribers::default());
        }
        &mut self.subscribers[queue]
    }

    /// A queue that has no consumers or pulls any more has been freed.
    pub(crate) fn forget_queue(&mut self, queue: QueueKey) {
        self.subscribers.remove(queue);
    }

    pub(crate) fn consume(
        &mut self,
        key: ChannelKey,
        queue: QueueKey,
        (consume, tag): (&Consume<'_>, Arc<str>),
        queues: &mut Queues,
        cx: &mut Context,
    ) -> Result {
        let is_single_active = queues[queue].features().single_active_consumer;
        let others = self.subscribers_of(queue);
        if others.has_exclusive_consumer
            || (consume.exclusive && (is_single_active || !others.consumers.is_empty()))
        {
            let reason = format_args!("{} in exclusive use", queues[queue].resource());
            return Err(BrokerError::access(reason));
        }
        let priority = consume.arguments.get("x-priority");
        let channel = &mut self.channels[key];
        self.serial += 1;
        let consumer = self.consumers.insert_with_key(|consumer| Consumer {
            tag: tag.clone(),
            channel: key,
            connection: channel.connection,
            queue,
            auto_ack: consume.auto_ack,
            timeout_ms: number(&consume.arguments, "x-consumer-timeout"),
            unacked: 0,
            meter: Default::default(),
            settled_at: None,
            rank: Rank {
                priority: Reverse(priority.and_then(|value| value.as_i64()).unwrap_or(0)),
                served: self.serial,
                consumer,
            },
            waiting: Waiting::Acknowledgement,
        });
        channel.consumers.insert(tag, consumer);
        let subscribers = &mut self.subscribers[queue];
        subscribers.consumers.insert(consumer);
        subscribers.has_exclusive_consumer = consume.exclusive;
        queues.add_consumer(queue, cx);
        if is_single_active {
            self.add_standby(queue, consumer, queues);
        } else {
            self.make_ready(consumer, queues);
        }
        Ok(())
    }

    pub(crate) fn cancel(
        &mut self,
        key: ChannelKey,
        tag: &str,
        queues: &mut Queues,
        cx: &mut Context,
    ) {
        let channel = &mut self.channels[key];
        channel.browse_consumer.take_if(|one| one.tag() == tag);
        if let Some(consumer) = channel.consumers.remove(tag) {
            self.remove_consumer(consumer, queues, cx);
        } else if let Some(requester) = &channel.reply_consumer
            && requester.tag() == tag
        {
            self.end_replies(key);
        }
    }

    /// Its deliveries stay with its channel. The caller takes it off that channel's list.
    pub(super) fn remove_consumer(
        &mut self,
        key: ConsumerKey,
        queues: &mut Queues,
        cx: &mut Context,
    ) {
        cx.work.add(work::CHANGE);
        self.unlist(key);
        let Some(Consumer { queue, .. }) = self.consumers.remove(key) else {
            return;
        };
        let subscribers = &mut self.subscribers[queue];
        subscribers.consumers.swap_remove(&key);
        subscribers.has_exclusive_consumer = false;
        queues.remove_consumer(queue, cx);
        if queues[queue].features().single_active_consumer && !queues[queue].is_deleted() {
            self.activate_next(queue, queues);
        }
    }

    /// Cancels a consumer, and tells its client why.
    pub(crate) fn dismiss_consumer(
        &mut self,
        key: ConsumerKey,
        why: BrokerError,
        queues: &mut Queues,
        cx: &mut Context,
    ) {
        let Some(consumer) = self.consumers.get(key) else {
            return;
        };
        let (channel, tag) = (consumer.channel, consumer.tag.clone());
        self.remove_consumer(key, queues, cx);
        if self.channels[channel].consumers.remove(&tag).is_some() {
            self.notices
                .push((channel, EventKind::ConsumerCancelled(tag, why)));
        }
    }

    /// Takes a consumer off whichever list it waits in.
    pub(super) fn unlist(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.consumers.get(key) {
            let rank = &consumer.rank;
            self.connections[consumer.connection].starved.remove(rank);
            self.channels[consumer.channel].starved.remove(rank);
            self.subscribers[consumer.queue].ready.remove(rank);
            self.subscribers[consumer.queue].standby.remove(rank);
        }
    }

    /// Also reaches the consumers that are running. Celery raises its prefetch as it goes, and stalls
    /// otherwise.
    pub(crate) fn set_prefetch(
        &mut self,
        key: ChannelKey,
        count: u16,
        whole_channel: bool,
        queues: &mut Queues,
        cx: &Context,
    ) {
        let channel = &mut self.channels[key];
        // As in RabbitMQ, a limit for each consumer lifts the shared one.
        (channel.prefetch, channel.shared_prefetch) = if whole_channel {
            (channel.prefetch, count)
        } else {
            (count, 0)
        };
        self.unblocked.push(key);
        cx.work.add(channel.consumers.len() as u64);
        for consumer in channel.consumers() {
            self.make_ready(consumer, queues);
        }
    }

    /// Notes that some of a consumer's deliveries are settled. It may have been cancelled since.
    pub(super) fn release_prefetch(
        &mut self,
        key: ChannelKey,
        consumer: ConsumerKey,
        count: u64,
        queues: &mut Queues,
    ) {
        let channel = &mut self.channels[key];
        self.unblocked
            .extend((channel.shared_room() == 0).then_some(key));
        channel.pushed -= count;
        if let Some(running) = self.consumers.get_mut(consumer) {
            running.unacked -= count;
            match running.waiting {
                Waiting::Handover => self.hand_over_if_done(consumer, queues),
                _ => self.make_ready(consumer, queues),
            }
        }
    }

    /// Has a consumer that waited for acknowledgements wait for a message.
    pub(super) fn make_ready(&mut self, key: ConsumerKey, queues: &mut Queues) {
        let consumer = &mut self.consumers[key];
        if consumer.waiting == Waiting::Acknowledgement {
            consumer.waiting = Waiting::Message;
            self.subscribers[consumer.queue].ready.insert(consumer.rank);
            queues.mark_dirty(consumer.queue);
        }
    }

    /// Makes a consumer ready that has waited for its client to read, if there is credit now. Returns
    /// its queue.
    pub(crate) fn next_with_credit(&mut self, key: ConnectionKey) -> Option<QueueKey> {
        let connection = self.connections.get_mut(key)?;
        if connection.outbox.credit() == 0 {
            return None;
        }
        let rank = connection.starved.pop_first()?;
        Some(self.end_starvation(rank))
    }

    /// The same for a consumer that has waited for its channel's shared prefetch.
    pub(crate) fn next_unblocked(&mut self) -> Option<QueueKey> {
        loop {
            let channel = self.channels.get_mut(*self.unblocked.last()?);
            let with_room = channel.filter(|channel| channel.shared_room() > 0);
            match with_room.and_then(|channel| channel.starved.pop_first()) {
                Some(rank) => return Some(self.end_starvation(rank)),
                None => self.unblocked.pop(),
            };
        }
    }

    pub(crate) fn has_unblocked(&self) -> bool {
        !self.unblocked.is_empty()
    }

    fn end_starvation(&mut self, rank: Rank) -> QueueKey {
        let consumer = &mut self.consumers[rank.consumer];
        consumer.waiting = Waiting::Message;
        self.subscribers[consumer.queue].ready.insert(rank);
        consumer.queue
    }
}
