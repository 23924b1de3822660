//! What a user may do in a virtual host: RabbitMQ's configure, write and read permissions.

use std::sync::Arc;

use crate::catalog::Change;
use crate::core::admin::pattern::Pattern;
use crate::core::refusal::Resource;
use crate::core::{ChannelKey, Core, ExchangeKey, Refusal, VhostKey};
use crate::definitions::PermissionDefinition;

/// The name under which the default exchange is checked.
const DEFAULT_EXCHANGE: &str = "amq.default";

/// How many exchanges a channel remembers that it may publish to.
const REMEMBERED_EXCHANGES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(in crate::core) enum Right {
    /// Declare and delete.
    Configure,
    /// Publish to an exchange, or bind to a destination.
    Write,
    /// Take messages from a queue, or bind from an exchange.
    Read,
}

pub(in crate::core) struct Permission {
    pub definition: PermissionDefinition,
    /// By [`Right`].
    patterns: [Pattern; 3],
}

impl Permission {
    pub(in crate::core) fn new(definition: PermissionDefinition) -> Result<Self, Refusal> {
        // An empty pattern allows nothing.
        let pattern = |text: &str| Pattern::new(if text.is_empty() { "^$" } else { text });
        Ok(Self {
            patterns: [
                pattern(&definition.configure)?,
                pattern(&definition.write)?,
                pattern(&definition.read)?,
            ],
            definition,
        })
    }

    pub(in crate::core) fn require(
        &self,
        right: Right,
        resource: Resource<'_>,
    ) -> Result<(), Refusal> {
        let resource = Resource {
            name: if resource.name.is_empty() {
                DEFAULT_EXCHANGE
            } else {
                resource.name
            },
            ..resource
        };
        if self.patterns[right as usize].matches(resource.name) {
            return Ok(());
        }
        let (right, user) = (
            ["configure", "write", "read"][right as usize],
            &self.definition.user,
        );
        Err(Refusal::access(format_args!(
            "{right} access to {resource} refused for user '{user}'"
        )))
    }
}

impl Core {
    /// Fails unless the virtual host exists, and the user has permissions in it.
    pub(crate) fn check_access(&self, user: &str, vhost: &str) -> Result<(), Refusal> {
        self.enter(user, vhost).map(drop)
    }

    pub(in crate::core) fn enter(
        &self,
        user: &str,
        vhost: &str,
    ) -> Result<(VhostKey, Arc<Permission>), Refusal> {
        let key = self.find_vhost(vhost)?;
        let permission = self.vhosts[key].permissions.get(user).cloned();
        Ok((
            key,
            permission.ok_or_else(|| {
                Refusal::not_allowed(format_args!(
                    "access to vhost '{vhost}' refused for user '{user}'"
                ))
            })?,
        ))
    }

    pub(in crate::core) fn require_on_queue(
        &self,
        channel: ChannelKey,
        right: Right,
        name: &str,
    ) -> Result<(), Refusal> {
        let channel = &self.channels[channel];
        channel
            .permission
            .require(right, self.vhosts[channel.vhost].queue(name))
    }

    pub(in crate::core) fn require_on_exchange(
        &self,
        channel: ChannelKey,
        right: Right,
        name: &str,
    ) -> Result<(), Refusal> {
        let channel = &self.channels[channel];
        channel
            .permission
            .require(right, self.vhosts[channel.vhost].exchange(name))
    }

    /// The check of each publish, which matches no pattern twice. `None` is the default exchange.
    #[inline]
    pub(in crate::core) fn require_publish(
        &mut self,
        key: ChannelKey,
        exchange: Option<ExchangeKey>,
    ) -> Result<(), Refusal> {
        if !self.channels[key].writable.contains(&exchange) {
            self.require_on_exchange(
                key,
                Right::Write,
                exchange.map_or("", |exchange| &self.exchanges[exchange].name),
            )?;
            let writable = &mut self.channels[key].writable;
            writable.truncate(REMEMBERED_EXCHANGES - 1);
            writable.insert(0, exchange);
        }
        Ok(())
    }

    /// It takes effect at once: consumers that may no longer read their queues are cancelled.
    pub(in crate::core) fn put_permission(
        &mut self,
        permission: Permission,
    ) -> Result<(), Refusal> {
        let (user, vhost) = (
            permission.definition.user.clone(),
            self.require_vhost(&permission.definition.vhost)?,
        );
        self.user(&user)
            .ok_or_else(|| Refusal::not_found(format_args!("user '{user}'")))?;
        self.record(Change::PutPermission(permission.definition.clone()));
        let permission = Arc::new(permission);
        for key in self.channels_in(vhost, Some(&user)) {
            let channel = &mut self.channels[key];
            (channel.permission, channel.writable) = (permission.clone(), Vec::new());
            for consumer in channel.consumers.values().copied().collect::<Vec<_>>() {
                let queue = self
                    .consumers
                    .get(consumer)
                    .map(|consumer| self.queue_resource(consumer.queue));
                if let Some(Err(refusal)) =
                    queue.map(|queue| permission.require(Right::Read, queue))
                {
                    self.dismiss_consumer(consumer, refusal);
                }
            }
            for (_, queue) in self.channels[key].pulls.clone() {
                if permission
                    .require(Right::Read, self.queue_resource(queue))
                    .is_err()
                {
                    self.end_pulls(queue, |pull| pull.channel == key);
                }
            }
        }
        self.vhosts[vhost].permissions.insert(user, permission);
        Ok(())
    }

    /// The user's use of that virtual host ends at once.
    pub(in crate::core) fn delete_permission(
        &mut self,
        user: &str,
        vhost_name: &str,
    ) -> Result<(), Refusal> {
        let vhost = self.require_vhost(vhost_name)?;
        let removed = self.vhosts[vhost].permissions.remove_entry(user);
        let (user, _) = removed.ok_or_else(|| {
            Refusal::not_found(format_args!(
                "permissions of user '{user}' in vhost '{vhost_name}'"
            ))
        })?;
        self.evict(
            vhost,
            Some(&user),
            &format!("access to vhost '{vhost_name}' is revoked for user '{user}'"),
        );
        self.record(Change::RemovePermission {
            vhost: vhost_name.into(),
            user,
        });
        Ok(())
    }
}
