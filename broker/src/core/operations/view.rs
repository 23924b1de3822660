//! Copies of the core's state for operators, limited to what the asking user may see.
//!
//! What can be many is copied by a *scan*: a closure that adds the next few views to a list, and returns
//! whether there may be more. Its caller can release the core's lock between calls. A scan gives what
//! exists throughout exactly once, and may leave out what comes or goes meanwhile.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Unbounded};
use std::sync::Arc;

use mq_proto::amqp::Table;

use super::Core;
use crate::core::api::{
    ChannelKey, ConnectionKey, ExchangeId, ExchangeKey, Millis, QueueKey, Result, VhostKey,
};
use crate::core::definitions::{Bindings, Role, Vhost};
use crate::core::queues::{Account, QueueStats};
use crate::core::routing::{Binding, Destination};
use crate::core::sessions::{ChannelView, ConnectionView, ConsumerView};
use crate::core::step::ExchangeTraffic;
use crate::definitions::{
    BindingDefinition, DestinationType, ExchangeDefinition, PermissionDefinition, PolicyDefinition,
    Principal, QueueDefinition, UserDefinition, VhostDefinition,
};

pub(super) type Scan<T> = Box<dyn FnMut(&Core, &mut Vec<T>) -> bool + Send>;

/// A scan that looks at one key in each call.
pub(super) fn scan_each<K: Send + 'static, T, V: IntoIterator<Item = T>>(
    keys: Vec<K>,
    view: impl Fn(&Core, K) -> V + Send + 'static,
) -> Scan<T> {
    let mut keys = keys.into_iter();
    Box::new(move |core, out| keys.next().map(|key| out.extend(view(core, key))).is_some())
}

/// A scan of a B-tree for each key. `next` finds the first entry within a range, and returns the entry's
/// own key and its view, if it has one.
fn scan_sorted<K: Copy + Send + 'static, C: Send + 'static, T: 'static>(
    mut keys: Vec<K>,
    next: impl Fn(&Core, K, (Bound<C>, Bound<C>)) -> Option<(C, Option<T>)> + Send + 'static,
) -> Scan<T> {
    let mut last = None;
    Box::new(move |core, out| {
        let Some(&key) = keys.last() else {
            return false;
        };
        let rest = (last.take().map_or(Unbounded, Excluded), Unbounded);
        match next(core, key, rest) {
            Some((found, view)) => {
                last = Some(found);
                out.extend(view);
            }
            None => _ = keys.pop(),
        }
        true
    })
}

/// A scan of the bindings that `set_of` finds for each key.
fn scan_bindings<K: Copy + Send + 'static>(
    keys: Vec<K>,
    set_of: fn(&Core, K) -> Option<&Bindings>,
) -> Scan<BindingDefinition> {
    scan_sorted(keys, move |core, key, rest| {
        let binding = set_of(core, key)?.range::<Arc<Binding>, _>(rest).next()?;
        Some((binding.clone(), core.view_binding(binding)))
    })
}

/// Selects what a view shows.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub user: Principal<'a>,
    /// `None` for all that the user may see.
    pub vhost: Option<&'a str>,
    /// One queue, exchange, policy or user's permissions only.
    pub name: Option<&'a str>,
}

pub(crate) struct QueueView {
    pub key: QueueKey,
    pub definition: QueueDefinition,
    pub exclusive: bool,
    pub is_quorum: bool,
    pub policy: Option<Arc<PolicyDefinition>>,
    pub operator_policy: Option<Arc<PolicyDefinition>>,
    /// Its arguments, with those that its policy adds or lowers.
    pub effective_arguments: Table,
    pub stats: QueueStats,
}

pub(crate) struct ExchangeView {
    pub definition: ExchangeDefinition,
    /// How many messages it holds, if it is a delayed exchange.
    pub delayed: Option<u64>,
    pub traffic: ExchangeTraffic,
    pub policy: Option<Arc<PolicyDefinition>>,
}

impl Core {
    pub(crate) fn now(&self) -> Millis {
        self.cx.now
    }

    pub(crate) fn users(&self) -> impl Iterator<Item = &UserDefinition> {
        self.definitions.users().values()
    }

