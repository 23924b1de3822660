//! Direct reply-to: replies go straight to the requester's channel, through no queue.
//!
//! A client consumes from the pseudo-queue `amq.rabbitmq.reply-to`, and names it as `reply_to`. The
//! broker puts an address of that one channel in its place. Replies are never stored.

use std::sync::Arc;

use mq_proto::amqp::Properties;

use super::{Channel, Sessions};
use crate::core::api::{BrokerError, ChannelKey, Delivery, EventKind, Result, VhostKey, ensure};
use crate::core::queues::Routed;
use crate::core::step::{Context, Counted};

pub(crate) const PSEUDO_QUEUE: &str = "amq.rabbitmq.reply-to";

/// Replies are refused while a requester has this much unread.
const MAX_UNREAD_BYTES: usize = 64 << 20;

pub(super) struct ReplyConsumer {
    tag: Arc<str>,
    address: Arc<str>,
}

impl ReplyConsumer {
    pub(super) fn tag(&self) -> &str {
        &self.tag
    }
}

impl Channel {
    /// `address` makes an address that routes to this channel.
    pub(crate) fn consume_replies(
        &mut self,
        auto_ack: bool,
        tag: Arc<str>,
        address: impl FnOnce() -> Arc<str>,
    ) -> Result {
        ensure(self.reply_consumer.is_none(), "reply consumer already set")?;
        ensure(auto_ack, "reply consumer cannot acknowledge")?;
        self.reply_consumer = Some(ReplyConsumer {
            tag,
            address: address(),
        });
        Ok(())
    }

    /// A request's properties, with the channel's address in place of the pseudo-queue.
    pub(crate) fn address_request(&self, properties: Properties<'_>) -> Result<Vec<u8>> {
        let missing = || BrokerError::precondition("fast reply consumer does not exist");
        let consumer = self.reply_consumer.as_ref().ok_or_else(missing)?;
        let mut addressed = properties;
        let mut encoded = Vec::new();
        addressed.reply_to = Some(consumer.address.as_bytes());
        addressed.encode(&mut encoded);
        Ok(encoded)
    }
}

impl Sessions {
    pub(super) fn end_replies(&mut self, key: ChannelKey) {
        let channel = &mut self.channels[key];
        let ended = channel.reply_consumer.take();
        self.ended_addresses
            .extend(ended.map(|one| (channel.access.vhost(), one.address)));
    }

    /// An address that is no longer in use, and that the caller makes unroutable.
    pub(crate) fn next_ended_address(&mut self) -> Option<(VhostKey, Arc<str>)> {
        self.ended_addresses.pop()
    }

    /// Returns false if the requester has gone, or has stopped reading.
    pub(super) fn deliver_reply(
        &mut self,
        key: ChannelKey,
        routed: &Routed<'_>,
        cx: &mut Context,
    ) -> bool {
        let Some(channel) = self.channels.get_mut(key) else {
            return false;
        };
        let outbox = &self.connections[channel.connection].outbox;
        let is_reading = outbox.unsent_delivery_bytes() < MAX_UNREAD_BYTES;
        let Some(requester) = channel.reply_consumer.as_ref().filter(|_| is_reading) else {
            return false;
        };
        let delivered = EventKind::Delivered {
            consumer: requester.tag.clone(),
            deliveries: vec![Delivery {
                tag: channel.unacked.use_tags(1),
                redelivered: false,
                envelope: routed.message.to_delivery(routed.flags),
            }],
        };
        channel.meter.add(Counted::Deliver, 1, cx.now);
        self.emit_on(key, delivered, cx);
        true
    }
}
