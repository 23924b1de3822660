//! Checks and applies the items of a definitions file.
//!
//! Users, permissions, policies and parameters replace those of the same name. A queue or an exchange that
//! already exists must agree with its definition in the file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;
use indexmap::IndexSet;
use mq_proto::amqp::Table;

use crate::core::api::{BrokerError, Dialect, Resource, Result, check_name, ensure};
use crate::core::definitions::{
    BUILTIN, Definitions, ExchangeSpec, Parameter, Permission, Policy, QUEUE_WORK, QueueSpec, Role,
    arguments, user, vhost,
};
use crate::core::routing::{Binding, canonical};
use crate::core::step::{Context, Work};
use crate::definitions::{
    BindingDefinition, Definitions as File, DestinationType, ExchangeDefinition, QueueDefinition,
    UserDefinition, VhostDefinition,
};

/// An error names no more problems than this, and a list no more than that.
const MAX_NAMED: usize = 50;
const MAX_LISTED: usize = 10_000;

/// A virtual host, and a name in it.
type Path = (Arc<str>, Arc<str>);

/// One definition of a file.
pub(crate) enum Item {
    User(UserDefinition),
    Vhost(VhostDefinition),
    /// All policies of one virtual host.
    Policies(Arc<str>, Vec<Policy>),
    Exchange(ExchangeDefinition),
    Queue(QueueDefinition),
    Binding(BindingDefinition),
    Permission(Arc<Permission>),
    Parameter(Arc<Parameter>),
}

/// A definitions file on its way through the checks.
#[derive(Default)]
pub(crate) struct Plan {
    /// In the order in which they are applied.
    items: Vec<Item>,
    added: Additions,
    problems: Problems,
}

/// What a file adds, as far as it has been checked.
#[derive(Default)]
struct Additions {
    users: BTreeSet<Arc<str>>,
    has_administrator: bool,
    /// Each with its default queue type.
    vhosts: BTreeMap<Arc<str>, Option<Arc<str>>>,
    builtin_exchanges: usize,
    exchanges: BTreeMap<Path, ExchangeSpec>,
    queues: BTreeMap<Path, QueueSpec>,
    bindings: usize,
}

#[derive(Default)]
struct Problems {
    listed: IndexSet<Box<str>>,
    more: usize,
}

impl Problems {
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(error) if self.listed.len() < MAX_LISTED => {
                let reason = &error.reason;
                self.listed
                    .insert(reason[..reason.floor_char_boundary(1024)].into());
            }
            Err(_) => self.more += 1,
        }
        None
    }

    /// The first problems, and then how many more there are.
    fn first(&self, count: usize) -> Vec<String> {
        let more = self.more + self.listed.len().saturating_sub(count);
        let first = self.listed.iter().take(count).map(ToString::to_string);
        first
            .chain((more > 0).then(|| format!("and {more} more")))
            .collect()
    }
}

impl Item {
    fn arguments(&self) -> Option<&Table> {
        match self {
            Self::Exchange(exchange) => Some(&exchange.arguments),
            Self::Queue(queue) => Some(&queue.arguments),
            Self::Binding(binding) => Some(&binding.arguments),
            _ => None,
        }
    }
}

