//! Exchanges: declaring, finding and deleting them.

use std::sync::Arc;

use mq_proto::amqp::{SHORT_STR_MAX, Table};

use crate::catalog::Change;
use crate::core::api::{
    BrokerError, DeclareExchange, Dialect, ExchangeKey, QueueKey, Resource, Result, VhostKey,
    ensure,
};
use crate::core::definitions::{
    Access, Action, Bindings, DELAY_QUEUE_PREFIX, Definitions, QueueSpec, Right, arguments,
};
use crate::core::routing::{Kind, Router, keys};
use crate::core::step::{BatchId, Context, Work};
use crate::definitions::{ExchangeDefinition, PolicyDefinition};

/// Every virtual host has these, beside the default exchange.
pub(crate) const BUILTIN: [(&str, Kind); 5] = [
    ("amq.direct", Kind::Direct),
    ("amq.fanout", Kind::Fanout),
    ("amq.topic", Kind::Topic),
    ("amq.headers", Kind::Headers),
    ("amq.match", Kind::Headers),
];

/// A router of more bindings than this is freed outside the core's lock.
const FEW_BINDINGS: usize = 100;

/// What an exchange was declared with.
pub(crate) struct ExchangeSpec {
    pub kind: Kind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table,
}

impl ExchangeSpec {
    pub(super) fn builtin(kind: Kind) -> Self {
        Self {
            kind,
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: Table::new(),
        }
    }

    pub(super) fn strict_keys(&self) -> bool {
        let value = self.arguments.get("x-strict-keys");
        value.and_then(|value| value.as_bool()).unwrap_or(false)
    }

    /// Refuses a key or arguments that a binding from this exchange cannot have.
    pub(super) fn check_binding(&self, dialect: Dialect, key: &[u8], arguments: &Table) -> Result {
        let reason = format_args!("a binding key is over {SHORT_STR_MAX} bytes");
        ensure(key.len() <= SHORT_STR_MAX, reason)?;
        keys::check_binding_key(self.routing(), self.strict_keys(), dialect, key)?;
        self.routing().check_binding(key, arguments)
    }

    /// The type that a delayed exchange routes like.
    pub(super) fn delayed_type(&self) -> Option<Kind> {
        let kind = self.arguments.get("x-delayed-type")?.as_str()?.parse().ok();
        kind.filter(|&kind| kind != Kind::Delayed && self.kind == Kind::Delayed)
    }

    /// The type of the exchange's router.
    pub(super) fn routing(&self) -> Kind {
        self.delayed_type().unwrap_or(self.kind)
    }

    pub(super) fn check_same(&self, exchange: Resource<'_>, current: &Self) -> Result {
        exchange.check_same("type", self.kind, current.kind)?;
        exchange.check_same("durable", self.durable, current.durable)?;
        exchange.check_same("auto_delete", self.auto_delete, current.auto_delete)?;
        exchange.check_same("internal", self.internal, current.internal)?;
        arguments::check_same_exchange(exchange, &self.arguments, current)
    }
}

pub(crate) struct Exchange {
    pub vhost: VhostKey,
    pub name: Arc<str>,
    pub spec: ExchangeSpec,
    /// The batch that records the exchange.
    pub declared: BatchId,
    pub policy: Option<Arc<PolicyDefinition>>,
    /// Where the messages of a delayed exchange wait.
    pub delay_queue: Option<QueueKey>,
    /// The bindings whose source it is.
    pub bindings: Bindings,
    /// The bindings whose destination it is.
    pub incoming: Bindings,
    /// An index of `bindings`.
    pub(super) router: Router,
    /// The name of the exchange that takes the messages which match no binding.
    pub(super) alternate: Option<Box<[u8]>>,
    /// Copies from `spec`, so that a publish looks up no argument.
    pub(super) strict_keys: bool,
    pub(super) routing: Kind,
    /// The epoch of the last routing that reached the exchange.
    pub(super) visited: u64,
}

