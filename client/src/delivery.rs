//! A received message, and settling it.

use bytes::Bytes;
use mq_proto::native;

use crate::link::Settlement;
use crate::{Channel, Mechanism, Properties, Result, Value};

/// A message from a consumer or a pull.
///
/// Settle it with [`ack`](Self::ack), [`nack`](Self::nack) or [`reject`](Self::reject). These only
/// add to the next batch, so they need no `await`; [`Channel::close`] waits for the disk. They do
/// nothing for an auto-ack consumer. A delivery that is dropped unsettled counts against the
/// prefetch until its channel closes, and is then requeued.
#[derive(Debug)]
pub struct Delivery {
    tag: u64,
    redelivered: bool,
    exchange: Bytes,
    message: native::Message,
    /// The channel to settle on, and its epoch at the time. `None` if auto-ack has done so.
    origin: Option<(Channel, u64)>,
}

impl Delivery {
    pub(crate) fn new(delivery: native::Delivery, origin: Option<(Channel, u64)>) -> Self {
        Self {
            tag: delivery.tag,
            redelivered: delivery.redelivered,
            exchange: delivery.exchange,
            message: delivery.message.unwrap_or_default(),
            origin,
        }
    }

    /// The body. It shares memory with its whole batch, so copy a small one that you keep for long.
    pub fn body(&self) -> &Bytes {
        &self.message.body
    }

    /// The key it was published with.
    pub fn routing_key(&self) -> &[u8] {
        &self.message.routing_key
    }

    /// The exchange it was published to.
    pub fn exchange(&self) -> &[u8] {
        &self.exchange
    }

    /// The message's id.
    pub fn id(&self) -> Option<&[u8]> {
        self.message.message_id.as_deref()
    }

    /// 1 if it was published as transient, and 2 if as persistent.
    pub fn delivery_mode(&self) -> Option<u8> {
        self.message.delivery_mode?.try_into().ok()
    }

    /// How its publisher let it leave the queue.
    pub fn mechanism(&self) -> Mechanism {
        self.message.mechanism()
    }

    /// Its headers and other AMQP properties, if it has any.
    pub fn properties(&self) -> Option<&Properties> {
        self.message.properties.as_deref()
    }

    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&Value> {
        self.properties()?.headers.as_ref()?.get(name)
    }

    /// Whether it may have been delivered before.
    pub fn redelivered(&self) -> bool {
        self.redelivered
    }

    /// Its number on the channel. Numbers start again after a reconnect.
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// Removes the message from its queue.
    pub fn ack(self) -> Result<()> {
        self.settle(Settlement::Ack)
    }

    /// Puts the message back in its old place, to be delivered again.
    pub fn nack(self) -> Result<()> {
        self.settle(Settlement::Requeue)
    }

    /// Turns the message down for good: the broker drops or dead-letters it.
    pub fn reject(self) -> Result<()> {
        self.settle(Settlement::Discard)
    }

    fn settle(&self, how: Settlement) -> Result<()> {
        let Some((channel, epoch)) = &self.origin else {
            return Ok(());
        };
        channel
            .link()
            .update(|state| state.settle(channel.id(), *epoch, self.tag, how))
    }
}
