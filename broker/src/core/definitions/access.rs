//! What one channel may do in its virtual host.

use std::sync::Arc;

use mq_proto::amqp::Properties;

use crate::core::api::{
    BrokerError, ConnectionKey, Dialect, ExchangeKey, Message, Resource, Result, VhostKey, ensure,
};
use crate::core::definitions::permission::Authority;
use crate::core::definitions::{Definitions, Right};
use crate::core::routing::{Kind, MAX_WORK, RoutingInput, keys};
use crate::core::step::Work;
use crate::definitions::{Component, ParameterKey, Principal};

/// How many writable exchanges a channel caches.
const CACHED_EXCHANGES: usize = 16;

pub(crate) struct Access {
    vhost: VhostKey,
    vhost_name: Arc<str>,
    user: Arc<str>,
    authority: Authority,
    /// Some routing keys of some topic exchange are forbidden.
    restricts_topics: bool,
    /// Decides which exclusive queues the channel may use.
    pub(super) connection: ConnectionKey,
    /// Decides which topic keys the channel may use.
    pub(super) dialect: Dialect,
    /// Exchanges that passed the write check, the latest first. `None` is the default exchange.
    writable: Vec<Option<ExchangeKey>>,
}

impl Definitions {
    /// What a user may do, for a request that has no channel.
    pub(crate) fn operator_access(&self, user: Principal<'_>, vhost: &str) -> Result<Access> {
        Access::new(self, user, vhost, ConnectionKey::default(), Dialect::Http)
    }
}

impl Access {
    /// Fails unless the virtual host exists, and the user has permissions in it.
    pub(crate) fn new(
        definitions: &Definitions,
        user: Principal<'_>,
        vhost: &str,
        connection: ConnectionKey,
        dialect: Dialect,
    ) -> Result<Self> {
        let (key, authority) = definitions.require_permission(user, vhost)?;
        Ok(Self {
            vhost: key,
            vhost_name: definitions.vhosts[key].name.clone(),
            user: user.name.into(),
            restricts_topics: match &authority {
                Authority::Granted(grant) => grant.restricts_topics(),
                Authority::Stored(_) => definitions
                    .parameters_of(Component::TopicPermission, vhost, user.name)
                    .next()
                    .is_some(),
            },
            authority,
            connection,
            dialect,
            writable: Vec::new(),
        })
    }

    #[inline]
    pub(crate) fn vhost(&self) -> VhostKey {
        self.vhost
    }

    pub(crate) fn vhost_name(&self) -> &Arc<str> {
        &self.vhost_name
    }

    /// The same channel's access under the user's current permissions.
    pub(crate) fn refreshed(&self, definitions: &Definitions, user: Principal<'_>) -> Result<Self> {
        Self::new(
            definitions,
            user,
            &self.vhost_name,
            self.connection,
            self.dialect,
        )
    }

    /// See [`Grant::destination`](crate::definitions::Grant::destination).
    #[inline]
    pub(crate) fn destination(&self) -> Option<&Arc<str>> {
        match &self.authority {
            Authority::Stored(_) => None,
            Authority::Granted(grant) => grant.destination(),
        }
    }

    pub(crate) fn require_on_queue(&self, right: Right, name: &str, work: &Work) -> Result {
        self.require(right, "queue", name, work)
    }

    pub(crate) fn require_on_exchange(&self, right: Right, name: &str, work: &Work) -> Result {
        self.require(right, "exchange", name, work)
    }

    fn require(&self, right: Right, kind: &'static str, name: &str, work: &Work) -> Result {
        // As in RabbitMQ, the default exchange is checked under this name.
        let name = if name.is_empty() { "amq.default" } else { name };
        let (user, vhost) = (&self.user, &*self.vhost_name);
        let is_allowed = match &self.authority {
            Authority::Stored(permission) => permission.allows(right, name, work),
            Authority::Granted(grant) => {
                work.add(grant.work());
                grant.allows(right, vhost, name, None)
            }
        };
        if is_allowed {
            return Ok(());
        }
        let right = right.name();
        let resource = Resource { kind, name, vhost };
        Err(BrokerError::access(format_args!(
            "{right} access to {resource} refused for user '{user}'"
        )))
    }