    pub(crate) fn user(&self, name: &str) -> Option<&UserDefinition> {
        self.definitions.user(name)
    }

    pub(crate) fn require_role(&self, user: Principal<'_>, role: Role) -> Result {
        self.definitions.require_role(user, role)
    }

    pub(crate) fn has_vhost(&self, name: &str) -> bool {
        self.definitions.has_vhost(name)
    }

    /// Fails unless the virtual host exists, and the user has permissions in it.
    pub(crate) fn check_access(&self, user: Principal<'_>, vhost: &str) -> Result {
        self.definitions.require_permission(user, vhost).map(drop)
    }

    /// The account of each virtual host in scope.
    pub(crate) fn accounts(&self, scope: Scope<'_>) -> Result<Vec<(VhostKey, Account)>> {
        let vhosts = self.visible(scope)?.into_iter();
        Ok(vhosts
            .map(|vhost| (vhost, self.queues.account_of(vhost)))
            .collect())
    }

    pub(crate) fn view_vhosts(&self, scope: Scope<'_>) -> Result<Vec<VhostDefinition>> {
        let view = |vhost: &Vhost| VhostDefinition {
            name: vhost.name.clone(),
            default_queue_type: Some(match vhost.default_queue_type.as_deref() {
                Some("quorum") => "quorum".into(),
                _ => "classic".into(),
            }),
        };
        Ok(self.visible_vhosts(scope)?.map(view).collect())
    }

    pub(crate) fn scan_users(&self, scope: Scope<'_>) -> Result<Scan<UserDefinition>> {
        self.require_role(scope.user, Role::Administrator)?;
        Ok(scan_sorted(vec![()], |core, (), rest| {
            let (name, user) = core.definitions.users().range::<Arc<str>, _>(rest).next()?;
            Some((name.clone(), Some(user.clone())))
        }))
    }

    pub(crate) fn scan_permissions(&self, scope: Scope<'_>) -> Result<Scan<PermissionDefinition>> {
        self.require_role(scope.user, Role::Administrator)?;
        self.scan_by_name(
            scope,
            |vhost| &vhost.permissions,
            |permission| permission.definition.clone(),
        )
    }

    pub(crate) fn scan_policies(&self, scope: Scope<'_>) -> Result<Scan<Arc<PolicyDefinition>>> {
        self.scan_by_name(
            scope,
            |vhost| &vhost.policies,
            |policy| policy.definition.clone(),
        )
    }

    /// A scan of one map in each virtual host in scope.
    fn scan_by_name<V: 'static, T: 'static>(
        &self,
        scope: Scope<'_>,
        map_of: fn(&Vhost) -> &BTreeMap<Arc<str>, V>,
        view: fn(&V) -> T,
    ) -> Result<Scan<T>> {
        let vhosts = self.visible(scope)?;
        if let Some(name) = scope.name.map(str::to_owned) {
            return Ok(scan_each(vhosts, move |core, key| {
                let map = map_of(core.definitions.get_vhost(key)?);
                map.get(&*name).map(view)
            }));
        }
        Ok(scan_sorted(vhosts, move |core, key, rest| {
            let map = map_of(core.definitions.get_vhost(key)?);
            let (name, value) = map.range::<Arc<str>, _>(rest).next()?;
            Some((name.clone(), Some(view(value))))
        }))
    }

    /// For a scope that names one queue.
    pub(crate) fn view_queues(&self, scope: Scope<'_>) -> Result<Vec<QueueView>> {
        let keys = self.visible_queues(scope)?.into_iter();
        Ok(keys.filter_map(|key| self.view_queue(key)).collect())
    }

    pub(crate) fn scan_queues(&self, scope: Scope<'_>) -> Result<Scan<QueueView>> {
        Ok(scan_each(self.visible_queues(scope)?, Self::view_queue))
    }

    fn view_queue(&self, key: QueueKey) -> Option<QueueView> {
        let declared = self.definitions.get_queue(key)?;
        let spec = &declared.spec;
        (!declared.deleting).then(|| QueueView {
            key,
            effective_arguments: self.definitions.effective_arguments(key).into_owned(),
            definition: self.definitions.queue_definition(key),
            exclusive: spec.owner.is_some(),
            is_quorum: spec.is_quorum(),
            policy: declared.policy.clone(),
            operator_policy: declared.operator_policy.clone(),
            stats: self.queues[key].stats(),
        })
    }

