//! Builds the definitions from the contents of the catalog.

use std::collections::BTreeMap;

use crate::catalog::{Contents, DestinationRow};
use crate::core::api::{BrokerError, QueueKey, Result};
use crate::core::definitions::{
    Definitions, ExchangeSpec, Parameter, Permission, Policy, QueueSpec,
};
use crate::core::routing::{Binding, Destination};
use crate::core::step::Context;
use crate::definitions::VhostDefinition;

impl Definitions {
    /// Fills empty definitions, and returns the catalog's queues by number. The caller must start those
    /// queues before it takes the actions. Fails if the catalog is inconsistent.
    pub(crate) fn load(
        &mut self,
        contents: Contents,
        cx: &mut Context,
    ) -> Result<BTreeMap<u64, QueueKey>> {
        let next_in_store = cx.batcher.store.next_queue_id().number();
        self.next_queue = contents.next_queue.max(next_in_store);
        for user in contents.users {
            self.users.insert(user.name.clone(), user);
        }
        for vhost in contents.vhosts {
            self.add_vhost(vhost);
        }
        for row in contents.permissions {
            let vhost = self.require_vhost(&row.vhost)?;
            let permissions = &mut self.vhosts[vhost].permissions;
            permissions.insert(row.user.clone(), Permission::new(row)?.into());
        }
        for row in contents.policies {
            let vhost = self.require_vhost(&row.vhost)?;
            let policies = &mut self.vhosts[vhost].policies;
            policies.insert(row.name.clone(), Policy::new(row)?);
        }
        for row in contents.parameters {
            self.set_parameter(row.key.clone(), Some(Parameter::new(row)?));
        }
        if contents.is_new {
            let vhost = VhostDefinition {
                name: "/".into(),
                default_queue_type: None,
            };
            self.store_vhost(vhost, cx);
        }
        for row in contents.exchanges {
            let spec = ExchangeSpec {
                kind: row.kind.parse()?,
                durable: true,
                auto_delete: row.auto_delete,
                internal: row.internal,
                arguments: row.arguments,
            };
            self.add_exchange(self.find_vhost(&row.vhost)?, row.name, spec, &cx.work);
        }
        let mut queues = BTreeMap::new();
        for (id, row) in contents.queues {
            let spec = QueueSpec::new(true, row.auto_delete, None, row.arguments, None);
            let key = self.add_queue(self.find_vhost(&row.vhost)?, row.name, id, spec);
            self.apply_queue_policy(key, &cx.work);
            queues.insert(id, key);
        }
        for exchange in self.exchanges.keys().collect::<Vec<_>>() {
            self.attach_delay_queue(exchange, false, cx);
        }
        for row in contents.bindings {
            let vhost = self.find_vhost(&row.vhost)?;
            let destination = match row.destination {
                DestinationRow::Queue(id) => {
                    let missing = || BrokerError::not_found(format_args!("queue {id}"));
                    Destination::Queue(*queues.get(&id).ok_or_else(missing)?)
                }
                DestinationRow::Exchange(name) => {
                    Destination::Exchange(self.require_exchange(vhost, name.as_bytes())?)
                }
            };
            let binding = Binding {
                source: self.require_exchange(vhost, row.source.as_bytes())?,
                destination,
                key: row.key,
                arguments: row.arguments,
            };
            self.add_binding(binding, cx);
        }
        Ok(queues)
    }
}