impl Plan {
    /// Does all the work that needs no access to the core, such as compiling patterns.
    pub(crate) fn new(mut file: File) -> Self {
        let mut problems = Problems::default();
        for what in file.unsupported {
            problems.note::<()>(Err(BrokerError::precondition(what)));
        }
        let mut policies = BTreeMap::<_, BTreeMap<_, _>>::new();
        for policy in file.policies {
            let in_vhost = policies.entry(policy.vhost.clone()).or_default();
            let compiled = problems.note(Policy::requested(policy));
            in_vhost.extend(compiled.map(|one| (one.definition.name.clone(), one)));
        }
        // Each queue is bound to the default exchange by its name, and some tools list that.
        file.bindings.retain(|one| {
            !(one.source.is_empty()
                && one.destination_type == DestinationType::Queue
                && *one.routing_key == *one.destination)
        });
        let mut seen = HashSet::default();
        file.bindings.retain(|one| {
            let ends = [&one.vhost, &one.source, &one.destination].map(Arc::clone);
            let to_queue = one.destination_type == DestinationType::Queue;
            let arguments = canonical(&one.arguments);
            seen.insert((ends, to_queue, one.routing_key.clone(), arguments))
        });
        drop(seen);

        // New administrators come before any demotion.
        file.users
            .sort_by_key(|user| !Role::Administrator.is_held_by(user));
        let mut items: Vec<_> = file.users.into_iter().map(Item::User).collect();
        items.extend(file.vhosts.into_iter().map(Item::Vhost));
        for (vhost, all) in policies {
            items.push(Item::Policies(vhost, all.into_values().collect()));
        }
        // RabbitMQ has a few exchanges of its own, for logs and tracing, and skips them on import too.
        file.exchanges
            .retain(|one| !one.name.is_empty() && !one.name.starts_with("amq."));
        items.extend(file.exchanges.into_iter().map(Item::Exchange));
        items.extend(file.queues.into_iter().map(Item::Queue));
        items.extend(file.bindings.into_iter().map(Item::Binding));
        // After the bindings, since cancelling a consumer may delete a queue that a binding needs.
        for permission in file.permissions {
            let compiled = problems.note(Permission::requested(permission));
            items.extend(compiled.map(|one| Item::Permission(one.into())));
        }
        // The shovels come last, when their queues exist.
        file.parameters.sort_by_key(|one| one.key.component);
        for parameter in file.parameters {
            items.extend(
                problems
                    .note(Parameter::new(parameter))
                    .map(Item::Parameter),
            );
        }
        items.retain(|item| {
            let checked = item.arguments().map_or(Ok(()), arguments::check_size);
            problems.note(checked).is_some()
        });
        Self {
            items,
            added: Additions::default(),
            problems,
        }
    }

    pub(crate) fn items(&self) -> &[Item] {
        &self.items
    }

    /// Fails if a new broker would refuse the file, for any reason but its limits.
    pub(crate) fn check_alone(file: File) -> Result {
        let mut definitions = Definitions::default();
        definitions.add_vhost(VhostDefinition {
            name: "/".into(),
            default_queue_type: None,
        });
        let mut plan = Self::new(file);
        (0..plan.items.len()).for_each(|index| plan.check(index, &definitions, &Work::default()));
        plan.to_result()
    }

    pub(crate) fn note(&mut self, outcome: Result) {
        self.problems.note(outcome);
    }

    pub(crate) fn problems(&self) -> Vec<String> {
        self.problems.first(MAX_LISTED)
    }

    /// Fails with the problems found so far.
    pub(crate) fn to_result(&self) -> Result {
        let text = self.problems.first(MAX_NAMED).join("; ");
        ensure(
            text.is_empty(),
            format_args!("nothing was imported: {text}"),
        )
    }

    /// Checks one item. Items must be checked in order.
    pub(crate) fn check(&mut self, index: usize, definitions: &Definitions, work: &Work) {
        let checked = definitions.check_item(&mut self.added, &self.items[index], work);
        self.problems.note(checked);
    }

    /// A broker that is over a limit still accepts a file that adds nothing of that kind.
    pub(crate) fn check_quotas(&mut self, definitions: &mut Definitions, cx: &Context) {
        let (added, problems) = (&self.added, &mut self.problems);
        let exchanges = added.exchanges.len() + added.builtin_exchanges;
        if !added.queues.is_empty() {
            problems.note(definitions.allow_queues(added.queues.len(), cx));
        }
        if exchanges > 0 {
            problems.note(definitions.allow_exchanges(exchanges, cx));
        }
        if added.bindings > 0 {
            problems.note(definitions.allow_bindings(added.bindings, cx));
        }
    }
}

