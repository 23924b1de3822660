//! Delivers a queue's ready messages to its consumers and pulls.

use mq_storage::Budget;

use super::unacked::{DeliveryRange, Sizes, Timeout};
use super::{Rank, Sessions, Waiting};
use crate::core::api::{ChannelKey, ConsumerKey, Delivery, EnvelopeRef, EventKind, QueueKey};
use crate::core::queues::backlog::{Access, Stop, Taken};
use crate::core::queues::{Clients, Exit, Queues, Routed};
use crate::core::step::{Context, Counted, work};

/// Who gets some messages, and how.
pub(super) struct Recipient {
    pub channel: ChannelKey,
    pub consumer: Option<ConsumerKey>,
    pub access: Access,
    pub auto_ack: bool,
    /// Replaces the queue's limit on how long a delivery may stay unacknowledged.
    pub timeout_ms: Option<u64>,
    pub budget: Budget,
    /// How many messages the queue is likely to deliver in this step, to this recipient and others.
    pub demand: usize,
}

impl Sessions {
    /// Serves a queue's pulls, and then its consumers. Returns whether the consumers have had their
    /// chance at every message that can be read.
    #[inline]
    pub(crate) fn deliver(&mut self, key: QueueKey, queues: &mut Queues, cx: &mut Context) -> bool {
        !self.subscribers.contains_key(key) || {
            self.serve_pulls(key, queues, cx);
            self.serve_consumers(key, queues, cx) != Stop::Waiting
        }
    }

    fn serve_consumers(&mut self, key: QueueKey, queues: &mut Queues, cx: &mut Context) -> Stop {
        let slice = queues.slice(cx);
        while queues[key].ready() > 0
            && let ready = &mut self.subscribers[key].ready
            && let Some(&rank) = ready.first()
        {
            if !queues.may_go_on(key, slice, cx) {
                return Stop::Waiting;
            }
            cx.work.add(work::MESSAGE);
            let consumer = &mut self.consumers[rank.consumer];
            let connection = &mut self.connections[consumer.connection];
            let channel = &mut self.channels[consumer.channel];
            let room = consumer.room(channel);
            let credit = connection.outbox.credit();
            if room == 0 || credit == 0 || channel.closing.is_some() {
                ready.remove(&rank);
                let (waiting, starved) = match room {
                    _ if channel.closing.is_some() => (Waiting::Removal, None),
                    0 if consumer.own_room(channel) == 0 => (Waiting::Acknowledgement, None),
                    0 => (Waiting::Channel, Some(&mut channel.starved)),
                    _ => (Waiting::Socket, Some(&mut connection.starved)),
                };
                consumer.waiting = waiting;
                starved.map(|starved| starved.insert(rank));
                continue;
            }
            // Consumers of one priority are served round robin. One that is alone takes all it can.
            let (records, demand) = match ready.iter().nth(1) {
                Some(next) if next.priority == rank.priority => (1, ready.len() * room.min(16)),
                _ => (room, room),
            };
            let recipient = Recipient {
                channel: consumer.channel,
                consumer: Some(rank.consumer),
                access: Access::Push,
                auto_ack: consumer.auto_ack,
                timeout_ms: consumer.timeout_ms,
                budget: Budget {
                    records,
                    bytes: credit,
                },
                demand,
            };
            let (deliveries, stop) = self.take_deliveries(key, &recipient, queues, cx);
            if !deliveries.is_empty() {
                self.push(rank, deliveries, cx);
            }
            if stop != Stop::Budget {
                return stop;
            }
        }
        Stop::Empty
    }

    /// Sends deliveries to a consumer, which makes it the most recently served.
    fn push(&mut self, rank: Rank, deliveries: Vec<Delivery>, cx: &mut Context) {
        let consumer = &mut self.consumers[rank.consumer];
        let channel = &mut self.channels[consumer.channel];
        if !consumer.auto_ack {
            consumer.unacked += deliveries.len() as u64;
            channel.pushed += deliveries.len() as u64;
        }
        self.serial += 1;
        consumer.rank.served = self.serial;
        let ready = &mut self.subscribers[consumer.queue].ready;
        ready.remove(&rank);
        ready.insert(consumer.rank);
        let to = channel.address();
        let delivered = EventKind::Delivered {
            consumer: consumer.tag.clone(),
            deliveries,
        };
        self.emit(to, delivered, cx);
    }