impl Exchange {
    /// The type that it routes like.
    pub(crate) fn kind(&self) -> Kind {
        self.routing
    }
}

/// The default exchange can be published to, and nothing else.
pub(super) fn check_not_default(name: &str) -> Result {
    if name.is_empty() {
        Err(BrokerError::access(
            "operation not permitted on the default exchange",
        ))
    } else {
        Ok(())
    }
}

impl Definitions {
    pub(crate) fn exchange(&self, key: ExchangeKey) -> &Exchange {
        &self.exchanges[key]
    }

    pub(crate) fn get_exchange(&self, key: ExchangeKey) -> Option<&Exchange> {
        self.exchanges.get(key)
    }

    #[cfg(test)]
    pub(crate) fn exchanges(&self) -> impl Iterator<Item = &Exchange> {
        self.exchanges.values()
    }

    pub(crate) fn exchange_resource(&self, key: ExchangeKey) -> Resource<'_> {
        let exchange = &self.exchanges[key];
        self.vhosts[exchange.vhost].exchange(&exchange.name)
    }

    #[inline]
    pub(crate) fn find_exchange(&self, vhost: VhostKey, name: &[u8]) -> Option<ExchangeKey> {
        self.vhosts[vhost].exchanges.get(name).copied()
    }

    #[inline]
    pub(crate) fn require_exchange(&self, vhost: VhostKey, name: &[u8]) -> Result<ExchangeKey> {
        self.find_exchange(vhost, name).ok_or_else(|| {
            BrokerError::not_found(self.vhosts[vhost].exchange(&String::from_utf8_lossy(name)))
        })
    }

    /// `name` replaces the name in `declare`.
    pub(crate) fn declare_exchange(
        &mut self,
        access: &Access,
        name: &str,
        declare: &DeclareExchange<'_>,
        cx: &mut Context,
    ) -> Result<ExchangeKey> {
        let vhost = access.vhost();
        if declare.passive {
            check_not_default(name)?;
            return self.require_exchange(vhost, name.as_bytes());
        }
        let spec = ExchangeSpec {
            kind: declare.kind.parse()?,
            durable: declare.durable,
            auto_delete: declare.auto_delete,
            internal: declare.internal,
            arguments: declare.arguments.clone(),
        };
        check_not_default(name)?;
        access.require_on_exchange(Right::Configure, name, &cx.work)?;
        let resource = self.vhosts[vhost].exchange(name);
        if let Some(key) = self.find_exchange(vhost, name.as_bytes()) {
            spec.check_same(resource, &self.exchanges[key].spec)?;
            return Ok(key);
        }
        resource.check_unreserved()?;
        arguments::check_exchange(resource, &spec)?;
        self.allow_exchange(&spec, cx)?;
        let alternate = spec.arguments.get("alternate-exchange");
        if let Some(alternate) = alternate.and_then(|name| name.as_str()) {
            access.require_on_exchange(Right::Read, name, &cx.work)?;
            access.require_on_exchange(Right::Write, alternate, &cx.work)?;
        }
        Ok(self.create_exchange(vhost, name.into(), spec, cx))
    }

    pub(crate) fn exchange_definition(&self, key: ExchangeKey) -> ExchangeDefinition {
        let exchange = &self.exchanges[key];
        ExchangeDefinition {
            name: exchange.name.clone(),
            vhost: self.vhosts[exchange.vhost].name.clone(),
            kind: exchange.spec.kind.to_string(),
            durable: exchange.spec.durable,
            auto_delete: exchange.spec.auto_delete,
            internal: exchange.spec.internal,
            arguments: exchange.spec.arguments.clone(),
        }
    }

    /// Adds an exchange that has been checked, and records it if it is durable.
    pub(super) fn create_exchange(
        &mut self,
        vhost: VhostKey,
        name: Arc<str>,
        spec: ExchangeSpec,
        cx: &mut Context,
    ) -> ExchangeKey {
        let durable = spec.durable;
        let key = self.add_exchange(vhost, name, spec, &cx.work);
        if durable {
            let change = Change::AddExchange(self.exchange_definition(key));
            self.exchanges[key].declared = cx.record(change);
        }
        self.attach_delay_queue(key, true, cx);
        key
    }

    pub(super) fn add_exchange(
        &mut self,
        vhost: VhostKey,
        name: Arc<str>,
        spec: ExchangeSpec,
        work: &Work,
    ) -> ExchangeKey {
        let name_bytes = name.as_bytes().into();
        let key = self.exchanges.insert(Exchange {
            vhost,
            name,
            declared: BatchId::default(),
            policy: None,
            alternate: None,
            strict_keys: spec.strict_keys(),
            bindings: Bindings::new(),
            routing: spec.routing(),
            delay_queue: None,
            router: Router::new(spec.routing(), &spec.arguments),
            incoming: Bindings::new(),
            visited: 0,
            spec,
        });
        self.vhosts[vhost].exchanges.insert(name_bytes, key);
        self.apply_exchange_policy(key, work);
        key
    }

    /// Gives a delayed exchange its delay queue. A new exchange finds an existing one if damage to the
    /// catalog has removed an earlier exchange of the same name.
    pub(super) fn attach_delay_queue(&mut self, key: ExchangeKey, is_new: bool, cx: &mut Context) {
        let exchange = &self.exchanges[key];
        if exchange.spec.kind != Kind::Delayed {
            return;
        }
        let name: Arc<str> = format!("{DELAY_QUEUE_PREFIX}{}", exchange.name).into();
        let queue = match self.vhosts[exchange.vhost].delay_queues.get(&name) {
            Some(&queue) => {
                self.actions.push(Action::AdoptDelayQueue {
                    queue,
                    awaits_binding: is_new,
                });
                queue
            }
            None => {
                let spec = QueueSpec::new(exchange.spec.durable, false, None, Table::new(), None);
                self.create_queue(exchange.vhost, name, spec, cx)
            }
        };
        self.exchanges[key].delay_queue = Some(queue);
    }

    /// Fails unless the channel may delete an exchange of this name. Returns the exchange, if it exists.
    pub(crate) fn exchange_to_delete(
        &self,
        access: &Access,
        name: &str,
        work: &Work,
    ) -> Result<Option<ExchangeKey>> {
        check_not_default(name)?;
        if name.starts_with("amq.") {
            let resource = self.vhosts[access.vhost()].exchange(name);
            return Err(BrokerError::access(format_args!(
                "deletion of system {resource} not allowed"
            )));
        }
        access.require_on_exchange(Right::Configure, name, work)?;
        Ok(self.find_exchange(access.vhost(), name.as_bytes()))
    }

    /// Deletes an exchange with its bindings, unless that has been done.
    pub(crate) fn delete_exchange(&mut self, key: ExchangeKey, cx: &mut Context) {
        for bindings in self.remove_exchange(key, cx) {
            self.drop_bindings(bindings, cx);
        }
    }

    /// Returns the bindings from and to the exchange, which the caller must drop.
    pub(super) fn remove_exchange(&mut self, key: ExchangeKey, cx: &mut Context) -> [Bindings; 2] {
        let Some(exchange) = self.exchanges.remove(key) else {
            return Default::default();
        };
        self.routes_changed = true;
        let vhost = &mut self.vhosts[exchange.vhost];
        vhost.exchanges.remove(exchange.name.as_bytes());
        if exchange.spec.durable {
            cx.record(Change::RemoveExchange {
                vhost: vhost.name.clone(),
                name: exchange.name,
            });
        }
        self.actions
            .extend(exchange.delay_queue.map(Action::DeleteQueue));
        if exchange.bindings.len() > FEW_BINDINGS {
            self.actions
                .push(Action::Discard(Box::new(exchange.router)));
        }
        [exchange.bindings, exchange.incoming]
    }
}
