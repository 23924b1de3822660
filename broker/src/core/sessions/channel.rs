//! Channels: opening one, and what its requests need to know of it.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Channel, Resume, Sessions};
use crate::core::api::{
    Answer, BrokerError, ChannelAddress, ChannelKey, ConnectionKey, ConsumerKey, Dialect, QueueKey,
    Result,
};
use crate::core::definitions::{Access, Definitions};

impl Channel {
    #[inline]
    pub(crate) fn connection(&self) -> ConnectionKey {
        self.connection
    }

    pub(crate) fn address(&self) -> ChannelAddress {
        (self.connection, self.number)
    }

    #[inline]
    pub(crate) fn dialect(&self) -> Dialect {
        self.dialect
    }

    #[inline]
    pub(crate) fn access(&self) -> &Access {
        &self.access
    }

    #[inline]
    pub(crate) fn access_mut(&mut self) -> &mut Access {
        &mut self.access
    }

    /// RabbitMQ drops line breaks from the names of queues and exchanges.
    pub(crate) fn name<'a>(&self, name: &'a str) -> Cow<'a, str> {
        if self.dialect == Dialect::Amqp && name.contains(['\r', '\n']) {
            name.replace(['\r', '\n'], "").into()
        } else {
            name.into()
        }
    }

    /// In AMQP, the empty name stands for the queue that the channel declared last.
    pub(crate) fn queue_name<'a>(&self, name: &'a str) -> Result<Cow<'a, str>> {
        match &self.last_queue {
            _ if !name.is_empty() || self.dialect != Dialect::Amqp => Ok(name.into()),
            Some(last) => Ok(last.to_string().into()),
            None => Err(BrokerError::not_found("previously declared queue")),
        }
    }

    /// The answer to a declare, whose queue is the channel's last from now on.
    pub(crate) fn declared(&mut self, name: Arc<str>, messages: u64, consumers: usize) -> Answer {
        self.last_queue = Some(name.clone());
        Answer::Queue {
            name,
            messages,
            consumers,
        }
    }

    pub(crate) fn replace_resume(&mut self, resume: Option<Resume>) -> Option<Resume> {
        std::mem::replace(&mut self.resume, resume)
    }

    #[cfg(test)]
    pub(crate) fn unreported(&self) -> &crate::core::api::Confirmed {
        &self.unreported
    }

    pub(crate) fn consumers(&self) -> Vec<ConsumerKey> {
        self.consumers.values().copied().collect()
    }

    /// The queues on which it has pulls waiting.
    pub(crate) fn pulled_queues(&self) -> Vec<QueueKey> {
        self.pulls.iter().map(|(_, queue)| *queue).collect()
    }
}

impl Sessions {
    /// `None` once it has been closed.
    pub(crate) fn channel(&self, key: ChannelKey) -> Option<&Channel> {
        self.channels
            .get(key)
            .filter(|channel| channel.closing.is_none())
    }

    pub(crate) fn open_channel(
        &mut self,
        (key, number): ChannelAddress,
        access: Access,
        definitions: &Definitions,
    ) -> Result {
        let connection = &self.connections[key];
        let open = connection.channels.len() + connection.aborted.len();
        let most = connection.client.max_channels;
        if open >= usize::from(most) {
            return Err(BrokerError::not_allowed(format_args!(
                "number of channels opened ({open}) has reached the negotiated channel_max ({most}) (max-channels)"
            )));
        }
        self.count_channel(key, access.vhost(), definitions)?;
        let connection = &mut self.connections[key];
        let channel = self.channels.insert(Channel {
            connection: key,
            number,
            dialect: connection.client.dialect,
            access,
            meter: Default::default(),
            last_queue: None,
            resume: None,
            closing: None,
            unreported: Default::default(),
            published: Default::default(),
            confirms: Default::default(),
            uses_confirms: false,
            transaction: None,
            consumers: Default::default(),
            reply_consumer: None,
            browse_consumer: None,
            pulls: Vec::new(),
            unacked: Default::default(),
            ack_timer: None,
            ack_scan: Default::default(),
            prefetch: 0,
            shared_prefetch: 0,
            pushed: 0,
            starved: Default::default(),
        });
        connection.channels.insert(number, channel);
        Ok(())
    }
}
