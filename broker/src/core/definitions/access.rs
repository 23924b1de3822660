//! What one channel may do in its virtual host.

use std::sync::Arc;

use crate::core::api::{
    BrokerError, ConnectionKey, Dialect, ExchangeKey, Message, Resource, Result, VhostKey,
};
use crate::core::definitions::{Definitions, Permission, Right};
use crate::core::routing::keys;
use crate::core::step::Work;
use crate::definitions::PermissionDefinition;

/// How many writable exchanges a channel caches.
const CACHED_EXCHANGES: usize = 16;

pub(crate) struct Access {
    vhost: VhostKey,
    permission: Arc<Permission>,
    /// Decides which exclusive queues the channel may use.
    pub(super) connection: ConnectionKey,
    /// Decides which topic keys the channel may use.
    pub(super) dialect: Dialect,
    /// Exchanges that passed the write check, the latest first. `None` is the default exchange.
    writable: Vec<Option<ExchangeKey>>,
}

impl Definitions {
    /// What a user may do, for a request that has no channel.
    pub(crate) fn operator_access(&self, user: &str, vhost: &str) -> Result<Access> {
        Access::new(self, user, vhost, ConnectionKey::default(), Dialect::Http)
    }
}

impl Access {
    /// Fails unless the virtual host exists, and the user has permissions in it.
    pub(crate) fn new(
        definitions: &Definitions,
        user: &str,
        vhost: &str,
        connection: ConnectionKey,
        dialect: Dialect,
    ) -> Result<Self> {
        let (vhost, permission) = definitions.require_permission(user, vhost)?;
        Ok(Self {
            vhost,
            permission: permission.clone(),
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
        &self.permission.definition.vhost
    }

    /// Takes over the user's current permissions. Returns false, and changes nothing, if there are none.
    pub(crate) fn refresh(&mut self, definitions: &Definitions) -> bool {
        let permissions = &definitions.vhosts[self.vhost].permissions;
        let Some(permission) = permissions.get(&self.permission.definition.user) else {
            return false;
        };
        self.permission = permission.clone();
        self.writable.clear();
        true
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
        if self.permission.allows(right, name, work) {
            return Ok(());
        }
        let right = ["configure", "write", "read"][right as usize];
        let PermissionDefinition { user, vhost, .. } = &self.permission.definition;
        let resource = Resource { kind, name, vhost };
        Err(BrokerError::access(format_args!(
            "{right} access to {resource} refused for user '{user}'"
        )))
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
