//! Imports definitions, all of them or none.
//!
//! Everything is checked first, and then applied in one step, which the catalog stores as one
//! transaction. Users, permissions and policies replace those of the same name. A queue or an exchange
//! that exists must agree with its definition.

use std::collections::{BTreeMap, BTreeSet};

use crate::core::admin::permission::Permission;
use crate::core::admin::policy::Policy;
use crate::core::admin::{user, vhost};
use crate::core::binding::{Binding, Destination};
use crate::core::exchange::{BUILTIN, ExchangeSpec};
use crate::core::features::delay;
use crate::core::queue::QueueSpec;
use crate::core::refusal::Resource;
use crate::core::refusal::check_name;
use crate::core::routing::Kind;
use crate::core::{Core, Refusal, arguments};
use crate::definitions::{
    BindingDefinition, Definitions, DestinationType, ExchangeDefinition, QueueDefinition,
};

/// A refusal names no more problems than this.
const MAX_PROBLEMS: usize = 50;

/// What a file defines, as far as it has been checked.
#[derive(Default)]
struct Known<'a> {
    users: BTreeSet<&'a str>,
    /// With the default queue type.
    vhosts: BTreeMap<&'a str, Option<&'a str>>,
    exchanges: BTreeMap<(&'a str, &'a str), ExchangeSpec>,
    queues: BTreeMap<(&'a str, &'a str), QueueSpec>,
}

impl Core {
    pub(in crate::core) fn import(&mut self, definitions: &Definitions) -> Result<(), Refusal> {
        let (mut known, mut problems) = (Known::default(), Vec::new());
        problems.extend(
            definitions
                .unsupported
                .iter()
                .map(|what| what.as_str().into()),
        );
        let mut note = |result: Result<(), Refusal>| {
            problems.extend(result.err().map(|refusal| refusal.reason))
        };
        for user in &definitions.users {
            note(user::check_user(user));
            known.users.insert(&user.name);
        }
        for vhost in &definitions.vhosts {
            note(vhost::check(vhost));
            known
                .vhosts
                .insert(&vhost.name, vhost.default_queue_type.as_deref());
        }
        let (mut permissions, mut policies) = (Vec::new(), Vec::new());
        for permission in &definitions.permissions {
            let (user, exists) = (&permission.user, |user: &str| {
                known.users.contains(user) || self.user(user).is_some()
            });
            note(exists(user).then_some(()).ok_or_else(|| {
                Refusal::not_found(format_args!("user '{user}' to give permissions to"))
            }));
            note(self.check_known_vhost(&known, &permission.vhost));
            note(
                Permission::new(permission.clone()).map(|permission| permissions.push(permission)),
            );
        }
        for policy in &definitions.policies {
            note(self.check_known_vhost(&known, &policy.vhost));
            note(Policy::new(policy.clone()).map(|policy| policies.push(policy)));
        }
        definitions
            .exchanges
            .iter()
            .for_each(|exchange| note(self.check_imported_exchange(&mut known, exchange)));
        definitions
            .queues
            .iter()
            .for_each(|queue| note(self.check_imported_queue(&mut known, queue)));
        definitions
            .bindings
            .iter()
            .for_each(|binding| note(self.check_imported_binding(&known, binding)));
        note(self.allow_queues(known.queues.len()));
        note(self.allow_exchanges(known.exchanges.len()));
        note(self.allow_bindings(definitions.bindings.len()));
        if !problems.is_empty() {
            problems.dedup();
            let more = problems
                .len()
                .checked_sub(MAX_PROBLEMS)
                .filter(|&more| more > 0)
                .map(|more| format!("and {more} more").into());
            problems.truncate(MAX_PROBLEMS);
            problems.extend(more);
            return Err(Refusal::precondition(format_args!(
                "nothing was imported: {}",
                problems.join("; ")
            )));
        }

        definitions
            .users
            .iter()
            .for_each(|user| self.put_user(user.clone()));
        definitions
            .vhosts
            .iter()
            .for_each(|vhost| _ = self.put_vhost(vhost.clone()));
        let with_policies = policies
            .into_iter()
            .map(|policy| self.put_policy(policy))
            .collect::<Result<BTreeSet<_>, _>>()?;
        with_policies
            .into_iter()
            .for_each(|vhost| self.apply_policies(vhost));
        for ((vhost, name), spec) in known.exchanges {
            self.create_exchange(self.require_vhost(vhost)?, name.into(), spec);
        }
        for ((vhost, name), spec) in known.queues {
            self.create_queue(self.require_vhost(vhost)?, name.into(), spec);
        }
        for binding in &definitions.bindings {
            let vhost = self.require_vhost(&binding.vhost)?;
            let name = binding.destination.as_bytes();
            let destination = match binding.destination_type {
                DestinationType::Queue => Destination::Queue(self.vhosts[vhost].queues[name]),
                DestinationType::Exchange => {
                    Destination::Exchange(self.require_exchange(vhost, name)?)
                }
            };
            let source = self.require_exchange(vhost, binding.source.as_bytes())?;
            self.store_binding(Binding::new(
                source,
                destination,
                binding.routing_key.as_bytes(),
                &binding.arguments,
            ));
        }
        // Last, since cancelling a consumer may delete a queue that was counted on above.
        permissions
            .into_iter()
            .try_for_each(|permission| self.put_permission(permission))
    }