    /// Takes messages off a queue, gives them their tags, and holds or removes them.
    pub(super) fn take_deliveries(
        &mut self,
        key: QueueKey,
        recipient: &Recipient,
        queues: &mut Queues,
        cx: &mut Context,
    ) -> (Vec<Delivery>, Stop) {
        let mut budget = recipient.budget;
        let mut deliveries =
            Vec::with_capacity(budget.records.min(queues[key].ready().min(1024) as usize));
        let queue_timeout_ms = queues[key].features().consumer_timeout_ms;
        let timeout = match (recipient.timeout_ms, queue_timeout_ms) {
            (Some(own_ms), _) => Timeout::Own(cx.uptime + own_ms + 1),
            (None, Some(_)) => Timeout::OfQueue,
            (None, None) => Timeout::Untimed,
        };
        let slice = queues.slice(cx);
        let channel = &mut self.channels[recipient.channel];
        let mut redeliveries = 0;
        let stop = loop {
            if budget.records == 0 || budget.bytes == 0 {
                break Stop::Budget;
            }
            let demand = recipient.demand.saturating_sub(deliveries.len()).max(1);
            let mut tag = channel.unacked.last_tag();
            let mut redelivered = 0;
            self.sizes.clear();
            let deliver = |taken: Taken| {
                tag += 1;
                redelivered += u64::from(taken.redelivered);
                self.sizes.push(taken.body_bytes);
                deliveries.push(Delivery {
                    tag,
                    redelivered: taken.redelivered,
                    envelope: EnvelopeRef::for_delivery(taken.envelope, taken.attempts),
                });
            };
            let wanted = (recipient.access, demand);
            let messages = match queues.take(key, wanted, &mut budget, slice, cx, deliver) {
                Ok(messages) => messages,
                Err(stop) => break stop,
            };
            redeliveries += redelivered;
            channel.unacked.use_tags(messages.len());
            if !recipient.auto_ack {
                queues.hold(key, &messages, redelivered);
                channel.unacked.hold(DeliveryRange {
                    queue: key,
                    lane: messages.lane,
                    sizes: Sizes::new(messages.positions.start, &self.sizes),
                    positions: messages.positions,
                    consumer: recipient.consumer,
                    delivered: cx.uptime,
                    timeout,
                });
            } else if let Some(batch) = queues.remove_messages(key, messages, Exit::AutoAcked, cx) {
                self.connections[channel.connection].written = batch;
            }
        };
        for (what, count) in [
            (Counted::Deliver, deliveries.len() as u64),
            (Counted::Redeliver, redeliveries),
        ] {
            if count > 0 {
                queues.count(key, what, count, cx);
                channel.meter.add(what, count, cx.now);
                if let Some(consumer) = recipient.consumer {
                    self.consumers[consumer].meter.add(what, count, cx.now);
                }
            }
        }
        if let Some(timeout_ms) = recipient.timeout_ms.or(queue_timeout_ms)
            && !(recipient.auto_ack || deliveries.is_empty())
        {
            self.watch_acks(recipient.channel, cx.uptime + timeout_ms + 1, cx);
        }
        (deliveries, stop)
    }
}

impl Clients for Sessions {
    #[inline]
    fn deliver_replies(&mut self, routed: &Routed<'_>, cx: &mut Context) -> bool {
        let requesters = routed.route.requesters.iter();
        requesters.fold(false, |is_taken, &key| {
            self.deliver_reply(key, routed, cx) | is_taken
        })
    }

    fn room(&self, queue: QueueKey, wanted: u64) -> u64 {
        let mut room = 0_u64;
        let subscribers = self.subscribers.get(queue).into_iter();
        for rank in subscribers.flat_map(|all| &all.ready) {
            let consumer = &self.consumers[rank.consumer];
            room = room.saturating_add(consumer.room(&self.channels[consumer.channel]) as u64);
            if room >= wanted {
                break;
            }
        }
        room
    }
}