    /// For a scope that names one exchange.
    pub(crate) fn view_exchanges(&self, scope: Scope<'_>) -> Result<Vec<ExchangeView>> {
        let all = self.visible_exchange_ids(scope)?.into_iter();
        Ok(all.filter_map(|id| self.view_exchange(id)).collect())
    }

    pub(crate) fn scan_exchanges(&self, scope: Scope<'_>) -> Result<Scan<ExchangeView>> {
        Ok(scan_each(
            self.visible_exchange_ids(scope)?,
            Self::view_exchange,
        ))
    }

    fn view_exchange(&self, id: ExchangeId) -> Option<ExchangeView> {
        let (definition, exchange) = match id {
            ExchangeId::Default(vhost) => {
                let vhost = self.definitions.get_vhost(vhost)?.name.clone();
                (ExchangeDefinition::default_in(vhost), None)
            }
            ExchangeId::Named(key) => {
                let exchange = self.definitions.get_exchange(key)?;
                (self.definitions.exchange_definition(key), Some(exchange))
            }
        };
        let delay_queue = exchange.and_then(|exchange| exchange.delay_queue);
        Some(ExchangeView {
            definition,
            delayed: delay_queue.map(|key| self.queues[key].backlog().delayed()),
            traffic: self.cx.traffic.get(id),
            policy: exchange.and_then(|exchange| exchange.policy.clone()),
        })
    }

    /// The bindings from the exchanges in scope.
    pub(crate) fn scan_bindings_from(&self, scope: Scope<'_>) -> Result<Scan<BindingDefinition>> {
        let exchanges = self.visible_exchanges(scope)?;
        Ok(scan_bindings(exchanges, |core, key| {
            Some(&core.definitions.get_exchange(key)?.bindings)
        }))
    }

    /// The bindings to the queues, or to the exchanges, in scope.
    pub(crate) fn scan_bindings_to(
        &self,
        scope: Scope<'_>,
        kind: DestinationType,
    ) -> Result<Scan<BindingDefinition>> {
        Ok(match kind {
            DestinationType::Queue => scan_bindings(self.visible_queues(scope)?, |core, key| {
                Some(&core.definitions.get_queue(key)?.bindings)
            }),
            DestinationType::Exchange => {
                scan_bindings(self.visible_exchanges(scope)?, |core, key| {
                    Some(&core.definitions.get_exchange(key)?.incoming)
                })
            }
        })
    }

    /// The user's own connections, or all for a user with the monitoring role. If the scope names a
    /// virtual host, only the connections that use it.
    pub(crate) fn scan_connections(&self, scope: Scope<'_>) -> Result<Scan<ConnectionView>> {
        self.visible(scope)?;
        let vhost: Option<Arc<str>> = scope.vhost.map(Arc::from);
        let connections = self.visible_connections(scope.user);
        Ok(scan_each(connections, move |core, key| {
            let view = core.sessions.view_connection(key, core.cx.now);
            view.filter(|view| vhost.iter().all(|vhost| view.vhosts.contains(vhost)))
        }))
    }

    pub(crate) fn scan_channels(&self, scope: Scope<'_>) -> Result<Scan<ChannelView>> {
        let vhosts = self.visible(scope)?;
        let connections = self.visible_connections(scope.user);
        Ok(scan_each(connections, move |core, key| {
            let connection = core.sessions.connection(key).into_iter();
            let is_visible = |&key: &ChannelKey| {
                let vhost = core.sessions[key].access().vhost();
                vhosts.binary_search(&vhost).is_ok()
            };
            let channels = connection.flat_map(|one| one.channels()).filter(is_visible);
            Vec::from_iter(channels.filter_map(|key| core.sessions.view_channel(key, core.cx.now)))
        }))
    }