impl Definitions {
    /// Adds what is new to `added`, even if it is faulty, so that one fault is not reported many times.
    fn check_item(&self, added: &mut Additions, item: &Item, work: &Work) -> Result {
        work.add(10 + item.arguments().map_or(0, arguments::work));
        match item {
            Item::User(user) => {
                added.users.insert(user.name.clone());
                added.has_administrator |= Role::Administrator.is_held_by(user);
                if !added.has_administrator {
                    self.allow_demotion(&user.name, |other| !added.users.contains(other))?;
                }
                user::check_user(user)
            }
            Item::Vhost(vhost) => {
                let default_type = vhost.default_queue_type.clone();
                let earlier = added.vhosts.insert(vhost.name.clone(), default_type);
                if earlier.is_none() && !self.has_vhost(&vhost.name) {
                    added.builtin_exchanges += BUILTIN.len();
                }
                let reason = format_args!("vhost '{}' is being deleted", vhost.name);
                ensure(!self.is_deleting_vhost(&vhost.name), reason)?;
                vhost::check(vhost)
            }
            Item::Policies(vhost, policies) => {
                self.check_imported_vhost_name(added, vhost)?;
                self.allow_policies(vhost, policies, work)
            }
            Item::Exchange(exchange) => self.check_imported_exchange(added, exchange),
            Item::Queue(queue) => self.check_imported_queue(added, queue),
            Item::Binding(binding) => self.check_imported_binding(added, binding),
            Item::Permission(permission) => {
                self.check_imported_user_name(added, &permission.definition.user, "permissions")?;
                self.check_imported_vhost_name(added, &permission.definition.vhost)
            }
            Item::Parameter(parameter) => {
                let key = &parameter.definition.key;
                if !key.user.is_empty() {
                    self.check_imported_user_name(added, &key.user, key.component.name())?;
                }
                if !key.vhost.is_empty() {
                    self.check_imported_vhost_name(added, &key.vhost)?;
                }
                Ok(())
            }
        }
    }

    /// Checks an item again, since the definitions may have changed meanwhile, and applies it. Policies,
    /// permissions and parameters are only checked: they affect existing queues and channels, so the caller
    /// puts them.
    pub(crate) fn import(&mut self, item: &Item, cx: &mut Context) -> Result {
        let mut new = Additions::default();
        self.check_item(&mut new, item, &cx.work)?;
        match item {
            Item::User(user) => self.put_user(user.clone(), cx)?,
            Item::Vhost(vhost) => {
                cx.work.add(200);
                self.store_vhost(vhost.clone(), cx);
            }
            Item::Binding(binding) => {
                if let Some(binding) = self.find_ends(binding).filter(|_| new.bindings > 0) {
                    self.create_binding(binding, cx)?;
                }
            }
            Item::Exchange(_)
            | Item::Queue(_)
            | Item::Policies(..)
            | Item::Permission(_)
            | Item::Parameter(_) => {}
        }
        for ((vhost, name), spec) in new.exchanges {
            let vhost = self.require_vhost(&vhost)?;
            self.allow_exchanges(1, cx)?;
            self.create_exchange(vhost, name, spec, cx);
        }
        for ((vhost, name), spec) in new.queues {
            let vhost = self.require_vhost(&vhost)?;
            let queue = self.vhosts[vhost].queue(&name);
            let is_free = self.deleting_queue(vhost, &name).is_none();
            ensure(is_free, format_args!("{queue} is being deleted"))?;
            self.allow_queues(1, cx)?;
            cx.work.add(QUEUE_WORK);
            self.create_queue(vhost, name, spec, cx);
        }
        Ok(())
    }

    /// The binding that a definition stands for, if both of its ends exist.
    fn find_ends(&self, binding: &BindingDefinition) -> Option<Binding> {
        let vhost = self.require_vhost(&binding.vhost).ok()?;
        self.resolve(vhost, &binding.into()).ok()
    }

    fn check_imported_user_name(&self, added: &Additions, name: &str, what: &str) -> Result {
        if added.users.contains(name) || self.user(name).is_some() {
            return Ok(());
        }
        Err(BrokerError::not_found(format_args!(
            "user '{name}' to give {what} to"
        )))
    }

    fn check_imported_vhost_name(&self, added: &Additions, name: &str) -> Result {
        if added.vhosts.contains_key(name) {
            Ok(())
        } else {
            self.require_vhost(name).map(drop)
        }
    }

