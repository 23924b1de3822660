//! Hands a queue's ready messages to those who wait for them.

use mq_storage::Budget;

use super::backlog::{Access, Sources, Stop};
use super::consumer::{Rank, Waiting};
use super::timers::Timer;
use super::unacked::Run;
use super::{ChannelKey, ConnectionKey, ConsumerKey, Core, Delivery, EventKind, QueueKey};

/// Who gets some messages, and on what terms.
pub(super) struct Recipient {
    pub channel: ChannelKey,
    pub consumer: Option<ConsumerKey>,
    pub auto_ack: bool,
    pub budget: Budget,
    /// How many messages the queue is likely to hand out in this step, to this recipient and others.
    pub demand: usize,
}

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
        if !queue.pulls.is_empty() {
            self.serve_pulls(key);
        }
        self.serve_consumers(key);

        let queue = &mut self.queues[key];
        queue.backlog.drop_borrowed();
        let pulls = queue.pulls.iter().map(|pull| pull.deadline);
        let next = pulls
            .chain(queue.backlog.retry_at)
            .filter(|&at| at > self.now)
            .min();
        self.timers.reset(&mut queue.timer, next, Timer::Queue(key));
    }

    fn serve_consumers(&mut self, key: QueueKey) {
        while let queue = &mut self.queues[key]
            && queue.backlog.ready() > 0
            && let Some(&rank) = queue.line.first()
        {
            let consumer = &mut self.consumers[rank.consumer];
            let connection = &mut self.connections[consumer.connection];
            let (room, credit) = (
                consumer.room(&self.channels[consumer.channel]),
                connection.outbox.credit(),
            );
            if room == 0 || credit == 0 {
                queue.line.remove(&rank);
                consumer.waiting = if room == 0 {
                    Waiting::Acknowledgement
                } else {
                    Waiting::Socket
                };
                connection.starved.extend((room > 0).then_some(rank));
                continue;
            }
            // Consumers take turns message by message. One that is alone takes all it can.
            let (records, demand) = match queue.line.len() {
                1 => (room, room),
                waiting => (1, waiting * room.min(16)),
            };
            let (channel, auto_ack) = (consumer.channel, consumer.auto_ack);
            let budget = Budget {
                records,
                bytes: credit,
            };
            let recipient = Recipient {
                channel,
                consumer: Some(rank.consumer),
                auto_ack,
                budget,
                demand,
            };
            let (deliveries, stop) = self.hand_out(key, Access::Push, &recipient);
            if !deliveries.is_empty() {
                self.push(rank, deliveries);
            }
            if stop != Stop::Budget {
                break;
            }
        }
    }

    /// Sends deliveries to a consumer, and that consumer to the back of the line.
    fn push(&mut self, rank: Rank, deliveries: Vec<Delivery>) {
        let consumer = &mut self.consumers[rank.consumer];
        let channel = &mut self.channels[consumer.channel];
        if !consumer.auto_ack {
            consumer.unacked += deliveries.len() as u64;
            channel.pushed += deliveries.len() as u64;
        }
        self.turn += 1;
        consumer.rank.turn = self.turn;
        let line = &mut self.queues[consumer.queue].line;
        line.remove(&rank);
        line.insert(consumer.rank);
        let (connection, number, tag) = (consumer.connection, channel.number, consumer.tag.clone());
        self.emit(
            connection,
            number,
            EventKind::Delivered {
                consumer: tag,
                deliveries,
            },
        );
    }

    /// Takes messages off a queue, gives them their tags, and holds or removes them.
    pub(super) fn hand_out(
        &mut self,
        key: QueueKey,
        access: Access,
        recipient: &Recipient,
    ) -> (Vec<Delivery>, Stop) {
        let (channel, backlog) = (
            &mut self.channels[recipient.channel],
            &mut self.queues[key].backlog,
        );
        let mut sources = Sources {
            queue: key,
            now: self.now,
            journal: &mut self.journal,
            read_ahead: &mut self.read_ahead,
            reads: &mut self.effects.reads,
            timers: &mut self.timers,
        };
        let (mut budget, mut deliveries) = (recipient.budget, Vec::new());
        while budget.records > 0 && budget.bytes > 0 {
            let demand = recipient.demand.saturating_sub(deliveries.len()).max(1);
            let taken = backlog.take(
                access,
                &mut budget,
                demand,
                &mut sources,
                &mut deliveries,
                || channel.unacked.next_tag(),
            );
            let (lane, positions) = match taken {
                Ok(taken) => taken,
                Err(stop) => return (deliveries, stop),
            };
            if !recipient.auto_ack {
                channel.unacked.hold(Run {
                    queue: key,
                    lane,
                    positions,
                    consumer: recipient.consumer,
                });
            } else if let Some(ticket) = backlog.remove(lane, positions, sources.journal) {
                self.connections[channel.connection].written = ticket;
            }
        }
        (deliveries, Stop::Budget)
    }

    /// A connection's client has read. Its consumers go on, one by one, for as long as there is credit.
    pub(super) fn feed_starved(&mut self, key: ConnectionKey) {
        while let connection = &mut self.connections[key]
            && connection.outbox.credit() > 0
            && let Some(rank) = connection.starved.pop_first()
        {
            let consumer = &mut self.consumers[rank.consumer];
            consumer.waiting = Waiting::Message;
            let queue = consumer.queue;
            self.queues[queue].line.insert(rank);
            self.dispatch(queue);
        }
    }
}