    /// The consumers of the queues in scope.
    pub(crate) fn scan_consumers(&self, scope: Scope<'_>) -> Result<Scan<ConsumerView>> {
        let mut queues = self.visible_queues(scope)?.into_iter();
        let mut consumers = Vec::new().into_iter();
        Ok(Box::new(move |core, out| {
            if let Some(key) = consumers.next() {
                out.extend(core.sessions.view_consumer(key, &core.queues, &core.cx));
                return true;
            }
            let Some(key) = queues.next() else {
                return false;
            };
            consumers = Vec::from_iter(core.sessions.consumers_of(key)).into_iter();
            true
        }))
    }

    /// `None` for a stale binding.
    fn view_binding(&self, binding: &Binding) -> Option<BindingDefinition> {
        let source = self.definitions.get_exchange(binding.source)?;
        self.definitions
            .exists(binding.destination)
            .then(|| BindingDefinition {
                source: source.name.clone(),
                vhost: self.definitions.vhost(source.vhost).name.clone(),
                destination: self.definitions.name_of(binding.destination).clone(),
                destination_type: match binding.destination {
                    Destination::Queue(_) => DestinationType::Queue,
                    Destination::Exchange(_) => DestinationType::Exchange,
                },
                routing_key: String::from_utf8_lossy(&binding.key).into_owned(),
                arguments: binding.arguments(),
            })
    }

    fn visible_connections(&self, user: Principal<'_>) -> Vec<ConnectionKey> {
        let monitors = self.definitions.has_role(user, Role::Monitoring);
        let all = self.sessions.connections();
        let visible = all
            .filter(|(.., client)| client.is_listed() && (monitors || *client.user == *user.name));
        visible.map(|(key, ..)| key).collect()
    }

    /// The virtual hosts in scope, in the order of their keys.
    pub(super) fn visible(&self, scope: Scope<'_>) -> Result<Vec<VhostKey>> {
        let monitors = self.definitions.has_role(scope.user, Role::Monitoring);
        let is_visible = |key: &VhostKey| {
            let vhost = self.definitions.vhost(*key);
            !vhost.is_deleted && (monitors || vhost.authority_of(scope.user).is_some())
        };
        let Some(name) = scope.vhost else {
            let mut visible: Vec<_> = self.definitions.vhost_keys().filter(is_visible).collect();
            visible.sort_unstable();
            return Ok(visible);
        };
        let key = self.definitions.require_vhost(name)?;
        if is_visible(&key) {
            Ok(vec![key])
        } else {
            self.check_access(scope.user, name).map(|()| Vec::new())
        }
    }

    fn visible_vhosts(&self, scope: Scope<'_>) -> Result<impl Iterator<Item = &Vhost>> {
        let keys = self.visible(scope)?.into_iter();
        Ok(keys.map(|key| self.definitions.vhost(key)))
    }

    pub(super) fn visible_queues(&self, scope: Scope<'_>) -> Result<Vec<QueueKey>> {
        let vhosts = self.visible_vhosts(scope)?;
        match scope.name {
            None => Ok(vhosts
                .flat_map(|vhost| vhost.queues.values().copied())
                .collect()),
            Some(name) => vhosts.map(|vhost| vhost.require_queue(name)).collect(),
        }
    }

    /// With the default exchanges.
    pub(super) fn visible_exchange_ids(&self, scope: Scope<'_>) -> Result<Vec<ExchangeId>> {
        let vhosts = self.visible(scope)?.into_iter();
        let defaults = vhosts.filter(|_| scope.name.is_none_or(str::is_empty));
        let named = self.visible_exchanges(scope)?.into_iter();
        Ok(defaults
            .map(ExchangeId::Default)
            .chain(named.map(ExchangeId::Named))
            .collect())
    }

    fn visible_exchanges(&self, scope: Scope<'_>) -> Result<Vec<ExchangeKey>> {
        let vhosts = self.visible(scope)?.into_iter();
        match scope.name {
            None => Ok(vhosts
                .flat_map(|vhost| self.definitions.vhost(vhost).exchanges.values().copied())
                .collect()),
            // The default exchange has no entry.
            Some("") => Ok(Vec::new()),
            Some(name) => vhosts
                .map(|vhost| self.definitions.require_exchange(vhost, name.as_bytes()))
                .collect(),
        }
    }
}