    fn existing_exchange<'a>(
        &'a self,
        added: &'a Additions,
        vhost: &Arc<str>,
        name: &Arc<str>,
    ) -> Option<&'a ExchangeSpec> {
        let exchanges = self.vhost_named(vhost).map(|vhost| &vhost.exchanges);
        match exchanges.and_then(|all| all.get(name.as_bytes())) {
            Some(&key) => Some(&self.exchanges[key].spec),
            None => added.exchanges.get(&(vhost.clone(), name.clone())),
        }
    }

    fn existing_queue<'a>(
        &'a self,
        added: &'a Additions,
        vhost: &Arc<str>,
        name: &Arc<str>,
    ) -> Option<&'a QueueSpec> {
        let queues = self.vhost_named(vhost).map(|vhost| &vhost.queues);
        match queues.and_then(|all| all.get(name.as_bytes())) {
            Some(&key) => Some(&self.queues[key].spec),
            None => added.queues.get(&(vhost.clone(), name.clone())),
        }
    }

    fn check_imported_exchange(
        &self,
        added: &mut Additions,
        exchange: &ExchangeDefinition,
    ) -> Result {
        let ExchangeDefinition { vhost, name, .. } = exchange;
        let resource = Resource::new("exchange", name, vhost);
        check_name("an exchange", name)?;
        self.check_imported_vhost_name(added, vhost)?;
        let kind = &exchange.kind;
        let kind = kind.parse().map_err(|_| {
            BrokerError::precondition(format_args!(
                "{resource}: the type '{kind}' is not supported"
            ))
        })?;
        let spec = ExchangeSpec {
            kind,
            durable: exchange.durable,
            auto_delete: exchange.auto_delete,
            internal: exchange.internal,
            arguments: exchange.arguments.clone(),
        };
        if let Some(current) = self.existing_exchange(added, vhost, name) {
            return spec.check_same(resource, current);
        }
        let checked = arguments::check_exchange(resource, &spec);
        added.exchanges.insert((vhost.clone(), name.clone()), spec);
        checked
    }

    fn check_imported_queue(&self, added: &mut Additions, queue: &QueueDefinition) -> Result {
        let QueueDefinition { vhost, name, .. } = queue;
        let resource = Resource::new("queue", name, vhost);
        check_name("a queue", name)?;
        self.check_imported_vhost_name(added, vhost)?;
        let imported_type = added.vhosts.get(vhost).and_then(Option::as_deref);
        let default_type =
            imported_type.or_else(|| self.vhost_named(vhost)?.default_queue_type.as_deref());
        let spec = QueueSpec::new(
            queue.durable,
            queue.auto_delete,
            None,
            queue.arguments.clone(),
            default_type,
        );
        if let Some(current) = self.existing_queue(added, vhost, name) {
            return spec.check_same(resource, current);
        }
        // An export includes the queues whose names the broker generated.
        if !name.starts_with("amq.gen-") {
            resource.check_unreserved()?;
        }
        let checked = arguments::check_queue(resource, &spec);
        added.queues.insert((vhost.clone(), name.clone()), spec);
        checked
    }

    fn check_imported_binding(&self, added: &mut Additions, binding: &BindingDefinition) -> Result {
        let vhost = &binding.vhost;
        let source = &binding.source;
        let destination = &binding.destination;
        let key = binding.routing_key.as_bytes();
        self.check_imported_vhost_name(added, vhost)?;
        let missing = |kind, name| {
            BrokerError::not_found(format_args!("{} to bind", Resource { kind, name, vhost }))
        };
        let builtin = |name: &str| {
            let found = BUILTIN.iter().find(|(builtin, _)| *builtin == name);
            found.map(|&(_, kind)| ExchangeSpec::builtin(kind))
        };
        match binding.destination_type {
            DestinationType::Queue => {
                let queue = self.existing_queue(added, vhost, destination);
                let queue = queue.ok_or_else(|| missing("queue", destination))?;
                if queue.owner.is_some() {
                    return Err(BrokerError::precondition(format_args!(
                        "queue '{destination}' in vhost '{vhost}' is exclusive to a connection, and cannot be bound"
                    )));
                }
            }
            DestinationType::Exchange => {
                let exchange = self.existing_exchange(added, vhost, destination);
                if exchange.is_none() && builtin(destination).is_none() {
                    return Err(missing("exchange", destination));
                }
            }
        }
        self.existing_exchange(added, vhost, source)
            .or(builtin(source).as_ref())
            .ok_or_else(|| missing("exchange", source))?
            .check_binding(Dialect::Http, key, &binding.arguments)
            .map_err(|error| {
                BrokerError::precondition(format_args!(
                    "a binding from exchange '{source}' in vhost '{vhost}': {}",
                    error.reason
                ))
            })?;
        let exists = self.find_ends(binding).is_some_and(|binding| {
            let source = &self.exchanges[binding.source];
            source.bindings.contains(&binding) || source.router.ignores(&binding)
        });
        added.bindings += usize::from(!exists);
        Ok(())
    }
}