    fn check_known_vhost(&self, known: &Known<'_>, name: &str) -> Result<(), Refusal> {
        if known.vhosts.contains_key(name) {
            Ok(())
        } else {
            self.require_vhost(name).map(drop)
        }
    }

    fn existing_exchange<'a>(
        &'a self,
        known: &'a Known<'a>,
        vhost: &'a str,
        name: &'a str,
    ) -> Option<&'a ExchangeSpec> {
        let key = self
            .require_vhost(vhost)
            .and_then(|vhost| self.require_exchange(vhost, name.as_bytes()));
        key.ok()
            .map(|key| &self.exchanges[key].spec)
            .or_else(|| known.exchanges.get(&(vhost, name)))
    }

    fn existing_queue<'a>(
        &'a self,
        known: &'a Known<'a>,
        vhost: &'a str,
        name: &'a str,
    ) -> Option<&'a QueueSpec> {
        let key = self
            .require_vhost(vhost)
            .ok()
            .and_then(|vhost| self.vhosts[vhost].queues.get(name.as_bytes()));
        key.map(|&key| &self.queues[key].spec)
            .or_else(|| known.queues.get(&(vhost, name)))
    }

    fn check_imported_exchange<'a>(
        &self,
        known: &mut Known<'a>,
        exchange: &'a ExchangeDefinition,
    ) -> Result<(), Refusal> {
        let ExchangeDefinition {
            vhost,
            name,
            kind,
            durable,
            auto_delete,
            internal,
            arguments,
        } = exchange;
        // RabbitMQ has a few of its own, for logs and tracing, and passes over them too.
        if name.is_empty() || name.starts_with("amq.") {
            return Ok(());
        }
        let resource = Resource {
            kind: "exchange",
            name,
            vhost,
        };
        check_name("an exchange", name)?;
        self.check_known_vhost(known, vhost)?;
        let kind = kind.parse().map_err(|_| {
            Refusal::precondition(format_args!(
                "{resource}: the type '{kind}' is not supported"
            ))
        })?;
        let spec = ExchangeSpec {
            kind,
            durable: *durable,
            auto_delete: *auto_delete,
            internal: *internal,
            arguments: arguments.clone(),
        };
        if let Some(current) = self.existing_exchange(known, vhost, name) {
            return spec.check_same(resource, current);
        }
        let checked = arguments::check_exchange(resource, &spec);
        known.exchanges.insert((vhost, name), spec);
        checked
    }

    fn check_imported_queue<'a>(
        &self,
        known: &mut Known<'a>,
        queue: &'a QueueDefinition,
    ) -> Result<(), Refusal> {
        let QueueDefinition {
            vhost,
            name,
            durable,
            auto_delete,
            arguments,
        } = queue;
        let resource = Resource {
            kind: "queue",
            name,
            vhost,
        };
        check_name("a queue", name)?;
        if name.starts_with(delay::HOLDER_PREFIX) {
            resource.check_unreserved()?;
        }
        self.check_known_vhost(known, vhost)?;
        let current_default = || {
            self.vhosts[self.require_vhost(vhost).ok()?]
                .default_queue_type
                .as_deref()
        };
        let default_type = known
            .vhosts
            .get(&**vhost)
            .copied()
            .flatten()
            .or_else(current_default);
        let spec = QueueSpec::new(*durable, *auto_delete, None, arguments, default_type);
        if let Some(current) = self.existing_queue(known, vhost, name) {
            return spec.check_same(resource, current);
        }
        let checked = arguments::check_queue(resource, &spec);
        known.queues.insert((vhost, name), spec);
        checked
    }

    fn check_imported_binding(
        &self,
        known: &Known<'_>,
        binding: &BindingDefinition,
    ) -> Result<(), Refusal> {
        let BindingDefinition {
            vhost,
            source,
            destination,
            routing_key,
            ..
        } = binding;
        self.check_known_vhost(known, vhost)?;
        let missing = |kind, name| {
            Refusal::not_found(format_args!("{} to bind", Resource { kind, name, vhost }))
        };
        let kind_of = |name: &str| -> Option<Kind> {
            let builtin = BUILTIN
                .iter()
                .find(|(builtin, _)| *builtin == name)
                .map(|(_, kind)| *kind);
            builtin.or_else(|| Some(self.existing_exchange(known, vhost, name)?.routing()))
        };
        match binding.destination_type {
            DestinationType::Queue => self
                .existing_queue(known, vhost, destination)
                .map(drop)
                .ok_or_else(|| missing("queue", destination))?,
            DestinationType::Exchange => kind_of(destination)
                .map(drop)
                .ok_or_else(|| missing("exchange", destination))?,
        }
        if routing_key.len() > 255 {
            return Err(Refusal::precondition(format_args!(
                "a binding key of exchange '{source}' is over 255 bytes"
            )));
        }
        kind_of(source)
            .ok_or_else(|| missing("exchange", source))?
            .check_binding(routing_key.as_bytes(), &binding.arguments)
    }
}
