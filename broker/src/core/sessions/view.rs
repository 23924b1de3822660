//! Copies of the clients' state, for operators.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Sessions, Waiting};
use crate::core::api::{
    ChannelKey, ChannelNumber, Client, ConnectionKey, ConsumerKey, Millis, QueueKey,
};
use crate::core::queues::Queues;
use crate::core::step::{Context, Meter};

/// How many of a channel's ranges of deliveries are looked at together.
const SEARCHED_RANGES: usize = 10_000;

pub(crate) struct ConnectionView {
    pub name: Arc<str>,
    pub client: Arc<Client>,
    pub connected_at: Millis,
    pub channels: usize,
    /// Those that it is tied to, or has channels in.
    pub vhosts: Vec<Arc<str>>,
    pub blocked: bool,
    pub meter: Meter,
    pub now: Millis,
}

#[derive(Clone)]
pub(crate) struct ChannelView {
    pub connection: Arc<str>,
    pub client: Arc<Client>,
    pub number: ChannelNumber,
    pub vhost: Arc<str>,
    pub confirming: bool,
    pub transactional: bool,
    pub consumers: usize,
    pub unconfirmed: u64,
    pub unacked: u64,
    pub prefetch: u16,
    pub shared_prefetch: u16,
    pub meter: Meter,
    pub now: Millis,
}

pub(crate) struct ConsumerView {
    pub tag: Arc<str>,
    pub queue: Arc<str>,
    pub channel: ChannelView,
    pub auto_ack: bool,
    pub priority: i64,
    /// Its own limit on the time to acknowledge.
    pub timeout_ms: Option<u64>,
    pub exclusive: bool,
    pub active: bool,
    /// It waits for its client to read from the socket.
    pub is_clogged: bool,
    /// A prefetch limit keeps further messages from it.
    pub is_saturated: bool,
    pub meter: Meter,
    pub unacked: u64,
    /// For how long it has held its oldest delivery. `None` if it holds none, or if its channel holds
    /// over [`SEARCHED_RANGES`] older ranges.
    pub oldest_ms: Option<u64>,
    /// How long ago it last settled a delivery, if it ever has.
    pub settled_ms: Option<u64>,
}

/// Deliveries of a queue that belong to no consumer: they were pulled, or their consumer was cancelled.
pub(crate) struct Holding {
    pub channel: ChannelView,
    pub unacked: u64,
    pub oldest_ms: u64,
}

impl Sessions {
    pub(crate) fn view_connection(
        &self,
        key: ConnectionKey,
        now: Millis,
    ) -> Option<ConnectionView> {
        let connection = self.connections.get(key)?;
        let channels = || connection.channels().map(|key| &self.channels[key]);
        let vhosts = channels().map(|channel| channel.access.vhost_name());
        let vhosts: BTreeSet<_> = vhosts.chain(&connection.client.vhost).collect();
        Some(ConnectionView {
            name: connection.identity.connection.clone(),
            client: connection.client.clone(),
            connected_at: connection.connected_at,
            channels: connection.channels.len() + connection.aborted.len(),
            now,
            vhosts: vhosts.into_iter().cloned().collect(),
            blocked: connection.waits_for_disk() || connection.waits_for_memory,
            meter: Meter::sum(
                channels()
                    .map(|channel| channel.meter)
                    .chain([connection.meter]),
                now,
            ),
        })
    }

    pub(crate) fn view_channel(&self, key: ChannelKey, now: Millis) -> Option<ChannelView> {
        let channel = self.channels.get(key)?;
        let connection = &self.connections[channel.connection];
        Some(ChannelView {
            connection: connection.identity.connection.clone(),
            client: connection.client.clone(),
            number: channel.number,
            vhost: channel.access.vhost_name().clone(),
            confirming: channel.uses_confirms,
            transactional: channel.transaction.is_some(),
            consumers: channel.consumers.len(),
            unconfirmed: channel
                .confirms
                .iter()
                .map(|(.., confirmed)| u64::from(confirmed.count))
                .sum(),
            unacked: channel.unacked.len(),
            prefetch: channel.prefetch,
            shared_prefetch: channel.shared_prefetch,
            meter: channel.meter,
            now,
        })
    }

    pub(crate) fn view_consumer(
        &self,
        key: ConsumerKey,
        queues: &Queues,
        cx: &Context,
    ) -> Option<ConsumerView> {
        let consumer = self.consumers.get(key)?;
        let channel = &self.channels[consumer.channel];
        let searched = if consumer.unacked > 0 {
            SEARCHED_RANGES
        } else {
            0
        };
        let mut ranges = channel.unacked.starting_at(0).take(searched);
        let oldest = ranges.find(|(_, range)| range.consumer == Some(key));
        Some(ConsumerView {
            tag: consumer.tag.clone(),
            queue: queues[consumer.queue].name().clone(),
            channel: self.view_channel(consumer.channel, cx.now)?,
            auto_ack: consumer.auto_ack,
            priority: consumer.rank.priority.0,
            timeout_ms: consumer.timeout_ms,
            exclusive: self.subscribers[consumer.queue].has_exclusive_consumer,
            active: consumer.waiting != Waiting::Activation,
            is_clogged: consumer.waiting == Waiting::Socket,
            is_saturated: consumer.room(channel) == 0,
            meter: consumer.meter,
            unacked: consumer.unacked,
            oldest_ms: oldest.map(|(_, range)| cx.uptime.0 - range.delivered.0),
            settled_ms: consumer.settled_at.map(|at| cx.uptime.0 - at.0),
        })
    }

    /// The channels that hold any deliveries.
    pub(crate) fn holding_channels(&self) -> Vec<ChannelKey> {
        let holding = self
            .channels
            .iter()
            .filter(|(_, one)| one.unacked.len() > 0);
        holding.map(|(key, _)| key).collect()
    }

    /// Looks at a channel's next deliveries from the tag `from` on. Also returns the tag to go on from,
    /// unless that was all.
    pub(crate) fn view_holding(
        &self,
        key: ChannelKey,
        queue: QueueKey,
        from: u64,
        cx: &Context,
    ) -> (Option<Holding>, Option<u64>) {
        let Some(channel) = self.channels.get(key) else {
            return (None, None);
        };
        let mut ranges = channel.unacked.starting_at(from);
        let (mut unacked, mut oldest_ms) = (0, 0);
        for (_, range) in ranges.by_ref().take(SEARCHED_RANGES) {
            if range.queue == queue
                && range
                    .consumer
                    .is_none_or(|key| !self.consumers.contains_key(key))
            {
                unacked += range.len();
                oldest_ms = oldest_ms.max(cx.uptime.0 - range.delivered.0);
            }
        }
        let channel = (unacked > 0)
            .then(|| self.view_channel(key, cx.now))
            .flatten();
        let holding = channel.map(|channel| Holding {
            channel,
            unacked,
            oldest_ms,
        });
        (holding, ranges.next().map(|(tag, _)| tag))
    }
}