    #[inline]
    pub(crate) fn restricts_topics(&self) -> bool {
        self.restricts_topics
    }

    /// Fails if the exchange is a topic exchange, and the user may not use a routing key or a binding key there.
    pub(crate) fn require_on_topic(
        &self,
        definitions: &Definitions,
        right: Right,
        (exchange, key): (ExchangeKey, &[u8]),
        work: &Work,
    ) -> Result {
        let (user, vhost) = (&self.user, &self.vhost_name);
        let name = &definitions.exchanges[exchange].name;
        if !self.restricts_topics || definitions.exchanges[exchange].routing != Kind::Topic {
            return Ok(());
        }
        let key = String::from_utf8_lossy(key);
        let is_allowed = match &self.authority {
            Authority::Granted(grant) => {
                work.add(grant.work());
                grant.allows(right, vhost, name, Some(&key))
            }
            Authority::Stored(_) => {
                let parameter = definitions.parameter(&ParameterKey {
                    component: Component::TopicPermission,
                    vhost: vhost.clone(),
                    user: user.clone(),
                    name: name.clone(),
                });
                let permission = parameter.and_then(|parameter| parameter.as_topic_permission());
                permission.is_none_or(|permission| permission.allows(right, &key, work))
            }
        };
        if is_allowed {
            return Ok(());
        }
        let (right, exchange) = (right.name(), definitions.exchange_resource(exchange));
        Err(BrokerError::access(format_args!(
            "{right} access to topic '{key}' in {exchange} refused for user '{user}'"
        )))
    }

    /// Checks a message's routing key, and those in its `CC` and `BCC` headers.
    #[cold]
    pub(crate) fn require_on_topics_of(
        &self,
        definitions: &Definitions,
        exchange: ExchangeKey,
        (message, properties): (&Message<'_>, &Properties<'_>),
        work: &Work,
    ) -> Result {
        let mut input = RoutingInput::new(message, properties);
        input.add_extra_keys()?;
        let end = work.done() + MAX_WORK as u64;
        input.keys().try_for_each(|key| {
            ensure(
                work.done() < end,
                "the message has too many routing keys to check their permissions",
            )?;
            self.require_on_topic(definitions, Right::Write, (exchange, key), work)
        })
    }

    /// The exchange that a message names, if the channel may publish the message to it. `None` is the
    /// default exchange.
    #[inline]
    pub(crate) fn exchange_for_publish(
        &mut self,
        definitions: &Definitions,
        message: &Message<'_>,
        work: &Work,
    ) -> Result<Option<ExchangeKey>> {
        let key = match message.exchange {
            [] => None,
            _ => Some(self.named_exchange(definitions, message, work)?),
        };
        if !self.writable.contains(&key) {
            let name = key.map_or("", |key| &definitions.exchanges[key].name);
            self.require_on_exchange(Right::Write, name, work)?;
            self.writable.truncate(CACHED_EXCHANGES - 1);
            self.writable.insert(0, key);
        }
        Ok(key)
    }

    #[inline]
    fn named_exchange(
        &self,
        definitions: &Definitions,
        message: &Message<'_>,
        work: &Work,
    ) -> Result<ExchangeKey> {
        // Most channels publish to one exchange, and comparing a name costs less than hashing it.
        let is_named = |key: &ExchangeKey| {
            let exchange = definitions.exchanges.get(*key);
            exchange.is_some_and(|exchange| exchange.name.as_bytes() == message.exchange)
        };
        let key = match self.writable.first().copied().flatten().filter(is_named) {
            Some(key) => key,
            None => definitions
                .require_exchange(self.vhost, message.exchange)
                .or_else(|missing| {
                    // Only a user who may publish to the exchange learns that it is missing.
                    let name = String::from_utf8_lossy(message.exchange);
                    self.require_on_exchange(Right::Write, &name, work)
                        .and(Err(missing))
                })?,
        };
        let exchange = &definitions.exchanges[key];
        if exchange.spec.internal {
            return Err(BrokerError::access(format_args!(
                "cannot publish to internal {}",
                definitions.exchange_resource(key)
            )));
        }
        keys::check_routing_key(
            exchange.routing,
            exchange.strict_keys,
            self.dialect,
            message.routing_key,
        )?;
        Ok(key)
    }
}
